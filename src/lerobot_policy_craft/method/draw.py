"""A batch as frame numbers and instructions, before any pixels are read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.method.batch import Transfer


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
    """A batch by number, before any pixels are read. `Batch` explains the fields that it shares."""

    rows: list[Row] = field(default_factory=list)
    comparisons: list[list[int]] = field(default_factory=list)
    changing: list[Transfer] = field(default_factory=list)
    preserving: list[Transfer] = field(default_factory=list)
    counterfactuals: list[Counterfactual] = field(default_factory=list)
