"""The options that several commands share, and the parsing of their values."""

import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from lerobot_craft.errors import CraftError
from lerobot_craft.sim.benchmarks import builtin_names
from lerobot_craft.sim.habits import HABITS

BENCHMARK_HELP = f"One of: {', '.join(builtin_names())}."
BACKBONE_HELP = "nano, pi0, pi05, groot or smolvla."

Datasets = Annotated[list[str], Argument(metavar="DATASET...", help="LeRobot datasets: folders or Hub ids.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
SkillsFile = Annotated[Path | None, Option(help="Your corrections, aliases and exclusions (TOML).")]
LabelsFile = Annotated[Path | None, Option(help="A label file. Default: segment by motion.")]
Skip = Annotated[str, Option(help="Episodes to leave out, such as 3,9,12.")]
BenchmarkName = Annotated[str, Option(help=BENCHMARK_HELP)]
Without = Annotated[
    list[str] | None, Option(metavar="HABIT", help=f"Leave out: {', '.join(HABITS)} or all. Repeatable.")
]
Base = Annotated[str | None, Option(help="Pretrained weights: a Hub id or folder.")]
Tiny = Annotated[bool, Option("--tiny", help="The same architecture, small and random.")]
Preset = Annotated[str | None, Option(help="24gb or 80gb: settings that fit such a GPU.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any recipe setting.")]


class CommandWithSeeds(TyperCommand):
    """Reads `--seeds 0 1` as `--seeds 0 --seeds 1`. Click has no option that takes any number of values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for arg in args:
            follows_a_seed = len(expanded) >= 2 and expanded[-2] == "--seeds"
            if follows_a_seed and arg.isdigit():
                expanded.append("--seeds")
            expanded.append(arg)
        return super().parse_args(ctx, expanded)


def parse_episodes(option: str, text: str) -> list[int]:
    if not re.fullmatch(r"[\d,\s]*", text):
        raise CraftError(f"{option} takes episode numbers such as 3,9,12, not {text!r}.")
    return [int(number) for number in re.findall(r"\d+", text)]


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    """The values of `--set`, as text, or as lists of text where they have commas. The recipe converts them."""
    settings: dict[str, Any] = {}
    for assignment in assignments or []:
        if "=" not in assignment:
            raise CraftError(f"--set takes NAME=VALUE, such as learning_rate=1e-4, not {assignment!r}.")
        name, value = map(str.strip, assignment.split("=", maxsplit=1))
        settings[name.replace("-", "_")] = value.split(",") if "," in value else value
    return settings


def refuse_own_options(function: Callable[..., object], settings: Iterable[str]) -> None:
    """Settings are passed to `function` as keywords, so none may have the name of one of its own parameters."""
    parameters = inspect.signature(function).parameters
    for name in sorted(settings):
        if name in parameters and parameters[name].kind is not inspect.Parameter.VAR_KEYWORD:
            raise CraftError(
                f"{name} is not a recipe setting. It has its own option: see `craft {function.__name__} --help`."
            )
