"""`craft eval`: success on every combination of a benchmark."""

from collections.abc import Sequence
from pathlib import Path

import mujoco

from lerobot_craft.progress import progress
from lerobot_craft.results import OUTCOMES, Cell, Collisions, Evaluation, Rate, Video
from lerobot_craft.runs import RUN_FILE, evaluation_file
from lerobot_craft.sim.benchmark import Benchmark, get_benchmark
from lerobot_craft.sim.render import RENDERER_VERSION, meshes_at
from lerobot_policy_craft.evaluation.players import Player, open_player
from lerobot_policy_craft.evaluation.rollouts import Rollout, reword, roll_out, schedule


def evaluate(
    run: str | Path,
    benchmark: str = "pick-place",
    *,
    trials: int = 50,
    seeds: Sequence[int] = (0,),
    split: str = "test",
    reworded: bool = False,
) -> Evaluation:
    """Roll out each combination in the same `trials` scenes for each seed. A run keeps the result, with videos.

    `run` may also be any LeRobot policy, by folder or Hub id, or the ws:// address of an openpi server.
    If `reworded`, the instructions are put in words that no recording uses.
    """
    chosen = get_benchmark(benchmark)
    rollouts = schedule(chosen, split, trials, seeds)
    if reworded:
        reword(rollouts)
    with open_player(run, chosen.robot) as player, progress(f"Rolling out {Path(run).name}", len(rollouts)) as update:
        roll_out(player, rollouts, update)
    evaluation = summarise(player, chosen, rollouts)
    if Path(run, RUN_FILE).is_file():
        path = evaluation_file(Path(run), benchmark, split, trials, seeds)
        if reworded:
            path = path.with_stem(f"{path.stem}_reworded")
        evaluation.videos = [
            _film(r, path.with_name(f"{path.stem}_{n}.mp4")) for n, r in enumerate(_showcase(rollouts))
        ]
        evaluation.write(path)
    return evaluation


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


def _showcase(rollouts: Sequence[Rollout]) -> list[Rollout]:
    """Three new combinations and a demonstrated one in the first scene: chosen by place, never by how they went."""
    benchmark = rollouts[0].benchmark
    first = rollouts[: len(benchmark.combinations)]
    new = [r for r in first if r.combination not in benchmark.demonstrated]
    old = [r for r in first if r.combination in benchmark.demonstrated]
    return (new[1 :: max(len(new) // 3, 1)][:3] + old)[:4]


def _film(rollout: Rollout, path: Path) -> Video:
    rollout.film(path)
    return Video(
        instruction=rollout.instruction(),
        demonstrated=rollout.combination in rollout.benchmark.demonstrated,
        outcome=rollout.outcome,
        achieved=rollout.first_achieved,
        file=path.name,
    )
