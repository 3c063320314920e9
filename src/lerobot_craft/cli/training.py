"""The commands that train policies."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lerobot_craft as api
from lerobot_craft import defaults
from lerobot_craft.cli import show
from lerobot_craft.cli.allocator import reuse_freed_memory
from lerobot_craft.cli.options import (
    BACKBONE_HELP,
    Base,
    BenchmarkName,
    Datasets,
    Json,
    LabelsFile,
    Preset,
    Settings,
    SkillsFile,
    Skip,
    Tiny,
    Without,
    parse_episodes,
    parse_settings,
    refuse_own_options,
)
from lerobot_craft.cli.terminal import print_json, stdout_to_stderr

_DEMO_SCENES_HELP = f"Training scenes. Default: {defaults.DEMO_PICK_PLACE_SCENES} for pick-place."
_SELECT_HELP = "Keep the checkpoint chosen by: held-out, last, BENCHMARK (demonstrated tasks) or BENCHMARK:all."


def demo(
    out: Path = Path(defaults.DEMO_FOLDER),
    benchmark: BenchmarkName = defaults.BENCHMARK,
    seed: int = defaults.SEED,
    scenes: Annotated[int | None, Option(help=_DEMO_SCENES_HELP)] = None,
    without: Without = None,
    steps: Annotated[int | None, Option(help="Training steps for each policy.")] = None,
    trials: Annotated[int, Option(help="Test scenes for each combination.")] = defaults.DEMO_TRIALS,
    as_json: Json = False,
) -> None:
    """Watch a policy fail on new instructions, and CRAFT fix it."""
    reuse_freed_memory()
    with stdout_to_stderr():
        results = api.demo(
            out, benchmark=benchmark, seed=seed, scenes=scenes, without=without or [], steps=steps, trials=trials
        )
    if as_json:
        print_json(results)
    else:
        show.comparison(results)


def train(
    dataset: Datasets,
    out: Annotated[Path, Option(help="A new folder, or an interrupted run to go on with.")],
    backbone: Annotated[str | None, Option(help=f"{BACKBONE_HELP} Default: {defaults.BACKBONE}.")] = None,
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
    labels: LabelsFile = None,
    skills: SkillsFile = None,
    skip: Skip = "",
    camera: Annotated[list[str] | None, Option(help="Use only these cameras, in this order. Repeatable.")] = None,
    select: Annotated[str, Option(help=_SELECT_HELP)] = defaults.SELECT,
    settings: Settings = None,
    keep_checkpoints: Annotated[bool, Option("--keep-checkpoints", help="Keep every candidate too.")] = False,
    log: Annotated[list[str] | None, Option(help="Also log to tensorboard or wandb.")] = None,
    push_to_hub: Annotated[str | None, Option(help="Upload the policy to this private Hub repository.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything and print the plan only.")] = False,
    as_json: Json = False,
) -> None:
    """Train a policy."""
    recipe_settings = parse_settings(settings)
    shorthands = {"method": method, "steps": steps, "seed": seed, "batch_size": batch_size, "adapt": adapt}
    recipe_settings |= {name: value for name, value in shorthands.items() if value is not None}
    skipped = parse_episodes("--skip", skip)
    reuse_freed_memory()
    with stdout_to_stderr():
        refuse_own_options(api.train, recipe_settings)
        plan = api.train(
            dataset,
            out,
            backbone=backbone,
            base=base,
            tiny=tiny,
            start_from=start_from,
            preset=preset,
            labels=labels,
            skills=skills,
            skip=skipped,
            cameras=camera or [],
            select=select,
            keep_checkpoints=keep_checkpoints,
            log=log or [],
            push_to_hub=push_to_hub,
            dry_run=dry_run,
            **recipe_settings,
        )
    if as_json:
        print_json(plan)
    else:
        show.training(plan, dry_run)
