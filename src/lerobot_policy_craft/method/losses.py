"""The objective: equations 3 to 8 of the paper, and the gradient routing of its table B.2."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from lerobot.policies.common.flow_matching import make_flow_matching_inputs
from torch import Tensor
from torch.nn import functional

from lerobot_policy_craft.backbones.seam import Backbone, Observation, Representation, detached, take

NO_SAMPLE = -1

type Transfer = tuple[int, int, int]
"""A counterfactual's row, its number among that row's instructions, and the row of its reference."""


@dataclass(frozen=True)
class Lesson:
    """A method's own flow-matching term: what some rows should do under one of their instructions."""

    term: str
    sources: Sequence[tuple[int, int]]
    """A row, and the instruction's number among that row's."""
    actions: Tensor
    """(source, chunk, action_dim), normalised."""
    counts: Tensor
    """(source, chunk): True for the steps that count."""


@dataclass(frozen=True)
class Batch:
    """Demonstrated rows, then any that a method made up. A row's first instruction is the one it acts on.

    `actions`, `valid` and `within` cover the demonstrated rows alone.
    """

    observation: Observation
    instructions: Sequence[Sequence[str]]
    actions: Tensor
    """(row, chunk, action_dim), normalised."""
    valid: Tensor
    """(row, chunk): True until the recording ends or is cut."""
    within: Tensor
    """(row, chunk): True until the row's current operation ends."""
    noise: Tensor
    """(row, chunk, action_width)"""
    time: Tensor
    comparisons: Sequence[Sequence[int]] = ()
    """Rows of an anchor, its positive and its negatives, filled to one length with NO_SAMPLE."""
    changing: Sequence[Transfer] = ()
    preserving: Sequence[Transfer] = ()
    lessons: Sequence[Lesson] = ()


def losses(backbone: Backbone, batch: Batch, temperature: float = 0.1) -> dict[str, Tensor]:
    """Each unweighted term that the batch feeds. Only `flow` is always there."""
    encoded = _Encoded(backbone, batch)
    terms = flow_losses(encoded)
    if batch.comparisons:
        terms["skill"] = skill_loss(encoded, temperature)
    if batch.changing or batch.preserving:
        terms |= counterfactual_losses(encoded)
    return terms


class _Encoded:
    """What the losses share: the two representations, and a noisy chunk with its target velocity for each source.

    The sources are the demonstrated rows, and after them those of each lesson.
    """

    def __init__(self, backbone: Backbone, batch: Batch) -> None:
        self.backbone = backbone
        self.batch = batch
        self.z_state, self._z_skill = backbone.encode(batch.observation, batch.instructions)
        self._first_instruction = self.index([0, *accumulate(map(len, batch.instructions))])

        demonstrated = [(row, 0) for row in range(len(batch.actions))]
        sources = demonstrated + [source for lesson in batch.lessons for source in lesson.sources]
        self.rows, self.numbers = self.index(sources).T
        recorded = batch.actions
        if backbone.zeroes_past_the_end:
            recorded = torch.where(batch.valid[..., None], recorded, 0)
        actions = torch.cat([recorded, *(lesson.actions for lesson in batch.lessons)])
        padded = functional.pad(actions, (0, backbone.action_width - actions.shape[-1]))
        self.noisy, self.u, self.time = make_flow_matching_inputs(
            padded, batch.noise[self.rows], batch.time[self.rows], convention=backbone.flow
        )

    def index(self, values: Sequence) -> Tensor:
        return torch.tensor(values, device=self.batch.noise.device)

    def z_skill(self, rows: Tensor, numbers: Tensor | int = 0) -> Representation:
        """Of these rows, each under the instruction of that number."""
        return take(self._z_skill, self._first_instruction[rows] + numbers)

    def squared_error(self, velocity: Tensor, u: Tensor) -> Tensor:
        """(..., chunk): the mean over the robot's own action dimensions, without the padding."""
        return (velocity - u)[..., : self.batch.actions.shape[-1]].square().mean(dim=-1)


def flow_losses(encoded: _Encoded) -> dict[str, Tensor]:
    """Flow matching, on the demonstrated rows and on each lesson, in one pass of the expert."""
    batch = encoded.batch
    z_state = take(encoded.z_state, encoded.rows) if batch.lessons else encoded.z_state
    z_skill = encoded.z_skill(encoded.rows, encoded.numbers)
    velocity = encoded.backbone.predict(encoded.noisy, encoded.time, z_state, z_skill)[0]
    masks = {"flow": batch.valid} | {lesson.term: lesson.counts for lesson in batch.lessons}
    errors = encoded.squared_error(velocity, encoded.u).split([len(mask) for mask in masks.values()])
    return {term: _mean(error, mask) for (term, mask), error in zip(masks.items(), errors, strict=True)}


def skill_loss(encoded: _Encoded, temperature: float) -> Tensor:
    """Equation 4: an anchor's actions are best explained by the skill representation of its positive."""
    batch = encoded.batch
    table = encoded.index(batch.comparisons).T
    anchors = table[0]
    donors = table[1:]
    z_state = take(detached(encoded.z_state), anchors)
    z_skill = encoded.z_skill(donors.flatten().clamp(min=0))
    velocity = encoded.backbone.predict(encoded.noisy[anchors], encoded.time[anchors], z_state, z_skill)

    valid = batch.valid[anchors]
    sigma = 1 + _mean(batch.actions[anchors].square().mean(dim=-1), valid, dim=-1)  # Equation 8, per element.
    scores = -_mean(encoded.squared_error(velocity, encoded.u[anchors]), valid, dim=-1) / sigma  # Equation 3.
    logits = (scores / temperature).masked_fill(donors == NO_SAMPLE, -torch.inf)
    return -logits.log_softmax(dim=0)[0].mean()


def counterfactual_losses(encoded: _Encoded) -> dict[str, Tensor]:
    """Equations 5 and 6: a counterfactual's skill representation must explain its reference's actions."""
    batch = encoded.batch
    rows, numbers, references = encoded.index([*batch.changing, *batch.preserving]).T
    z_state = take(detached(encoded.z_state), references)
    z_skill = encoded.z_skill(rows, numbers)
    noisy = encoded.noisy[references]
    velocity = encoded.backbone.predict(noisy, encoded.time[references], z_state, z_skill, fixed_expert=True)[0]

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
