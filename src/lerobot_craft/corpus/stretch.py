"""The stretches that episodes are cut into."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from lerobot_craft.skills.instruction import Instruction, Skill

_CLOSING_IN = 0.45  # Of the work on the way to a target.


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
    def closing_in(self) -> Sequence[int]:
        """The last of the frames that lead to a pick's grasp. Other stretches have none."""
        if self.step is None or self.skill.operation != "pick":
            return ()
        approach = bisect_right(self.frames, self.target)
        return self.frames[int((1 - _CLOSING_IN) * approach) : approach]

    @property
    def skill(self) -> Skill:
        assert self.step is not None
        return self.instruction.skills[self.step]
