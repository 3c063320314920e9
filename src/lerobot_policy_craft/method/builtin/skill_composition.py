"""Skill Composition (paper, B.4): train on one skill at a time, and move to the next when the gripper says so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from lerobot_craft.errors import CraftError
from lerobot_craft.skills.instruction import Instruction, tidy
from lerobot_craft.skills.parse import parse
from lerobot_policy_craft.method.interface import Method, Prompter

if TYPE_CHECKING:
    from lerobot_craft.corpus.corpus import Corpus

_LEAST_CHANGE = 0.1  # Of the gripper's range.
_NEARLY = 0.8


def _words(skill: Sequence[str]) -> str:
    return " ".join(skill).replace("_", " ")


class SkillComposition(Method):
    name = "skill-composition"
    remembers = True

    def wording(self, instruction: Instruction, step: int | None) -> str:
        return instruction.text if step is None else _words(instruction.skills[step])

    def calibrate(self, corpus: Corpus, state: Tensor) -> dict[str, Any]:
        """An operation has ended once the gripper is nearly where most of its demonstrations leave it."""
        found = corpus.motion.grippers
        values, grippers = state.numpy(), [g.dimension for g in found if g.dimension < state.shape[1]]
        spans, tasks = defaultdict(list), {}
        for stretch in (s for episode in corpus.stretches.values() for s in episode if s.step is not None):
            tasks[tidy(stretch.instruction.text)] = list(map(list, stretch.instruction.skills))
            if stretch.span.stop < stretch.episode.stop:
                spans[stretch.skill.operation].append((stretch.span.start, stretch.span.stop))
        if not (spans and grippers):
            raise CraftError(
                "skill-composition needs a gripper in the robot's state, and labelled tasks of several skills. "
                "Run `craft segment` to see the labels, or choose another method."
            )
        ends = {}
        for operation, frames in spans.items():
            first, last = values[np.transpose(frames)][..., grippers]
            moved = np.median(last - first, axis=0) / np.ptp(values[:, grippers], axis=0)
            hand = int(np.abs(moved).argmax())
            if abs(moved[hand]) < _LEAST_CHANGE:
                raise CraftError(
                    f"The gripper cannot tell when {operation!r} ends, as it is the same before and after. "
                    "skill-composition does not fit this data; choose another method."
                )
            sign = float(np.sign(moved[hand]))
            start, end = np.median(sign * first[:, hand]), np.quantile(sign * last[:, hand], 0.1)
            ends[operation] = [grippers[hand], sign, float(start + _NEARLY * (end - start))]
        return {"ends": ends, "tasks": tasks}

    def prompter(self, calibration: Mapping[str, Any]) -> Prompter:
        ends, tasks = calibration["ends"], dict(calibration["tasks"])
        entities = {entity for task in tasks.values() for _, entity in task}
        reached: dict[int, tuple[str, int]] = {}

        def current(row: int, text: str, state: list[float]) -> str:
            if not (key := tidy(text)):
                return text
            task = tasks[key] = tasks.get(key) or parse(text, entities).skills
            if not task or any(operation not in ends for operation, _ in task[:-1]):
                raise CraftError(f"{text!r} does not split into demonstrated skills. Word it as the dataset does.")
            before, step = reached.get(row, (key, 0))
            step *= before == key
            if step < len(task) - 1:
                dimension, sign, threshold = ends[task[step][0]]
                step += sign * state[dimension] >= threshold
            reached[row] = (key, step)
            return _words(task[step])

        return lambda texts, state: list(map(current, range(len(texts)), texts, state.tolist()))


METHOD = SkillComposition()
