"""The objective: equations 3 to 8 of the paper, the gradient routing of its table B.2, and what `craft-plus` adds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from lerobot.policies.common.flow_matching import make_flow_matching_inputs
from torch import Tensor
from torch.nn import functional

from lerobot_policy_craft.backbones.seam import Backbone, Observation, detached, take

NO_SAMPLE = -1

type Transfer = tuple[int, int, int]
"""A counterfactual's row, its number among that row's instructions, and the row of its reference."""


@dataclass(frozen=True)
class Bridges:
    """What demonstrated rows should do under other instructions than their own."""

    sources: Sequence[tuple[int, int]]
    """A row, and the instruction's number among that row's."""
    actions: Tensor
    within: Tensor


@dataclass(frozen=True)
class Batch:
    """Demonstrated rows, then `blends` rows of blended scenes. A row's first instruction is the one it acts on."""

    observation: Observation
    instructions: Sequence[Sequence[str]]
    actions: Tensor
    """(row, chunk, action_dim), normalised."""
    valid: Tensor
    """(row, chunk): True until the episode ends."""
    within: Tensor
    """(row, chunk): True until the row's current operation ends."""
    noise: Tensor
    """(row, chunk, action_width)"""
    time: Tensor
    comparisons: Sequence[Sequence[int]] = ()
    """Rows of an anchor, its positive and its negatives, filled to one length with NO_SAMPLE."""
    changing: Sequence[Transfer] = ()
    preserving: Sequence[Transfer] = ()
    blends: int = 0
    bridges: Bridges | None = None


def losses(backbone: Backbone, batch: Batch, temperature: float = 0.1) -> dict[str, Tensor]:
    """Each unweighted term that the batch feeds. Only `flow` is always there."""
    dims, count = batch.actions.shape[-1], len(batch.actions)
    state, skill = backbone.encode(batch.observation, batch.instructions)
    stopped = detached(state)

    def index(values: Sequence) -> Tensor:
        return torch.tensor(values, device=batch.noise.device)

    def squared_error(predicted: Tensor, wanted: Tensor) -> Tensor:
        return (predicted - wanted)[..., :dims].square().mean(dim=-1)

    own = told = index([0, *accumulate(map(len, batch.instructions))][:-1])
    actions = batch.actions * batch.valid[..., None] if backbone.zeroes_past_the_end else batch.actions
    noise, time = batch.noise, batch.time
    if batch.bridges:  # They follow the batch's own rows through the expert, in the same pass.
        sources, numbers = index(batch.bridges.sources).T
        rows, told = torch.cat([index(range(count)), sources]), torch.cat([own, own[sources] + numbers])
        state, actions = take(state, rows), torch.cat([actions, batch.bridges.actions])
        noise, time = noise[rows], time[rows]
    padded = functional.pad(actions, (0, backbone.action_width - dims))
    noisy, target, time = make_flow_matching_inputs(padded, noise, time, convention=backbone.flow)
    error = squared_error(backbone.predict(noisy, time, state, take(skill, told))[0], target)
    shown = count - batch.blends
    terms = {"flow": _mean(error[:shown], batch.valid[:shown])}
    if batch.blends:
        terms["blend"] = _mean(error[shown:count], batch.within[shown:])
    if batch.bridges:
        terms["bridge"] = _mean(error[count:], batch.bridges.within)

    if batch.comparisons:
        table = index(batch.comparisons).T
        rows, donors = table[0], table[1:]
        swapped = backbone.predict(noisy[rows], time[rows], take(stopped, rows), take(skill, own[donors.flatten()]))
        valid = batch.valid[rows]
        scale = 1 + _mean(batch.actions[rows].square().mean(dim=-1), valid, dim=-1)  # Equation 8, per element.
        scores = -_mean(squared_error(swapped, target[rows]), valid, dim=-1) / scale  # Equation 3.
        logits = (scores / temperature).masked_fill(donors == NO_SAMPLE, -torch.inf)
        terms["skill"] = -logits.log_softmax(dim=0)[0].mean()  # Equation 4.

    if transfers := [*batch.changing, *batch.preserving]:
        sources, numbers, rows = index(transfers).T
        counterfactual = take(skill, own[sources] + numbers)
        moved = backbone.predict(noisy[rows], time[rows], take(stopped, rows), counterfactual, fixed_expert=True)[0]
        error, within, split = squared_error(moved, target[rows]), batch.within[rows], len(batch.changing)
        if batch.changing:  # Equations 5 and 6.
            terms["change"] = _mean(error[:split], within[:split])
        if batch.preserving:
            terms["preserve"] = _mean(error[split:], within[split:])
    return terms


def _mean(values: Tensor, keep: Tensor, dim: int | None = None) -> Tensor:
    return torch.where(keep, values, 0).sum(dim=dim) / keep.sum(dim=dim)
