"""The commands that judge a trained policy: on recordings, in the simulator and on a robot."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lerobot_craft as api
from lerobot_craft import defaults
from lerobot_craft.cli import show
from lerobot_craft.cli.options import BenchmarkName, Datasets, Json, LabelsFile, SkillsFile, parse_episodes
from lerobot_craft.cli.terminal import print_json, stdout_to_stderr

_SEEDS_HELP = f"Each chooses scenes and sampling noise. Default: {' '.join(map(str, defaults.EVAL_SEEDS))}."


def probe(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder from `craft train`, or a LeRobot policy.")],
    dataset: Datasets,
    out: Annotated[Path | None, Option(help="The page to write. Default: RUN/probe.html for a run.")] = None,
    labels: LabelsFile = None,
    skills: SkillsFile = None,
    episodes: Annotated[str, Option(help="Episodes that the policy never trained on, such as 3,9,12.")] = "",
    frames: Annotated[int, Option(help="Frames for each skill.")] = defaults.PROBE_FRAMES,
    seed: int = defaults.SEED,
    as_json: Json = False,
) -> None:
    """Test whether a policy listens, with no robot and no simulator."""
    held_out = parse_episodes("--episodes", episodes)
    with stdout_to_stderr():
        result = api.probe(
            run, dataset, out=out, labels=labels, skills=skills, episodes=held_out, frames=frames, seed=seed
        )
    if as_json:
        print_json(result)
    else:
        show.probe(result)


def evaluate(
    run: Annotated[str, Argument(metavar="RUN", help="A run, a LeRobot policy or its Hub id, or ws://HOST:PORT.")],
    benchmark: BenchmarkName = defaults.BENCHMARK,
    trials: Annotated[int, Option(help="Scenes for each combination and seed.")] = defaults.EVAL_TRIALS,
    seeds: Annotated[list[int] | None, Option(help=_SEEDS_HELP)] = None,
    split: Annotated[str, Option(help="test, or validation for tuning.")] = defaults.EVAL_SPLIT,
    reworded: Annotated[bool, Option("--reworded", help="Use wordings that no recording has.")] = False,
    as_json: Json = False,
) -> None:
    """Roll a policy out on every combination of a benchmark."""
    with stdout_to_stderr():
        result = api.evaluate(
            run, benchmark, trials=trials, seeds=seeds or defaults.EVAL_SEEDS, split=split, reworded=reworded
        )
    if as_json:
        print_json(result)
    else:
        show.evaluation(result)


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs that `craft eval` has evaluated.")],
    out: Path = Path(defaults.REPORT_PAGE),
    as_json: Json = False,
) -> None:
    """Put evaluated runs side by side in one HTML file."""
    with stdout_to_stderr():
        page = api.write_report(runs, out)
    if as_json:
        print_json({"report": str(page)})
    else:
        print(page)


def trials(
    dataset: Annotated[str, Argument(metavar="DATASET", help="The demonstrations, or a text file of instructions.")],
    words: Annotated[
        list[str], Argument(metavar="RUN... -- --robot.type=...", help="Policies, then options for lerobot-rollout.")
    ],
    out: Annotated[Path, Option(help="A new folder, or interrupted trials to go on with.")],
    skills: SkillsFile = None,
    trials: Annotated[int, Option(help="For each combination and policy.")] = defaults.ROBOT_TRIALS,
    duration: Annotated[float, Option(help="Seconds that a trial may take.")] = defaults.ROBOT_TRIAL_S,
    seed: int = defaults.SEED,
    as_json: Json = False,
) -> None:
    """Score policies on a real robot, blind."""
    policies = list(takewhile(lambda word: not word.startswith("--"), words))
    rollout_options = words[len(policies) :]
    with stdout_to_stderr():
        findings = api.trials(
            dataset, policies, out, rollout=rollout_options, skills=skills, trials=trials, duration=duration, seed=seed
        )
    if as_json:
        print_json(findings)
    elif findings is not None:
        show.findings(findings)
