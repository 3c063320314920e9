"""`craft eval`: success on every combination of a benchmark."""

from collections.abc import Sequence
from pathlib import Path

from lerobot_craft.formats.results import Evaluation, Video
from lerobot_craft.formats.runs import RUN_FILE, evaluation_file
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.players import open_player
from lerobot_policy_craft.evaluation.rollouts import Rollout, reword, roll_out, schedule
from lerobot_policy_craft.evaluation.summary import summarise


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
