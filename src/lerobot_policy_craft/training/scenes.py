"""Which demonstration of a skill suits another episode's scene: one that ends where the skill would end there.

An episode's opening frame shows the scene and does not yet betray the task. So a regression from it to where a skill's
demonstrations end carries over to episodes in which that skill was never asked for.
"""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import batched
from random import Random

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch.nn import functional

from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.method.steering import Steering
from lerobot_policy_craft.training.batches import FrameSource
from lerobot_policy_craft.training.stretch import Stretch

_THUMBNAIL_PX = 8
_PENALTIES = np.logspace(-3, 3, 7)
_NEAREST = 5


class Scenes:
    """Places are states in units of frames at top speed, over the dimensions that actions steer."""

    def __init__(
        self, executions: Mapping[Skill, Sequence[Stretch]], state: np.ndarray, steering: Steering, frames: FrameSource
    ) -> None:
        self._executions = executions
        self._places = (state * steering.pace)[:, steering.pace > 0]
        starts = sorted({stretch.episode.start for stretches in executions.values() for stretch in stretches})
        looks = np.concatenate([_thumbnails(frames[some]) for some in batched(starts, 64)])
        looks -= looks.mean(axis=0)
        self._looks = dict(zip(starts, looks / np.sqrt(np.square(looks).sum(axis=1).mean()).clip(1e-6), strict=True))
        self._locator, self._nearest = cache(self._fit_locator), lru_cache(1 << 17)(self._find_nearest)

    def counterpart(self, stretch: Stretch, skill: Skill, rng: Random) -> Stretch:
        return self._executions[skill][rng.choice(self._nearest(stretch.episode.start, skill))]

    def surely_apart(self, stretch: Stretch, other: Stretch) -> bool:
        """Whether the two end further apart than a mistake in locating `other`'s skill would explain."""
        gap = self._places[stretch.frames[-1]] - self._places[other.frames[-1]]
        return gap @ gap > 4 * self._locator(other.skill)[-1]

    def _find_nearest(self, start: int, skill: Skill) -> list[int]:
        weights, intercept, ends, _ = self._locator(skill)
        distances = np.square(ends - self._looks[start] @ weights - intercept).sum(axis=1)
        return distances.argsort(kind="stable")[:_NEAREST].tolist()

    def _fit_locator(self, skill: Skill) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Weights and an intercept, where each execution ends, and the mean squared miss on executions left out."""
        stretches = self._executions[skill]
        ends = self._places[[stretch.frames[-1] for stretch in stretches]]
        looks = np.stack([self._looks[stretch.episode.start] for stretch in stretches])
        if len(stretches) < 2:
            return np.zeros((looks.shape[1], ends.shape[1])), ends[0], ends, np.inf
        ridge = RidgeCV(_PENALTIES).fit(looks, ends)
        return ridge.coef_.reshape(ends.shape[1], -1).T, ridge.intercept_, ends, -ridge.best_score_ * ends.shape[1]


def _thumbnails(cameras: Sequence[torch.Tensor]) -> np.ndarray:
    small = [functional.adaptive_avg_pool2d(c.permute(0, 3, 1, 2).float(), _THUMBNAIL_PX) for c in cameras]
    return torch.cat(small, dim=1).flatten(1).double().numpy()
