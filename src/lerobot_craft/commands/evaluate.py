"""`craft eval`: success on every combination of a benchmark."""

from collections.abc import Sequence
from pathlib import Path

from lerobot_craft import defaults
from lerobot_craft.formats.results import Evaluation, Video
from lerobot_craft.formats.runs import RUN_FILE, evaluation_file
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.players import open_player
from lerobot_policy_craft.evaluation.rollouts import Rollout, reword, roll_out, schedule
from lerobot_policy_craft.evaluation.summary import summarise

_VIDEOS = 4
_UNDEMONSTRATED_VIDEOS = 3


def evaluate(
    run: str | Path,
    benchmark: str = defaults.BENCHMARK,
    *,
    trials: int = defaults.EVAL_TRIALS,
    seeds: Sequence[int] = defaults.EVAL_SEEDS,
    split: str = defaults.EVAL_SPLIT,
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
        for number, rollout in enumerate(_rollouts_to_film(rollouts)):
            video_file = path.with_name(f"{path.stem}_{number}.mp4")
            evaluation.videos.append(_film(rollout, video_file))
        evaluation.write(path)
    return evaluation


def _rollouts_to_film(rollouts: Sequence[Rollout]) -> list[Rollout]:
    """Undemonstrated combinations, then demonstrated ones, in the first scene. How they went plays no part."""
    benchmark = rollouts[0].benchmark
    first_scene = rollouts[: len(benchmark.combinations)]
    demonstrated = [rollout for rollout in first_scene if rollout.combination in benchmark.demonstrated]
    undemonstrated = [rollout for rollout in first_scene if rollout.combination not in benchmark.demonstrated]
    stride = max(len(undemonstrated) // _UNDEMONSTRATED_VIDEOS, 1)
    spread_out = undemonstrated[1::stride]
    chosen = spread_out[:_UNDEMONSTRATED_VIDEOS] + demonstrated
    return chosen[:_VIDEOS]


def _film(rollout: Rollout, path: Path) -> Video:
    rollout.film(path)
    return Video(
        instruction=rollout.instruction(),
        demonstrated=rollout.combination in rollout.benchmark.demonstrated,
        outcome=rollout.outcome,
        achieved=rollout.first_achieved,
        file=path.name,
    )
