"""Does a policy steer by its cameras, or by the robot's state? Interferes at the moment that the cube is lifted.

python scripts/cameras.py RUN pick-place-shuffled
"""

import sys
from copy import copy
from dataclasses import replace

import numpy as np

from lerobot_craft.formats.results import Rate
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.world import World
from lerobot_policy_craft.evaluation.players import open_player
from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule

run, benchmark = sys.argv[1], get_benchmark(sys.argv[2])


def meddled(move: bool, freeze: bool) -> object:
    """The benchmark, but once a cube is lifted the plates are laid out anew, or the cameras stop, or both."""
    changed, last_seen, rng = copy(benchmark), {}, np.random.default_rng(0)

    def observe(world: World, size: int) -> dict[str, np.ndarray]:
        if world not in last_seen and world.lifted():
            last_seen[world], layout = benchmark.observe(world, size), benchmark.layout(rng, None)
            for plate in benchmark.entities["place"] if move else ():
                world.put(plate, (*layout[plate], world.position_m(plate)[2]))
        if freeze and world in last_seen:
            return last_seen[world] | {"state": world.state()}
        return benchmark.observe(world, size)

    changed.observe = observe
    return changed


with open_player(run, benchmark.robot) as player:
    new = [r for r in schedule(benchmark, "test", 10, [0]) if r.combination not in benchmark.demonstrated]
    for name, how in {"nothing": (False, False), "plates move": (True, False), "cameras stop": (False, True)}.items():
        changed = meddled(*how)
        roll_out(player, rollouts := [replace(r, benchmark=changed, actions=[]) for r in new])
        print("|", name, "|", Rate.of(r.success for r in rollouts), "|", flush=True)
