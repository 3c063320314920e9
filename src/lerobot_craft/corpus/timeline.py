"""Which action follows which, once the waits, the failed grasps and the way home are taken out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lerobot_craft.data.angles import seamless
from lerobot_craft.segmentation.phases import Phases

CUT = -1
_EXPLAINED = 0.8  # A command of which the state explains this share of the variance is a place to go to.
_AROUND_ZERO = (0.05, 0.95)  # A command that is a step has 0 between these quantiles.
_MOST_FITTED = 50_000


@dataclass(frozen=True)
class Timeline:
    """Frames are numbered through the whole dataset."""

    actions: np.ndarray
    """(frame, action) in the dataset's units: as recorded, but holding still once the work is finished."""
    following: np.ndarray
    """(frame,) the next frame of a chunk, or CUT where nothing is known of what should come next."""

    @classmethod
    def as_recorded(cls, actions: np.ndarray, episodes: Sequence[range]) -> "Timeline":
        following = np.arange(len(actions)) + 1
        following[[episode[-1] for episode in episodes]] = CUT
        return cls(actions, following)

    @classmethod
    def of_work(
        cls, actions: np.ndarray, episodes: Sequence[range], phases: Sequence[Phases], is_step: np.ndarray
    ) -> "Timeline":
        """`is_step` is True for each dimension of the action that must be 0 for the arm to stay where it is."""
        actions = actions.copy()
        following = np.full(len(actions), CUT)
        for episode, found in zip(episodes, phases, strict=True):
            work = found.work
            failures_before = np.cumsum(found.retrying)[work]
            unbroken = np.diff(failures_before) == 0
            work = work + episode.start
            following[work[:-1][unbroken]] = work[1:][unbroken]
            if found.finished:
                finished = np.add(found.finished, episode.start)
                actions[finished] = np.where(is_step, 0, actions[finished[0]])
                following[work[-1:]] = finished[0]
                following[finished] = finished
        return cls(actions, following)

    def chunks(self, frames: Sequence[int] | np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The (frame, step) frames of the chunk that starts at each, and a mask that is True until it is cut.

        A chunk that is cut repeats its last frame.
        """
        window = np.empty((len(frames), steps), int)
        valid = np.ones(window.shape, bool)
        window[:, 0] = frames
        for step in range(1, steps):
            following = self.following[window[:, step - 1]]
            valid[:, step] = following != CUT
            window[:, step] = np.where(valid[:, step], following, window[:, step - 1])
        return window, valid


def step_dimensions(state: np.ndarray, action: np.ndarray, grippers: Sequence[int]) -> np.ndarray:
    """For each dimension of the action, whether it is a step or a speed rather than a place to go to.

    `grippers`, which are dimensions of the action, never are.
    """
    every = len(state) // _MOST_FITTED + 1
    commands = seamless(action)[::every].astype(float)
    poses = np.column_stack([seamless(state)[::every], np.ones(len(commands))])
    residuals = commands - poses @ np.linalg.lstsq(poses, commands)[0]
    is_place = residuals.var(axis=0) < (1 - _EXPLAINED) * commands.var(axis=0)
    low, high = np.quantile(commands, _AROUND_ZERO, axis=0)
    is_step = ~is_place & (low <= 0) & (high >= 0)
    is_step[list(grippers)] = False
    return is_step
