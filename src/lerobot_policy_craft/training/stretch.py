"""Frames by number: the stretches that a dataset is cut into, and a batch drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lerobot_craft.skills.instruction import Instruction, Skill
from lerobot_policy_craft.method.losses import Transfer


@dataclass(frozen=True, eq=False)
class Stretch:
    """Part of an episode under one instruction. With a `step`, one execution of a skill.

    Frames are numbered through the whole dataset.
    """

    span: range
    frames: Sequence[int]
    """Those that a batch may hold, in order. Waits, failed grasps and the way home are left out."""
    episode: range
    instruction: Instruction
    step: int | None = None
    """Which of the instruction's skills this is."""
    target: int | None = None
    """The frame in which the arm grasps, lets go or turns back."""

    @property
    def skill(self) -> Skill:
        assert self.step is not None
        return self.instruction.skills[self.step]


class Row(NamedTuple):
    frame: int
    stretch: Stretch
    instructions: list[str]
    """The one that was demonstrated, then any others that the model must also read with this frame."""

    def number_of(self, text: str) -> int:
        """Where `text` is among this row's other instructions. It is added if it is not there yet."""
        if text not in self.instructions[1:]:
            self.instructions.append(text)
        return self.instructions.index(text, 1)


class Counterfactual(NamedTuple):
    """An instruction that asks a row for another skill than the one demonstrated."""

    row: int
    skill: Skill
    text: str


@dataclass
class Draw:
    """A batch by number, before any pixels are read. `method.losses.Batch` explains the fields that it shares."""

    rows: list[Row] = field(default_factory=list)
    comparisons: list[list[int]] = field(default_factory=list)
    changing: list[Transfer] = field(default_factory=list)
    preserving: list[Transfer] = field(default_factory=list)
    counterfactuals: list[Counterfactual] = field(default_factory=list)
