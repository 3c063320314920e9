"""Skill Composition (paper, B.4): train on one skill at a time, and move to the next when the gripper says so.

The paper gives no rule for the gripper. Ours is that an operation has ended once the gripper has nearly finished the
last move that the demonstrations make in it. A grasp that closes on nothing passes for a grasp.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor

from lerobot_craft.data.dataset import STATE
from lerobot_craft.errors import CraftError
from lerobot_craft.skills.instruction import Instruction, Skill, Task, tidy
from lerobot_craft.skills.parse import parse
from lerobot_craft.skills.phrasebook import Phrasebook
from lerobot_policy_craft.method.interface import Method, Prompter

if TYPE_CHECKING:
    from lerobot_craft.corpus.corpus import Corpus
    from lerobot_craft.corpus.stretch import Stretch

_LEAST_MOVE = 0.1  # Of the gripper's range. Anything smaller is noise.
_SHORT_MOVE_QUANTILE = 0.1  # A move ends where all but this share of the demonstrations get to.
_ENDED = 0.8  # The share of the move at which the operation has ended.
_NOT_ENDED = 0.6  # Up to this share it plainly has not. The gap between the two keeps noise from ending it.


class SkillComposition(Method):
    name = "skill-composition"
    remembers = True

    def wording(self, instruction: Instruction, step: int | None) -> str:
        return instruction.text if step is None else _skill_text(instruction.skills[step])

    def calibrate(self, corpus: Corpus, state: Tensor) -> dict[str, Any]:
        """Find the gripper's rule for each operation that another follows. `state` is (frame, state), normalised."""
        values = state.numpy()
        grippers = [gripper.dimension for gripper in corpus.motion.grippers]
        measured_grippers = [dimension for dimension in grippers if dimension < corpus.dataset.widths[STATE]]
        stretches = _training_stretches(corpus)
        executions = defaultdict(list)
        for stretch in stretches:
            is_last_of_episode = stretch.span.stop == stretch.episode.stop
            if not is_last_of_episode:
                executions[stretch.skill.operation].append(stretch)
        if not (executions and measured_grippers):
            raise CraftError(
                "skill-composition needs a gripper in the robot's state, and labelled tasks of several skills. "
                "Run `craft segment` to see the labels, or choose another method."
            )

        work = np.concatenate([stretch.frames for stretch in stretches])
        ranges = {dimension: float(np.ptp(values[work, dimension])) for dimension in measured_grippers}
        rules = {operation: _fit_rule(operation, found, values, ranges) for operation, found in executions.items()}
        return {
            "ends": {operation: [rule.dimension, rule.sign, rule.ended] for operation, rule in rules.items()},
            "ready": {operation: rule.ready for operation, rule in rules.items() if rule.ready is not None},
            "tasks": _tasks_by_text(corpus),
        }

    def prompter(self, calibration: Mapping[str, Any]) -> Prompter:
        return _SkillPrompter(calibration)


def _skill_text(skill: Skill) -> str:
    return f"{skill.operation} {skill.entity}".replace("_", " ")


def _training_stretches(corpus: Corpus) -> list[Stretch]:
    """Those that have a skill label and are not held out."""
    episodes = [stretches for index, stretches in corpus.stretches.items() if index not in corpus.held_out]
    return [stretch for stretches in episodes for stretch in stretches if stretch.step is not None]


def _tasks_by_text(corpus: Corpus) -> dict[str, list[list[str]]]:
    """The skills of each demonstrated task, under its standard wording: a prompter is given no other."""
    phrasebook = Phrasebook.of(corpus.instructions, aliases={})  # Aliases have no bearing on the standard wordings.
    tasks = {}
    for instruction in corpus.instructions:
        if instruction.skills:
            tasks[tidy(phrasebook.standard(instruction).text)] = [list(skill) for skill in instruction.skills]
    return tasks


class _Rule(NamedTuple):
    """When an operation ends. Its levels are values of `sign * state[dimension]`, which rises towards the end."""

    dimension: int
    sign: float
    ended: float
    ready: float | None
    """The gripper must be seen below this level before the operation can end. None if there is no such need.

    A gripper that rests shut, as an SO-101's does, is past `ended` before its pick has even begun.
    """


def _fit_rule(operation: str, executions: Sequence[Stretch], state: np.ndarray, ranges: Mapping[int, float]) -> _Rule:
    """The rule of the gripper that moves most. `state` is (frame, state), and `ranges` has each gripper's range."""
    moves = {}
    shares_moved = {}
    for dimension, full_range in ranges.items():
        before, after = _last_moves(executions, state[:, dimension], _LEAST_MOVE * full_range)
        moves[dimension] = (before, after)
        shares_moved[dimension] = float(np.median(after - before)) / full_range if full_range else 0.0
    gripper = max(shares_moved, key=lambda dimension: abs(shares_moved[dimension]))
    if abs(shares_moved[gripper]) < _LEAST_MOVE:
        raise CraftError(
            f"The gripper cannot tell when {operation!r} ends, because it does not open or close in that operation. "
            "skill-composition does not fit this data; choose another method."
        )

    sign = float(np.sign(shares_moved[gripper]))
    before, after = moves[gripper]
    start = float(np.median(sign * before))
    end = float(np.quantile(sign * after, _SHORT_MOVE_QUANTILE))
    ended = start + _ENDED * (end - start)
    first_levels = sign * state[[stretch.frames[0] for stretch in executions], gripper]
    may_begin_past_the_end = (first_levels >= ended).any()
    ready = start + _NOT_ENDED * (end - start) if may_begin_past_the_end else None
    return _Rule(gripper, sign, ended, ready)


def _last_moves(executions: Sequence[Stretch], gripper: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The (execution,) positions of a (frame,) gripper before and after its last move in each execution.

    That move begins at the furthest point of the work on the side from which the gripper last came. So a pick's move
    is from wide open to holding, even if the gripper was shut when the episode began.
    """
    befores = []
    afters = []
    for stretch in executions:
        work = gripper[list(stretch.frames)]
        after = gripper[stretch.span.stop]
        elsewhere = work[np.abs(work - after) > noise]
        if len(elsewhere) == 0:
            befores.append(after)
        elif elsewhere[-1] > after:
            befores.append(work.max())
        else:
            befores.append(work.min())
        afters.append(after)
    return np.array(befores), np.array(afters)


@dataclass
class _Progress:
    """How far one episode has come with its instruction."""

    text: str
    task: Task
    step: int = 0
    ready: bool = False
    """Whether the gripper has been where the current operation's last move begins."""


class _SkillPrompter:
    """Replaces each instruction of a batch by the text of the skill that its episode has reached."""

    def __init__(self, calibration: Mapping[str, Any]) -> None:
        ready_levels = calibration.get("ready", {})  # Policies of release 0.2.0 and before have none.
        self._rules = {
            operation: _Rule(dimension, sign, ended, ready_levels.get(operation))
            for operation, (dimension, sign, ended) in calibration["ends"].items()
        }
        self._tasks: dict[str, Task] = {}
        for text, skills in calibration["tasks"].items():
            self._tasks[text] = tuple(Skill(operation, entity) for operation, entity in skills)
        self._entities = {skill.entity for task in self._tasks.values() for skill in task}
        self._progress: dict[int, _Progress] = {}
        """By the row of the batch."""

    def __call__(self, texts: list[str], states: Tensor) -> list[str]:
        """`states` is (batch, state), normalised."""
        rows = enumerate(zip(texts, states.tolist(), strict=True))
        return [self._prompt(row, text, state) for row, (text, state) in rows]

    def _prompt(self, row: int, text: str, state: Sequence[float]) -> str:
        if not tidy(text):
            return text
        if row not in self._progress or self._progress[row].text != tidy(text):
            self._progress[row] = _Progress(tidy(text), self._split(text))
        progress = self._progress[row]
        is_at_last_skill = progress.step == len(progress.task) - 1
        if not is_at_last_skill:
            self._advance(progress, state)
        return _skill_text(progress.task[progress.step])

    def _split(self, text: str) -> Task:
        task = self._tasks.get(tidy(text)) or parse(text, self._entities).skills
        if not task or any(skill.operation not in self._rules for skill in task[:-1]):
            raise CraftError(f"{text!r} does not split into demonstrated skills. Word it as the dataset does.")
        return task

    def _advance(self, progress: _Progress, state: Sequence[float]) -> None:
        """Move on to the next skill if the current one has ended."""
        rule = self._rules[progress.task[progress.step].operation]
        level = rule.sign * state[rule.dimension]
        if rule.ready is None or level < rule.ready:
            progress.ready = True
        if progress.ready and level >= rule.ended:
            progress.step += 1
            progress.ready = False


METHOD = SkillComposition()
