"""`craft bench`: which races there are, and running them."""

import gc
import importlib
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError, choose
from lerobot_craft.support.progress import say
from lerobot_policy_craft import hardware
from lerobot_policy_craft.speed.race import Race

SIZES = ("small", "large")
_LARGE_MODELS = ("pi0", "pi05", "groot", "smolvla")

type Entry = Callable[[str, Path], Race]
"""From a size and a scratch folder."""


def _module(name: str) -> Any:
    """On first use: a GPU machine may lack what the others import, and most machines lack LIBERO."""
    return importlib.import_module(f"lerobot_policy_craft.speed.{name}")


def _entry(module: str, function: str, *first: str, **options: object) -> Entry:
    return lambda size, _: getattr(_module(module), function)(*first, size, **options)


RACES: dict[str, Entry] = {
    **{f"train/{name}": _entry("model_races", "against_literal", name) for name in ("nano", *_LARGE_MODELS)},
    "train/pi05-shared": _entry("model_races", "against_literal", "pi05", shared=True),
    **{f"train/{name}-vs-lerobot": _entry("model_races", "against_lerobot", name) for name in ("pi05", "groot")},
    **{f"infer/{name}": _entry("model_races", "inference", name) for name in _LARGE_MODELS},
    "data/frames": lambda size, scratch: _module("data_races").frames(size, scratch),
    "sim/pick-place": _entry("simulator_races", "stepping", meshes="simple", look_every=10),
    "sim/pick-place-full-meshes": _entry("simulator_races", "stepping", meshes="full", look_every=10),
    "sim/pick-place-every-step": _entry("simulator_races", "stepping", meshes="full", look_every=1),
    "sim/libero-goal": lambda size, scratch: _module("simulator_races").libero_goal(size, scratch),
}


def bench(
    only: str = "", *, sizes: Sequence[str] = defaults.BENCH_SIZES, repeats: int = defaults.BENCH_REPEATS
) -> list[dict[str, Any]]:
    """A row for each race whose name starts with `only`, at each size. One that cannot run here is left out."""
    names = [name for name in RACES if name.startswith(only)]
    if not names or repeats < 1:
        raise CraftError(f"Give at least 1 repeat, and for --only the start of one of: {', '.join(RACES)}.")
    for size in sizes:
        choose("size", size, dict.fromkeys(SIZES))
    for name in list(names):
        if extra := _missing_extra(name):
            names.remove(name)
            if not names:
                raise CraftError(f"{name} needs the {extra} extra. Install it: see docs/speed.md.")
            say(f"Leaving out {name}, which needs the {extra} extra.")
    machine, rows = hardware.describe(torch.device("cuda" if torch.cuda.is_available() else "cpu"), 1), []
    for name in names:
        for size in sizes:
            say(f"Timing {name}, {size}")
            try:
                rows.append({"name": name, "size": size, **_run(RACES[name], size, repeats), "hardware": machine})
            except torch.OutOfMemoryError:
                say(f"Leaving out {name}, {size}, which does not fit this GPU.")
            gc.collect()  # Now: an OpenGL context that is freed during the next race takes that one's textures along.
    return rows


def _run(entry: Entry, size: str, repeats: int) -> dict[str, Any]:
    with TemporaryDirectory() as scratch, closing(entry(size, Path(scratch))) as race:
        return race.run(repeats)


def _missing_extra(name: str) -> str | None:
    if name.startswith("sim/"):
        return None if find_spec("libero") else "libero"
    return None if name.startswith("data/") or find_spec("diffusers") else "vla"
