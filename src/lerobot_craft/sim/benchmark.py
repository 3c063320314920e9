"""What a benchmark is, and how one is found by name."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import product

import numpy as np

from lerobot_craft.errors import CraftError, choose
from lerobot_craft.sim import benchmarks
from lerobot_craft.sim.scene import Prop
from lerobot_craft.sim.world import Layout, World

SPLITS = {"train": 0, "validation": 1, "test": 2}

type Combination = tuple[str, ...]
"""One entity for each operation."""


class Benchmark(ABC):
    """A scene, its instructions, which of them are demonstrated, and a success check."""

    name: str
    max_steps: int
    props: tuple[Prop, ...]
    entities: Mapping[str, tuple[str, ...]]
    """The operations in order, each with the entities that it can take."""
    moves: Mapping[str, Callable[[World, str], Iterator[np.ndarray]]]
    """The scripted demonstrator's move for each operation."""
    demonstrated: tuple[Combination, ...]

    @abstractmethod
    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        """`recording` is the combination about to be demonstrated, or None in evaluation."""

    @abstractmethod
    def instruction(self, combination: Combination) -> str: ...

    @abstractmethod
    def achieved(self, world: World) -> list[Combination]:
        """Every combination whose goal holds now."""

    @property
    def combinations(self) -> list[Combination]:
        return list(product(*self.entities.values()))

    def scene(self, split: str, seed: int, index: int, recording: Combination | None = None) -> World:
        """Scene number `index` of a split. Splits and seeds draw from separate random streams."""
        if seed < 0:
            raise CraftError(f"A seed is 0 or more; got {seed}.")
        rng = np.random.default_rng([choose("split", split, SPLITS), seed, index])
        return World(self.props, self.layout(rng, recording), rng)


@cache
def all_benchmarks() -> dict[str, Benchmark]:
    """The `BENCHMARK` of each module in `benchmarks/`."""
    modules = pkgutil.iter_modules(benchmarks.__path__, f"{benchmarks.__name__}.")
    found = [importlib.import_module(module.name).BENCHMARK for module in modules]
    return {benchmark.name: benchmark for benchmark in found}


def get_benchmark(name: str) -> Benchmark:
    return choose("benchmark", name, all_benchmarks())
