"""What a benchmark is, and how one is found by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from lerobot_craft.errors import CraftError, choose
from lerobot_craft.plugins import discover
from lerobot_craft.sim import benchmarks
from lerobot_craft.sim.moves import Moves, Script, go_home
from lerobot_craft.sim.render import CAMERAS, render, view
from lerobot_craft.sim.scene import Prop
from lerobot_craft.sim.world import Layout, World

SPLITS = {"train": 0, "validation": 1, "test": 2}
_CLEAR_OF_PROPS_M = 0.09

type Combination = tuple[str, ...]
"""One entity for each operation."""


class Suite(ABC):
    """Tasks that a policy can be rolled out on. A scene has `step(action)` and `lifted()`."""

    name: str
    max_steps: int
    demonstrated: tuple[Combination, ...]
    robot: type[World] = World
    """Whose state and action its scenes have."""
    at_once = 64
    """How many of its scenes run side by side."""

    @property
    @abstractmethod
    def combinations(self) -> list[Combination]: ...

    @abstractmethod
    def instruction(self, combination: Combination) -> str: ...

    @abstractmethod
    def achieved(self, world: Any) -> list[Combination]:
        """Every combination whose goal holds now."""

    @abstractmethod
    def start(self, split: str, seed: int, index: int, combination: Combination) -> Any: ...

    @abstractmethod
    def observe(self, world: Any, image_size: int) -> dict[str, np.ndarray]:
        """All that a policy may know: `state`, and each of `CAMERAS`."""

    @abstractmethod
    def view(self, world: Any) -> np.ndarray:
        """A picture for people, `VIEW_SIZE` pixels square."""


class Benchmark(Suite):
    """Props on our own table, their instructions, which of those are demonstrated, and a success check."""

    props: tuple[Prop, ...]
    entities: Mapping[str, tuple[str, ...]]
    """The operations in order, each with the entities that it can take."""
    moves: Mapping[str, Script]
    """The scripted demonstrator's move for each operation."""

    @abstractmethod
    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        """`recording` is the combination about to be demonstrated, or None in evaluation."""

    @property
    def combinations(self) -> list[Combination]:
        return list(product(*self.entities.values()))

    def go_home(self, world: World) -> Moves:
        """The demonstrator's way back to rest, once the last operation is done."""
        return go_home(world, _CLEAR_OF_PROPS_M)

    def scene(self, split: str, seed: int, index: int, recording: Combination | None = None) -> World:
        """Scene number `index` of a split. Splits and seeds draw from separate random streams."""
        if seed < 0:
            raise CraftError(f"A seed is 0 or more; got {seed}.")
        rng = np.random.default_rng([choose("split", split, SPLITS), seed, index])
        return self.robot(self.props, self.layout(rng, recording), rng)

    def start(self, split: str, seed: int, index: int, combination: Combination) -> World:
        return self.scene(split, seed, index)

    def observe(self, world: World, image_size: int) -> dict[str, np.ndarray]:
        return {"state": world.state()} | {camera: render(world, camera, image_size) for camera in CAMERAS}

    def view(self, world: World) -> np.ndarray:
        return view(world)


def all_benchmarks() -> dict[str, Benchmark]:
    return discover(benchmarks, "BENCHMARK")


def get_benchmark(name: str) -> Benchmark:
    return choose("benchmark", name, all_benchmarks())
