"""The commands that repeat the paper's studies, and those that time and check this implementation."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import lerobot_craft as api
from lerobot_craft import defaults
from lerobot_craft.cli import show
from lerobot_craft.cli.allocator import reuse_freed_memory
from lerobot_craft.cli.options import (
    BACKBONE_HELP,
    Base,
    Json,
    Preset,
    Settings,
    Tiny,
    parse_settings,
    refuse_own_options,
)
from lerobot_craft.cli.terminal import print_json, stdout_to_stderr

_STUDY_HELP = "main, objectives, queries, guidance, switching, representations or libero-goal."
_TRIALS_HELP = f"Test scenes for each combination and seed. Default: {defaults.STUDY_TRIALS}."
_SEEDS_HELP = f"Evaluation seeds. Default: {' '.join(map(str, defaults.STUDY_SEEDS))}."


def reproduce(
    study: Annotated[str, Argument(help=_STUDY_HELP)],
    out: Annotated[Path, Option(help="A new folder, or one with the same options to go on in.")],
    backbone: Annotated[str, Option(help=BACKBONE_HELP)] = defaults.BACKBONE,
    base: Base = None,
    tiny: Tiny = False,
    preset: Preset = None,
    smoke: Annotated[bool, Option("--smoke", help="Just see that it runs, in a minute or two.")] = False,
    seed: Annotated[int, Option(help="For recording and training.")] = defaults.SEED,
    scenes: Annotated[int | None, Option(help="Training scenes.")] = None,
    trials: Annotated[int | None, Option(help=_TRIALS_HELP)] = None,
    seeds: Annotated[list[int] | None, Option(help=_SEEDS_HELP)] = None,
    benchmark: Annotated[list[str] | None, Option(help="In place of the study's own. Repeatable.")] = None,
    method: Annotated[list[str] | None, Option(help="In place of the study's own. Repeatable.")] = None,
    policy: Annotated[list[str] | None, Option(help="For libero-goal: as `craft eval` takes. Repeatable.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Run one of the paper's studies."""
    recipe_settings = parse_settings(settings)
    reuse_freed_memory()
    with stdout_to_stderr():
        refuse_own_options(api.reproduce, recipe_settings)
        findings = api.reproduce(
            study,
            out,
            backbone=backbone,
            base=base,
            tiny=tiny,
            preset=preset,
            smoke=smoke,
            seed=seed,
            scenes=scenes,
            trials=trials,
            seeds=seeds or None,
            benchmarks=benchmark or [],
            methods=method or [],
            policies=policy or [],
            **recipe_settings,
        )
    if as_json:
        print_json(findings)
    else:
        show.findings(findings)


def guide(
    run: Annotated[Path, Argument(metavar="RUN", help="A run of --method ft.")],
    vision_only: Annotated[Path, Argument(metavar="VISION_ONLY", help="A run of --method vision-only.")],
    out: Annotated[Path, Option(help="A new folder for the policy.")],
    strength: float = defaults.GUIDANCE_STRENGTH,
    as_json: Json = False,
) -> None:
    """Join two runs into one CAG-VA policy."""
    with stdout_to_stderr():
        policy = api.guide(run, vision_only, out, strength=strength)
    if as_json:
        print_json({"policy": str(policy)})
    else:
        print(out)


def bench(
    only: Annotated[str, Option(metavar="PREFIX", help="Such as train/, infer/pi05, data/ or sim/.")] = "",
    size: Annotated[list[str] | None, Option(help="small or large. Default: both.")] = None,
    repeats: int = defaults.BENCH_REPEATS,
    as_json: Json = False,
) -> None:
    """Time training, inference, data and simulation beside their baselines."""
    reuse_freed_memory()
    with stdout_to_stderr():
        rows = api.bench(only, sizes=size or defaults.BENCH_SIZES, repeats=repeats)
    if as_json:
        print_json(rows)
    else:
        show.bench(rows)


def gpu_check(
    backbone: Annotated[list[str] | None, Option(help="Check only these. Repeatable.")] = None,
    tiny: Annotated[bool, Option("--tiny", help="Small models, which need no GPU.")] = False,
    as_json: Json = False,
) -> None:
    """Run every GPU check and timing, at full size with random weights."""
    reuse_freed_memory()
    with stdout_to_stderr():
        rows = api.gpu_check(backbone, tiny=tiny) if backbone else api.gpu_check(tiny=tiny)
    if as_json:
        print_json(rows)
    else:
        show.gpu_checks(rows)
    if any(row["failures"] for row in rows):
        raise typer.Exit(1)
