"""Labels for whole datasets, from the best source that each episode has."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from lerobot_craft.data.dataset import Dataset, Recording
from lerobot_craft.segmentation.motion import Finding, MotionSegmenter
from lerobot_craft.segmentation.renumber import fingerprints, renumbered
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.instruction import Instruction, Skill, Task
from lerobot_craft.skills.labels import EpisodeLabels, Labels, Segment, segments
from lerobot_craft.skills.parse import parse
from lerobot_craft.support.progress import progress

type Segmenter = Callable[[Recording, Instruction], Finding]


def catalogue_of(dataset: Dataset, skills: str | Path | None) -> Catalogue:
    """The instructions of `dataset`, with the corrections in the file `skills`."""
    corrections = Corrections.read(skills)
    texts = (text for recording in dataset.recordings() for text in dict.fromkeys(recording.tasks))
    return Catalogue(texts, corrections)


def label(
    dataset: Dataset,
    catalogue: Catalogue,
    segmenter: Segmenter | None = None,
    source: Literal["motion", "vlm"] = "motion",
) -> Labels:
    """Label every episode. `source` says what kind of segmenter is given; the default one goes by motion."""
    segmenter = segmenter or MotionSegmenter(dataset, catalogue.instructions)
    episodes = []
    with progress("Finding skills", len(dataset.episodes)) as update:
        for recording in dataset.recordings():
            labels = _label_episode(recording, catalogue.instructions[recording.instruction], segmenter, source)
            episodes.append(labels)
            update(len(episodes))
    return Labels(episodes=episodes)


def _label_episode(
    recording: Recording, instruction: Instruction, segmenter: Segmenter, source: Literal["motion", "vlm"]
) -> EpisodeLabels:
    labels = EpisodeLabels(episode=recording.episode.index, source=source, content=recording.digest)
    task = instruction.skills
    if len(set(recording.tasks)) > 1:
        labels.note = "the instruction changes during the episode"
    elif marked := _from_subtasks(recording, task):
        labels.segments = marked
        labels.source = "dataset"
    elif not task:
        labels.note = f"the instruction is not split into skills: {instruction.doubt}"
    elif len(task) == 1:
        labels.segments = segments(task, [], recording.episode.length)
    else:
        transitions, labels.note = segmenter(recording, instruction)
        if transitions is not None:
            labels.segments = segments(task, transitions, recording.episode.length)
    labels.needs_review = bool(labels.note)
    labels.proposed = labels.digest
    return labels


def read_labels(path: str | Path, recordings: Iterable[Recording]) -> Labels:
    """A label file, checked against the recordings that it describes, and numbered as they are now."""
    entries = Labels.read(Path(path)).episodes
    return Labels(episodes=renumbered(Path(path), entries, fingerprints(recordings)))


def _from_subtasks(recording: Recording, task: Task) -> list[Segment]:
    """Use the dataset's subtask marks where they can be matched to the skills."""
    marks = {start: _last_skill(text) for start, text in recording.subtasks}
    if not task and all(marks.values()):
        task = tuple(skill for skill in marks.values() if skill)
    if not marks or not task:
        return []
    starts = list(marks)[1:] if len(marks) == len(task) else _starts_among_finer_marks(marks, task)
    if len(starts) != len(task) - 1:
        return []
    return segments(task, starts, recording.episode.length)


def _last_skill(text: str) -> Skill | None:
    """What a subtask's text asks for. "Put the cup on the mat" implies a pick, and marks the place."""
    skills = parse(text).skills
    return skills[-1] if skills else None


def _starts_among_finer_marks(marks: dict[int, Skill | None], task: Task) -> list[int]:
    """Each skill but the first starts at the next mark that names its operation. The list ends where none does."""
    awaited = [skill.operation for skill in task[1:]]
    starts = []
    for start, skill in list(marks.items())[1:]:
        if awaited and skill and skill.operation == awaited[0]:
            starts.append(start)
            del awaited[0]
    return starts
