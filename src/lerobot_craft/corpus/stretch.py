"""The stretches that episodes are cut into."""

from collections.abc import Sequence
from dataclasses import dataclass

from lerobot_craft.skills.instruction import Instruction, Skill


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
    target: int = -1
    """For an execution, the frame in which the arm grasps, lets go or turns back."""

    @property
    def skill(self) -> Skill:
        assert self.step is not None
        return self.instruction.skills[self.step]
