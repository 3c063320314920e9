"""What a benchmark is, and how one is found by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError, choose
from lerobot_craft.sim import benchmarks
from lerobot_craft.sim.moves import Moves, Script, go_home
from lerobot_craft.sim.render import render, view
from lerobot_craft.sim.scene import Obstacle, Prop
from lerobot_craft.sim.world import Layout, World
from lerobot_craft.support.plugins import discover

SPLITS = {"train": 0, "validation": 1, "test": 2}
"""The number of each split's random stream."""
_CLEAR_OF_PROPS_M = 0.09

type Combination = tuple[str, ...]
"""One entity for each operation."""


class Suite(ABC):
    """Tasks that a policy can be rolled out on.

    A `Benchmark` is a suite in our own simulator, and `LiberoGoal` is one in LIBERO. A `world` is one running scene of
    either. It has `step(action)` and `lifted()`.
    """

    name: str
    max_steps: int
    demonstrated: tuple[Combination, ...]
    robot: type[World] = World
    """The class that names the state, the action, the frame rate and the cameras."""
    at_once = 64
    """How many of its scenes run side by side."""
    rewordings: tuple[str, ...] = ()
    """Ways to give an instruction that no recording uses. `{0}` stands for the first entity, and so on."""

    @property
    def has_obstacles(self) -> bool:
        """If so, a world also has `collided()`."""
        return False

    @property
    @abstractmethod
    def combinations(self) -> list[Combination]: ...

    @abstractmethod
    def instruction(self, combination: Combination) -> str: ...

    @abstractmethod
    def achieved(self, world: Any) -> list[Combination]:
        """Every combination whose goal holds now."""

    @abstractmethod
    def start(self, split: str, seed: int, index: int, combination: Combination) -> Any:
        """The world in which to try `combination`, in scene number `index` of a split."""

    @abstractmethod
    def observe(self, world: Any, image_size: int) -> dict[str, np.ndarray]:
        """All that a policy may know: `state`, and a (height, width, 3) picture from each of the robot's cameras."""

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
    scenes = defaults.SCENES
    """How many times the script records each task, unless told otherwise."""
    dataset_per_task = False
    """Whether to record as `lerobot-record` does: a dataset for each task, and a new scene for each episode."""

    @abstractmethod
    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        """`recording` is the combination about to be demonstrated, or None in evaluation."""

    @property
    def combinations(self) -> list[Combination]:
        return list(product(*self.entities.values()))

    @property
    def has_obstacles(self) -> bool:
        return any(isinstance(prop, Obstacle) for prop in self.props)

    def go_home(self, world: World) -> Moves:
        """The demonstrator's way back to rest, once the last operation is done."""
        return go_home(world, _CLEAR_OF_PROPS_M)

    def scene(self, split: str, seed: int, index: int, recording: Combination | None = None) -> World:
        """Scene number `index` of a split. Splits and seeds draw from separate random streams."""
        if seed < 0:
            raise CraftError(f"A seed is 0 or more; got {seed}.")
        rng = np.random.default_rng([choose("split", split, SPLITS), seed, index])
        return self.robot(self.props, self.layout(rng, recording), rng)

    def recording_scene(self, seed: int, index: int, combination: Combination) -> World:
        """The training scene in which a demonstrated combination is recorded for the `index`-th time."""
        if not self.dataset_per_task:
            return self.scene("train", seed, index, combination)
        unshared_index = index * len(self.demonstrated) + self.demonstrated.index(combination)
        return self.scene("train", seed, unshared_index, combination)

    def start(self, split: str, seed: int, index: int, combination: Combination) -> World:
        return self.scene(split, seed, index)

    def observe(self, world: World, image_size: int) -> dict[str, np.ndarray]:
        pictures = {camera: render(world, camera, image_size) for camera in world.cameras}
        return {"state": world.state(), **pictures}

    def view(self, world: World) -> np.ndarray:
        return view(world)


def all_benchmarks() -> dict[str, Benchmark]:
    return discover(benchmarks, "BENCHMARK", "benchmarks")


def get_benchmark(name: str) -> Benchmark:
    return choose("benchmark", name, all_benchmarks())
