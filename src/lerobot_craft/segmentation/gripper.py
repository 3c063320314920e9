"""A gripper, and when it closes and opens again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from lerobot_craft.data.angles import unwrapped
from lerobot_craft.data.dataset import Recording
from lerobot_craft.segmentation.movements import distances_from_start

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
    """Indices are into `signals(recording)`, and `values` below are those (frame, dimension) signals."""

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
        """The largest change that is neither a closing nor an opening."""
        return _SLACK * self.span

    def path(self, values: np.ndarray) -> np.ndarray:
        """(frame, arm dimension) poses of the arm that has this gripper."""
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
        extremes = _extremes(closure, self.slack)
        starts_closed = len(extremes) > 1 and closure[extremes[0]] > closure[extremes[1]]
        if starts_closed:
            del extremes[0]
        # From here on, the even places are open and the odd ones closed.
        place = 2
        while place + 2 < len(extremes):
            if self._is_wobble(*closure[extremes[place - 2 : place + 2]]):
                del extremes[place : place + 2]
            else:
                place += 2
        closings = []
        for closed in range(1, len(extremes), 2):
            reopened = extremes[closed + 1] if closed + 1 < len(extremes) else None
            closings.append((extremes[closed - 1], reopened))
        return closings

    def _is_wobble(self, opened: float, closed: float, loosened: float, closed_again: float) -> bool:
        """Whether these four closures in a row are one hold that loosens a little, and not two holds."""
        wobble = self.span * (_WOBBLE if self.measured else _SQUEEZE)
        same_level = self.slack if self.measured else wobble
        slight = closed - loosened < min(wobble, (closed - opened) / 2)
        return slight and abs(closed_again - closed) < same_level

    def _hold(self, closure: np.ndarray, path: np.ndarray, before: int, after: int | None) -> Hold:
        """The hold between the open frames `before` and `after`. With no `after` it lasts to the end."""
        last = len(closure) - 1 if after is None else after
        during = closure[before : last + 1]
        level = float(np.median(during[during >= during.max() - self.slack]))
        closed = before + self._first_closed(during, level)
        opening = last
        end = last
        if after is not None:
            opening = max(before + self._last_closed(during, level), closed)
            end = self._end_of_opening(closure, opening, after, level)

        distance = distances_from_start(path[closed : end + 1])
        moved_off = int(np.argmax(distance > _MOVED_OFF * distance.max()))
        start = closed + max(moved_off - 1, 0)
        travel = float(distance[-1])
        return Hold(start, end, travel, released=after is not None, closed=closed, opening=opening, level=level)

    def _first_closed(self, closure: np.ndarray, level: float) -> int:
        """The first frame that is about at `level`, in a (frame,) closure that starts open."""
        depth = level - closure[0]
        tolerance = max(_SETTLED * depth, self.slack / 2) if self.measured else _SQUEEZE * depth
        return int(np.argmax(closure >= level - min(tolerance, depth / 2)))

    def _last_closed(self, closure: np.ndarray, level: float) -> int:
        """The last frame that is about at `level`, in a (frame,) closure that ends open."""
        release = level - closure[-1]
        tolerance = min(self.slack, release / 2) if self.measured else _SQUEEZE * release
        return int(np.flatnonzero(closure >= level - tolerance)[-1])

    def _end_of_opening(self, closure: np.ndarray, opening: int, most_open: int, level: float) -> int:
        """The first frame after `opening` in which the fingers have slowed down."""
        slow_per_s = _OPENING_PER_S * (level - closure[most_open])
        end = min(opening + 1, most_open)
        while end < most_open and (closure[end] - closure[end + 1]) * self.fps > slow_per_s:
            end += 1
        return end


def signals(recording: Recording) -> np.ndarray:
    """(frame, dimension): the state, then the action, whose gripper command stands in if the state has no gripper."""
    return np.concatenate([recording.state, recording.action], axis=1)


def arm_dimensions(names: Sequence[str], dimensions: Sequence[int]) -> tuple[int, ...]:
    """Of these dimensions, the hand's position if it is named, and otherwise everything that may be a joint."""
    positions = [i for i in dimensions if not NOT_A_POSITION.search(names[i])]
    cartesian = [i for i in positions if AXIS.fullmatch(names[i]) and not ROTATION.search(names[i])]
    return tuple(cartesian if len(cartesian) > 1 else positions)


def _extremes(values: np.ndarray, least: float) -> list[int]:
    """The frames of the alternating lows and highs that are more than `least` apart."""
    trace = values.tolist()
    extremes: list[int] = []
    low = 0
    high = 0
    rising = None
    for frame, value in enumerate(trace):
        if value > trace[high]:
            high = frame
        elif value < trace[low]:
            low = frame
        if rising is not True and value - trace[low] > least:
            extremes.append(low)
            rising = True
            high = frame
        elif rising is not False and trace[high] - value > least:
            extremes.append(high)
            rising = False
            low = frame
    if extremes:
        extremes.append(high if rising else low)
    return extremes
