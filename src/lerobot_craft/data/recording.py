"""One episode: where it is stored, and what it holds."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

STATE = "observation.state"
ACTION = "action"


@dataclass(frozen=True)
class Episode:
    index: int
    """Its number among all the datasets that are read together."""
    length: int
    data_file: Path
    videos: dict[str, tuple[Path, float]]
    """For each video camera, its file and the second at which this episode starts there."""
    root: Path
    """The folder of its own dataset."""
    stored_index: int
    """Its number in that dataset."""


@dataclass(frozen=True)
class Recording:
    """An episode's per-frame columns."""

    episode: Episode
    state: np.ndarray  # (frame, dimension); no dimensions if the dataset has no state.
    action: np.ndarray  # (frame, dimension)
    timestamps_s: np.ndarray
    tasks: list[str]  # The instruction at each frame.
    subtasks: list[tuple[int, str]]  # The first frame and text of each subtask that the dataset marks.

    @property
    def instruction(self) -> str:
        return self.tasks[0]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.state.tobytes() + self.action.tobytes()).hexdigest()[:16]
