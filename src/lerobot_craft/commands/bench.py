"""`craft bench`: finding the races that were asked for, and running them."""

import gc
import importlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError, choose
from lerobot_craft.support.progress import say
from lerobot_policy_craft import hardware
from lerobot_policy_craft.speed.race import MakeRace

_MODULE_OF_EXTRA = {"vla": "diffusers", "libero": "libero"}
"""A module whose presence shows that an extra is installed."""


@dataclass(frozen=True)
class _Group:
    """The races whose names start with `prefix`. A `function` in a `module` of `speed` lists them."""

    prefix: str
    module: str
    function: str
    extra: str | None = None

    @property
    def installed(self) -> bool:
        return self.extra is None or find_spec(_MODULE_OF_EXTRA[self.extra]) is not None

    def races(self) -> dict[str, MakeRace]:
        """Only this imports the module. A GPU machine may lack what the others need, and most machines lack LIBERO."""
        module = importlib.import_module(f"lerobot_policy_craft.speed.{self.module}")
        return {self.prefix + name: make for name, make in getattr(module, self.function)().items()}


_GROUPS = (
    _Group("train/", "model_races", "training_races", extra="vla"),
    _Group("infer/", "model_races", "inference_races", extra="vla"),
    _Group("data/", "data_races", "data_races"),
    _Group("sim/", "simulator_races", "simulator_races", extra="libero"),
)


def bench(
    only: str = "", *, sizes: Sequence[str] = defaults.BENCH_SIZES, repeats: int = defaults.BENCH_REPEATS
) -> list[dict[str, Any]]:
    """A row for each race whose name starts with `only`, at each size. One that cannot run here is left out."""
    if repeats < 1:
        raise CraftError(f"--repeats must be at least 1, not {repeats}.")
    for size in sizes:
        choose("size", size, dict.fromkeys(defaults.BENCH_SIZES))
    machine = hardware.describe(hardware.choose_device(), processes=1)
    rows = []
    for name, make in _races(only).items():
        for size in sizes:
            say(f"Timing {name}, {size}")
            try:
                rows.append({"name": name, "size": size, **_run(make, size, repeats), "hardware": machine})
            except torch.OutOfMemoryError:
                say(f"Leaving out {name}, {size}, which does not fit this GPU.")
            # Collect now. If an OpenGL context were freed during the next race, it would free that race's textures.
            gc.collect()
    return rows


def _races(only: str) -> dict[str, MakeRace]:
    groups = [group for group in _GROUPS if group.prefix.startswith(only) or only.startswith(group.prefix)]
    known: dict[str, MakeRace] = {}
    for group in groups:
        if group.installed:
            known |= group.races()
        elif len(groups) == 1:
            raise CraftError(f"{group.prefix} needs the {group.extra} extra. Install it: see docs/speed.md.")
        else:
            say(f"Leaving out {group.prefix}, which needs the {group.extra} extra.")
    races = {name: make for name, make in known.items() if name.startswith(only)}
    if not races:
        choices = list(known) or [group.prefix for group in _GROUPS]
        raise CraftError(f"No name starts with {only!r}. Give --only the start of one of: {', '.join(choices)}.")
    return races


def _run(make: MakeRace, size: str, repeats: int) -> dict[str, Any]:
    with TemporaryDirectory() as scratch, closing(make(size, Path(scratch))) as race:
        return race.run(repeats)
