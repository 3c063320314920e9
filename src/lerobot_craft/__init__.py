"""CRAFT for LeRobot. Each `craft` command is one of the functions here.

This package loads without PyTorch. A command's module, and what it needs, is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from lerobot_craft.errors import CraftError

__all__ = [
    "CraftError",
    "audit",
    "bench",
    "collect",
    "demo",
    "evaluate",
    "gpu_check",
    "guide",
    "preview",
    "probe",
    "reproduce",
    "review",
    "segment",
    "train",
    "trials",
    "write_report",
]

_MODULES = {"review": "review.server", "write_report": "report"}
"""Under `commands`, where a function's module is not named after it."""

if TYPE_CHECKING:
    from lerobot_craft.commands.audit import audit
    from lerobot_craft.commands.bench import bench
    from lerobot_craft.commands.collect import collect
    from lerobot_craft.commands.demo import demo
    from lerobot_craft.commands.evaluate import evaluate
    from lerobot_craft.commands.gpu_check import gpu_check
    from lerobot_craft.commands.guide import guide
    from lerobot_craft.commands.preview import preview
    from lerobot_craft.commands.probe import probe
    from lerobot_craft.commands.report import write_report
    from lerobot_craft.commands.reproduce import reproduce
    from lerobot_craft.commands.review.server import review
    from lerobot_craft.commands.segment import segment
    from lerobot_craft.commands.train import train
    from lerobot_craft.commands.trials import trials
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.commands.{_MODULES.get(name, name)}"), name)
