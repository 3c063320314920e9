"""One pass over a dataset for `craft audit`: its instructions and everything that is wrong with it."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image
from scipy.special import bdtrc

from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording, reading
from lerobot_craft.data.health import fatal_problems
from lerobot_craft.data.video import read_frames
from lerobot_craft.results import Problem

_DRIFT_S = 1e-3
_FIRST_FRAMES = 300
_THUMBNAIL = (24, 24)


class Survey:
    def __init__(self, source: str | Path) -> None:
        self.dataset = dataset = Dataset(source)
        self.instructions: dict[int, str] = {}
        self.problems: list[Problem] = []
        self._ranges = {key: (np.full(width, np.inf), np.full(width, -np.inf)) for key, width in dataset.widths.items()}
        fatal = list(fatal_problems(dataset, map(self._note, dataset.recordings())))
        self.damaged = sorted({problem.episode for problem in fatal if problem.episode is not None})
        self.problems = [*sorted(fatal + self.problems, key=lambda problem: problem.episode or 0), *self._overall()]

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
            yield Problem(message="There is no colour camera, and a vision-language-action policy needs one.")
        for key, (low, high) in self._ranges.items():
            if constant := [dataset.names(key)[i] or f"dimension {i}" for i in np.flatnonzero(low == high)]:
                yield Problem(message=f"{key} is constant in {', '.join(constant)}. A policy learns nothing there.")
        path = dataset.root / "meta" / "stats.json"
        if dataset.version.startswith("v2.") and (dataset.root / "meta" / "episodes_stats.jsonl").is_file():
            return
        with reading(path):
            stats = json.loads(path.read_bytes()) if path.exists() else {}
            wanted = [
                (key, name) for key, width in dataset.widths.items() if width for name in ("mean", "std", "q01", "q99")
            ]
            missing = [f"{key} {name}" for key, name in wanted if name not in stats.get(key, {})]
        if missing:
            yield Problem(message=f"Missing statistics: {', '.join(missing)}. `craft train` computes its own.")

    def shortcut(self, meanings: Mapping[str, Hashable]) -> Iterator[Problem]:
        """Whether a linear classifier can name an episode's task from its first frame, having seen only the others."""
        groups = defaultdict(list)
        for episode in self.dataset.episodes:
            if episode.index not in self.damaged and self.instructions[episode.index] in meanings:
                groups[meanings[self.instructions[episode.index]]].append(episode)
        pool = [(e, task) for task, episodes in enumerate(groups.values()) if len(episodes) > 1 for e in episodes]
        sample = sorted(Random(0).sample(pool, min(len(pool), _FIRST_FRAMES)), key=lambda pair: pair[0].index)
        _, tasks, counts = np.unique([task for _, task in sample], return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return
        chance, requests = counts.max() / len(tasks), [(episode, range(1)) for episode, _ in sample]
        for camera in self.dataset.cameras:
            frames = read_frames(self.dataset, camera, requests)
            pixels = np.array([Image.fromarray(f).resize(_THUMBNAIL, Image.Resampling.BOX) for f in frames])
            pixels = pixels.reshape(len(pixels), -1)
            right = int((_left_out_guesses(pixels / 255, tasks) == tasks).sum())
            if right / len(tasks) > (1 + chance) / 2 and bdtrc(right - 1, len(tasks), chance) < 0.01:
                yield Problem(
                    message=f"The first frame of {camera} alone predicts the task in {right} of {len(tasks)} episodes "
                    f"(chance: {chance:.0%}), so a policy can ignore the words. Record the tasks in shared scenes."
                )
                return


def _left_out_guesses(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Ridge regression, whose prediction for each sample from all the others has a closed form."""
    centred = features - features.mean(axis=0)
    gram = centred @ centred.T
    inverse = np.linalg.inv(gram / (gram.diagonal().mean() + 1e-12) + 1 + 0.3 * np.eye(len(gram)))
    targets = np.eye(classes.max() + 1)[classes]
    return (targets - inverse @ targets / inverse.diagonal()[:, None]).argmax(axis=1)
