"""The habits of a person at the controls, and which of them a demonstrator has.

`craft --help` lists the habits, so this module must load without NumPy.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError, choose

if TYPE_CHECKING:
    import numpy as np

HABITS = (
    "waits",
    "pauses",
    "uneven-speed",
    "bowed-paths",
    "overshoot",
    "missed-grasps",
    "return-to-rest",
    "recorded-tremor",
)


@dataclass(frozen=True)
class Habits:
    """`"waits" in habits` says whether one is on."""

    names: tuple[str, ...] = HABITS
    fumbles: float = defaults.FUMBLES
    """The share of episodes with a missed grasp."""

    @classmethod
    def without(cls, unwanted: str | Iterable[str] = (), fumbles: float | None = None) -> Habits:
        """Every habit but those named, or none for "all". If `fumbles` is given, it decides `missed-grasps`."""
        groups = {name: (name,) for name in HABITS} | {"all": HABITS}
        unwanted_names = [unwanted] if isinstance(unwanted, str) else unwanted
        off: set[str] = set()
        for name in unwanted_names:
            off.update(choose("habit", name, groups))
        if fumbles is None:
            fumbles = 0.0 if "missed-grasps" in off else defaults.FUMBLES
        if not 0 <= fumbles <= 1:
            raise CraftError(f"Give fumbles from 0 to 1; got {fumbles}.")
        if fumbles > 0:
            off.discard("missed-grasps")
        else:
            off.add("missed-grasps")
        return cls(tuple(name for name in HABITS if name not in off), fumbles)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def streams(self, rng: np.random.Generator) -> dict[str, np.random.Generator]:
        """A random stream for each habit that is on. It is the same whichever others are, and leaves `rng`'s alone."""
        return {name: stream for name, stream in zip(HABITS, rng.spawn(len(HABITS)), strict=True) if name in self}


ALL_HABITS = Habits()
NO_HABITS = Habits.without("all")
