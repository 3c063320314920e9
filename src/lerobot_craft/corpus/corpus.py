"""Datasets made ready for training: checked, labelled, and cut down to the work."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from random import Random

import numpy as np

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.corpus.timeline import Timeline, step_dimensions
from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording
from lerobot_craft.data.health import fatal_problems
from lerobot_craft.data.statistics import statistics
from lerobot_craft.errors import CraftError
from lerobot_craft.segmentation.labelling import label, read_labels
from lerobot_craft.segmentation.motion import MotionSegmenter
from lerobot_craft.segmentation.phases import PhaseFinder, Phases
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Instruction, Skill, Task
from lerobot_craft.skills.labels import EpisodeLabels, Labels, Segment

_MOST_HELD_OUT = 25  # For each instruction.


@dataclass(frozen=True)
class Corpus:
    """Frames are numbered through `recordings`."""

    dataset: Dataset
    recordings: list[Recording]
    labels: Labels
    catalogue: Catalogue
    motion: MotionSegmenter
    work_only: bool = True
    """Whether waits, failed grasps and the way home are left out."""
    held_out: frozenset[int] = frozenset()
    """Episodes that are read like the others, and on which nothing is trained, measured or fitted."""

    @classmethod
    def read(
        cls,
        dataset: Dataset,
        labels: str | Path | None = None,
        skills: str | Path | Corrections | None = None,
        skip: Collection[int] | None = (),
        work_only: bool = True,
        known: Iterable[EpisodeLabels] = (),
    ) -> "Corpus":
        """`skip=None` leaves out whichever episodes are damaged.

        An episode's labels come from the file `labels`, or else from those `known` to a run, or else from its motion.
        """
        everything = list(dataset.recordings())
        recordings = _usable(dataset, everything, skip)
        corrections = skills if isinstance(skills, Corrections) else Corrections.read(skills)
        catalogue = Catalogue((text for r in everything for text in dict.fromkeys(r.tasks)), corrections)
        motion = MotionSegmenter(dataset, catalogue.instructions)
        by_digest = {entry.content: entry for entry in known}
        entries = {
            recording.episode.index: by_digest[recording.digest].model_copy(update={"episode": recording.episode.index})
            for recording in everything
            if by_digest and recording.digest in by_digest
        }
        if labels:
            entries |= {entry.episode: entry for entry in read_labels(labels, everything).episodes}
        if len(entries) < len(everything):
            entries = {entry.episode: entry for entry in label(dataset, catalogue, motion).episodes} | entries
        found = Labels(episodes=[entries[index] for index in sorted(entries)])
        return cls(dataset, recordings, found, catalogue, motion, work_only)

    @cached_property
    def episodes(self) -> list[range]:
        """Each recording's frames."""
        starts = accumulate((recording.episode.length for recording in self.recordings), initial=0)
        return [range(start, stop) for start, stop in pairwise(starts)]

    @cached_property
    def state(self) -> np.ndarray:
        """(frame, state)"""
        return np.concatenate([recording.state for recording in self.recordings])

    @cached_property
    def action(self) -> np.ndarray:
        """(frame, action), as recorded."""
        return np.concatenate([recording.action for recording in self.recordings])

    @cached_property
    def grippers(self) -> dict[str, list[int]]:
        """The dimensions of the state, and of the action, that belong to a gripper."""
        width = self.dataset.widths[STATE]
        found = self.motion.gripper_dimensions
        return {STATE: [i for i in found if i < width], ACTION: [i - width for i in found if i >= width]}

    @cached_property
    def _segments(self) -> list[list[Segment]]:
        """Each recording's settled labels, or none."""
        settled = {labels.episode: labels.segments for labels in self.labels.episodes if not labels.needs_review}
        return [settled.get(recording.episode.index, []) for recording in self.recordings]

    @cached_property
    def phase_finder(self) -> PhaseFinder:
        return PhaseFinder(self.recordings, self._segments, self.motion, self.dataset, self._training)

    @cached_property
    def _training(self) -> list[int]:
        """The places in `recordings` of those that are not held out."""
        return [place for place, r in enumerate(self.recordings) if r.episode.index not in self.held_out]

    @cached_property
    def phases(self) -> list[Phases]:
        return [self.phase_finder.phases(number) for number in range(len(self.recordings))]

    @cached_property
    def timeline(self) -> Timeline:
        if not self.work_only:
            return Timeline.as_recorded(self.action, self.episodes)
        moving = np.concatenate(
            [np.flatnonzero(self.phases[n].moving) + self.episodes[n].start for n in self._training]
        )
        is_step = step_dimensions(self.state[moving], self.action[moving], self.grippers[ACTION])
        return Timeline.of_work(self.action, self.episodes, self.phases, is_step)

    @cached_property
    def stretches(self) -> dict[int, list[Stretch]]:
        """For each episode, by its number."""
        return {recording.episode.index: list(self._cut(n)) for n, recording in enumerate(self.recordings)}

    @cached_property
    def coverage(self) -> Coverage:
        return self.catalogue.coverage(self.instructions)

    @cached_property
    def instructions(self) -> list[Instruction]:
        return list(dict.fromkeys(stretch.instruction for episode in self.stretches.values() for stretch in episode))

    def warnings(self) -> list[str]:
        """What the user should settle before training."""
        used = self.stretches.keys()
        doubtful = [entry for entry in self.labels.episodes if entry.needs_review and entry.episode in used]
        if not doubtful:
            return []
        reason, _ = Counter(entry.note for entry in doubtful).most_common(1)[0]
        return [
            f"{len(doubtful)} of {len(used)} episodes teach no skill and keep their way home, because their labels are "
            f"in doubt (most often: {reason}). Settle them with `craft review`, then give --labels."
        ]

    def skipped(self) -> Iterator[Recording]:
        """The dataset's recordings that are left out."""
        used = {recording.episode.index for recording in self.recordings}
        return self.dataset.recordings(episode for episode in self.dataset.episodes if episode.index not in used)

    def _cut(self, number: int) -> Iterator[Stretch]:
        recording = self.recordings[number]
        episode = self.episodes[number]
        phases = self.phases[number]
        work = phases.work + episode.start
        finished = [episode[frame] for frame in phases.finished]

        def frames_in(span: range) -> Sequence[int]:
            if not self.work_only:
                return span
            kept = work[(work >= span.start) & (work < span.stop)].tolist()
            if span.stop == episode.stop:
                kept += finished
            return kept or [span[-1]]

        if segments := self._segments[number]:
            instruction = self.catalogue.resolve(recording.instruction, _task(segments))
            for step, (segment, target) in enumerate(zip(segments, phases.targets, strict=True)):
                span = episode[segment.start : segment.end]
                yield Stretch(span, frames_in(span), episode, instruction, step, episode[target])
            return
        start = episode.start
        for text, frames in groupby(recording.tasks):
            span = range(start, start + len(list(frames)))
            yield Stretch(span, frames_in(span), episode, self.catalogue.resolve(text))
            start = span.stop

    def holding_out(self, share: float, seen: Collection[str] = ()) -> "Corpus":
        """With the same episodes held out for every method and seed. A task with few episodes keeps them all.

        Recordings whose digest is in `seen` have been trained on already, so they are never held out.
        """
        groups = defaultdict(list)
        resolve = cache(self.catalogue.resolve)
        for recording, segments in zip(self.recordings, self._segments, strict=True):
            instruction = resolve(recording.instruction, _task(segments) or None)
            groups[instruction.skills or instruction.text].append(recording)
        rng = Random(0)
        held_out = []
        for group in groups.values():
            unseen = [recording.episode.index for recording in group if not seen or recording.digest not in seen]
            wanted = int(share * len(group) + 0.5)
            held_out += rng.sample(unseen, min(wanted, _MOST_HELD_OUT, len(unseen), len(group) - 1))
        return replace(self, held_out=frozenset(held_out))

    def statistics(self, stretches: Sequence[Stretch]) -> dict[str, dict[str, np.ndarray]]:
        """Computed from these frames, never read: stored ones may be missing or stale, or count skipped episodes.

        LeRobot divides by a spread plus 1e-8, so a spread of 0 would blow the least change up a hundred million times.
        """
        frames = np.concatenate([stretch.frames for stretch in stretches])
        columns = {STATE: self.state[frames], ACTION: self.timeline.actions[frames]}
        found = {key: statistics(values) for key, values in columns.items() if values.size}
        for key, stats in found.items():
            if key == STATE:
                constant = stats["min"] == stats["max"]
                stats["std"][constant] = 1
                stats["min"][constant] -= 1
                stats["max"][constant] += 1
            rare = stats["q01"] == stats["q99"]
            stats["q01"] = np.where(rare, stats["min"], stats["q01"])
            stats["q99"] = np.where(rare, stats["max"], stats["q99"])
        return found

    def digest(self) -> str:
        stretches = [(s.span, s.instruction, s.step) for episode in self.stretches.values() for s in episode]
        content = ([recording.digest for recording in self.recordings], stretches, self.catalogue.corrections.exclude)
        return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def _task(segments: Sequence[Segment]) -> Task:
    return tuple(Skill(segment.operation, segment.entity) for segment in segments)


def _usable(dataset: Dataset, recordings: list[Recording], skip: Collection[int] | None) -> list[Recording]:
    problems = list(fatal_problems(dataset, recordings))
    damaged = {problem.episode or 0 for problem in problems}
    skipped = damaged if skip is None else set(skip)
    if unknown := skipped - {episode.index for episode in dataset.episodes}:
        raise CraftError(f"The dataset has no episode {min(unknown)} to skip. `craft audit` lists the bad ones.")
    usable = [recording for recording in recordings if recording.episode.index not in skipped]
    if not usable:
        raise CraftError("Every episode is skipped. Leave some to train on.")
    if left := [problem for problem in problems if problem.episode not in skipped]:
        episode = dataset.describe(left[0].episode or 0)
        numbers = ",".join(map(str, sorted(damaged | skipped)))
        raise CraftError(f"{episode[0].upper()}{episode[1:]}: {left[0].message} Repair it, or add --skip {numbers}.")
    return usable
