"""Which dimensions of a dataset are grippers, and which are arms.

A gripper is still while the arm travels, then moves all at once, and between its moves the arm carries something.
A name is only a hint.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lerobot_craft.segmentation.gripper import AXIS, NOT_A_POSITION, ROTATION, Gripper, arm_dimensions
from lerobot_craft.segmentation.movements import Movements
from lerobot_craft.segmentation.polarity import Sample, find_polarity

_GRIPPER = re.compile(r"grip|finger|claw|jaw", re.IGNORECASE)
_POSE = re.compile(r"pose", re.IGNORECASE)

_CALM_JOINTS = 0.35  # The quantile of the joints' rates that others are compared with. Tremor raises the rest.
_LEAST_SUDDEN = 1.7  # A gripper crosses its span at least this many times as fast.
_MOST_SUDDEN = 5  # Any more is no further sign.
_MOST_BUSY = 0.45  # A gripper moves during less than this share of the robot's motion.
_LEAST_LIKENESS = 0.01  # See `Polarity.likeness`.
_LEAST_SCORE = 0.15  # For a dimension that is not called a gripper. Real ones mostly score over 0.5.
_SURE_SCORE = 0.25  # Below this, such a dimension is taken with a doubt.
_NAME_WORTH = 4  # A dimension that is called a gripper yields only to one that is this many times more like one.
_BARE_NAME_WORTH = 1.5  # The same if it moves as an arm might.
_RIVAL = 0.6  # Of the best score.
_SECOND_ARM = 0.15  # The same for a dimension that is placed or used as a second arm's gripper would be.
_SAME_FINGER = 0.95  # Dimensions whose changes correlate more than this are parts of one gripper.
_COMMANDED = 0.5  # The least correlation between a command and the state that follows it.
_FEWEST_JOINTS = 3  # An arm has at least this many besides its gripper.


@dataclass(frozen=True)
class Anatomy:
    """A robot's grippers and arms. Indices are into `signals(recording)`."""

    grippers: list[Gripper]
    gripper_dimensions: list[int]
    """The grippers, their second fingers and their commands."""
    arm_dimensions: list[int]
    doubt: str = ""
    """Why the grippers may have been misread."""


class _Candidate(NamedTuple):
    dimension: int
    score: float


def find_anatomy(names: Sequence[str], state_width: int, fps: float, samples: Sequence[Sample]) -> Anatomy:
    """`names` are those of the state and then the action, blank where there are none."""
    if not samples:
        return Anatomy([], [], list(arm_dimensions(names, range(state_width))))
    return _Search(names, state_width, fps, samples).anatomy()


class _Search:
    """Scores each dimension as a gripper, and gives the chosen ones their arms."""

    def __init__(self, names: Sequence[str], state_width: int, fps: float, samples: Sequence[Sample]) -> None:
        self._names = names
        self._state_width = state_width
        self._fps = fps
        self._samples = samples
        self._movements = Movements([sample.values for sample in samples], fps)
        self._positions = [i for i, name in enumerate(names) if not NOT_A_POSITION.search(name)]
        state = [i for i in self._positions if i < state_width]
        body = state if len(state) > 1 else [i for i in self._positions if i >= state_width]
        self._body = [i for i in body if not self._movements.only_noise[i]]
        """The arms are among these."""
        self._named = _named_grippers(names, self._positions)
        self._moving = [i for i in self._positions if self._movements.rates[i] > 0]
        rates = [self._movements.rates[i] for i in self._body if i in self._moving]
        calm_rate = np.quantile(rates, _CALM_JOINTS, method="lower") if rates else 1
        self._suddenness = self._movements.rates / calm_rate
        self._busy = {i: self._movements.busy_share(i, self._others(i)) for i in self._moving}
        self._switches = [i for i in self._moving if self._suddenness[i] > _LEAST_SUDDEN and self._busy[i] < _MOST_BUSY]
        """The dimensions that move as no arm does."""

    def anatomy(self) -> Anatomy:
        chosen, doubt = self._choose()
        idle = [i for i in self._named if i not in self._moving]
        parts = sorted(set(idle).union(*map(self._parts, chosen)))
        joints = [i for i in self._body if i not in parts]
        grippers = []
        for dimension, own in zip(chosen, _shared_out(joints, chosen), strict=True):
            arm = arm_dimensions(self._names, own)
            if not arm:
                continue
            gripper = self._gripper(dimension, arm)
            polarity = find_polarity(gripper, self._samples, self._commands(dimension))
            grippers.append(replace(gripper, closing=polarity.closing))
            if not polarity.certain:
                doubt = doubt or f"the motion does not show which way {self._called(dimension)} closes"
        arms = {i for gripper in grippers for i in gripper.arm} or arm_dimensions(self._names, joints)
        return Anatomy(grippers, parts, sorted(arms), doubt)

    def _choose(self) -> tuple[list[int], str]:
        """One dimension for each gripper, and any doubt about them."""
        candidates = self._candidates()
        if not candidates:
            return [], ""
        best, *others = candidates
        chosen = [best.dimension]
        doubt = ""
        if best.score < _SURE_SCORE and best.dimension not in self._named:
            doubt = f"{self._called(best.dimension)} was taken for the gripper, but moves only a little like one"
        for dimension, score in others:
            both_named = best.dimension in self._named and dimension in self._named
            may_pair = len(chosen) == 1 and score > _SECOND_ARM * best.score
            if both_named or (may_pair and self._other_arm(best.dimension, dimension)):
                chosen.append(dimension)
            elif score > _RIVAL * best.score:
                both = f"{self._called(best.dimension)} and {self._called(dimension)}"
                doubt = doubt or f"both {both} move like a gripper"
        return sorted(chosen), doubt

    def _candidates(self) -> list[_Candidate]:
        """The best first. A second finger and a command are left out, as parts of another."""
        distinct: list[int] = []
        for dimension in self._moving:
            if not any(dimension in self._parts(other) for other in distinct):
                distinct.append(dimension)
        possible = [i for i in distinct if i in self._switches or i in self._named]
        candidates = [_Candidate(i, self._score(i, possible)) for i in possible]
        plausible = [candidate for candidate in candidates if candidate.score]
        return sorted(plausible, key=lambda candidate: -candidate.score)

    def _score(self, dimension: int, possible: list[int]) -> float:
        """How like a gripper it is; 0 if it is none. The arm is sought outside the `possible` grippers."""
        others = self._others(dimension)
        arm = arm_dimensions(self._names, [i for i in others if i not in possible] or others)
        if not arm:
            return 0.0
        likeness = max(find_polarity(self._gripper(dimension, arm), self._samples).likeness, _LEAST_LIKENESS)
        stillness = 1 - self._busy[dimension]
        score = float(likeness**0.5 * stillness**2 * min(self._suddenness[dimension], _MOST_SUDDEN))
        if dimension in self._named:
            return score * (_NAME_WORTH if dimension in self._switches else _BARE_NAME_WORTH)
        return score if score > _LEAST_SCORE else 0.0

    def _gripper(self, dimension: int, arm: tuple[int, ...]) -> Gripper:
        span = float(self._movements.spans[dimension])
        return Gripper(dimension, arm, span, self._fps, measured=dimension < self._state_width)

    def _others(self, dimension: int) -> list[int]:
        """The rest of the body, if this dimension is a gripper."""
        parts = self._parts(dimension)
        return [i for i in self._body if i not in parts]

    def _parts(self, dimension: int) -> list[int]:
        """Itself, a finger that mirrors it, and its commands."""
        twins = np.flatnonzero(self._movements.alike[dimension] > _SAME_FINGER).tolist()
        return sorted({dimension, *twins, *self._commands(dimension)})

    def _commands(self, dimension: int) -> list[int]:
        """The dimensions of the action that have its name, or that it follows as no other part of the state does."""
        if dimension >= self._state_width:
            return []
        action = range(self._state_width, len(self._names))
        name = self._names[dimension]
        correlations = self._movements.alike[self._state_width :, : self._state_width]  # (action, state)
        closest = max(correlations[:, dimension].max(), _COMMANDED)
        commands = []
        for command, with_state in zip(action, correlations, strict=True):
            same_name = name and self._names[command] == name
            is_followed = with_state[dimension] > _SAME_FINGER * max(closest, with_state.max())
            if same_name or is_followed:
                commands.append(command)
        return commands

    def _other_arm(self, first: int, second: int) -> bool:
        """Whether the two are in the same place in each half of the robot, or take turns from episode to episode."""
        width = self._state_width if first < self._state_width else len(self._names) - self._state_width
        half_the_robot_apart = 2 * abs(first - second) == width
        if half_the_robot_apart and width > 2 * _FEWEST_JOINTS:
            return True
        pair = [first, second]
        in_use = self._movements.ranges[:, pair] > self._movements.spans[pair] / 2  # (episode, 2)
        episodes_with_both = in_use.all(axis=1).sum()
        episodes_with_the_rarer = in_use.sum(axis=0).min()
        one_is_always_used = in_use.all(axis=0).any()
        return bool(episodes_with_both < episodes_with_the_rarer / 2 and not one_is_always_used)

    def _called(self, dimension: int) -> str:
        if self._names[dimension]:
            return repr(self._names[dimension])
        if dimension < self._state_width:
            return f"dimension {dimension} of the state"
        return f"dimension {dimension - self._state_width} of the action"


def _named_grippers(names: Sequence[str], positions: Sequence[int]) -> list[int]:
    """Names such as `gripper_pose_x` or `gripper_0` to `gripper_6` say where the hand is, not how far it is open."""
    named = [i for i in positions if _GRIPPER.search(names[i]) and not _POSE.search(names[i])]
    named = [i for i in named if not AXIS.fullmatch(names[i]) and not ROTATION.search(names[i])]
    too_many_for_fingers = len(named) > len(positions) / 2
    return [] if too_many_for_fingers else named


def _shared_out(joints: list[int], grippers: list[int]) -> list[list[int]]:
    """The joints of each gripper's arm: those listed just before it, if that gives each as many, and otherwise all."""
    own = []
    for previous, gripper in pairwise([-1, *grippers]):
        own.append([joint for joint in joints if previous < joint < gripper])
    equally_many = len(set(map(len, own))) == 1
    if len(grippers) > 1 and own[0] and equally_many:
        return own
    return [joints] * len(grippers)
