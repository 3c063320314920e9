"""A gripper, and when it closes and opens again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from lerobot_craft.data.dataset import Recording

NOT_A_POSITION = re.compile(r"vel|effort|torque|current|force|load", re.IGNORECASE)
AXIS = re.compile(r"(?:.*[._ ])?[xyz](?:[._ ]pos)?", re.IGNORECASE)
ROTATION = re.compile(r"ang|rot|quat|euler|ori|roll|pitch|yaw", re.IGNORECASE)

_BOUNCE_S = 0.1  # Fingers rebound for about this long on meeting an object.
_SLACK = 0.06  # Of the span. A smaller change is neither a closing nor an opening.
_WOBBLE = 0.2  # Of the span. A smaller opening that returns to the same level let nothing go.
_SETTLED = 0.1  # The share of a closing that may be left when it counts as over.
_SQUEEZE = 0.3  # No object stalls a command, so a person's hand may tighten or loosen it by this share.
_OPENING_PER_S = 1.0  # An opening is over once it is slower than this many times its own size in a second.
_MOVED_OFF = 0.03  # Of the furthest that the arm goes during the hold.
_LEAST_WRAP = 0.75  # Of a full turn, between two frames.


class Hold(NamedTuple):
    """One closing of a gripper."""

    start: int
    """The first frame in which the arm moves off with it closed."""
    end: int
    """The first frame in which it is open again."""
    travel: float
    """From where it closed to where it opened, in the arm's units."""
    released: bool
    closed: int
    """The first frame in which it is closed."""
    opening: int
    """The last such frame."""
    level: float
    """How far it is closed: its value times `Gripper.closing`."""


@dataclass(frozen=True)
class Gripper:
    """Indices are into `signals(recording)`."""

    dimension: int
    arm: tuple[int, ...]
    span: float
    """How far it typically moves in an episode."""
    fps: float
    closing: int = 1
    """+1 if the value rises as it closes, else -1."""
    measured: bool = True
    """False if it is only a command, which no object stalls."""

    @property
    def slack(self) -> float:
        return _SLACK * self.span

    def path(self, values: np.ndarray) -> np.ndarray:
        return unwrapped(values[:, self.arm])

    def closure(self, values: np.ndarray) -> np.ndarray:
        """(frame,) higher where it is more closed."""
        window = 2 * round(_BOUNCE_S * self.fps) + 1
        return median_filter(self.closing * values[:, self.dimension], window, mode="nearest")

    def holds(self, values: np.ndarray) -> list[Hold]:
        """Every closing in order, whether or not it caught anything. Being shut from the first frame is no closing."""
        closure = self.closure(values)
        path = self.path(values)
        return [self._hold(closure, path, *frames) for frames in self._closings(closure)]

    def _closings(self, closure: np.ndarray) -> list[tuple[int, int | None]]:
        """For each, the most open frame before it, and the most open after it if it opens again."""
        turns = _extremes(closure, self.slack)
        if len(turns) > 1 and closure[turns[0]] > closure[turns[1]]:
            del turns[0]
        # From here on, the even places are open and the odd ones closed.
        wobble = self.span * (_WOBBLE if self.measured else _SQUEEZE)
        same_level = self.slack if self.measured else wobble
        place = 2
        while place + 2 < len(turns):
            opened, before, between, after = closure[turns[place - 2 : place + 2]]
            slight = before - between < min(wobble, (before - opened) / 2)
            if slight and abs(after - before) < same_level:
                del turns[place : place + 2]
            else:
                place += 2
        return [(turns[i - 1], turns[i + 1] if i + 1 < len(turns) else None) for i in range(1, len(turns), 2)]

    def _hold(self, closure: np.ndarray, path: np.ndarray, before: int, after: int | None) -> Hold:
        last = len(closure) - 1 if after is None else after
        stretch = closure[before : last + 1]
        level = float(np.median(stretch[stretch >= stretch.max() - self.slack]))
        depth = level - stretch[0]
        tolerance = max(_SETTLED * depth, self.slack / 2) if self.measured else _SQUEEZE * depth
        closed = before + int(np.argmax(stretch >= level - min(tolerance, depth / 2)))

        opening = last
        end = last
        if after is not None:
            release = level - closure[after]
            tolerance = min(self.slack, release / 2) if self.measured else _SQUEEZE * release
            shut = np.flatnonzero(stretch >= level - tolerance)
            opening = max(before + int(shut[-1]), closed)
            end = min(opening + 1, after)
            while end < after and (closure[end] - closure[end + 1]) * self.fps > _OPENING_PER_S * release:
                end += 1

        distance = np.linalg.norm(path[closed : end + 1] - path[closed], axis=1)
        still = max(int(np.argmax(distance > _MOVED_OFF * distance.max())) - 1, 0)
        return Hold(closed + still, end, float(distance[-1]), after is not None, closed, opening, level)


def signals(recording: Recording) -> np.ndarray:
    """The state, then the action, whose gripper command stands in where the state has no gripper."""
    return np.concatenate([recording.state, recording.action], axis=1)


def arm_dimensions(names: Sequence[str], dimensions: Sequence[int]) -> tuple[int, ...]:
    """Of these dimensions, the hand's position if it is named, and otherwise everything that may be a joint."""
    positions = [i for i in dimensions if not NOT_A_POSITION.search(names[i])]
    cartesian = [i for i in positions if AXIS.fullmatch(names[i]) and not ROTATION.search(names[i])]
    return tuple(cartesian if len(cartesian) > 1 else positions)


def unwrapped(path: np.ndarray) -> np.ndarray:
    """(frame, dimension) values without the jumps of a full turn that angles make, in radians or in degrees."""
    jumps = np.abs(np.diff(path, axis=0)).max(axis=0, initial=0)
    for turn in (2 * np.pi, 360):
        wraps = jumps > _LEAST_WRAP * turn
        if wraps.any():
            wraps &= np.abs(path).max(axis=0) <= turn
            path = np.where(wraps, np.unwrap(path, period=turn, axis=0), path)
    return path


def _extremes(values: np.ndarray, least: float) -> list[int]:
    """The frames of the alternating lows and highs that are more than `least` apart."""
    trace = values.tolist()
    turns: list[int] = []
    low = 0
    high = 0
    rising = None
    for frame, value in enumerate(trace):
        if value > trace[high]:
            high = frame
        elif value < trace[low]:
            low = frame
        if rising is not True and value - trace[low] > least:
            turns.append(low)
            rising = True
            high = frame
        elif rising is not False and trace[high] - value > least:
            turns.append(high)
            rising = False
            low = frame
    return [*turns, high if rising else low] if turns else []
