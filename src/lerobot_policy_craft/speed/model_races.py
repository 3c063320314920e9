"""Races of training steps and of inference. They need the `vla` extra."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones import backbone_class, backbone_names
from lerobot_policy_craft.backbones.keys_values import KeyValueBackbone
from lerobot_policy_craft.backbones.pretrained import Pretrained
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.backbones.seam import Backbone
from lerobot_policy_craft.method.batch import Batch
from lerobot_policy_craft.method.losses import losses
from lerobot_policy_craft.speed.cuts import UNCUT, Cut
from lerobot_policy_craft.speed.literal import literal_losses
from lerobot_policy_craft.speed.made_up import made_up_batch, random_backbone
from lerobot_policy_craft.speed.race import MakeRace, Race, Work
from lerobot_policy_craft.speed.stock import stock
from lerobot_policy_craft.training.recipe import Recipe, make_recipe


class _Size(NamedTuple):
    cut: Cut
    batch_size: int


_SMALL_MODEL = {"small": _Size(UNCUT, 48), "large": _Size(UNCUT, 480)}
_LARGE_MODEL = {"small": _Size(UNCUT, 2), "large": _Size(UNCUT, 4)}
# A shallow model flatters us, as the last layers that we skip are a larger share of it. So `large` keeps the depth.
_LARGE_MODEL_WITHOUT_GPU = {
    "pi0": {"small": _Size(Cut(narrower=16, shorter=2), 2), "large": _Size(Cut(narrower=8), 2)},
    "pi05": {"small": _Size(Cut(narrower=16, shorter=2), 2), "large": _Size(Cut(narrower=8), 2)},
    "groot": {"small": _Size(Cut(narrower=8, shorter=2), 2), "large": _Size(Cut(narrower=8), 6)},
    "smolvla": {"small": _Size(Cut(narrower=8, shorter=2), 2), "large": _Size(Cut(narrower=4), 2)},
}
_LEARNING_RATE = 1e-6
"""So low that the weights stay as they are over a race."""


def training_races() -> dict[str, MakeRace]:
    races: dict[str, MakeRace] = {name: partial(against_literal, name) for name in backbone_names()}
    races["pi05-shared"] = partial(against_literal, "pi05", shared_prefix=True)
    for name in ("pi05", "groot"):
        races[f"{name}-vs-lerobot"] = partial(against_lerobot, name)
    return races


def inference_races() -> dict[str, MakeRace]:
    """Only a backbone over one of LeRobot's models has a baseline."""
    return {name: partial(inference, name) for name in backbone_names() if issubclass(backbone_class(name), Pretrained)}


def against_literal(name: str, size: str, _scratch: Path, shared_prefix: bool = False) -> Race:
    """Each side takes a training step, and returns its loss."""
    workload = _prepare(name, size, shared_prefix)
    backbone = workload.backbone
    unshared = copy(backbone)  # The same weights, under the paper's attention.
    unshared.spec = replace(backbone.spec, architecture={**backbone.spec.architecture, "shared_prefix": False})
    step = _training_step(backbone)
    return Race(
        ours=lambda: step(workload.loss),
        theirs=lambda: step(lambda: workload.weighted_sum(literal_losses(unshared, workload.batch))),
        baseline="literal CRAFT step",
        setting=workload.setting,
        count_flops=True,
    )


def against_lerobot(name: str, size: str, _scratch: Path) -> Race:
    workload = _prepare(name, size, _can_share_prefix(name))
    backbone = workload.backbone
    assert isinstance(backbone, Pretrained)
    lerobot = stock(backbone, workload.batch)
    our_step = _training_step(backbone)
    their_step = our_step if lerobot.model is backbone.model else _training_step(lerobot.model)
    return Race(
        ours=lambda: our_step(workload.loss),
        theirs=lambda: their_step(lerobot.loss),
        baseline="LeRobot's plain fine-tuning step",
        setting=workload.setting,
        count_flops=True,
    )


def inference(name: str, size: str, _scratch: Path) -> Race:
    workload = _prepare(name, size, _can_share_prefix(name), batch_size=1)
    backbone = workload.backbone.eval()
    assert isinstance(backbone, Pretrained)
    batch = workload.batch
    device = batch.noise.device
    lerobot = stock(backbone, batch)
    lerobot.model.eval()
    instructions = [texts[0] for texts in batch.instructions]

    def our_chunk() -> Tensor:
        return sample(backbone, batch.observation, instructions, batch.noise, compiled=device.type == "cuda")

    def infer(chunk: Work) -> None:
        with torch.no_grad(), hardware.inference(device):
            chunk()

    return Race(
        ours=lambda: infer(our_chunk),
        theirs=lambda: infer(lerobot.chunk),
        baseline="LeRobot's chunk",
        setting=workload.setting,
        count_flops=True,
    )


@dataclass(frozen=True)
class _Workload:
    backbone: Backbone
    recipe: Recipe
    batch: Batch
    setting: str

    def loss(self) -> Tensor:
        return self.weighted_sum(losses(self.backbone, self.batch))

    def weighted_sum(self, terms: dict[str, Tensor]) -> Tensor:
        weights = self.recipe.weights_at(self.recipe.steps)
        return torch.stack([weights[name] * term for name, term in terms.items()]).sum()


def _prepare(name: str, size: str, shared_prefix: bool, batch_size: int | None = None) -> _Workload:
    device = hardware.choose_device()
    cut, usual_batch_size = _sizes(name, device)[size]
    count = batch_size or usual_batch_size
    settings: dict[str, object] = {"method": "craft", "adapt": "full"}
    if shared_prefix:
        settings["shared_prefix"] = True
    recipe = make_recipe(name, tiny=False, preset=None, settings=settings)
    backbone = random_backbone(name, recipe, device, cut=cut).train()
    return _Workload(backbone, recipe, made_up_batch(backbone, recipe, count, device), f"{cut}, batch {count}")


def _sizes(name: str, device: torch.device) -> dict[str, _Size]:
    if not backbone_class(name).is_large:
        return _SMALL_MODEL
    if device.type == "cuda":
        return _LARGE_MODEL
    return _LARGE_MODEL_WITHOUT_GPU.get(name, _LARGE_MODEL)


def _can_share_prefix(name: str) -> bool:
    return issubclass(backbone_class(name), KeyValueBackbone)


def _training_step(model: nn.Module) -> Callable[[Callable[[], Tensor]], Tensor]:
    """Given a loss to compute: forward, backward, clipping and AdamW, in the precision that training would choose.

    This is not `Optimiser`, because it must also train LeRobot's own models.
    """
    parameters = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    adam = torch.optim.AdamW(parameters, lr=_LEARNING_RATE, fused=True)
    device = parameters[0].device
    bf16 = hardware.fastest_precision(device) == "bf16"

    def step(compute_loss: Callable[[], Tensor]) -> Tensor:
        with hardware.arithmetic(device, bf16):
            loss = compute_loss()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, max_norm=1.0, foreach=True)
        adam.step()
        adam.zero_grad()
        return loss.detach()

    return step
