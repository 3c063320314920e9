"""How each dimension of a robot moves, in terms that hold for any units and any rate."""

from collections.abc import Sequence

import numpy as np

from lerobot_craft.segmentation.gripper import unwrapped

_STEP_S = 0.2  # Motion is compared in steps of this length.
_RESPONSE_S = 0.6  # Changes over this long are alike in a command and in the state that lags it.
_TREMOR = 0.02  # Of a dimension's span: a smaller step is no move.
_JITTER = 0.15  # Of its span. A dimension that usually zigzags by this much from frame to frame shows only noise.
_SMALL_SPAN = 0.3  # Of the median span. A dimension that moves less, such as a trembling wrist, counts for less.


class Movements:
    """Measured on the (frame, dimension) values of some episodes. Each array has an entry for each dimension."""

    def __init__(self, episodes: Sequence[np.ndarray], fps: float) -> None:
        paths = [unwrapped(values) for values in episodes]
        self.ranges = np.array([np.ptp(path, axis=0) for path in paths])
        """(episode, dimension)"""
        self.spans = np.array([_weighted_median(ranges) for ranges in self.ranges.T])
        """The usual range in an episode that uses it."""
        zigzags = np.abs(np.concatenate([np.diff(path, n=2, axis=0) for path in paths]))
        self.only_noise = np.median(zigzags, axis=0) > _JITTER * self.spans

        step = max(round(_STEP_S * fps), 1)
        changes = np.abs(np.concatenate([np.diff(path[::step], axis=0) for path in paths]))
        self._steps = np.maximum(changes - _TREMOR * self.spans, 0)
        self._steps[:, self.only_noise] = 0
        self.rates = np.array([_weighted_median(steps) for steps in self._steps.T]) / self.spans.clip(1e-12)
        """The share of its span that it covers in a step, when it moves."""

        lag = max(round(_RESPONSE_S * fps), 1)
        responses = np.concatenate([(path[lag:] - path[:-lag])[::step] for path in paths])
        responses /= np.linalg.norm(responses, axis=0).clip(1e-12)
        self.alike = np.abs(responses.T @ responses)
        """(dimension, dimension): the correlation of their changes, without its sign."""

    def busy_share(self, dimension: int, others: Sequence[int]) -> float:
        """The share of the others' motion during which this dimension moves too. Waits add nothing to it."""
        moving = [other for other in others if self.rates[other] > 0]
        if not moving:
            return 1.0
        spans = self.spans[moving]
        motion = np.linalg.norm(self._steps[:, moving] / spans.clip(_SMALL_SPAN * np.median(spans)), axis=1)
        return float(motion[self._steps[:, dimension] > 0].sum() / motion.sum())


def _weighted_median(sizes: np.ndarray) -> float:
    """Half of the total comes in larger sizes than this, so any number of zeros leaves it the same."""
    return float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")) if sizes.any() else 0.0
