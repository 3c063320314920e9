"""LeRobot's own forward passes, over the weights of one of our backbones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from lerobot.policies.common.vla_utils import pad_vector
from lerobot.policies.groot.groot_n1_7 import GR00TN17
from torch import Tensor, nn
from torch.nn import functional

from lerobot_policy_craft.backbones.groot import NEW_ROBOT, Groot, stock_model
from lerobot_policy_craft.backbones.pi import Pi05
from lerobot_policy_craft.backbones.pretrained import Pretrained
from lerobot_policy_craft.method.losses import Batch


@dataclass(frozen=True)
class Stock:
    """Its inputs are ready: the time of LeRobot's processors is not held against it."""

    model: nn.Module
    loss: Callable[[], Tensor]
    chunk: Callable[[], Tensor]


def stock(backbone: Pretrained, batch: Batch) -> Stock:
    spec, seen = backbone.spec, batch.observation
    prompts = [backbone.prompt(spec, texts[0], row) for texts, row in zip(batch.instructions, seen.state, strict=True)]
    ids, real = backbone.tokens(prompts)
    state = pad_vector(seen.state, spec.architecture["max_state_dim"])
    actions = functional.pad(batch.actions, (0, backbone.action_width - spec.action_dim))
    if isinstance(backbone, Groot):
        return _groot(backbone, batch, ids, state, actions)
    model, limit = backbone.model, spec.architecture["text_limit"]
    padding = limit - ids.shape[1] if getattr(model.config, "pad_language_to", "max_length") == "max_length" else 0
    inputs: list[Any] = [
        [backbone.resize(images) * 2 - 1 for images in seen.images],
        [real[:, 0] for _ in seen.images],
        *(functional.pad(tensor, (0, padding)) for tensor in (ids, real)),
        *([] if isinstance(backbone, Pi05) else [state]),
    ]
    return Stock(
        model,
        lambda: model(*inputs, actions, batch.noise, batch.time)[..., : spec.action_dim].mean(),
        lambda: model.sample_actions(*inputs, noise=batch.noise)[..., : spec.action_dim],
    )


def _groot(backbone: Groot, batch: Batch, ids: Tensor, state: Tensor, actions: Tensor) -> Stock:
    """Ours has dropped the output layer and 31 robots' weights, so this needs a model of its own."""
    spec, device = backbone.spec, ids.device
    with device:
        model: GR00TN17 = stock_model(
            spec.architecture, action_horizon=spec.chunk_size, tune_llm=True, tune_visual=True
        )
    theirs = model.to(device).state_dict()
    for name, tensor in backbone.model.state_dict().items():
        (theirs[name] if theirs[name].shape == tensor.shape else theirs[name][NEW_ROBOT]).copy_(tensor)
    for mark, token in (("image", "image_pad"), ("vision_start", "vision_start")):
        setattr(model.backbone.model.config, f"{mark}_token_id", backbone.tokenizer.token_to_id(f"<|{token}|>"))
    ids = torch.cat([backbone.opening.expand(len(ids), -1), ids], dim=1)
    pixels, grid = backbone.patches(batch.observation)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": pixels, "image_grid_thw": grid}
    inputs |= {"state": state[:, None], "embodiment_id": torch.full_like(ids[:, 0], NEW_ROBOT)}
    labels = {"action": actions, "action_mask": (torch.arange(actions.shape[-1], device=device) < spec.action_dim)}
    labels["action_mask"] = labels["action_mask"].expand_as(actions).float()
    return Stock(
        model,
        lambda: model(inputs | labels)["loss"],
        lambda: model.get_action(inputs, noise=batch.noise)["action_pred"][..., : spec.action_dim],
    )
