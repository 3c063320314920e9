"""Frames by number: the stretches that a dataset is cut into, and a batch drawn from them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lerobot_craft.skills.instruction import Instruction, Skill
from lerobot_policy_craft.method.bridge import Bridge
from lerobot_policy_craft.method.losses import Transfer


@dataclass(frozen=True, eq=False)
class Stretch:
    """Frames under one instruction, numbered through the whole dataset. With a `step`, one execution of a skill."""

    frames: range
    episode: range
    instruction: Instruction
    step: int | None = None

    @property
    def skill(self) -> Skill:
        assert self.step is not None
        return self.instruction.skills[self.step]


class Row(NamedTuple):
    frame: int
    stretch: Stretch
    instructions: list[str]


@dataclass
class Draw:
    """A batch by number, before any pixels are read. Its fields are those of `method.losses.Batch`."""

    rows: list[Row] = field(default_factory=list)
    comparisons: list[list[int]] = field(default_factory=list)
    changing: list[Transfer] = field(default_factory=list)
    preserving: list[Transfer] = field(default_factory=list)
    blended_with: list[int] = field(default_factory=list)
    """For each of the last rows, the frame whose pixels are mixed into it."""
    bridges: list[Bridge] = field(default_factory=list)
