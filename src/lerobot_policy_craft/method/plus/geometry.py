"""What the recordings show of the arm's moves: how far along each execution is, and where bridges may go."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.angles import seamless, turns
from lerobot_craft.data.dataset import STATE
from lerobot_policy_craft.method.plus.action_model import ActionModel, lookahead
from lerobot_policy_craft.method.plus.bridges import Bridges
from lerobot_policy_craft.method.plus.roadmap import NEAR_TARGET, Roadmap

ARRIVED = 0.1
"""Of the spacing of targets. From this near to its target on, the gripper may have begun its work."""
_TIME_SHARE = 0.1  # Of a mean move, for each frame. It keeps apart the frames in which only the gripper moves.
_TOP_SPEED_QUANTILE = 0.95
_MOST_UNSTEERED = (
    0.1  # Of the arm's speed, as a share of its mean square, in dimensions that no action is seen to move.
)


class Geometry:
    """Of the episodes that `executions` come from."""

    def __init__(self, corpus: Corpus, executions: Sequence[Stretch]) -> None:
        self._corpus = corpus
        self._executions = executions
        self.spacing = corpus.phase_finder.spacing
        self.state = seamless(corpus.state)
        self.poses = self.state[:, corpus.phase_finder.arm]
        """(frame, arm)"""
        self._phases = dict(zip(corpus.episodes, corpus.phases, strict=True))
        self._episodes = list(dict.fromkeys(stretch.episode for stretch in executions))
        self.progress = cache(self._progress)
        self.arrival = cache(self._arrival)
        self.approach = cache(self._approach)
        self.empty_handed = cache(self._empty_handed)

    def _progress(self, stretch: Stretch) -> np.ndarray:
        """For each of its frames, the share of the way covered: from 0 to 1 at the target, and on to 2 at its end."""
        frames = np.array(stretch.frames)
        moves = np.linalg.norm(np.diff(self.poses[frames], axis=0, prepend=self.poses[frames[:1]]), axis=1)
        way = np.cumsum(moves + _TIME_SHARE * moves.mean() + 1e-12)
        target = way[min(int(np.searchsorted(frames, stretch.target)), len(frames) - 1)]
        return np.interp(way, [0, target, way[-1]], [0, 1, 2])

    def frame_at(self, stretch: Stretch, progress: float) -> int:
        return stretch.frames[int(np.abs(self.progress(stretch) - progress).argmin())]

    def nearest(self, frames: Sequence[int], goal: int) -> int:
        """The one of `frames` whose pose is nearest to that in the frame `goal`."""
        return frames[int(np.square(self.poses[list(frames)] - self.poses[goal]).sum(axis=1).argmin())]

    def _arrival(self, stretch: Stretch) -> int:
        """The first frame in which the arm has all but reached the target."""
        frames = np.arange(stretch.span.start, stretch.target + 1)
        distances = np.linalg.norm(self.poses[frames] - self.poses[stretch.target], axis=1)
        return int(frames[np.argmax(distances <= ARRIVED * self.spacing)])

    def _approach(self, stretch: Stretch) -> int:
        """The last frame before the arm comes near its target."""
        frames = np.array([frame for frame in stretch.frames if frame < self.arrival(stretch)] or stretch.frames[:1])
        distances = np.linalg.norm(self.poses[frames] - self.poses[stretch.target], axis=1)
        return int(frames[distances > NEAR_TARGET * self.spacing].max(initial=frames[0]))

    def _empty_handed(self, stretch: Stretch) -> list[int]:
        """Frames from the rest of its episode in which the arm is on its way somewhere, and holds nothing."""
        phases = self._phases[stretch.episode]
        targets = self.poses[np.add(phases.targets, stretch.episode.start)]
        frames = np.flatnonzero(phases.moving & ~phases.carrying & ~phases.retrying) + stretch.episode.start
        clearance = np.linalg.norm(self.poses[frames, None] - targets, axis=2).min(axis=1)
        own = (frames >= stretch.span.start) & (frames <= stretch.target)
        return frames[(clearance > NEAR_TARGET * self.spacing) & ~own].tolist()

    def _moving(self, spare: int = 0) -> np.ndarray:
        """Frames in which the arm moves, each with at least `spare` more in its episode."""
        frames = [np.flatnonzero(self._phases[e].moving[: max(len(e) - spare, 0)]) + e.start for e in self._episodes]
        return np.concatenate(frames)

    @cached_property
    def bridges(self) -> Bridges | None:
        """None if the actions are not seen to move the arm, or if an angle of it goes all the way round."""
        corpus = self._corpus
        fps = corpus.dataset.fps
        fitted = self._moving(lookahead(fps))
        if len(fitted) < 2 or not corpus.phase_finder.speed or not self.spacing:
            return None
        free = [dimension for dimension in range(self.state.shape[1]) if dimension not in corpus.grippers[STATE]]
        model = ActionModel.fit(corpus.state, corpus.action, fitted, free, fps)
        moves = np.abs(self.state[fitted + 1] - self.state[fitted])
        energy = np.square(moves).mean(axis=0)
        arm = [dimension for dimension in corpus.phase_finder.arm if dimension in model.steered]
        if energy[arm].sum() < (1 - _MOST_UNSTEERED) * energy[corpus.phase_finder.arm].sum():
            return None
        if not arm or turns(self.state[:, model.steered]).any():
            return None

        stride = corpus.phase_finder.speed / fps
        top_speeds = np.full(self.state.shape[1], np.inf)
        riding = [dimension for dimension in model.steered if dimension not in arm]  # Such as the hand's orientation.
        top_speeds[riding] = np.quantile(moves[:, riding], _TOP_SPEED_QUANTILE, axis=0).clip(1e-12)
        swept = self._moving()
        targets = self.state[[stretch.target for stretch in self._executions]][:, arm]
        roadmap = Roadmap(self.state[swept][:, arm], targets, self.spacing)
        return Bridges(self.state, arm, swept, roadmap, model, stride, top_speeds, self.spacing, fps)
