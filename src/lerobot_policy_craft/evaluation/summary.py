"""From finished rollouts to the rates that are reported."""

from collections.abc import Sequence

import mujoco

from lerobot_craft.formats.results import OUTCOMES, Cell, Collisions, Evaluation, Rate
from lerobot_craft.sim.interface import Benchmark
from lerobot_craft.sim.render import RENDERER_VERSION, meshes_at
from lerobot_policy_craft.evaluation.players import Player
from lerobot_policy_craft.evaluation.rollouts import Rollout


def summarise(player: Player, benchmark: Benchmark, rollouts: Sequence[Rollout]) -> Evaluation:
    new = [r for r in rollouts if r.combination not in benchmark.demonstrated]
    old = [r for r in rollouts if r.combination in benchmark.demonstrated]
    telling = new or rollouts
    collisions = Collisions(
        demonstrated=Rate.of(r.collided for r in old), undemonstrated=Rate.of(r.collided for r in new)
    )
    wordings = {
        wording.format(*(f"<{operation}>" for operation in benchmark.entities)): Rate.of(successes)
        for wording in benchmark.rewordings
        if (successes := [r.success for r in rollouts if r.wording == wording])
    }
    cells = [
        Cell(
            successes=sum(r.success for r in rollouts if r.combination == combination),
            trials=len(rollouts) // len(benchmark.combinations),
            entities=combination,
            instruction=benchmark.instruction(combination),
            demonstrated=combination in benchmark.demonstrated,
        )
        for combination in benchmark.combinations
    ]
    return Evaluation(
        demonstrated=Rate.of(r.success for r in old),
        undemonstrated=Rate.of(r.success for r in new),
        right_first_entity=Rate.of(r.first_lifted == r.combination[0] for r in telling),
        outcomes={outcome: sum(r.outcome == outcome for r in telling) for outcome in OUTCOMES},
        collisions=collisions if benchmark.has_obstacles else None,
        reworded=bool(wordings),
        wordings=wordings,
        combinations=cells,
        benchmark=benchmark.name,
        operations=list(benchmark.entities),
        split=rollouts[0].split,
        trials=rollouts[-1].scene + 1,
        seeds=list(dict.fromkeys(r.seed for r in rollouts)),
        max_steps=rollouts[0].max_steps,
        image_size=player.image_size,
        meshes=meshes_at(player.image_size),
        mujoco=mujoco.__version__,
        renderer=RENDERER_VERSION,
        method=player.name,
    )
