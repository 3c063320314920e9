"""Which dimensions of a dataset are grippers, which way they close, and when they hold something."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from lerobot_craft.data.dataset import Recording

_GRIPPER = re.compile(r"grip|finger|claw|jaw", re.IGNORECASE)
_NOT_A_POSITION = re.compile(r"vel|effort|torque|current|force|load", re.IGNORECASE)
_CARTESIAN = re.compile(r"(?:(?:left|right|ee|eef|tcp|pos|position)[._ ])*[xyz](?:[._ ]pos)?", re.IGNORECASE)

type Samples = Sequence[tuple[np.ndarray, Sequence[str]]]
"""The signals of some episodes, each with its operations."""


class Hold(NamedTuple):
    """One closing of a gripper."""

    start: int
    """The first frame in which the arm moves off with it closed."""
    end: int
    """The first frame in which it is open again."""
    travel: float
    """From where it closed to where it opened, in the arm's units."""
    released: bool = True


@dataclass(frozen=True)
class Gripper:
    """Indices are into `signals(recording)`."""

    dimension: int
    arm: tuple[int, ...]
    span: float
    """How far it typically moves in an episode."""
    closing: int = 1
    """+1 if the value rises as it closes, else -1."""

    def path(self, values: np.ndarray) -> np.ndarray:
        return unwrapped(values[:, self.arm])

    def holds(self, values: np.ndarray) -> list[Hold]:
        closure, path = self.closing * values[:, self.dimension], self.path(values)
        last = len(closure) - 1
        least = max(0.2 * np.ptp(closure), 0.15 * self.span, 1e-9)
        # One open frame is added at the end, so that a gripper still closed there makes a peak too.
        _, peaks = find_peaks(np.append(closure, closure.min()), prominence=least, width=0)
        edges = zip(peaks["left_ips"], peaks["right_ips"], peaks["prominences"], strict=True)
        holds: list[Hold] = []
        covered = -1
        for left, right, prominence in sorted(edges, key=lambda edge: (int(edge[0]), -edge[1])):
            begin, end = int(np.ceil(left)), min(int(right), last)
            if end <= covered:
                continue
            covered = end
            level = np.median(closure[begin : end + 1])
            settled = begin + int(np.argmax(closure[begin : end + 1] >= level - 0.1 * prominence))
            distance = np.linalg.norm(path[settled : end + 1] - path[settled], axis=1)
            moving = max(int(np.argmax(distance > 0.03 * distance.max())) - 1, 0)
            while end < last and closure[end] - closure[end + 1] > 0.05 * prominence:
                end += 1
            holds.append(Hold(settled + moving, end, float(distance[-1]), released=right < last))
        return holds


def signals(recording: Recording) -> np.ndarray:
    """The state, then the action, whose gripper command stands in where the state has no gripper."""
    return np.concatenate([recording.state, recording.action], axis=1)


def unwrapped(path: np.ndarray) -> np.ndarray:
    """Angles in radians jump by a full turn at ±π. Values this small in any other unit never jump so far."""
    return np.unwrap(path, axis=0) if np.abs(path).max(initial=0) < 7 else path


def arm_dimensions(names: Sequence[str], dimensions: Sequence[int]) -> tuple[int, ...]:
    """The hand's position if it is named, else everything that may be a joint."""
    cartesian = [i for i in dimensions if _CARTESIAN.fullmatch(names[i])]
    return tuple(cartesian or [i for i in dimensions if not _NOT_A_POSITION.search(names[i])])


def gripper_dimensions(names: Sequence[str], samples: Samples) -> list[int]:
    named = [i for i, name in enumerate(names) if _GRIPPER.search(name) and not _NOT_A_POSITION.search(name)]
    return named or _switches(samples)


def find_grippers(names: Sequence[str], state_dim: int, samples: Samples) -> list[Gripper]:
    spans = np.quantile([np.ptp(values, axis=0) for values, _ in samples], 0.9, axis=0)
    joined = np.concatenate([values for values, _ in samples])
    state, action = range(state_dim), range(state_dim, len(names))
    named = gripper_dimensions(names, samples)
    candidates = [i for i in named if spans[i] > 0]
    found = [i for i in candidates if i in state] or candidates
    positions = [i for i in state or action if i not in named]

    grippers: list[Gripper] = []
    for i in found:
        if any(abs(np.corrcoef(joined[:, i], joined[:, g.dimension])[0, 1]) > 0.95 for g in grippers):
            continue  # The other finger.
        own = [j for j in positions if (grippers[-1].dimension if grippers else -1) < j < i]
        if arm := arm_dimensions(names, own or positions):
            gripper = Gripper(i, arm, float(spans[i]))
            grippers.append(replace(gripper, closing=_closing(gripper, samples)))
    return grippers


def _switches(samples: Samples) -> list[int]:
    """Dimensions that move as a gripper does: still most of the time, then all at once, and back again."""
    scores = []
    for values, _ in samples:
        steps = np.abs(np.diff(unwrapped(values), axis=0))
        total, span = steps.sum(axis=0), np.ptp(values, axis=0)
        sudden = np.sort(steps, axis=0)[-max(len(steps) // 5, 1) :].sum(axis=0) / np.maximum(total, 1e-12)
        scores.append(np.where(span > 0, sudden * (total > 1.5 * span), np.nan))
    moved = ~np.isnan(scores).all(axis=0)
    typical = np.zeros(len(moved))
    typical[moved] = np.nanmedian(np.array(scores)[:, moved], axis=0)
    return np.flatnonzero(typical > max(0.7, typical.max() - 0.1)).tolist()


def _closing(gripper: Gripper, samples: Samples) -> int:
    """Some arms rest with the gripper open and some with it shut, so the first frame alone cannot say."""
    used = [(values, steps) for values, steps in samples if np.ptp(values[:, gripper.dimension]) > 0.3 * gripper.span]
    used = [(values, steps) for values, steps in used if "place" in steps] or used
    traces = [values[:, gripper.dimension] for values, _ in used]
    traces = [(trace - trace.min()) / np.ptp(trace) for trace in traces]
    first, last = (np.array([trace[at] < 0.5 for trace in traces]) for at in (0, -1))
    away = 1 if first.mean() >= 0.5 else -1  # The closing direction if it rests open.
    released = {
        sign: [[hold for hold in replace(gripper, closing=sign).holds(values) if hold.released] for values, _ in used]
        for sign in (away, -away)
    }

    def travel(sign: int) -> float:
        return sum(holds[-1].travel for holds in released[sign] if holds)

    def stops_short(sign: int) -> bool:
        """An object keeps the fingers from meeting."""
        levels = [t[holds[-1].start] for t, holds in zip(traces, released[sign], strict=True) if holds]
        return bool(levels) and 0.15 < np.median(levels) < 0.85

    if (first != last).mean() > 0.7 and "place" in used[0][1]:
        if np.mean([not holds for holds in released[away]]) > 0.5:
            return away  # It moves only once: the recording stops before it lets go.
        if np.mean([steps[-1] == "place" for _, steps in used]) > 0.5:
            return -away  # It ends, having let go, opposite to how it began.
        return max(released, key=lambda sign: (stops_short(sign), travel(sign)))  # It may shut again, to press.
    objects = [max(steps.count("place"), 1) for _, steps in used]
    if np.mean([len(holds) <= count for holds, count in zip(released[away], objects, strict=True)]) > 0.2:
        return away  # One excursion for each object. Resting shut takes two: to take it and to let it go.
    return max(released, key=travel)
