"""Choosing recorded frames in which the instruction could just as well name another entity."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import Recording
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import History
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Skill

_MOST_SKILLS = 40


class Counterfactuals(NamedTuple):
    """Other instructions for one execution of a skill."""

    changing: dict[str, str]
    """For each other entity that the current operation could take, the instruction that names it."""
    preserving: list[str]
    """Instructions that differ in later operations alone."""


@dataclass(frozen=True)
class ProbeFrame:
    """A recorded frame, with the instructions to try in it."""

    recording: Recording
    stretch: Stretch
    index: int
    """Counted from the episode's start."""
    frames_left: int
    """How many frames of work its operation still has, this one included."""
    counterfactuals: Counterfactuals


class _Execution(NamedTuple):
    recording: Recording
    stretch: Stretch
    counterfactuals: Counterfactuals


def held_out_or_all(corpus: Corpus, history: History | None) -> list[Recording]:
    """The recordings that a run did not train on, or all of them if there are none such."""
    trained_on = set(history.trained_on) if history else set()
    held_out = [recording for recording in corpus.recordings if recording.digest not in trained_on]
    return held_out or corpus.recordings


def choose_frames(
    corpus: Corpus,
    recordings: Sequence[Recording],
    per_skill: int,
    rng: Random,
    share: float = 0.5,
    coverage: Coverage | None = None,
) -> list[ProbeFrame]:
    """Frames from the first `share` of the way to each skill's target. Later, the arm has no choice left to make.

    The other entities come from `coverage`, which defaults to the corpus's own.
    """
    executions = _executions_with_a_choice(corpus, recordings, coverage or corpus.coverage)
    if not executions:
        raise CraftError("No episode has a labelled skill whose entity could be another. Run `craft audit` to see why.")
    skills = rng.sample(list(executions), min(len(executions), _MOST_SKILLS))
    frames = []
    for skill in sorted(skills):
        for execution in rng.choices(executions[skill], k=per_skill):
            frames.append(_choose_frame(execution, share, rng))
    return frames


def _executions_with_a_choice(
    corpus: Corpus, recordings: Sequence[Recording], coverage: Coverage
) -> dict[Skill, list[_Execution]]:
    executions = defaultdict(list)
    for recording in recordings:
        for stretch in corpus.stretches[recording.episode.index]:
            if counterfactuals := _counterfactuals(stretch, coverage):
                executions[stretch.skill].append(_Execution(recording, stretch, counterfactuals))
    return executions


def _counterfactuals(stretch: Stretch, coverage: Coverage) -> Counterfactuals | None:
    """None if the stretch has no label, or if its entity could not be another."""
    step = stretch.step
    if step is None:
        return None
    instruction = stretch.instruction
    entity = stretch.skill.entity
    is_spelled_out = bool(instruction.mentions.get(entity))
    was_handled_before = any(skill.entity == entity for skill in instruction.skills[:step])
    if was_handled_before or not is_spelled_out:
        return None

    changing = {}
    for other in coverage.choices(instruction.skills, step):
        task = coverage.swapped(instruction.skills, step, other)
        if task and other != entity:
            changing[other] = instruction.reworded(task)
    if not changing:
        return None
    return Counterfactuals(changing, preserving=coverage.counterfactuals(instruction, step, entity))


def _choose_frame(execution: _Execution, share: float, rng: Random) -> ProbeFrame:
    recording, stretch, counterfactuals = execution
    assert stretch.target is not None  # Every labelled stretch has one.
    approach = [frame for frame in stretch.frames if frame <= stretch.target] or stretch.frames
    position = rng.randrange(math.ceil(share * len(approach)))
    index = stretch.frames[position] - stretch.episode.start
    return ProbeFrame(recording, stretch, index, len(stretch.frames) - position, counterfactuals)
