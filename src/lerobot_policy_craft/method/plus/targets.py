"""Where a skill's target lies in an episode that never asked for it.

An episode's opening frame shows the scene and does not yet betray the task. So a regression from that frame to the
arm's pose at a skill's target carries over to the other episodes. The counterpart is then a demonstration of that skill
whose target lies in about the same place.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import batched
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.linear_model import RidgeCV

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import Dataset, Episode
from lerobot_craft.data.video import read_frames
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.support.progress import cores

_THUMBNAIL_PX = 8
_PENALTIES = np.logspace(-3, 3, 7)
_NEAREST = 5
_MOST_FITTED = 300  # Executions of each skill.
_SURELY_APART = 2  # In units of the regression's error.
_EPISODES_AT_ONCE = 25

type Looks = Callable[[Sequence[int]], np.ndarray]
"""From the first frames of some episodes to (episode, feature) descriptions of their scenes."""


class _Locator(NamedTuple):
    """A linear map from how a scene looks to the arm's pose at one skill's target."""

    weights: np.ndarray
    intercept: np.ndarray
    targets: np.ndarray
    """(execution, arm)"""
    error: float
    """The root-mean-square miss on executions that the fit left out."""


class TargetFinder:
    def __init__(self, executions: Mapping[Skill, Sequence[Stretch]], poses: np.ndarray, looks: Looks) -> None:
        """`poses` is (frame, arm)."""
        self._executions = executions
        self._poses = poses
        self._looks = looks
        self._locator = cache(self._fit)
        self._nearest = lru_cache(1 << 17)(self._find_nearest)

    def counterpart(self, stretch: Stretch, skill: Skill, rng: Random) -> Stretch:
        """An execution of `skill` that would suit the scene of `stretch`. Any, if the state does not show the arm."""
        if not self._poses.size:
            return rng.choice(self._executions[skill])
        return self._executions[skill][rng.choice(self._nearest(stretch.episode.start, skill))]

    def error(self, skill: Skill) -> float:
        return self._locator(skill).error

    def surely_apart(self, stretch: Stretch, other: Stretch) -> bool:
        """Whether the two targets are further apart than a mistake in locating `other`'s would explain."""
        gap = np.linalg.norm(self._poses[stretch.target] - self._poses[other.target])
        return bool(gap > _SURELY_APART * self.error(other.skill))

    def _find_nearest(self, start: int, skill: Skill) -> list[int]:
        locator = self._locator(skill)
        expected = self._looks([start]) @ locator.weights + locator.intercept
        distances = np.square(locator.targets - expected).sum(axis=1)
        return distances.argsort(kind="stable")[:_NEAREST].tolist()

    def _fit(self, skill: Skill) -> _Locator:
        stretches = self._executions[skill]
        targets = self._poses[[stretch.target for stretch in stretches]]
        fitted = slice(None, None, (len(stretches) - 1) // _MOST_FITTED + 1)
        looks = self._looks([stretch.episode.start for stretch in stretches[fitted]])
        if len(stretches) < 2:
            return _Locator(np.zeros((looks.shape[1], targets.shape[1])), targets[0], targets, np.inf)
        spread = max(np.sqrt(looks.var(axis=0).sum()), 1.0)  # At least one grey level, so that noise stays small.
        ridge = RidgeCV(_PENALTIES).fit(looks / spread, targets[fitted])
        weights = ridge.coef_.reshape(targets.shape[1], -1).T / spread
        return _Locator(weights, ridge.intercept_, targets, np.sqrt(-ridge.best_score_ * targets.shape[1]))


class OpeningFrames:
    """Thumbnails of each episode's first frame, decoded when they are first asked for."""

    def __init__(self, dataset: Dataset, episodes: Mapping[int, Episode], cameras: Sequence[str]) -> None:
        """`episodes` are keyed by the number of their first frame."""
        self._dataset = dataset
        self._episodes = episodes
        self._cameras = cameras
        self._known: dict[int, np.ndarray] = {}

    def __call__(self, starts: Sequence[int]) -> np.ndarray:
        if missing := sorted(set(starts) - self._known.keys()):
            with ThreadPoolExecutor(cores()) as pool:
                groups = list(pool.map(self._decode, batched(missing, _EPISODES_AT_ONCE)))
            self._known.update(zip(missing, np.concatenate(groups), strict=True))
        return np.stack([self._known[start] for start in starts]).astype(float)

    def _decode(self, starts: Sequence[int]) -> np.ndarray:
        requests = [(self._episodes[start], range(1)) for start in starts]
        cameras = [list(map(_thumbnail, read_frames(self._dataset, camera, requests))) for camera in self._cameras]
        return np.concatenate(cameras, axis=1)


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(frame).resize((_THUMBNAIL_PX, _THUMBNAIL_PX), Image.Resampling.BOX)).ravel()
