"""Bridges: from a moment of one demonstration over to the path of another skill, which no recording crosses to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lerobot_policy_craft.method.steering import Steering

_CRUISING = 0.4
LATEST_START = 0.6
"""As a share of an execution. After that the gripper may have begun the operation's work."""


class Bridge(NamedTuple):
    """Frames are numbered through the dataset."""

    row: int
    number: int
    """Among the row's instructions."""
    operation: str
    frame: int
    own: int
    """The cruising frame of the row's execution, as `other` is of one of the required skill."""
    other: int


def cruising(execution: range) -> int:
    """A frame in which the arm is on its way: clear of where it set out, and not yet closing in."""
    return execution[int(_CRUISING * len(execution))]


def bridge(
    steering: Steering, state: np.ndarray, bridges: Sequence[Bridge], steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """(bridge, step, action), and (bridge, step) that is True until it arrives.

    Two straight moves run at once. One leads to the row's own cruising pose, which lifts the hand clear as soon as its
    demonstration did. The other leads from there to the other skill's, at top speed, and leaves the gripper alone.
    """
    frame, own, other = np.array([(b.frame, b.own, b.other) for b in bridges]).T
    moves = np.stack([state[own] - state[frame], (state[other] - state[own]) * (steering.pace > 0)], axis=1)
    durations = steering.frames_for(moves).clip(1)
    shares = (np.arange(steps + 1)[:, None] / durations[:, None]).clip(max=1)
    actions = steering.actions(state[frame, None] + shares @ moves, [b.operation for b in bridges])
    return actions.astype(np.float32), np.arange(steps) < durations.max(axis=1, keepdims=True)
