"""What the review page reads and writes."""

from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image

from lerobot_craft.data.dataset import Dataset, Episode, Recording, Sources
from lerobot_craft.data.video import FOR_SCRUBBING, read_frames, video_writer
from lerobot_craft.errors import CraftError
from lerobot_craft.segmentation.gripper import signals
from lerobot_craft.segmentation.labelling import catalogue_of, label
from lerobot_craft.segmentation.motion import MotionSegmenter
from lerobot_craft.segmentation.renumber import fingerprints, renumbered
from lerobot_craft.skills.instruction import Task
from lerobot_craft.skills.labels import EpisodeLabels, Labels, segments

_LONGEST_SIDE_PX = 640
VIDEO_FPS = 20


class LabelEditor:
    """A dataset and its label file, which is written by the motion segmenter if it does not exist."""

    def __init__(self, dataset: Sources, labels: str | Path, skills: str | Path | None) -> None:
        self.dataset = Dataset(dataset)
        self.path = Path(labels)
        self._catalogue = catalogue_of(self.dataset, skills)
        self._motion = MotionSegmenter(self.dataset, self._catalogue.instructions)
        if not self.path.exists():
            label(self.dataset, self._catalogue, self._motion).write(self.path)
        self._fingerprints = fingerprints(self.dataset.recordings())
        self._labels = self._read()
        self._saving = Lock()

    def listing(self) -> list[dict[str, Any]]:
        """Every episode's number and whether it needs review. Those that do come first."""
        rows = [{"episode": index, "doubtful": self._labels_of(index).needs_review} for index in self._fingerprints]
        return sorted(rows, key=lambda row: not row["doubtful"])

    def detail(self, index: int) -> dict[str, Any]:
        """All that the page shows of one episode, except its videos."""
        recording = self._recording(index)
        labels = self._labels_of(index)
        values = signals(recording)
        traces = [values[:, gripper.dimension] * gripper.closing for gripper in self._motion.grippers]
        return {
            "episode": index,
            "name": self.dataset.describe(index),
            "instruction": recording.instruction,
            "length": recording.episode.length,
            "fps": self.dataset.fps,
            "video_fps": VIDEO_FPS,
            "cameras": list(self.dataset.cameras),
            "skills": self._task(recording),
            "transitions": [segment.start for segment in labels.segments[1:]],
            "doubtful": labels.needs_review,
            "note": labels.note,
            "grippers": [np.nan_to_num(trace, posinf=0, neginf=0).tolist() for trace in traces],
        }

    def video(self, index: int, camera: int) -> bytes:
        """An MP4 of one episode. The dataset's own files hold many episodes each, in codecs that browsers may lack."""
        episode = self._episode(index)
        key = list(self.dataset.cameras)[camera]
        height, width = _video_size(*self.dataset.cameras[key])
        with TemporaryDirectory() as folder:
            path = Path(folder, "video.mp4")
            with video_writer(path, VIDEO_FPS, height, width, FOR_SCRUBBING) as write:
                for frame in read_frames(self.dataset, key, [(episode, range(episode.length))]):
                    write(np.asarray(Image.fromarray(frame).resize((width, height))))
            return path.read_bytes()

    def save(self, index: int, transitions: list[int] | None) -> None:
        """Record a person's verdict. With no `transitions`, the episode is settled as having no usable boundaries."""
        recording = self._recording(index)
        task = self._task(recording)
        length = recording.episode.length
        found = []
        if transitions is not None:
            in_order = (np.diff([0, *transitions, length]) > 0).all()
            if len(transitions) != len(task) - 1 or not in_order:
                raise CraftError(f"Episode {index} needs {len(task) - 1} boundaries, in order, from 1 to {length - 1}.")
            found = segments(task, transitions, length)
        verdict = EpisodeLabels(episode=index, segments=found, source="person", content=recording.digest)
        with self._saving:  # Read again, so that an edit made to the file in the meantime is kept.
            episodes = self._read() | {index: verdict}
            Labels(episodes=[episodes[key] for key in sorted(episodes)]).write(self.path)
            self._labels = episodes

    def _read(self) -> dict[int, EpisodeLabels]:
        entries = renumbered(self.path, Labels.read(self.path).episodes, self._fingerprints)
        return {entry.episode: entry for entry in entries}

    def _labels_of(self, index: int) -> EpisodeLabels:
        return self._labels.get(index) or EpisodeLabels(episode=index, needs_review=True, note="it has no labels yet")

    def _task(self, recording: Recording) -> Task:
        """The skills in the episode's labels, or else those of its instruction."""
        labels = self._labels_of(recording.episode.index)
        return labels.task or self._catalogue.instructions[recording.instruction].skills

    def _episode(self, index: int) -> Episode:
        if index not in self._fingerprints:
            raise CraftError(f"The dataset has no episode {index}. Reload the page.")
        return self.dataset.episode(index)

    def _recording(self, index: int) -> Recording:
        return next(self.dataset.recordings([self._episode(index)]))


def _video_size(height: int, width: int) -> tuple[int, int]:
    """The size scaled down for the page, and rounded to the even numbers that H.264 needs."""
    scale = min(_LONGEST_SIDE_PX / max(height, width), 1)
    return 2 * round(height * scale / 2), 2 * round(width * scale / 2)
