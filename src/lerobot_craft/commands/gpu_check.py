"""`craft gpu-check`: every check and timing that needs a GPU, on random weights."""

import gc
from collections.abc import Sequence
from typing import Any

import torch
from accelerate import Accelerator

from lerobot_craft.errors import CraftError
from lerobot_craft.support.progress import say
from lerobot_policy_craft import hardware
from lerobot_policy_craft.speed.gpu_checks import BACKBONES, PRESET_GIB, check
from lerobot_policy_craft.training.recipe import make_recipe


def gpu_check(backbones: Sequence[str] = BACKBONES, *, tiny: bool = False) -> list[dict[str, Any]]:
    """One row for each backbone and preset. `tiny` runs the same checks on small models, with or without a GPU."""
    if not tiny and not torch.cuda.is_available():
        raise CraftError("There is no CUDA GPU here, and full-size models need one. Add --tiny to try the command.")
    accelerator, rows = Accelerator(cpu=not torch.cuda.is_available()), []
    for name in backbones:
        for preset in PRESET_GIB:
            say(f"Checking {name} with the {preset} preset")
            row: dict[str, Any] = {
                "backbone": name,
                "preset": preset,
                "hardware": hardware.describe(accelerator.device, 1),
            }
            try:
                row |= check(name, make_recipe(name, tiny, preset, {}), tiny, accelerator)
                row["failures"] += ["too much memory"] * ((row["peak_gib"] or 0) > PRESET_GIB[preset])
            except torch.OutOfMemoryError:
                row["failures"] = ["out of memory"]
            rows.append(row)
            accelerator.free_memory()
            gc.collect()
    return rows
