"""CRAFT for LeRobot. Each `craft` command is one of the functions here.

This package loads without PyTorch. `lerobot_policy_craft` holds the parts that need it, and is imported on first use.
"""

import importlib
from typing import Any

from lerobot_craft.errors import CraftError

_HOMES = {
    "audit": "lerobot_craft.auditing",
    "bench": "lerobot_policy_craft.bench.bench",
    "collect": "lerobot_craft.collection",
    "demo": "lerobot_craft.showcase",
    "evaluate": "lerobot_policy_craft.evaluation.evaluate",
    "gpu_check": "lerobot_policy_craft.gpu_check",
    "guide": "lerobot_policy_craft.guidance",
    "preview": "lerobot_policy_craft.preview",
    "probe": "lerobot_policy_craft.evaluation.probe",
    "reproduce": "lerobot_policy_craft.studies.reproduce",
    "review": "lerobot_craft.reviewing.server",
    "segment": "lerobot_craft.segmentation.segment",
    "train": "lerobot_policy_craft.train",
    "trials": "lerobot_craft.trialling",
    "write_report": "lerobot_craft.report.page",
}
__all__ = ["CraftError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
