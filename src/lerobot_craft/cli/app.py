"""Each command's options."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import lerobot_craft as api
from lerobot_craft.cli import show
from lerobot_craft.errors import CraftError

app = typer.Typer(
    help="Fine-tune LeRobot policies that obey new combinations of demonstrated skills.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Datasets = Annotated[list[str], Argument(metavar="DATASET...", help="LeRobot datasets: folders or Hub ids.")]
RunArgument = Annotated[Path, Argument(metavar="RUN", help="A folder from `craft train`, or a LeRobot policy.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Skills = Annotated[Path | None, Option(help="Your corrections, aliases and exclusions (TOML).")]
_BENCHMARKS = "so101, pick-one, pick-place, or pick-place with -press, -moving, -shuffled, -obstacles or -joints."
_HABITS = "waits, pauses, uneven-speed, bowed-paths, overshoot, missed-grasps, return-to-rest, recorded-tremor"
Without = Annotated[list[str] | None, Option(metavar="HABIT", help=f"Leave out: {_HABITS} or all. Repeatable.")]
Labels = Annotated[Path | None, Option(help="A label file. Default: segment by motion.")]
Skip = Annotated[str, Option(help="Episodes to leave out, such as 3,9,12.")]
Benchmark = Annotated[str, Option(help=_BENCHMARKS)]
Backbone = Annotated[str, Option(help="nano, pi0, pi05, groot or smolvla.")]
Base = Annotated[str | None, Option(help="Pretrained weights: a Hub id or folder.")]
Tiny = Annotated[bool, Option("--tiny", help="The same architecture, small and random.")]
Preset = Annotated[str | None, Option(help="24gb or 80gb: settings that fit such a GPU.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any recipe setting.")]


def _run[T](call: Callable[[], T], as_json: bool, print_result: Callable[[T], None]) -> T:
    with redirect_stdout(sys.stderr):  # Some libraries print as they load.
        result = call()
    if as_json:
        print(json.dumps(result, default=lambda document: document.model_dump(mode="json")))
    else:
        print_result(result)
    return result


class _SeveralSeeds(TyperCommand):
    """Lets `--seeds` take several values, which Click has no option for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for arg in args:
            spread += ["--seeds", arg] if spread[-2:-1] == ["--seeds"] and arg.isdigit() else [arg]
        return super().parse_args(ctx, spread)


@app.command()
def demo(
    out: Path = Path("craft-demo"),
    benchmark: Benchmark = "pick-place",
    seed: int = 0,
    scenes: Annotated[int | None, Option(help="Training scenes. Default: 50 for pick-place.")] = None,
    without: Without = None,
    steps: Annotated[int | None, Option(help="Training steps for each policy.")] = None,
    trials: Annotated[int, Option(help="Test scenes for each combination.")] = 15,
    as_json: Json = False,
) -> None:
    """Watch a policy fail on new instructions, and CRAFT fix it."""
    options = {"benchmark": benchmark, "seed": seed, "scenes": scenes, "steps": steps, "trials": trials}
    _run(lambda: api.demo(out, without=without or [], **options), as_json, show.comparison)


@app.command()
def collect(
    benchmark: Annotated[str, Argument(help=_BENCHMARKS)],
    out: Annotated[Path, Option(help="A new folder for the dataset.")],
    scenes: Annotated[int | None, Option(help="Default: 300; 20 for so101; 50 with --teleop.")] = None,
    seed: int = 0,
    image_size: Annotated[int | None, Option(help="Full meshes from 128. Default: 64, or 256 with --teleop.")] = None,
    teleop: Annotated[str | None, Option(help="Drive the arm yourself: keyboard or spacemouse.")] = None,
    fumbles: Annotated[float | None, Option(help="The share of episodes with a failed grasp. Default: 0.1.")] = None,
    without: Without = None,
    as_json: Json = False,
) -> None:
    """Record demonstrations in the simulator."""
    options: dict[str, Any] = {
        "scenes": scenes,
        "seed": seed,
        "image_size": image_size,
        "fumbles": fumbles,
        "teleop": teleop,
    }
    options["without"] = without or []
    _run(lambda: api.collect(benchmark, out, **options), as_json, lambda origin: show.collection(origin, out))


@app.command()
def audit(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Datasets, or text files of one instruction a line.")],
    skills: Skills = None,
    write_skills: Annotated[Path | None, Option(help="Write a new skills file to edit.")] = None,
    as_json: Json = False,
) -> None:
    """Show which skills and combinations the data holds, and what is wrong with it."""
    _run(lambda: api.audit(*paths, skills=skills, write_skills=write_skills), as_json, show.audit)


@app.command()
def segment(
    dataset: Datasets,
    out: Annotated[Path, Option(help="The label file. Corrections already in it are kept.")] = Path("labels.json"),
    skills: Skills = None,
    vlm: Annotated[str | None, Option(help="Ask this vision-language model instead of reading the motion.")] = None,
    server: Annotated[str | None, Option(help="Send frames to this OpenAI-compatible URL.")] = None,
    as_json: Json = False,
) -> None:
    """Find where each skill starts."""
    options = {"skills": skills, "vlm": vlm, "server": server}
    _run(lambda: api.segment(dataset, out, **options), as_json, lambda labels: show.labels(labels, out))


@app.command()
def review(
    dataset: Datasets,
    labels: Annotated[Path, Option(help="The label file. It is made if it does not exist.")] = Path("labels.json"),
    skills: Skills = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
) -> None:
    """Look at the boundaries in a local page, and correct them."""
    api.review(dataset, labels, skills=skills, port=port, browser=browser)


@app.command()
def preview(
    dataset: Datasets,
    out: Annotated[Path, Option(help="The page to write.")] = Path("preview.html"),
    labels: Labels = None,
    skills: Skills = None,
    skip: Skip = "",
    seed: Annotated[int, Option(help="Chooses the samples.")] = 0,
    as_json: Json = False,
) -> None:
    """See what training will make up: bridges, blends and instructions."""
    options = {"labels": labels, "skills": skills, "skip": _numbers("--skip", skip), "seed": seed}
    _run(lambda: api.preview(dataset, out, **options), as_json, show.preview)


@app.command()
def train(
    dataset: Datasets,
    out: Annotated[Path, Option(help="A new folder, or an interrupted run to go on with.")],
    backbone: Annotated[str | None, Option(help="nano (the default), pi0, pi05, groot or smolvla.")] = None,
    start_from: Annotated[
        Path | None, Option("--from", metavar="RUN", help="Train on from a finished run, with its datasets too.")
    ] = None,
    method: Annotated[str | None, Option(help="ft, craft, craft-plus, skill-composition or vision-only.")] = None,
    steps: int | None = None,
    seed: int | None = None,
    batch_size: int | None = None,
    base: Base = None,
    tiny: Tiny = False,
    adapt: Annotated[str | None, Option(help="full, language, lora or frozen.")] = None,
    preset: Preset = None,
    labels: Labels = None,
    skills: Skills = None,
    skip: Skip = "",
    camera: Annotated[list[str] | None, Option(help="Use only these cameras, in this order. Repeatable.")] = None,
    select: Annotated[str, Option(help="Keep the checkpoint chosen by: held-out, last or a benchmark.")] = "held-out",
    settings: Settings = None,
    keep_checkpoints: Annotated[bool, Option("--keep-checkpoints", help="Keep every candidate too.")] = False,
    log: Annotated[list[str] | None, Option(help="Also log to tensorboard or wandb.")] = None,
    push_to_hub: Annotated[str | None, Option(help="Upload the policy to this private Hub repository.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything and print the plan only.")] = False,
    as_json: Json = False,
) -> None:
    """Train a policy."""
    named = {"method": method, "steps": steps, "seed": seed, "batch_size": batch_size, "adapt": adapt}
    recipe = dict(map(_setting, settings or [])) | {name: value for name, value in named.items() if value is not None}
    model = {"backbone": backbone, "base": base, "tiny": tiny, "preset": preset, "start_from": start_from}
    data = {"labels": labels, "skills": skills, "skip": _numbers("--skip", skip), "cameras": camera or []}
    run = {"select": select, "log": log or [], "push_to_hub": push_to_hub, "dry_run": dry_run}
    run["keep_checkpoints"] = keep_checkpoints
    _require_settings("train", recipe, {*model, *data, *run, "dataset", "out"})
    _run(lambda: api.train(dataset, out, **model, **data, **run, **recipe), as_json, lambda p: show.trained(p, dry_run))


def _require_settings(command: str, recipe: dict[str, Any], options: set[str]) -> None:
    if clash := recipe.keys() & options:
        raise CraftError(f"{min(clash)} is not a recipe setting. It has its own option: see `craft {command} --help`.")


def _setting(text: str) -> tuple[str, str | list[str]]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise CraftError(f"--set takes NAME=VALUE, such as learning_rate=1e-4, not {text!r}.")
    return name.replace("-", "_"), value.split(",") if "," in value else value


@app.command("eval", cls=_SeveralSeeds)
def evaluate(
    run: Annotated[str, Argument(metavar="RUN", help="A run, a LeRobot policy or its Hub id, or ws://HOST:PORT.")],
    benchmark: Benchmark = "pick-place",
    trials: Annotated[int, Option(help="Scenes for each combination and seed.")] = 50,
    seeds: Annotated[list[int] | None, Option(help="Each chooses scenes and sampling noise. Default: 0.")] = None,
    split: Annotated[str, Option(help="test, or validation for tuning.")] = "test",
    reworded: Annotated[bool, Option("--reworded", help="Use wordings that no recording has.")] = False,
    as_json: Json = False,
) -> None:
    """Roll a policy out on every combination of a benchmark."""
    options = {"trials": trials, "seeds": seeds or [0], "split": split, "reworded": reworded}
    _run(lambda: api.evaluate(run, benchmark, **options), as_json, show.evaluation)


@app.command()
def probe(
    run: RunArgument,
    dataset: Datasets,
    out: Annotated[Path | None, Option(help="The page to write. Default: RUN/probe.html for a run.")] = None,
    labels: Labels = None,
    skills: Skills = None,
    episodes: Annotated[str, Option(help="Episodes that the policy never trained on, such as 3,9,12.")] = "",
    frames: Annotated[int, Option(help="Frames for each skill.")] = 15,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Test whether a policy listens, with no robot and no simulator."""
    options = {"labels": labels, "skills": skills, "episodes": _numbers("--episodes", episodes), "frames": frames}
    _run(lambda: api.probe(run, dataset, out=out, seed=seed, **options), as_json, show.probe)


def _numbers(option: str, text: str) -> list[int]:
    if not re.fullmatch(r"[\d,\s]*", text):
        raise CraftError(f"{option} takes episode numbers such as 3,9,12, not {text!r}.")
    return list(map(int, re.findall(r"\d+", text)))


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs that `craft eval` has evaluated.")],
    out: Path = Path("report.html"),
    as_json: Json = False,
) -> None:
    """Put evaluated runs side by side in one HTML file."""
    _run(lambda: {"report": str(api.write_report(runs, out))}, as_json, lambda result: print(result["report"]))


@app.command()
def guide(
    run: Annotated[Path, Argument(metavar="RUN", help="A run of --method ft.")],
    vision_only: Annotated[Path, Argument(metavar="VISION_ONLY", help="A run of --method vision-only.")],
    out: Annotated[Path, Option(help="A new folder for the policy.")],
    strength: float = 2.0,
    as_json: Json = False,
) -> None:
    """Join two runs into one CAG-VA policy."""
    _run(lambda: {"policy": str(api.guide(run, vision_only, out, strength=strength))}, as_json, lambda _: print(out))


@app.command(cls=_SeveralSeeds)
def reproduce(
    study: Annotated[
        str, Argument(help="main, objectives, queries, guidance, switching, representations or libero-goal.")
    ],
    out: Annotated[Path, Option(help="A new folder, or one with the same options to go on in.")],
    backbone: Backbone = "nano",
    base: Base = None,
    tiny: Tiny = False,
    preset: Preset = None,
    smoke: Annotated[bool, Option("--smoke", help="Just see that it runs, in a minute or two.")] = False,
    seed: Annotated[int, Option(help="For recording and training.")] = 0,
    scenes: Annotated[int | None, Option(help="Training scenes.")] = None,
    trials: Annotated[int | None, Option(help="Test scenes for each combination and seed. Default: 50.")] = None,
    seeds: Annotated[list[int] | None, Option(help="Evaluation seeds. Default: 0 1 2.")] = None,
    benchmark: Annotated[list[str] | None, Option(help="In place of the study's own. Repeatable.")] = None,
    method: Annotated[list[str] | None, Option(help="In place of the study's own. Repeatable.")] = None,
    policy: Annotated[list[str] | None, Option(help="For libero-goal: as `craft eval` takes. Repeatable.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Run one of the paper's studies."""
    options: dict[str, Any] = {"backbone": backbone, "base": base, "tiny": tiny, "preset": preset, "smoke": smoke}
    options |= {"seed": seed, "scenes": scenes, "trials": trials, "seeds": seeds or None}
    options |= {"benchmarks": benchmark or [], "methods": method or [], "policies": policy or []}
    _require_settings("reproduce", recipe := dict(map(_setting, settings or [])), {*options, "study", "out"})
    _run(lambda: api.reproduce(study, out, **options, **recipe), as_json, show.findings)


@app.command()
def trials(
    dataset: Annotated[str, Argument(metavar="DATASET", help="The demonstrations, or a text file of instructions.")],
    words: Annotated[
        list[str], Argument(metavar="RUN... -- --robot.type=...", help="Policies, then options for lerobot-rollout.")
    ],
    out: Annotated[Path, Option(help="A new folder, or interrupted trials to go on with.")],
    skills: Skills = None,
    trials: Annotated[int, Option(help="For each combination and policy.")] = 5,
    duration: Annotated[float, Option(help="Seconds that a trial may take.")] = 60,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Score policies on a real robot, blind."""
    policies = list(takewhile(lambda word: not word.startswith("--"), words))
    options = {"rollout": words[len(policies) :], "skills": skills, "trials": trials, "duration": duration}
    _run(lambda: api.trials(dataset, policies, out, seed=seed, **options), as_json, show.findings)


@app.command()
def gpu_check(
    backbone: Annotated[list[str] | None, Option(help="Check only these. Repeatable.")] = None,
    tiny: Annotated[bool, Option("--tiny", help="Small models, which need no GPU.")] = False,
    as_json: Json = False,
) -> None:
    """Run every GPU check and timing, at full size with random weights."""
    rows = _run(lambda: api.gpu_check(*[backbone] if backbone else [], tiny=tiny), as_json, show.gpu_checks)
    raise typer.Exit(int(any(row["failures"] for row in rows)))


@app.command()
def bench(
    only: Annotated[str, Option(metavar="PREFIX", help="Such as train/, infer/pi05, data/ or sim/.")] = "",
    size: Annotated[list[str] | None, Option(help="small or large. Default: both.")] = None,
    repeats: int = 3,
    as_json: Json = False,
) -> None:
    """Time training, inference, data and simulation beside their baselines."""
    _run(lambda: api.bench(only, repeats=repeats, **{"sizes": size} if size else {}), as_json, show.bench)
