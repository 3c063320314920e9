"""Does a policy find the plate by its cameras, or by the robot's state? It is disturbed as it lifts the cube.

python scripts/cameras.py RUN pick-place-shuffled
"""

import sys
from copy import copy
from dataclasses import replace

import numpy as np

from lerobot_craft.formats.results import Rate
from lerobot_craft.sim.interface import Benchmark, get_benchmark
from lerobot_craft.sim.world import World
from lerobot_policy_craft.evaluation.players import open_player
from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule

TRIALS = 10


def disturbed(benchmark: Benchmark, move_plates: bool = False, freeze_cameras: bool = False) -> Benchmark:
    """A copy of the benchmark in which, once a cube is lifted, the plates are laid out anew or the cameras stop."""
    rng = np.random.default_rng(0)
    seen_at_lift: dict[World, dict[str, np.ndarray]] = {}

    def lay_out_plates(world: World) -> None:
        layout = benchmark.layout(rng, None)
        for plate in benchmark.entities["place"]:
            x, y = layout[plate]
            world.put(plate, (x, y, world.position_m(plate)[2]))

    def observe(world: World, size: int) -> dict[str, np.ndarray]:
        if world not in seen_at_lift and world.lifted():
            seen_at_lift[world] = benchmark.observe(world, size)
            if move_plates:
                lay_out_plates(world)
        if freeze_cameras and world in seen_at_lift:
            return seen_at_lift[world] | {"state": world.state()}
        return benchmark.observe(world, size)

    changed = copy(benchmark)
    changed.observe = observe
    return changed


run = sys.argv[1]
benchmark = get_benchmark(sys.argv[2])
variants = {
    "nothing": disturbed(benchmark),
    "plates move": disturbed(benchmark, move_plates=True),
    "cameras stop": disturbed(benchmark, freeze_cameras=True),
}
scheduled = schedule(benchmark, "test", TRIALS, seeds=[0])
undemonstrated = [rollout for rollout in scheduled if rollout.combination not in benchmark.demonstrated]
with open_player(run, benchmark.robot) as player:
    for name, variant in variants.items():
        rollouts = [replace(rollout, benchmark=variant, actions=[]) for rollout in undemonstrated]
        roll_out(player, rollouts)
        print("|", name, "|", Rate.of(rollout.success for rollout in rollouts), "|", flush=True)
