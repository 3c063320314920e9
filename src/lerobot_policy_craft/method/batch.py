"""A training batch, and what the losses share once a backbone has encoded it."""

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
    """(row,): the flow time."""
    comparisons: Sequence[Sequence[int]] = ()
    """Rows of an anchor, its positive and its negatives, filled to one length with NO_SAMPLE."""
    changing: Sequence[Transfer] = ()
    preserving: Sequence[Transfer] = ()
    lessons: Sequence[Lesson] = ()


class EncodedBatch:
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

    def velocity(self, sources: Tensor, z_skill: Representation, *, fixed_expert: bool = False) -> Tensor:
        """(variant, source, chunk, action_width): the expert on demonstrated rows, with other skill representations.

        No gradient reaches the state representation (table B.2).
        """
        z_state = take(detached(self.z_state), sources)
        return self.backbone.predict(
            self.noisy[sources], self.time[sources], z_state, z_skill, fixed_expert=fixed_expert
        )

    def index(self, values: Sequence) -> Tensor:
        return torch.tensor(values, device=self.batch.noise.device)

    def z_skill(self, rows: Tensor, numbers: Tensor | int = 0) -> Representation:
        """Of these rows, each under the instruction of that number."""
        return take(self._z_skill, self._first_instruction[rows] + numbers)

    def squared_error(self, velocity: Tensor, u: Tensor) -> Tensor:
        """(..., chunk): the mean over the robot's own action dimensions, without the padding."""
        return (velocity - u)[..., : self.batch.actions.shape[-1]].square().mean(dim=-1)
