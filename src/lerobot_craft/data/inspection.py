"""One pass over datasets for `craft audit`: their instructions and everything that is wrong with them.

Whether an episode can be trained on is decided by `data.health`, which training asks too. The warnings are added here.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording, Sources, reading
from lerobot_craft.data.folder import Folder
from lerobot_craft.data.health import fatal_problems
from lerobot_craft.data.mismatch import mismatches
from lerobot_craft.data.shortcuts import first_frame_shortcut
from lerobot_craft.data.sources import open_folders
from lerobot_craft.formats.results import Problem

_MOST_DRIFT_S = 1e-3
_NEEDED_STATISTICS = ("mean", "std", "q01", "q99")


class Inspection:
    """What was found in datasets that can be read as one. With `named`, each problem says which dataset it is in."""

    def __init__(self, dataset: Dataset, named: bool) -> None:
        self.dataset = dataset
        self._named = named
        self.instructions: dict[int, str] = {}
        """The instruction of each episode."""
        self._warnings: list[Problem] = []
        self._lowest = {key: np.full(width, np.inf) for key, width in dataset.widths.items()}
        self._highest = {key: np.full(width, -np.inf) for key, width in dataset.widths.items()}

        fatal = list(fatal_problems(dataset, self._noted_recordings()))
        self.damaged = sorted({problem.episode for problem in fatal if problem.episode is not None})
        """The episodes that cannot be trained on."""
        by_episode = sorted(fatal + self._warnings, key=lambda problem: problem.episode or 0)
        self.problems = [*map(self._with_dataset_name, by_episode), *self._dataset_problems()]

    def shortcuts(self, meanings: Mapping[str, Hashable]) -> list[Problem]:
        """A problem if the first frame gives the task away. Instructions with equal `meanings` are one task."""
        damaged = set(self.damaged)
        tasks = defaultdict(list)
        for episode in self.dataset.episodes:
            instruction = self.instructions[episode.index]
            if episode.index not in damaged and instruction in meanings:
                tasks[meanings[instruction]].append(episode)
        message = first_frame_shortcut(self.dataset, list(tasks.values()))
        return [self._problem_of(self.dataset.folders, message)] if message else []

    def _noted_recordings(self) -> Iterator[Recording]:
        """Yield each recording and note its instruction, warnings and range, so that the data is read only once."""
        for recording in self.dataset.recordings():
            index = recording.episode.index
            self.instructions[index] = recording.instruction
            for message in _warnings(recording, self.dataset.fps):
                self._warnings.append(Problem(episode=index, message=message))
            for key, values in ((STATE, recording.state), (ACTION, recording.action)):
                self._lowest[key] = np.fmin(self._lowest[key], np.fmin.reduce(values))
                self._highest[key] = np.fmax(self._highest[key], np.fmax.reduce(values))
            yield recording

    def _dataset_problems(self) -> Iterator[Problem]:
        """The problems that belong to no one episode."""
        dataset = self.dataset
        if not dataset.cameras:
            message = "There is no colour camera, and a vision-language-action policy needs one."
            yield self._problem_of(dataset.folders, message)
        for key in dataset.widths:
            names = dataset.names(key)
            dimensions = np.flatnonzero(self._lowest[key] == self._highest[key])
            if constant := [names[i] or f"dimension {i}" for i in dimensions]:
                message = f"{key} is constant in {', '.join(constant)}. A policy learns nothing there."
                yield self._problem_of(dataset.folders, message)
        for folder in dataset.folders:
            if missing := _missing_statistics(folder):
                message = f"Missing statistics: {', '.join(missing)}. `craft train` computes its own."
                yield self._problem_of([folder], message)

    def _with_dataset_name(self, problem: Problem) -> Problem:
        if not self._named or problem.episode is None:
            return problem
        episode = self.dataset.episode(problem.episode)
        place = f"{self.dataset.folder_of(episode).name}, episode {episode.stored_index}"
        return Problem(episode=problem.episode, message=f"{place}: {problem.message}")

    def _problem_of(self, folders: list[Folder], message: str) -> Problem:
        names = ", ".join(folder.name for folder in folders)
        return Problem(message=f"{names}: {message}" if self._named else message)


def inspect_datasets(sources: Sources) -> tuple[list[Inspection], list[Problem]]:
    """An inspection of each group of datasets that can be read as one, and the mismatches that keep groups apart."""
    folders = open_folders(sources)
    groups: list[list[Folder]] = []
    problems: list[Problem] = []
    for folder in folders:
        fitting = [group for group in groups if not _mismatches_with(group, folder)]
        if fitting:
            fitting[0].append(folder)
            continue
        if groups:
            problems += [Problem(message=message) for message in _mismatches_with(groups[0], folder)]
        groups.append([folder])
    return [Inspection(Dataset.of(group), named=len(folders) > 1) for group in groups], problems


def _warnings(recording: Recording, fps: float) -> Iterator[str]:
    if not any(map(str.isalnum, recording.instruction)):
        yield "The instruction is blank, so it teaches no skill."
    elif len(set(recording.tasks)) > 1:
        yield "The instruction changes during the episode."
    expected_s = np.arange(len(recording.timestamps_s)) / fps
    drift_s = np.nan_to_num(np.abs(recording.timestamps_s - expected_s), nan=np.inf)
    if drift_s.max() > _MOST_DRIFT_S:
        yield f"Timestamps drift from the frame rate, by {drift_s.max():.3f} s at frame {drift_s.argmax()}."


def _mismatches_with(group: list[Folder], folder: Folder) -> list[str]:
    """How `folder` differs from the first member of the group that it does not match."""
    for member in group:
        if found := list(mismatches(member, folder)):
            return found
    return []


def _missing_statistics(folder: Folder) -> list[str]:
    if folder.version.startswith("v2.") and (folder.root / "meta" / "episodes_stats.jsonl").is_file():
        return []
    path = folder.root / "meta" / "stats.json"
    missing = []
    with reading(path):
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        for key, width in folder.widths.items():
            if width:
                missing += [f"{key} {name}" for name in _NEEDED_STATISTICS if name not in stored.get(key, {})]
    return missing
