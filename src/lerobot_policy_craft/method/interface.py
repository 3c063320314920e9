"""What a training method is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lerobot_craft.skills.instruction import Instruction
from lerobot_policy_craft.backbones.seam import Backbone
from lerobot_policy_craft.method.losses import Batch, losses

if TYPE_CHECKING:
    from lerobot_craft.corpus.corpus import Corpus
    from lerobot_policy_craft.method.extension import Extension, Material

PAPER_TERMS = ("skill", "change", "preserve")

type Prompter = Callable[[list[str], Tensor], list[str]]
"""From a batch's instructions and normalised robot states to the texts that the model reads."""


class Method:
    """This base class is plain fine-tuning. A method overrides the parts in which it differs."""

    name: str
    terms: tuple[str, ...] = ()
    """The built-in loss terms that it adds. With any, batches are balanced by skill and the model gets queries."""
    extra_weights: Mapping[str, float] = {}
    """The weight of each term of its own that `losses` returns. They ramp up as CRAFT's do."""
    rewrites_past = False
    """Whether a counterfactual may also rename operations that are done. In the paper it may not."""
    remembers = False
    """Whether its prompter keeps state through an episode."""

    def extension(self, material: Material) -> Extension | None:
        """What adds rows, and terms of its own, to each batch."""
        return None

    def wording(self, instruction: Instruction, step: int | None) -> str:
        """The text that a frame trains under. `step` is its current operation, or None if it has no label."""
        return instruction.text

    def losses(self, backbone: Backbone, batch: Batch, temperature: float) -> dict[str, Tensor]:
        return losses(backbone, batch, temperature)

    def calibrate(self, corpus: Corpus, state: Tensor) -> dict[str, Any] | None:
        """What `prompter` needs, saved with the policy. With None, the policy reads instructions as they are given."""
        return None

    def prompter(self, calibration: Mapping[str, Any]) -> Prompter:
        """A new one for each episode."""
        raise NotImplementedError
