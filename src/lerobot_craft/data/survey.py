"""One pass over datasets for `craft audit`: their instructions and everything that is wrong with them."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from random import Random

import numpy as np
from PIL import Image
from scipy.special import bdtrc

from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording, Sources, reading
from lerobot_craft.data.folder import Folder
from lerobot_craft.data.health import fatal_problems
from lerobot_craft.data.mismatch import mismatches
from lerobot_craft.data.sources import open_folders
from lerobot_craft.data.video import read_frames
from lerobot_craft.formats.results import Problem

_DRIFT_S = 1e-3
_FIRST_FRAMES = 300
_THUMBNAIL = (24, 24)
_STATISTICS = ("mean", "std", "q01", "q99")


class Survey:
    """Of datasets that can be read as one. With `named`, each problem says which dataset it is in."""

    def __init__(self, dataset: Dataset, named: bool) -> None:
        self.dataset = dataset
        self._named = named
        self.instructions: dict[int, str] = {}
        self.problems: list[Problem] = []
        self._ranges = {key: (np.full(width, np.inf), np.full(width, -np.inf)) for key, width in dataset.widths.items()}
        fatal = list(fatal_problems(dataset, map(self._note, dataset.recordings())))
        self.damaged = sorted({problem.episode for problem in fatal if problem.episode is not None})
        by_episode = sorted(fatal + self.problems, key=lambda problem: problem.episode or 0)
        self.problems = [*map(self._placed, by_episode), *self._overall()]

    def _placed(self, problem: Problem) -> Problem:
        if not self._named or problem.episode is None:
            return problem
        episode = self.dataset.episode(problem.episode)
        place = f"{self.dataset.folder_of(episode).name}, episode {episode.stored_index}"
        return Problem(episode=problem.episode, message=f"{place}: {problem.message}")

    def _about(self, folders: list[Folder], message: str) -> Problem:
        names = ", ".join(folder.name for folder in folders)
        return Problem(message=f"{names}: {message}" if self._named else message)

    def _note(self, recording: Recording) -> Recording:
        index, times = recording.episode.index, recording.timestamps_s
        self.instructions[index] = recording.instruction
        if not any(map(str.isalnum, recording.instruction)):
            self.problems.append(Problem(episode=index, message="The instruction is blank, so it teaches no skill."))
        elif len(set(recording.tasks)) > 1:
            self.problems.append(Problem(episode=index, message="The instruction changes during the episode."))
        drift = np.nan_to_num(np.abs(times - np.arange(len(times)) / self.dataset.fps), nan=np.inf)
        if drift.max() > _DRIFT_S:
            message = f"Timestamps drift from the frame rate, by {drift.max():.3f} s at frame {drift.argmax()}."
            self.problems.append(Problem(episode=index, message=message))
        for key, values in ((STATE, recording.state), (ACTION, recording.action)):
            low, high = self._ranges[key]
            self._ranges[key] = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        return recording

    def _overall(self) -> Iterator[Problem]:
        dataset = self.dataset
        if not dataset.cameras:
            message = "There is no colour camera, and a vision-language-action policy needs one."
            yield self._about(dataset.folders, message)
        for key, (low, high) in self._ranges.items():
            if constant := [dataset.names(key)[i] or f"dimension {i}" for i in np.flatnonzero(low == high)]:
                message = f"{key} is constant in {', '.join(constant)}. A policy learns nothing there."
                yield self._about(dataset.folders, message)
        for folder in dataset.folders:
            if missing := _missing_statistics(folder):
                message = f"Missing statistics: {', '.join(missing)}. `craft train` computes its own."
                yield self._about([folder], message)

    def shortcut(self, meanings: Mapping[str, Hashable]) -> Iterator[Problem]:
        """Whether a linear classifier can name an episode's task from its first frame, having seen only the others."""
        groups = defaultdict(list)
        damaged = set(self.damaged)
        for episode in self.dataset.episodes:
            if episode.index not in damaged and self.instructions[episode.index] in meanings:
                groups[meanings[self.instructions[episode.index]]].append(episode)
        pool = [(e, task) for task, episodes in enumerate(groups.values()) if len(episodes) > 1 for e in episodes]
        sample = sorted(Random(0).sample(pool, min(len(pool), _FIRST_FRAMES)), key=lambda pair: pair[0].index)
        _, tasks, counts = np.unique([task for _, task in sample], return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return
        chance = counts.max() / len(tasks)
        requests = [(episode, range(1)) for episode, _ in sample]
        for camera in self.dataset.cameras:
            frames = read_frames(self.dataset, camera, requests)
            pixels = np.array([Image.fromarray(f).resize(_THUMBNAIL, Image.Resampling.BOX) for f in frames])
            pixels = pixels.reshape(len(pixels), -1)
            right = int((_left_out_guesses(pixels / 255, tasks) == tasks).sum())
            if right / len(tasks) > (1 + chance) / 2 and bdtrc(right - 1, len(tasks), chance) < 0.01:
                yield self._about(
                    self.dataset.folders,
                    f"The first frame of {camera} alone predicts the task in {right} of {len(tasks)} episodes "
                    f"(chance: {chance:.0%}), so a policy can ignore the words. Record the tasks in shared scenes.",
                )
                return


def survey(sources: Sources) -> tuple[list[Survey], list[Problem]]:
    """A survey of each group of datasets that can be read as one, and the mismatches that keep the groups apart."""
    folders = open_folders(sources)
    groups: list[list[Folder]] = []
    problems: list[Problem] = []
    for folder in folders:
        if fitting := next((group for group in groups if not _misfits(group, folder)), None):
            fitting.append(folder)
            continue
        if groups:
            problems += [Problem(message=message) for message in _misfits(groups[0], folder)]
        groups.append([folder])
    return [Survey(Dataset.of(group), named=len(folders) > 1) for group in groups], problems


def _misfits(group: list[Folder], folder: Folder) -> list[str]:
    """How it differs from the first member of the group that it differs from."""
    return next((faults for member in group if (faults := list(mismatches(member, folder)))), [])


def _missing_statistics(folder: Folder) -> list[str]:
    if folder.version.startswith("v2.") and (folder.root / "meta" / "episodes_stats.jsonl").is_file():
        return []
    with reading(path := folder.root / "meta" / "stats.json"):
        stats = json.loads(path.read_bytes()) if path.exists() else {}
        keys = [key for key, width in folder.widths.items() if width]
        return [f"{key} {name}" for key in keys for name in _STATISTICS if name not in stats.get(key, {})]


def _left_out_guesses(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Ridge regression, whose prediction for each sample from all the others has a closed form."""
    centred = features - features.mean(axis=0)
    gram = centred @ centred.T
    inverse = np.linalg.inv(gram / (gram.diagonal().mean() + 1e-12) + 1 + 0.3 * np.eye(len(gram)))
    targets = np.eye(classes.max() + 1)[classes]
    return (targets - inverse @ targets / inverse.diagonal()[:, None]).argmax(axis=1)
