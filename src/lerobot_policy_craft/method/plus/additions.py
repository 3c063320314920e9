"""What `craft-plus` adds to each batch."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import STATE
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.method.draw import Draw
from lerobot_policy_craft.method.extension import Additions, FrameSource, Material, Outlook, Targets
from lerobot_policy_craft.method.plus.blends import blend, hand_masks
from lerobot_policy_craft.method.plus.geometry import ARRIVED, Geometry
from lerobot_policy_craft.method.plus.outlook import outlook
from lerobot_policy_craft.method.plus.targets import OpeningFrames, TargetFinder

_EN_ROUTE_SHARE = 0.75  # Of the rows past the first operation.
_OWN_TARGET_SHARE = 0.5  # Of those: the recording shows exactly where its own target is.
_STARTS = 3  # The nearest of these to the target is taken: that is where other objects distract a policy.
_IN_TRANSIT = (0.3, 0.7)  # Progress at which the gripper has settled, and has not begun the next piece of work.
_RETRY_SHARE = 0.3  # Of the rows that carry something.
_LATEST_RETRY = 0.6  # Progress. Nearer to its target, an empty hand has finished.
_EARLY = 0.2
_LATE = 0.8
_MASK_EPISODES = 32


class Crossing(NamedTuple):
    """One bridge, from the scene of one execution to the target of another."""

    start: int
    """The frame whose pose it sets out from."""
    own: Stretch
    hand: int
    """The frame of `own` whose gripper commands it goes on with."""
    other: Stretch
    pose: int | None = None
    """A frame to go all the way to, in place of the target of `other`."""


class _Swap(NamedTuple):
    """A row, its counterfactual instruction, and a demonstration of that instruction's skill which suits the scene."""

    row: int
    text: str
    other: Stretch


class _MadeUpRow(NamedTuple):
    """The frame in which a bridge starts, with the hand of another frame."""

    text: str
    crossing: Crossing
    hand: int
    operation: str
    """That whose frames show which pixels belong to the hand."""


class Plus:
    def __init__(self, material: Material) -> None:
        self._corpus = corpus = material.corpus
        self._sampler = material.sampler
        self._chunk = material.chunk_size
        self.terms = material.terms
        self._executions: dict[str, list[Stretch]] = defaultdict(list)
        for skill, stretches in material.sampler.executions.items():
            self._executions[skill.operation] += stretches
        self.geometry = Geometry(corpus, [stretch for found in self._executions.values() for stretch in found])
        episodes = {frames.start: r.episode for frames, r in zip(corpus.episodes, corpus.recordings, strict=True)}
        looks = OpeningFrames(corpus.dataset, episodes, material.cameras)
        self.finder = TargetFinder(material.sampler.executions, self.geometry.poses, looks)
        self._picks = {(pick.episode, pick.span.stop): pick for pick in self._executions.get("pick", [])}
        self._hand_masks: dict[str, list[Tensor]] = {}

    def outlook(self) -> Outlook:
        return outlook(self)

    @cached_property
    def changeable(self) -> dict[str, list[Stretch]]:
        """By operation, the executions for which a counterfactual can name another entity."""
        found = {name: list(filter(self._sampler.alternatives, each)) for name, each in self._executions.items()}
        return {operation: stretches for operation, stretches in found.items() if stretches}

    def add(self, draw: Draw, pixels: Sequence[Tensor], frames: FrameSource, rng: Random) -> Additions:
        additions = Additions()
        swaps = [
            _Swap(row, text, self.finder.counterpart(draw.rows[row].stretch, skill, rng))
            for row, skill, text in draw.counterfactuals
        ]
        later = [swap for swap in swaps if draw.rows[swap.row].stretch.step]
        if "blend" in self.terms and later:
            additions.targets["blend"] = self._blends(additions, draw, later, pixels, frames, rng)
        if "bridge" in self.terms and self.geometry.bridges:
            bridges = self._from_rows(draw, swaps)
            made_up = self._en_route(draw, later, rng) + self._retries(draw, later, rng)
            bridges |= self._add_rows(additions, draw, made_up, frames)
            if targets := self._bridge_targets(bridges):
                additions.targets["bridge"] = targets
        return additions

    def _blends(
        self,
        additions: Additions,
        draw: Draw,
        swaps: Sequence[_Swap],
        pixels: Sequence[Tensor],
        frames: FrameSource,
        rng: Random,
    ) -> Targets:
        """The counterpart, at the same progress, learns its own actions with parts of the row's picture in its own.

        So the object in the hand no longer gives the target away.
        """
        references = []
        for swap in swaps:
            frame, own, _ = draw.rows[swap.row]
            progress = self.geometry.progress(own)[own.frames.index(frame)]
            references.append(self.geometry.frame_at(swap.other, progress))
        rows = [swap.row for swap in swaps]
        generator = torch.Generator().manual_seed(rng.getrandbits(63))
        cameras = zip(pixels, frames[references], strict=True)
        blended = [blend(own[rows], reference, generator) for own, reference in cameras]
        sources = additions.add_rows(draw, blended, self._corpus.state[references], [swap.text for swap in swaps])

        timeline = self._corpus.timeline
        window, valid = timeline.chunks(references, self._chunk)
        within = valid & (window < [[swap.other.span.stop] for swap in swaps])
        return Targets(sources, timeline.actions[window], within)

    def _from_rows(self, draw: Draw, swaps: Sequence[_Swap]) -> dict[tuple[int, int], Crossing]:
        """Each row learns the way from its own pose to its counterfactual's target."""
        bridges = {}
        for swap in swaps:
            row = draw.rows[swap.row]
            if crossing := self._crossing(row.frame, row.stretch, swap.other):
                bridges[swap.row, row.number_of(swap.text)] = crossing
        return bridges

    def _en_route(self, draw: Draw, swaps: Sequence[_Swap], rng: Random) -> list[_MadeUpRow]:
        """Rows for the middle of a bridge, which no recording of a later operation shows.

        The empty hand did go there, on its way out and home. Such a frame is given the grip of that operation.
        """
        rows = []
        for row, text, other in swaps:
            own = draw.rows[row].stretch
            if rng.random() >= _EN_ROUTE_SHARE or not self.geometry.empty_handed(own):
                continue
            if rng.random() < _OWN_TARGET_SHARE:
                other = own
                text = self._any_wording(own, rng)
            if crossing := self._crossing(self._in_transit(own, rng), own, other):
                start = self.geometry.nearest(rng.choices(self.geometry.empty_handed(own), k=_STARTS), other.target)
                # From any execution, so that what the hand holds says nothing of the target.
                hand = self._in_transit(rng.choice(self._executions[own.skill.operation]), rng)
                rows.append(_MadeUpRow(text, crossing._replace(start=start), hand, own.skill.operation))
        return rows

    def _retries(self, draw: Draw, swaps: Sequence[_Swap], rng: Random) -> list[_MadeUpRow]:
        """Rows for a grasp that failed: a frame of a carry, given an empty hand, goes back to approach the object."""
        rows = []
        for swap in swaps:
            carry = draw.rows[swap.row].stretch
            pick = self._picks.get((carry.episode, carry.span.start))
            if not pick or rng.random() >= _RETRY_SHARE or not self.geometry.empty_handed(carry):
                continue
            start = self.geometry.frame_at(carry, _LATEST_RETRY * rng.random() ** 2)  # Mostly just after the grasp.
            approach = self.geometry.approach(pick)
            crossing = Crossing(start, pick, approach, pick, pose=approach)
            hand = rng.choice(self.geometry.empty_handed(carry))
            rows.append(_MadeUpRow(self._any_wording(pick, rng), crossing, hand, carry.skill.operation))
        return rows

    def _any_wording(self, stretch: Stretch, rng: Random) -> str:
        """Its own instruction, or one that asks for the same skill here."""
        return rng.choice([stretch.instruction.text, *self._sampler.options(stretch, stretch.skill.entity)])

    def _add_rows(
        self, additions: Additions, draw: Draw, rows: Sequence[_MadeUpRow], frames: FrameSource
    ) -> dict[tuple[int, int], Crossing]:
        bridges: dict[tuple[int, int], Crossing] = {}
        grippers = self._corpus.grippers[STATE]
        for operation in dict.fromkeys(row.operation for row in rows):
            group = [row for row in rows if row.operation == operation]
            starts = [row.crossing.start for row in group]
            hands = [row.hand for row in group]
            cameras = zip(self._masks(operation, frames), frames[hands], frames[starts], strict=True)
            pictures = [torch.where(mask, hand, scene) for mask, hand, scene in cameras]
            state = self._corpus.state[starts]
            state[:, grippers] = self._corpus.state[hands][:, grippers]
            sources = additions.add_rows(draw, pictures, state, [row.text for row in group])
            bridges.update(zip(sources, (row.crossing for row in group), strict=True))
        return bridges

    def _bridge_targets(self, bridges: dict[tuple[int, int], Crossing]) -> Targets | None:
        if not bridges:
            return None
        assert self.geometry.bridges
        model = self.geometry.bridges.action_model
        crossings = list(bridges.values())
        paths, counts = self.paths(crossings, self._chunk + model.lead)
        counts = counts[:, 1 : self._chunk + 1]

        # The gripper does as it did on the way to its own target, and then keeps to its last command.
        timeline = self._corpus.timeline
        window, _ = timeline.chunks([crossing.hand for crossing in crossings], self._chunk)
        on_the_way = window < [[self.geometry.arrival(crossing.own)] for crossing in crossings]
        last = np.where(on_the_way, window, 0).max(axis=1, keepdims=True)
        actions = model.actions(paths, timeline.actions[np.minimum(window, last)])

        useful = counts[:, 0]
        sources = [source for source, keep in zip(bridges, useful, strict=True) if keep]
        return Targets(sources, actions[useful], counts[useful]) if sources else None

    def paths(self, crossings: Sequence[Crossing], steps: int) -> tuple[np.ndarray, np.ndarray]:
        """See `Bridges.paths`. A bridge stops as far short of a target as that target may have been misplaced."""
        assert self.geometry.bridges
        starts = [crossing.start for crossing in crossings]
        goals = [crossing.other.target if crossing.pose is None else crossing.pose for crossing in crossings]
        margins = np.array([self._margin(crossing) for crossing in crossings])
        return self.geometry.bridges.paths(starts, goals, margins, steps)

    def _margin(self, crossing: Crossing) -> float:
        if crossing.pose is not None:
            return -np.inf  # It stays there while the gripper opens.
        error = 0 if crossing.other is crossing.own else self.finder.error(crossing.other.skill)
        return ARRIVED * self.geometry.spacing + error

    def sample_crossing(self, own: Stretch, rng: Random) -> Crossing | None:
        """From the start of an execution, under one of its counterfactuals."""
        skill: Skill = rng.choice(self._sampler.alternatives(own))
        return self._crossing(own.frames[0], own, self.finder.counterpart(own, skill, rng))

    def _crossing(self, frame: int, own: Stretch, other: Stretch) -> Crossing | None:
        """None if the gripper may have begun its work in this frame, or if the other target is not surely elsewhere."""
        if frame < self.geometry.arrival(own) and (other is own or self.finder.surely_apart(own, other)):
            return Crossing(frame, own, frame, other)
        return None

    def _in_transit(self, stretch: Stretch, rng: Random) -> int:
        return self.geometry.frame_at(stretch, rng.uniform(*_IN_TRANSIT))

    def _masks(self, operation: str, frames: FrameSource) -> list[Tensor]:
        if operation not in self._hand_masks:
            rng = Random(0)
            geometry = self.geometry
            chosen = rng.choices(list(filter(geometry.empty_handed, self._executions[operation])), k=_MASK_EPISODES)
            early = [geometry.frame_at(stretch, _EARLY) for stretch in chosen]
            late = [geometry.frame_at(stretch, _LATE) for stretch in chosen]
            elsewhere = [rng.choice(geometry.empty_handed(stretch)) for stretch in chosen]
            self._hand_masks[operation] = hand_masks(frames[early], frames[late], frames[elsewhere])
        return self._hand_masks[operation]
