"""Races of training steps and of inference."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones import sampling
from lerobot_policy_craft.backbones.pretrained import Pretrained
from lerobot_policy_craft.backbones.seam import Backbone
from lerobot_policy_craft.method.losses import Batch, losses
from lerobot_policy_craft.speed.literal import literal_losses
from lerobot_policy_craft.speed.models import Cut, build, made_up_batch
from lerobot_policy_craft.speed.race import Race, Work
from lerobot_policy_craft.speed.stock import stock
from lerobot_policy_craft.training.recipe import Recipe, make_recipe

# For each size: how a model is cut, and the samples in a training batch. A shallow model flatters us, as the last
# layers that we skip are a larger share of it, so the large ones keep their depth.
_PI = {"small": (Cut(16, 2), 2), "large": (Cut(8), 2)}
_ON_A_PROCESSOR = {
    "nano": {"small": (Cut(), 48), "large": (Cut(), 480)},
    "pi0": _PI,
    "pi05": _PI,
    "groot": {"small": (Cut(8, 2), 2), "large": (Cut(8), 6)},
    "smolvla": {"small": (Cut(8, 2), 2), "large": (Cut(4), 2)},
}
_ON_A_GPU = {"small": (Cut(), 2), "large": (Cut(), 4)}


def against_literal(name: str, size: str, shared: bool = False) -> Race:
    backbone, recipe, batch, setting = _prepare(name, size, shared)
    paper = copy(backbone)  # The same weights, under the paper's attention.
    paper.spec = replace(backbone.spec, architecture={**backbone.spec.architecture, "shared_prefix": False})
    step = _stepper(backbone)
    ours = partial(step, lambda: _weighted(losses(backbone, batch), recipe))
    theirs = partial(step, lambda: _weighted(literal_losses(paper, batch), recipe))
    return Race(ours, theirs, "literal CRAFT step", setting, counted=True)


def against_lerobot(name: str, size: str) -> Race:
    backbone, recipe, batch, setting = _prepare(name, size, shared=name != "groot")
    assert isinstance(backbone, Pretrained)
    plain, step = stock(backbone, batch), _stepper(backbone)
    their_step = step if plain.model is backbone.model else _stepper(plain.model)
    ours = partial(step, lambda: _weighted(losses(backbone, batch), recipe))
    return Race(ours, partial(their_step, plain.loss), "LeRobot's plain fine-tuning step", setting, counted=True)


def inference(name: str, size: str) -> Race:
    backbone, _, batch, setting = _prepare(name, size, shared=name != "groot", count=1)
    assert isinstance(backbone, Pretrained)
    plain, device = stock(backbone.eval(), batch), batch.noise.device
    plain.model.eval()

    @torch.no_grad()
    def chunk(sample: Work) -> None:
        with hardware.inference(device):
            sample()

    ours = partial(
        sampling.sample,
        backbone,
        batch.observation,
        batch.instructions[0][:1],
        batch.noise,
        compiled=device.type == "cuda",
    )
    return Race(partial(chunk, ours), partial(chunk, plain.chunk), "LeRobot's chunk", setting, counted=True)


def _prepare(name: str, size: str, shared: bool, count: int | None = None) -> tuple[Backbone, Recipe, Batch, str]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    cut, usual = (_ON_A_PROCESSOR[name] if device.type == "cpu" or name == "nano" else _ON_A_GPU)[size]
    recipe = make_recipe(name, False, None, {"method": "craft", "shared_prefix": shared or None})
    backbone, count = build(name, recipe, cut, device).train(), count or usual
    return backbone, recipe, made_up_batch(backbone, count, device), f"{cut}, batch {count}"


def _weighted(terms: dict[str, Tensor], recipe: Recipe) -> Tensor:
    weights = recipe.weights_at(recipe.steps)
    return torch.stack([weights[name] * term for name, term in terms.items()]).sum()


def _stepper(model: nn.Module) -> Callable[[Callable[[], Tensor]], None]:
    """Forward, backward, clipping and AdamW, in the precision that training would choose."""
    parameters = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    adam, device = torch.optim.AdamW(parameters, lr=1e-6, fused=True), parameters[0].device
    bf16 = hardware.fastest_precision(device) == "bf16"

    def step(loss: Callable[[], Tensor]) -> None:
        with hardware.arithmetic(device, bf16):
            value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        adam.step()
        adam.zero_grad()

    return step
