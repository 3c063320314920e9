"""`craft gpu-check`: every check and timing that needs a GPU, on random weights."""

import gc
from collections.abc import Sequence
from typing import Any

import torch
from accelerate import Accelerator

from lerobot_craft.errors import CraftError, needs_extra
from lerobot_craft.support.progress import say
from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones import backbone_names
from lerobot_policy_craft.training.recipe import make_recipe

PRESET_GIB = {"24gb": 22.5, "80gb": 78.0}
"""What such a card leaves free once CUDA has started."""


def gpu_check(backbones: Sequence[str] | None = None, *, tiny: bool = False) -> list[dict[str, Any]]:
    """One row for each preset of each of `backbones`, which are by default all the large ones.

    `tiny` runs the same checks on small models, with or without a GPU.
    """
    device = hardware.choose_device()
    if not tiny and device.type != "cuda":
        raise CraftError("There is no CUDA GPU here, and full-size models need one. Add --tiny to try the command.")
    large = backbone_names(only_large=True)
    for name in backbones or ():
        if name not in large:
            raise CraftError(f"{name!r} is not a backbone that needs a GPU. Choose from: {', '.join(large)}.")

    accelerator = Accelerator(cpu=device.type == "cpu")
    machine = hardware.describe(device, processes=1)
    rows = []
    for name in backbones or large:
        for preset in PRESET_GIB:
            say(f"Checking {name} with the {preset} preset")
            result = _check_preset(name, preset, tiny, accelerator)
            rows.append({"backbone": name, "preset": preset, "hardware": machine} | result)
            accelerator.free_memory()
            gc.collect()
    return rows


def _check_preset(name: str, preset: str, tiny: bool, accelerator: Accelerator) -> dict[str, Any]:
    with needs_extra("craft gpu-check", "vla"):
        from lerobot_policy_craft.speed.gpu_checks import check
    try:
        result = check(name, make_recipe(name, tiny, preset, {}), tiny, accelerator)
    except torch.OutOfMemoryError:
        return {"failures": ["out of memory"]}
    if result["peak_gib"] is not None and result["peak_gib"] > PRESET_GIB[preset]:
        result["failures"].append("too much memory")
    return result
