"""What does a policy do once it has succeeded? Each rollout of a new combination goes on for 8 more seconds.

python scripts/finishing.py RUN BENCHMARK
"""

import sys
from dataclasses import dataclass, field

import numpy as np

from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.world import World
from lerobot_policy_craft.evaluation.players import open_player
from lerobot_policy_craft.evaluation.rollouts import Rollout, roll_out, schedule

AFTERWARDS_S = 8
SETTLING_S = 3
STILL_M = 0.05
SCENES = 4


@dataclass
class Lingering(Rollout):
    afterwards_m: list[np.ndarray] = field(default_factory=list)
    """Where the hand is in each step after success."""
    undone: bool = False

    @property
    def finished(self) -> bool:
        if self.success:
            return len(self.afterwards_m) >= AFTERWARDS_S * self.benchmark.robot.fps
        return super().finished

    def advance(self, world: World, actions: np.ndarray) -> None:
        for action in actions:
            if not self.success:
                super().advance(world, action[None])
                continue
            world.step(action)
            self.afterwards_m.append(world.grip_m)
            self.undone = self.combination not in self.benchmark.achieved(world)

    @property
    def strayed_m(self) -> float:
        settled = np.array(self.afterwards_m[SETTLING_S * self.benchmark.robot.fps :])
        return float(np.linalg.norm(settled - settled[0], axis=1).max())


run, name = sys.argv[1:]
benchmark = get_benchmark(name)
new = [combination for combination in benchmark.combinations if combination not in benchmark.demonstrated]
rollouts = [Lingering(**vars(rollout)) for rollout in schedule(benchmark, "test", SCENES, [0], combinations=new)]
with open_player(run, benchmark.robot) as player:
    roll_out(player, rollouts)
done = [rollout for rollout in rollouts if rollout.success]
strayed_m = np.array([rollout.strayed_m for rollout in done])
print(f"{len(done)} of {len(rollouts)} succeeded, and {sum(rollout.undone for rollout in done)} of those undid it.")
print(f"In the last {AFTERWARDS_S - SETTLING_S} s the hand strayed by {100 * np.median(strayed_m):.1f} cm (median),")
print(f"and by more than {100 * STILL_M:.0f} cm in {(strayed_m > STILL_M).sum()} rollouts.")
