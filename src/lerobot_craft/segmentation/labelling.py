"""Labels for whole datasets, from the best source that each episode has."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from lerobot_craft.data.dataset import Dataset, Recording
from lerobot_craft.segmentation.motion import Finding, MotionSegmenter
from lerobot_craft.segmentation.renumber import fingerprints, renumbered
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.instruction import Instruction, Task
from lerobot_craft.skills.labels import EpisodeLabels, Labels, Segment, segments
from lerobot_craft.skills.parse import parse
from lerobot_craft.support.progress import progress

type Segmenter = Callable[[Recording, Instruction], Finding]


def catalogue_of(dataset: Dataset, skills: str | Path | None) -> Catalogue:
    corrections = Corrections.read(skills)
    return Catalogue((text for r in dataset.recordings() for text in dict.fromkeys(r.tasks)), corrections)


def label(
    dataset: Dataset,
    catalogue: Catalogue,
    segmenter: Segmenter | None = None,
    source: Literal["motion", "vlm"] = "motion",
) -> Labels:
    segmenter = segmenter or MotionSegmenter(dataset, catalogue.instructions)
    episodes = []
    with progress("Finding skills", len(dataset.episodes)) as update:
        for recording in dataset.recordings():
            instruction, length = catalogue.instructions[recording.instruction], recording.episode.length
            labels = EpisodeLabels(episode=recording.episode.index, source=source, content=recording.digest)
            if len(set(recording.tasks)) > 1:
                labels.note = "the instruction changes during the episode"
            elif marked := _from_subtasks(recording, instruction.skills):
                labels.segments, labels.source = marked, "dataset"
            elif not instruction.skills:
                labels.note = f"the instruction is not split into skills: {instruction.doubt}"
            else:
                found, labels.note = segmenter(recording, instruction) if len(instruction.skills) > 1 else Finding([])
                labels.segments = [] if found is None else segments(instruction.skills, found, length)
            labels.needs_review = bool(labels.note)
            labels.proposed = labels.digest
            episodes.append(labels)
            update(len(episodes))
    return Labels(episodes=episodes)


def read_labels(path: str | Path, recordings: Iterable[Recording]) -> Labels:
    """A label file, checked against the recordings that it describes, and numbered as they are now."""
    entries = Labels.read(Path(path)).episodes
    return Labels(episodes=renumbered(Path(path), entries, fingerprints(recordings)))


def _from_subtasks(recording: Recording, task: Task) -> list[Segment]:
    """Use the dataset's subtask marks where they can be matched to the skills."""
    marks = [(start, parse(text).skills[-1:]) for start, text in dict(recording.subtasks).items()]
    if not task and all(skills for _, skills in marks):
        task = tuple(skills[0] for _, skills in marks)
    if not marks or not task:
        return []
    starts = [start for start, _ in marks[1:]]
    if len(marks) != len(task):  # Finer marks: a skill starts at the first one that names its operation.
        later = iter(marks[1:])
        found = [next((at for at, named in later if named and named[0].operation == op), None) for op, _ in task[1:]]
        starts = [start for start in found if start is not None]
    return segments(task, starts, recording.episode.length) if len(starts) == len(task) - 1 else []
