"""Whether the first frame gives an episode's task away, so that a policy need not read the instruction."""

from collections.abc import Sequence
from random import Random

import numpy as np
from PIL import Image
from scipy.special import bdtrc

from lerobot_craft.data.dataset import Dataset, Episode
from lerobot_craft.data.video import read_frames

_MOST_EPISODES = 300
_THUMBNAIL_PX = (24, 24)
_RIDGE = 0.3  # The penalty, as a share of the mean squared distance of a thumbnail from the mean thumbnail.
_LEAST_VARIANCE = 1e-12
_SIGNIFICANCE = 0.01


def first_frame_shortcut(dataset: Dataset, tasks: Sequence[Sequence[Episode]]) -> str | None:
    """A warning, if a linear classifier can name an episode's task from its first frame, having seen only the others.

    `tasks` holds the episodes of each task.
    """
    episodes, classes = _sample(tasks)
    counts = np.bincount(classes)
    if len(counts) < 2:
        return None
    total = len(episodes)
    chance = counts.max() / total
    halfway_to_perfect = (1 + chance) / 2
    for camera in dataset.cameras:
        guesses = _leave_one_out_guesses(_thumbnails(dataset, camera, episodes), classes)
        right = int((guesses == classes).sum())
        p_value = bdtrc(right - 1, total, chance)  # The probability of at least this many by luck.
        if right / total > halfway_to_perfect and p_value < _SIGNIFICANCE:
            return (
                f"The first frame of {camera} alone predicts the task in {right} of {total} episodes "
                f"(chance: {chance:.0%}), so a policy can ignore the words. Record the tasks in shared scenes."
            )
    return None


def _sample(tasks: Sequence[Sequence[Episode]]) -> tuple[list[Episode], np.ndarray]:
    """Some episodes in order, and the class of each. A task with one episode has no other to learn from."""
    pool = []
    for number, episodes in enumerate(tasks):
        if len(episodes) > 1:
            pool += [(episode, number) for episode in episodes]
    drawn = Random(0).sample(pool, min(len(pool), _MOST_EPISODES))
    drawn.sort(key=lambda pair: pair[0].index)
    _, classes = np.unique([number for _, number in drawn], return_inverse=True)
    return [episode for episode, _ in drawn], classes


def _thumbnails(dataset: Dataset, camera: str, episodes: Sequence[Episode]) -> np.ndarray:
    """The first frame of each episode, as (episode, feature) values from 0 to 1."""
    frames = read_frames(dataset, camera, [(episode, [0]) for episode in episodes])
    pixels = np.array([Image.fromarray(frame).resize(_THUMBNAIL_PX, Image.Resampling.BOX) for frame in frames])
    return pixels.reshape(len(episodes), -1) / 255


def _leave_one_out_guesses(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row of (sample, feature) values, the class that ridge regression on all the other rows gives it."""
    from sklearn.linear_model import RidgeClassifierCV  # It is slow to import, and many audits do not need it.

    variance = features.var(axis=0).sum() + _LEAST_VARIANCE
    # With a `scoring`, the stored results are the left-out predictions. Without one they are squared errors.
    ridge = RidgeClassifierCV(alphas=[_RIDGE * variance], scoring="accuracy", store_cv_results=True)
    scores = ridge.fit(features, classes).cv_results_.reshape(len(classes), -1)
    if scores.shape[1] == 1:  # Two classes share one score, whose sign tells them apart.
        return (scores[:, 0] > 0).astype(int)
    return scores.argmax(axis=1)
