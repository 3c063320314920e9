"""A policy that never reads the instruction: the second half of CAG-VA (paper, D.5)."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lerobot_craft.skills.instruction import Instruction
from lerobot_policy_craft.method.interface import Method, Prompter


class VisionOnly(Method):
    name = "vision-only"

    def wording(self, instruction: Instruction, step: int | None) -> str:
        return ""

    def calibrate(self, corpus: object, state: Tensor) -> dict[str, Any]:
        return {}

    def prompter(self, calibration: Mapping[str, Any]) -> Prompter:
        return lambda texts, _: [""] * len(texts)


METHOD = VisionOnly()
