"""Which way a gripper closes.

Read the wrong way up, the times in which it is open look like holds. But a real carry begins and ends where the arm
is slow, away from its rest pose and about to turn back, and has much travel between. The reach and the way home do not.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lerobot_craft.segmentation.gripper import Gripper, Hold
from lerobot_craft.segmentation.movements import TINY, distances_from_start, frames_in, weighted_median
from lerobot_craft.segmentation.turns import turning

_MOMENT_S = 0.2  # The arm's speed is taken over this long.
_SLOW = 0.4  # Of the ordinary speed. A grasp at this speed counts half.
_AWAY = 0.5  # Of the episode's reach. From here on, the arm is plainly not at rest.
_IN_PASSING = 0.25  # The worth of a grasp at a place that the arm goes straight through.
_TURNS_BACK = 0.4  # With this much `turning` it has its full worth.
_INCOMPLETE = 0.2  # The worth of a carry that the recording ends in, or of too few carries.
_AFTER_A_CARRY = 0.25  # The worth of one that follows a likely carry, when the task goes on to something else.
_NEGLIGIBLE = 0.02  # A likeness that is as good as none.
_IN_USE = 0.3  # Of the span. In an episode where it moves less, the other arm does the work.
_CLEAR_VOTE = 0.3  # A vote goes from 0, if both readings fit alike, to 1, if only one fits.

_STEADY_S = 0.25  # A follower has caught up with a command that has stood for this long.
_STALL = 0.08  # Of the span: how far a command must be beyond the state.
_STALLED_SHARE = 0.6  # Of the episodes.


class Sample(NamedTuple):
    """One episode to learn from."""

    values: np.ndarray
    """Its `signals`."""
    steps: Sequence[str]
    """Its operations; none if the instruction is not understood."""


class Polarity(NamedTuple):
    closing: int
    """+1 if the value rises as the gripper closes, else -1."""
    certain: bool
    likeness: float
    """How much the gripper's holds look like carries in a typical episode, from 0 to about 1."""


def find_polarity(gripper: Gripper, samples: Sequence[Sample], commands: Sequence[int] = ()) -> Polarity:
    """`commands` are the dimensions of the action that drive this gripper."""
    moving = [sample for sample in samples if np.ptp(sample.values[:, gripper.dimension]) > _IN_USE * gripper.span]
    used = [sample for sample in moving if "pick" in sample.steps] or moving
    if not used:
        return Polarity(closing=1, certain=False, likeness=0.0)
    rising, falling = np.transpose([_likenesses(gripper, sample) for sample in used])
    vote = float(np.mean((rising - falling) / (rising + falling + _NEGLIGIBLE)))
    closing = 1 if vote >= 0 else -1
    certain = abs(vote) > _CLEAR_VOTE
    for command in commands:
        if direction := _stall_direction(gripper, command, used):
            # A stalled command decides. A doubt is left only if it contradicts a clear vote.
            contradicts = certain and direction != closing
            certain = not contradicts
            closing = direction
    return Polarity(closing, certain, float(np.median(rising if closing > 0 else falling)))


def _likenesses(gripper: Gripper, sample: Sample) -> tuple[float, float]:
    """How well the episode's carries are found if the value rises as the gripper closes, and if it falls."""
    values, steps = sample
    arm = _Arm(gripper.path(values), gripper.fps)
    holds = []
    for sign in (1, -1):
        holds += [(hold, sign) for hold in replace(gripper, closing=sign).holds(values)]
    holds.sort()
    if steps and steps[-1] == "pick":  # The object is still in the hand, wherever the arm takes it.
        last = {sign: arm.grasp_likeness(hold) for hold, sign in holds if not hold.released}
        return last.get(1, 0.0), last.get(-1, 0.0)

    picks = max(steps.count("pick"), 1)
    goes_on = steps.count("pick") == 1 and steps[0] == "pick" and steps[-1] != "place"
    found: dict[int, list[_Carry]] = {1: [], -1: []}
    for hold, sign in holds:
        likeness = arm.carry_likeness(hold)
        # After the release, the way to a button looks like a carry if the gripper shuts on arriving.
        if goes_on and any(earlier.likeness > likeness / 2 for earlier in found[-sign]):
            likeness *= _AFTER_A_CARRY
        found[sign].append(_Carry(likeness, hold.travel if hold.released else 0))
    only_carries = set(steps) == {"pick", "place"}
    return _worth(found[1], picks, only_carries), _worth(found[-1], picks, only_carries)


class _Carry(NamedTuple):
    likeness: float
    travel: float


def _worth(carries: list[_Carry], wanted: int, only_carries: bool) -> float:
    """The likeness of the least of the best `wanted`."""
    best = sorted(carries)[-wanted:]
    if len(best) < wanted:  # The other arm may have made the rest.
        return _INCOMPLETE * min((carry.likeness for carry in best), default=0)
    explained = sum(carry.travel for carry in best)
    if only_carries and explained:  # Nothing else in the task calls for travel with the gripper closed.
        return best[0].likeness * explained / sum(carry.travel for carry in carries)
    return best[0].likeness


class _Arm:
    """Judges holds by what the arm does along its (frame, dimension) path."""

    def __init__(self, path: np.ndarray, fps: float) -> None:
        self._moment = frames_in(_MOMENT_S, fps)
        later = path.take(np.arange(len(path)) + self._moment, axis=0, mode="clip")
        speeds = np.linalg.norm(later - path, axis=1) + TINY
        ordinary = weighted_median(speeds)  # No amount of waiting changes it.
        self._slow = 1 / (1 + (speeds / (_SLOW * ordinary)) ** 2)
        from_rest = distances_from_start(path)
        self._reach = max(float(from_rest.max()), TINY)
        away = np.minimum(from_rest / (_AWAY * self._reach), 1)
        self._at_a_target = away * np.interp(turning(path), [0, _TURNS_BACK], [_IN_PASSING, 1])

    def grasp_likeness(self, hold: Hold) -> float:
        """1 if the arm is still as the gripper closes, at a place that may be a target."""
        return float(self._at_a_target[hold.closed] * self._slow[max(hold.closed - self._moment, 0)])

    def carry_likeness(self, hold: Hold) -> float:
        """1 if the same is true as it opens, and the arm has travelled as far as it ever is from rest."""
        release = self._at_a_target[hold.opening] * self._slow[max(hold.opening - self._moment // 2, 0)]
        likeness = float(self.grasp_likeness(hold) * release * hold.travel / self._reach)
        return likeness if hold.released else _INCOMPLETE * likeness


def _stall_direction(gripper: Gripper, command: int, samples: Sequence[Sample]) -> int:
    """The direction in which a command stays beyond fingers that could go further, as on an object; or 0."""
    lag = frames_in(_STEADY_S, gripper.fps)
    least = _STALL * gripper.span
    steady = [_steady_frames(gripper, command, sample.values, lag) for sample in samples]
    states, commands = np.concatenate(steady, axis=1)
    following = states[np.abs(commands - states) < least / 2]
    if not following.size or np.ptp(following) < gripper.span / 2:
        return 0  # The command is in other units, or nothing shows how far the fingers can go.

    def stalled_share(sign: int) -> float:
        """The share of the episodes in which the fingers stall for a while in this direction."""
        furthest = (sign * following).max()
        stalls = []
        for state, asked in steady:
            asked_further = sign * (asked - state) > least
            could_go_further = sign * state < furthest - least
            stalls.append((asked_further & could_go_further).sum() >= lag)
        return float(np.mean(stalls))

    lead = stalled_share(1) - stalled_share(-1)
    return int(np.sign(lead)) if abs(lead) > _STALLED_SHARE else 0


def _steady_frames(gripper: Gripper, command: int, values: np.ndarray, lag: int) -> np.ndarray:
    """(2, frame): the gripper's state and its command, in the frames where both are as they were `lag` frames ago."""
    pair = values[:, [gripper.dimension, command]]
    now = pair[lag:]
    earlier = pair[:-lag]
    steady = (np.abs(now - earlier) < gripper.slack / 2).all(axis=1)
    return now[steady].T
