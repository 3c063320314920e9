"""Where the arm turns back, as it does from a button.

The path is measured by distance, not by time, so pauses and uneven speed do not matter.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.signal import find_peaks

from lerobot_craft.segmentation.movements import TINY, distances_from_start

# All lengths are shares of the episode's reach: the furthest that the arm goes from its first pose.
_GRAIN = 0.015  # The path is resampled at this spacing, which leaves out a resting hand's tremor.
_SCALES = np.arange(2, 17)  # In grains: how far before and after a point the path is compared.
_BESIDE_GRAINS = 2  # A turn counts for the poses that are this near to it.
_TIP_GRAINS = 3  # The tip of a turn is sought this far on either side of it.
_SAME_TURN = 0.3  # Along the path. An overshoot comes this shortly before its press.
_AT_A_GRASP = 0.15  # A turn this near to a grasp or a release belongs to it.
BACK_HOME = 0.25  # An arm that is this near to its first pose has gone home.
_DRAWING_CLEAR = 0.5  # Along the path. A recording that ends this soon after a turn has no further step.

_LEAST_SHARPNESS = 0.15  # From 0 for a right angle to 1 for going back the very way that it came.
_RIVAL = 0.7  # Of the sharpness of another turn.


def find_turns(path: np.ndarray, start: int, stop: int, count: int) -> list[int] | None:
    """The frames at which `count` steps with no grasp end, between `start` and `stop`; or None if that is not clear.

    If `stop` is the end of the (frame, dimension) path, one more step follows, which may end with a turn too.
    """
    from_rest = distances_from_start(path)
    reach = float(from_rest.max())
    if not reach or stop <= start:
        return None
    frames, points = _resampled(path[start:stop], _GRAIN * reach)
    sharpness = _sharpness(points)
    grasps = [path[frame] for frame in (start, stop) if 0 < frame < len(path)]
    for pose in grasps:
        sharpness[np.linalg.norm(points - pose, axis=1) < _AT_A_GRASP * reach] = 0
    peaks, _ = find_peaks(sharpness, height=_LEAST_SHARPNESS)
    turns = _merged(peaks.tolist(), sharpness)

    wanted = count
    if stop == len(path) and turns:
        went_home = from_rest[-1] < BACK_HOME * reach
        ends_at_a_turn = (len(points) - turns[-1]) * _GRAIN < _DRAWING_CLEAR
        if went_home or ends_at_a_turn:
            wanted += 1
    ranked = sorted(turns, key=lambda turn: -sharpness[turn])
    if len(ranked) < wanted:
        return None
    has_rival = len(ranked) > wanted and sharpness[ranked[wanted]] > _RIVAL * sharpness[ranked[wanted - 1]]
    if has_rival:
        return None
    in_order = sorted(ranked[:wanted])
    return [start + _furthest(path[start:stop], frames, points, turn) for turn in in_order[:count]]


def turning(path: np.ndarray) -> np.ndarray:
    """(frame,) how sharply the arm turns back at or just beside each frame's pose, from 0 to 1."""
    reach = float(distances_from_start(path).max())
    if not reach:
        return np.zeros(len(path))
    frames, points = _resampled(path, _GRAIN * reach)
    nearby = maximum_filter1d(_sharpness(points), 2 * _BESIDE_GRAINS + 1)
    return np.interp(np.arange(len(path)), frames, nearby)


def _resampled(path: np.ndarray, grain: float) -> tuple[np.ndarray, np.ndarray]:
    """The (point,) frames and the (point, dimension) poses of points that are a grain apart along the path."""
    poses = path.tolist()
    kept = [0]
    lengths = [0.0]
    for frame, pose in enumerate(poses):
        distance = math.dist(pose, poses[kept[-1]])
        if distance >= grain:
            kept.append(frame)
            lengths.append(lengths[-1] + distance)
    along = np.arange(0, lengths[-1] + grain / 2, grain)
    points = np.stack([np.interp(along, lengths, column) for column in path[kept].T], axis=1)
    return np.interp(along, lengths, kept), points


def _sharpness(points: np.ndarray) -> np.ndarray:
    """(point,) how nearly the way on from each point retraces the way to it, over short and long stretches."""
    places = np.arange(len(points))[:, None]
    back = points.take(places - _SCALES, axis=0, mode="clip") - points[:, None]
    on = points.take(places + _SCALES, axis=0, mode="clip") - points[:, None]
    longer = np.maximum((back**2).sum(axis=2), (on**2).sum(axis=2))
    retraced = (back * on).sum(axis=2) / np.maximum(longer, TINY**2)  # (point, scale)
    return retraced.clip(0).mean(axis=1)


def _merged(turns: Sequence[int], sharpness: np.ndarray) -> list[int]:
    """Of turns in quick succession the last stands, unless it is much the weaker."""
    merged: list[int] = []
    for turn in turns:
        if not merged or (turn - merged[-1]) * _GRAIN > _SAME_TURN:
            merged.append(turn)
        elif sharpness[turn] > _RIVAL * sharpness[merged[-1]]:
            merged[-1] = turn
    return merged


def _furthest(path: np.ndarray, frames: np.ndarray, points: np.ndarray, turn: int) -> int:
    """The frame near a turn in which the arm is furthest into it."""
    before = max(turn - _TIP_GRAINS, 0)
    after = min(turn + _TIP_GRAINS, len(points) - 1)
    inward = 2 * points[turn] - points[before] - points[after]
    first = math.floor(frames[before])
    last = math.ceil(frames[after])
    return first + int(np.argmax(path[first : last + 1] @ inward))
