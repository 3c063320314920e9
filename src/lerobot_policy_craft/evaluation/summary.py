"""From finished rollouts to the rates that are reported."""

from collections import Counter
from collections.abc import Sequence

import mujoco

from lerobot_craft.formats.results import OUTCOMES, Cell, Collisions, Evaluation, Rate
from lerobot_craft.sim.interface import Benchmark
from lerobot_craft.sim.render import RENDERER_VERSION, meshes_at
from lerobot_policy_craft.evaluation.players import Player
from lerobot_policy_craft.evaluation.rollouts import Rollout


def summarise(player: Player, benchmark: Benchmark, rollouts: Sequence[Rollout]) -> Evaluation:
    demonstrated = [rollout for rollout in rollouts if rollout.combination in benchmark.demonstrated]
    undemonstrated = [rollout for rollout in rollouts if rollout.combination not in benchmark.demonstrated]
    # Only an undemonstrated combination shows whether the policy listens, but some benchmarks have none.
    classified = undemonstrated or demonstrated
    collisions = Collisions(
        demonstrated=Rate.of(rollout.collided for rollout in demonstrated),
        undemonstrated=Rate.of(rollout.collided for rollout in undemonstrated),
    )
    outcomes = Counter(rollout.outcome for rollout in classified)
    wordings = _success_by_wording(benchmark, rollouts)
    return Evaluation(
        demonstrated=Rate.of(rollout.success for rollout in demonstrated),
        undemonstrated=Rate.of(rollout.success for rollout in undemonstrated),
        right_first_entity=Rate.of(rollout.lifted_the_named_object_first for rollout in classified),
        outcomes={outcome: outcomes[outcome] for outcome in OUTCOMES},
        collisions=collisions if benchmark.has_obstacles else None,
        reworded=bool(wordings),
        wordings=wordings,
        combinations=_success_by_combination(benchmark, rollouts),
        benchmark=benchmark.name,
        operations=list(benchmark.entities),
        split=rollouts[0].split,
        trials=rollouts[-1].scene + 1,
        seeds=list(dict.fromkeys(rollout.seed for rollout in rollouts)),
        max_steps=rollouts[0].max_steps,
        image_size=player.image_size,
        meshes=meshes_at(player.image_size),
        mujoco=mujoco.__version__,
        renderer=RENDERER_VERSION,
        method=player.name,
    )


def _success_by_combination(benchmark: Benchmark, rollouts: Sequence[Rollout]) -> list[Cell]:
    """One cell for each combination that was rolled out."""
    trials = Counter(rollout.combination for rollout in rollouts)
    successes = Counter(rollout.combination for rollout in rollouts if rollout.success)
    return [
        Cell(
            successes=successes[combination],
            trials=trials[combination],
            entities=combination,
            instruction=benchmark.instruction(combination),
            demonstrated=combination in benchmark.demonstrated,
        )
        for combination in benchmark.combinations
        if trials[combination]
    ]


def _success_by_wording(benchmark: Benchmark, rollouts: Sequence[Rollout]) -> dict[str, Rate]:
    """The rate for each rewording that was used. Its key has placeholders for the entities, such as "<pick>"."""
    placeholders = [f"<{operation}>" for operation in benchmark.entities]
    rates = {}
    for wording in benchmark.rewordings:
        successes = [rollout.success for rollout in rollouts if rollout.wording == wording]
        if successes:
            rates[wording.format(*placeholders)] = Rate.of(successes)
    return rates
