"""The paper's objective, equations 3 to 8. `Recipe.weights_at` sums the terms, as equation 7 does.

The expert predicts a velocity from a noisy chunk, a flow time, a state representation `z_state` and a skill
representation `z_skill`. Its target is `u`. Errors are means over the elements that count, where the paper has sums.
"""

import torch
from torch import Tensor

from lerobot_policy_craft.backbones.seam import Backbone, take
from lerobot_policy_craft.method.batch import NO_SAMPLE, Batch, EncodedBatch

__all__ = ["Batch", "losses"]

TEMPERATURE = 0.1
"""The paper's tau (B.4)."""


def losses(backbone: Backbone, batch: Batch, temperature: float = TEMPERATURE) -> dict[str, Tensor]:
    """Each unweighted term that the batch has examples for. Only `flow` is always there."""
    encoded = EncodedBatch(backbone, batch)
    terms = flow_losses(encoded)
    if batch.comparisons:
        terms["skill"] = skill_loss(encoded, temperature)
    if batch.changing or batch.preserving:
        terms |= counterfactual_losses(encoded)
    return terms


def flow_losses(encoded: EncodedBatch) -> dict[str, Tensor]:
    """Flow matching on the demonstrated rows, and on each lesson that a method added, in one pass of the expert."""
    batch = encoded.batch
    z_state = take(encoded.z_state, encoded.rows) if batch.lessons else encoded.z_state
    z_skill = encoded.z_skill(encoded.rows, encoded.numbers)
    velocity = encoded.backbone.predict(encoded.noisy, encoded.time, z_state, z_skill)[0]
    masks = {"flow": batch.valid} | {lesson.term: lesson.counts for lesson in batch.lessons}
    errors = encoded.squared_error(velocity, encoded.u).split([len(mask) for mask in masks.values()])
    return {term: _mean(error, mask) for (term, mask), error in zip(masks.items(), errors, strict=True)}


def skill_loss(encoded: EncodedBatch, temperature: float) -> Tensor:
    """Equation 4: a positive's `z_skill` must explain the anchor's actions better than any negative's."""
    table = encoded.index(encoded.batch.comparisons).T
    anchors = table[0]
    donors = table[1:]  # The positive, then the negatives.
    logits = scores(encoded, anchors, donors.clamp(min=0)) / temperature
    log_probabilities = logits.masked_fill(donors == NO_SAMPLE, -torch.inf).log_softmax(dim=0)
    return -log_probabilities[0].mean()


def scores(encoded: EncodedBatch, anchors: Tensor, donors: Tensor) -> Tensor:
    """Equation 3, as (donor, anchor): how well each donor's `z_skill` predicts the anchor's target velocity."""
    velocity = encoded.velocity(anchors, encoded.z_skill(donors.flatten()))
    valid = encoded.batch.valid[anchors]
    error = _mean(encoded.squared_error(velocity, encoded.u[anchors]), valid, dim=-1)
    return -error / sigma(encoded.batch.actions[anchors], valid)


def sigma(actions: Tensor, valid: Tensor) -> Tensor:
    """Equation 8, per element: the expected square of `u`, for (row, chunk, action) actions and unit noise."""
    return 1 + _mean(actions.square().mean(dim=-1), valid, dim=-1)


def counterfactual_losses(encoded: EncodedBatch) -> dict[str, Tensor]:
    """Equations 5 and 6: a counterfactual's `z_skill` must predict its reference's target velocity.

    The reference of a skill-changing one demonstrates the skill that it asks for. That of a skill-preserving one is
    its own row. Only steps within the reference's operation count (B.3.2), and the expert is held fixed (table B.2).
    """
    batch = encoded.batch
    rows, numbers, references = encoded.index([*batch.changing, *batch.preserving]).T
    velocity = encoded.velocity(references, encoded.z_skill(rows, numbers), fixed_expert=True)[0]
    error = encoded.squared_error(velocity, encoded.u[references])
    within = batch.within[references]
    split = len(batch.changing)
    terms = {}
    if batch.changing:
        terms["change"] = _mean(error[:split], within[:split])
    if batch.preserving:
        terms["preserve"] = _mean(error[split:], within[split:])
    return terms


def _mean(values: Tensor, keep: Tensor, dim: int | None = None) -> Tensor:
    return torch.where(keep, values, 0).sum(dim=dim) / keep.sum(dim=dim)
