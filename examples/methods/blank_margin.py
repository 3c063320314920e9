"""Plain fine-tuning, and a demand that the instruction predicts the actions better than no instruction does."""

from dataclasses import replace

from torch import Tensor

from lerobot_policy_craft.backbones.seam import Backbone
from lerobot_policy_craft.method.interface import Method
from lerobot_policy_craft.method.losses import Batch, losses


class BlankMargin(Method):
    name = "blank-margin"
    extra_weights = {"margin": 0.1}

    def losses(self, backbone: Backbone, batch: Batch, temperature: float) -> dict[str, Tensor]:
        terms = super().losses(backbone, batch, temperature)
        blank = losses(backbone, replace(batch, instructions=[[""]] * len(batch.instructions)))
        return terms | {"margin": (0.2 + terms["flow"] - blank["flow"]).relu()}


METHOD = BlankMargin()
