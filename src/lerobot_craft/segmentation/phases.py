"""Telling the work in a recording from the waiting, the failed grasps and the way home.

Distances are between arm poses, in the dataset's own units. Every threshold is in seconds, or a share of a size that
is measured on the recordings, so none belongs to one robot or one person's pace.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks
from scipy.spatial.distance import pdist

from lerobot_craft.data.angles import seamless
from lerobot_craft.data.dataset import STATE, Dataset, Recording
from lerobot_craft.segmentation.gripper import signals
from lerobot_craft.segmentation.motion import MAY_GRASP, MotionSegmenter
from lerobot_craft.skills.labels import Segment

_RESPONSE_FROM_S = 0.05  # A command shows in the state between these times after it.
_RESPONSE_UNTIL_S = 0.15
_WAITING_SPEED = 0.15  # Of the ordinary speed.
_CREEP_S = 0.04  # A slower move still counts, with one frame for the distance that this time ordinarily covers.
_SET_OUT_S = 0.15  # The arm has set out once it is this far from its first pose, at ordinary speed.
_GRIPPER_SPEED = 0.3  # Of its range in a second.
_GRIPPER_EDGE = 0.15  # The share of a closing by which it has plainly begun.

_BACK_HOME = 0.35  # An episode that ends within this share of its reach from where it began has gone home.
_TURNING_BACK = 0.05  # Of that reach: a smaller wobble on the way home is no new move.
_CLEAR = 0.2  # Of the spacing of targets: this far from the last one, the hand is clear of it.
_FINISHED_S = 0.4  # The time that holding still is given among an episode's frames.
_MOST_TARGETS = 500


class Grasp(NamedTuple):
    """The frames of one closing and opening of a gripper."""

    closing: int
    closed: int
    opening: int
    released: bool


@dataclass(frozen=True)
class Phases:
    """One recording. Frames are counted from its start."""

    moving: np.ndarray
    """(frame,) True where the arm or a gripper moves."""
    retrying: np.ndarray
    """(frame,) True from the closing of a failed grasp until it opens again."""
    carrying: np.ndarray
    """(frame,) True from a grasp that counts until its release."""
    targets: list[int]
    """For each segment, the frame in which the arm grasps, lets go or turns back."""
    end: int
    """One past the last frame of the work. The rest is the way home."""
    finished: list[int]
    """Frames just after the work, in which a policy should hold still. A frame may be listed more than once."""

    @property
    def work(self) -> np.ndarray:
        """The frames to imitate, in order."""
        return np.flatnonzero((self.moving & ~self.retrying)[: self.end])


class PhaseFinder:
    """Measures the recordings' ordinary speed and the spacing of their targets, then reads each one's phases."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        labels: Sequence[Sequence[Segment]],
        motion: MotionSegmenter,
        dataset: Dataset,
        measured: Sequence[int],
    ) -> None:
        """Sizes are measured on the recordings at the places `measured` in the list."""
        self._measured = measured
        self._fps = dataset.fps
        self._motion = motion
        self._signals = [signals(recording) for recording in recordings]
        self._labels = labels
        self._soon = round(_RESPONSE_FROM_S * dataset.fps)
        self._later = max(round(_RESPONSE_UNTIL_S * dataset.fps), self._soon + 1)

        self.arm = [dimension for dimension in motion.arm_dimensions if dimension < dataset.widths[STATE]]
        """The dimensions of the state that say where the arm is."""
        joined = np.concatenate(self._signals)
        starts = np.cumsum([len(values) for values in self._signals])[:-1]
        self._paths = np.split(seamless(joined[:, self.arm]), starts)
        grippers = np.concatenate([self._signals[number][:, motion.gripper_dimensions] for number in measured])
        self._gripper_ranges = np.ptp(grippers, axis=0).clip(1e-12)

        self.speed = _ordinary(np.concatenate([self._speeds(self._paths[number]) for number in measured]))
        """Half of all the distance is covered more slowly than this, in the arm's units a second."""
        self._grasps = [self._find_grasps(values) for values in self._signals]
        self._targets = [self._find_targets(number) for number in range(len(recordings))]
        self.spacing = self._spacing()
        """The usual distance between the targets of two different skills."""

    def phases(self, number: int) -> Phases:
        """Those of the recording at this place in the list."""
        path = self._paths[number]
        moving = self._moving(number)
        retrying = np.zeros(len(path), bool)
        carrying = np.zeros(len(path), bool)
        for segment in self._labels[number]:
            if segment.operation == "pick" and (grasps := self._begun_in(number, segment)):
                *earlier, grasp = grasps
                carrying[grasp.closing : grasp.opening + 1] = True
                for attempt in earlier:
                    if attempt.opening < grasp.closed:  # Otherwise it is the other hand, holding something steady.
                        retrying[attempt.closing : attempt.opening] = True
        end = self._end_of_work(number, moving)
        return Phases(moving, retrying, carrying, self._targets[number], end, self._finished(path, end))

    def _changes(self, values: np.ndarray) -> np.ndarray:
        """(frame, dimension): the change in a second that follows each frame's command."""
        frames = np.arange(len(values))
        soon = values.take(frames + self._soon, axis=0, mode="clip")
        later = values.take(frames + self._later, axis=0, mode="clip")
        return (later - soon) * self._fps / (self._later - self._soon)

    def _speeds(self, path: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._changes(path), axis=1)

    def _moving(self, number: int) -> np.ndarray:
        path = self._paths[number]
        if not self.speed:  # The state does not show the arm, so nothing can be called waiting.
            return np.ones(len(path), bool)
        grippers = self._signals[number][:, self._motion.gripper_dimensions] / self._gripper_ranges
        gripping = (np.abs(self._changes(grippers)) > _GRIPPER_SPEED).any(axis=1)
        moving = gripping | (self._speeds(path) > _WAITING_SPEED * self.speed)

        poses = path.tolist()
        last = poses[0]
        for frame, pose in enumerate(poses):
            if moving[frame] or math.dist(pose, last) > _CREEP_S * self.speed:
                moving[frame] = True
                last = pose

        # A hand that trembles before it sets out is still waiting.
        set_out = int(np.argmax(gripping | (_distances(path, 0) > _SET_OUT_S * self.speed)))
        still = np.flatnonzero(~moving[:set_out])
        moving[: still.max(initial=0)] = False
        return moving

    def _find_grasps(self, values: np.ndarray) -> list[Grasp]:
        grasps = []
        for gripper in self._motion.grippers:
            closure = gripper.closing * values[:, gripper.dimension]
            opened = 0
            for hold in gripper.holds(values):
                before = closure[min(opened, hold.closed) : hold.closed + 1]
                still_open = before <= before.min() + _GRIPPER_EDGE * abs(hold.level - before.min())
                closing = hold.closed - int(np.argmax(still_open[::-1]))
                # The commands come before the gripper answers them.
                closing = max(closing - self._later, 0)
                opening = max(hold.opening - self._soon, hold.closed)
                grasps.append(Grasp(closing, hold.closed, opening, hold.released))
                opened = hold.end
        return sorted(grasps)

    def _begun_in(self, number: int, segment: Segment) -> list[Grasp]:
        grasps = [grasp for grasp in self._grasps[number] if segment.start <= grasp.closing < segment.end]
        return [grasp for grasp in grasps if grasp.closed > segment.start]

    def _release_in(self, number: int, segment: Segment) -> int | None:
        """Where the object that the arm holds as the segment begins is let go."""
        grasps = [grasp for grasp in self._grasps[number] if grasp.closing <= segment.start < grasp.opening]
        if grasps and grasps[-1].released:
            return min(grasps[-1].opening, segment.end - 1)
        return None

    def _find_targets(self, number: int) -> list[int]:
        targets = []
        for segment in self._labels[number]:
            grasps = self._begun_in(number, segment)
            if segment.operation == "place" and (release := self._release_in(number, segment)) is not None:
                targets.append(release)
            elif segment.operation == "pick" and grasps:
                targets.append(min(grasps[-1].closed, segment.end - 1))
            elif segment.operation in MAY_GRASP and grasps:
                targets.append(min(grasps[0].closed, segment.end - 1))
            else:
                targets.append(self._last_turn(number, segment))
        return targets

    def _last_turn(self, number: int, segment: Segment) -> int:
        """Where the arm turns for home, if this segment takes it there. Otherwise the segment's last frame."""
        path = self._paths[number]
        from_home = _distances(path, 0)
        reach = from_home.max()
        if segment.end < len(path) or from_home[-1] >= _BACK_HOME * reach:
            return segment.end - 1
        way = from_home[segment.start :]
        peaks, _ = find_peaks(way, height=_BACK_HOME * reach, prominence=_TURNING_BACK * reach)
        return segment.start + int(peaks[-1]) if len(peaks) else segment.end - 1

    def _spacing(self) -> float:
        poses = []
        skills = []
        for number in self._measured:
            poses += [self._paths[number][target] for target in self._targets[number]]
            skills += [(segment.operation, segment.entity) for segment in self._labels[number]]
        if len(set(skills)) < 2 or not self.arm:
            return float(np.median([_distances(self._paths[number], 0).max() for number in self._measured]))
        sample = np.random.default_rng(0).permutation(len(poses))[:_MOST_TARGETS]
        numbers = np.unique(skills, axis=0, return_inverse=True)[1].reshape(-1, 1)
        different = pdist(numbers[sample]) > 0
        distances = pdist(np.array(poses)[sample])
        return float(np.median(distances[different] if different.any() else distances))

    def _end_of_work(self, number: int, moving: np.ndarray) -> int:
        """After a release the hand draws clear. After a press it stays, as nothing in view need show that it is done.

        With an object in the hand, or no labels to say what the work is, every move counts.
        """
        last_move = int(np.flatnonzero(moving)[-1]) if moving.any() else len(moving) - 1
        if not self._labels[number] or not self.speed:
            return last_move + 1
        segment = self._labels[number][-1]
        if segment.operation == "pick":
            return last_move + 1
        done = self._targets[number][-1]
        if segment.operation in MAY_GRASP and (grasps := self._begun_in(number, segment)):
            if not grasps[-1].released:
                return last_move + 1
            done = grasps[-1].opening
        elif segment.operation != "place":
            return min(done, last_move) + 1
        clear = np.flatnonzero(_distances(self._paths[number], done)[done:] > _CLEAR * self.spacing)
        return min(done + int(clear[0]), last_move) + 1 if len(clear) else last_move + 1

    def _finished(self, path: np.ndarray, end: int) -> list[int]:
        """Frames from the end of the work to a little further on, so that a policy which overruns still stops."""
        if not self.speed:
            return []
        first = min(end, len(path) - 1)
        beyond = np.flatnonzero(_distances(path, first)[first:] > _CLEAR * self.spacing)
        last = first + int(beyond[0]) if len(beyond) else len(path) - 1
        count = max(round(_FINISHED_S * self._fps), 1)
        return np.linspace(first, last, count).round().astype(int).tolist()


def _distances(path: np.ndarray, frame: int) -> np.ndarray:
    return np.linalg.norm(path - path[frame], axis=1)


def _ordinary(speeds: np.ndarray) -> float:
    """The median by distance covered, which no amount of waiting changes."""
    if not speeds.any():
        return 0.0
    return float(np.quantile(speeds, 0.5, weights=speeds, method="inverted_cdf"))
