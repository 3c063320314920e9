"""A dataset made ready for training: checked, labelled, and parted into training and held-out episodes."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from random import Random

import numpy as np

from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording
from lerobot_craft.data.health import fatal_problems
from lerobot_craft.data.statistics import statistics
from lerobot_craft.errors import CraftError
from lerobot_craft.segmentation.segment import label, read_labels
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Instruction
from lerobot_craft.skills.labels import EpisodeLabels, Labels
from lerobot_policy_craft.training.stretch import Stretch

_MOST_HELD_OUT = 25  # For each instruction.


@dataclass(frozen=True)
class Corpus:
    dataset: Dataset
    recordings: list[Recording]
    labels: Labels
    catalogue: Catalogue
    coverage: Coverage
    stretches: dict[int, list[Stretch]]
    """For each episode. Frames are numbered through `recordings`."""

    @classmethod
    def read(
        cls,
        dataset: Dataset,
        labels: str | Path | None = None,
        skills: str | Path | None = None,
        skip: Collection[int] | None = (),
    ) -> "Corpus":
        """`skip=None` leaves out whichever episodes are damaged."""
        everything = list(dataset.recordings())
        problems = list(fatal_problems(dataset, everything))
        damaged = {problem.episode or 0 for problem in problems}
        skip = damaged if skip is None else set(skip)
        if unknown := skip - {episode.index for episode in dataset.episodes}:
            raise CraftError(f"The dataset has no episode {min(unknown)} to skip. `craft audit` lists the bad ones.")
        recordings = [recording for recording in everything if recording.episode.index not in skip]
        if not recordings:
            raise CraftError("Every episode is skipped. Leave some to train on.")
        if problems := [problem for problem in problems if problem.episode not in skip]:
            episodes = ",".join(map(str, sorted(damaged | skip)))
            raise CraftError(
                f"Episode {problems[0].episode}: {problems[0].message} Repair it, or add --skip {episodes}."
            )
        catalogue = Catalogue((text for r in everything for text in dict.fromkeys(r.tasks)), Corrections.read(skills))
        found = read_labels(labels, everything) if labels else label(dataset, catalogue)
        by_episode = {episode.episode: episode for episode in found.episodes}
        stretches, start = {}, 0
        for recording in recordings:
            index = recording.episode.index
            stretches[index] = list(_stretches(recording, start, by_episode.get(index), catalogue))
            start += recording.episode.length
        coverage = catalogue.coverage(s.instruction for episode in stretches.values() for s in episode)
        return cls(dataset, recordings, found, catalogue, coverage, stretches)

    def hold_out(self, share: float) -> list[int]:
        """The same episodes for every method and seed. An instruction with few episodes keeps them all."""
        groups = defaultdict(list)
        for index, (first, *_) in self.stretches.items():
            groups[first.instruction.skills or first.instruction.text].append(index)
        rng = Random(0)
        return sorted(i for g in groups.values() for i in rng.sample(g, min(int(share * len(g) + 0.5), _MOST_HELD_OUT)))

    @property
    def instructions(self) -> list[Instruction]:
        return list(dict.fromkeys(stretch.instruction for episode in self.stretches.values() for stretch in episode))

    def columns(self) -> dict[str, np.ndarray]:
        return {
            STATE: np.concatenate([recording.state for recording in self.recordings]),
            ACTION: np.concatenate([recording.action for recording in self.recordings]),
        }

    def statistics(self) -> dict[str, dict[str, np.ndarray]]:
        """Computed from the frames, never read: stored ones may be missing or stale, or count skipped episodes.

        LeRobot divides by a spread plus 1e-8, so a spread of 0 would blow the least change up a hundred million times.
        """
        found = {key: statistics(values) for key, values in self.columns().items() if values.size}
        for key, stats in found.items():
            if key == STATE:
                constant = stats["min"] == stats["max"]
                stats["std"] += constant
                stats["min"] -= constant
                stats["max"] += constant
            rare = stats["q01"] == stats["q99"]
            stats["q01"], stats["q99"] = (
                np.where(rare, stats[a], stats[b]) for a, b in (("min", "q01"), ("max", "q99"))
            )
        return found

    def digest(self) -> str:
        stretches = [(s.frames, s.instruction, s.step) for episode in self.stretches.values() for s in episode]
        content = ([recording.digest for recording in self.recordings], stretches, self.catalogue.corrections.exclude)
        return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def _stretches(
    recording: Recording, start: int, labels: EpisodeLabels | None, catalogue: Catalogue
) -> Iterator[Stretch]:
    episode = range(start, start + recording.episode.length)
    if labels and labels.segments and not labels.needs_review:
        instruction = catalogue.resolve(recording.instruction, labels.task)
        for step, segment in enumerate(labels.segments):
            yield Stretch(range(start + segment.start, start + segment.end), episode, instruction, step)
        return
    for text, frames in groupby(recording.tasks):
        stretch = Stretch(range(start, start + len(list(frames))), episode, catalogue.resolve(text))
        start = stretch.frames.stop
        yield stretch
