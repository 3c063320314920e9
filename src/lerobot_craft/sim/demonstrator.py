"""The scripted demonstrator: a benchmark's moves, carried out by an unsteady hand."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from lerobot_craft.sim import moves
from lerobot_craft.sim.benchmark import Benchmark, Combination
from lerobot_craft.sim.scene import TABLE_Z_M
from lerobot_craft.sim.world import World


def demonstrate(
    benchmark: Benchmark, world: World, combination: Combination, rng: np.random.Generator, fumble: bool = False
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each action and the index of its operation, while `world` still shows the moment before it.

    The arm executes the action plus slowly varying noise. So the recording visits states off the ideal path
    and holds the action that corrects each of them, which is what a policy needs once it strays.
    """

    def script() -> Iterator[tuple[np.ndarray, int]]:
        for index, (operation, entity) in enumerate(zip(benchmark.entities, combination, strict=True)):
            failed = moves.fumble(world, entity, rng) if fumble and operation == "pick" else ()
            for action in chain(failed, benchmark.moves[operation](world, entity)):
                yield action, index

    tremor = np.zeros(3)
    for action, index in islice(script(), benchmark.max_steps):
        yield world.command(action), index
        tremor = 0.8 * tremor + rng.normal(0, (0.2, 0.2, 0.1))
        care = np.clip((world.grip_m[2] - TABLE_Z_M - 0.02) / 0.06, 0.15, 1)
        world.step(world.command(action + np.concatenate([tremor * care, np.zeros(4)])))
