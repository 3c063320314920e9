"""How each dimension of a robot moves, in terms that hold for any units and any rate."""

from collections.abc import Sequence

import numpy as np

from lerobot_craft.data.angles import unwrapped

TINY = 1e-12
"""A floor that keeps a divisor above zero."""

_INTERVAL_S = 0.2  # Motion is compared over intervals of this length.
_RESPONSE_S = 0.6  # Changes over this long are alike in a command and in the state that lags it.
_TREMOR = 0.02  # Of a dimension's span: a smaller change is no move.
_JITTER = 0.15  # Of its span. A dimension that usually zigzags by this much from frame to frame shows only noise.
_SMALL_SPAN = 0.3  # Of the median span. A dimension that moves less, such as a trembling wrist, counts for less.


class Movements:
    """Measured on the (frame, dimension) values of some episodes. Each array has an entry for each dimension."""

    def __init__(self, episodes: Sequence[np.ndarray], fps: float) -> None:
        paths = [unwrapped(values) for values in episodes]
        self.ranges = np.array([np.ptp(path, axis=0) for path in paths])
        """(episode, dimension): the distance from the lowest value to the highest."""
        self.spans = np.array([weighted_median(ranges) for ranges in self.ranges.T])
        """The usual range in an episode that uses it."""
        zigzags = np.abs(np.concatenate([np.diff(path, n=2, axis=0) for path in paths]))
        self.only_noise = np.median(zigzags, axis=0) > _JITTER * self.spans

        interval = frames_in(_INTERVAL_S, fps)
        changes = np.abs(np.concatenate([np.diff(path[::interval], axis=0) for path in paths]))
        self._moves = np.maximum(changes - _TREMOR * self.spans, 0)
        self._moves[:, self.only_noise] = 0
        self.rates = np.array([weighted_median(moves) for moves in self._moves.T]) / self.spans.clip(TINY)
        """The share of its span that it covers in an interval, when it moves."""

        lag = frames_in(_RESPONSE_S, fps)
        responses = np.concatenate([(path[lag:] - path[:-lag])[::interval] for path in paths])
        responses /= np.linalg.norm(responses, axis=0).clip(TINY)
        self.alike = np.abs(responses.T @ responses)
        """(dimension, dimension): the correlation of their changes, without its sign."""

    def busy_share(self, dimension: int, others: Sequence[int]) -> float:
        """The share of the others' motion during which this dimension moves too. Waits add nothing to it."""
        moving = [other for other in others if self.rates[other] > 0]
        if not moving:
            return 1.0
        spans = self.spans[moving]
        scales = spans.clip(_SMALL_SPAN * np.median(spans))
        motion = np.linalg.norm(self._moves[:, moving] / scales, axis=1)
        moves_too = self._moves[:, dimension] > 0
        return float(motion[moves_too].sum() / motion.sum())


def frames_in(seconds: float, fps: float) -> int:
    """The number of frames in this time, and at least one."""
    return max(round(seconds * fps), 1)


def distances_from_start(path: np.ndarray) -> np.ndarray:
    """(frame,) how far each pose of a (frame, dimension) path is from the first. The greatest is the path's reach."""
    return np.linalg.norm(path - path[0], axis=1)


def weighted_median(sizes: np.ndarray) -> float:
    """Half of the total comes in larger sizes than this, so any number of zeros leaves it the same."""
    return float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")) if sizes.any() else 0.0
