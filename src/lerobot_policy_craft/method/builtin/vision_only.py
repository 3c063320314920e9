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
        """There is nothing to measure, but with None the policy would not use the prompter."""
        return {}

    def prompter(self, calibration: Mapping[str, Any]) -> Prompter:
        return lambda texts, state: [""] * len(texts)


METHOD = VisionOnly()
