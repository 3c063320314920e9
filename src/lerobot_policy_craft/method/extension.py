"""How a method adds rows to a batch, and terms to the loss, without the sampler or the loop knowing what they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

if TYPE_CHECKING:
    from lerobot_craft.corpus.corpus import Corpus
    from lerobot_policy_craft.method.draw import Draw
    from lerobot_policy_craft.method.sampler import Sampler


class FrameSource(Protocol):
    def __getitem__(self, numbers: Sequence[int]) -> list[Tensor]:
        """For each camera, (number, height, width, 3) uint8."""


@dataclass(frozen=True)
class Material:
    """What a run trains on. The sampler holds no held-out episode."""

    corpus: Corpus
    sampler: Sampler
    terms: set[str]
    """The built-in terms that are switched on."""
    chunk_size: int
    cameras: Sequence[str]


class Targets(NamedTuple):
    """What some rows should do. It becomes a `Lesson` once its actions are normalised."""

    sources: list[tuple[int, int]]
    """A row, and the instruction's number among that row's. Made-up rows are numbered after the draw's."""
    actions: np.ndarray
    """(source, chunk, action), in the dataset's units."""
    counts: np.ndarray
    """(source, chunk): True for the steps that count."""


@dataclass
class Additions:
    """Made-up rows for one batch, and the targets of each added term."""

    pixels: list[list[Tensor]] = field(default_factory=list)
    """Groups of rows. For each group and each camera, (row, height, width, 3) uint8."""
    states: list[np.ndarray] = field(default_factory=list)
    """For each group, (row, state) in the dataset's units."""
    instructions: list[str] = field(default_factory=list)
    """One for each row."""
    targets: dict[str, Targets] = field(default_factory=dict)

    def add_rows(self, draw: Draw, pixels: list[Tensor], state: np.ndarray, texts: list[str]) -> list[tuple[int, int]]:
        """Returns the new rows, as `Targets.sources` names them."""
        first = len(draw.rows) + len(self.instructions)
        self.pixels.append(pixels)
        self.states.append(state)
        self.instructions += texts
        return [(first + number, 0) for number in range(len(texts))]


@dataclass(frozen=True)
class Outlook:
    """What an extension tells the plan."""

    fed: set[str]
    """Its terms for which the data has examples."""
    figures: dict[str, Any] = field(default_factory=dict)
    """Keys for the plan's JSON."""
    lines: dict[str, str] = field(default_factory=dict)
    """Lines for the printed plan, by heading."""
    warnings: list[str] = field(default_factory=list)


class Extension(Protocol):
    def outlook(self) -> Outlook: ...

    def add(self, draw: Draw, pixels: Sequence[Tensor], frames: FrameSource, rng: Random) -> Additions:
        """`pixels` are those of the draw's rows. All randomness must come from `rng`, so that a run can resume."""
