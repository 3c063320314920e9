"""LeRobot's own forward passes, over the weights of one of our backbones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from lerobot.policies.common.vla_utils import pad_vector
from lerobot.policies.groot.groot_n1_7 import GR00TN17
from torch import Tensor, nn
from torch.nn import functional

from lerobot_policy_craft.backbones.builtin.groot import Groot
from lerobot_policy_craft.backbones.builtin.groot.head import NEW_ROBOT
from lerobot_policy_craft.backbones.builtin.groot.sources import IMAGE_START, IMAGE_TOKEN, stock_model
from lerobot_policy_craft.backbones.builtin.pi05 import Pi05
from lerobot_policy_craft.backbones.pretrained import Pretrained, signed_pixels
from lerobot_policy_craft.method.batch import Batch


@dataclass(frozen=True)
class Stock:
    """LeRobot's model with its inputs ready, so that the time of LeRobot's processors is not held against it."""

    model: nn.Module
    loss: Callable[[], Tensor]
    chunk: Callable[[], Tensor]
    """Samples a (batch, chunk, action_dim) chunk from the batch's noise."""


def stock(backbone: Pretrained, batch: Batch) -> Stock:
    spec = backbone.spec
    rows = zip(batch.instructions, batch.observation.state, strict=True)
    ids, real = backbone.tokens([backbone.prompt(spec, texts[0], state) for texts, state in rows])
    robot = pad_vector(batch.observation.state, spec.architecture["max_state_dim"])
    actions = pad_vector(batch.actions, backbone.action_width)
    if isinstance(backbone, Groot):
        return _groot(backbone, batch, ids, robot, actions)
    return _pi_or_smolvla(backbone, batch, ids, real, robot, actions)


def _pi_or_smolvla(
    backbone: Pretrained, batch: Batch, ids: Tensor, real: Tensor, robot: Tensor, actions: Tensor
) -> Stock:
    spec = backbone.spec
    model = backbone.model
    pads_text = getattr(model.config, "pad_language_to", "max_length") == "max_length"
    padding = (0, spec.architecture["text_limit"] - ids.shape[1] if pads_text else 0)
    images = [signed_pixels(backbone.resize(camera)) for camera in batch.observation.images]
    image_masks = [real.new_ones(len(real)) for _ in images]
    inputs: list[Any] = [images, image_masks, functional.pad(ids, padding), functional.pad(real, padding)]
    if not isinstance(backbone, Pi05):  # Its state is in the prompt.
        inputs.append(robot)
    return Stock(
        model,
        loss=lambda: model(*inputs, actions, batch.noise, batch.time)[..., : spec.action_dim].mean(),
        chunk=lambda: model.sample_actions(*inputs, noise=batch.noise)[..., : spec.action_dim],
    )


def _groot(backbone: Groot, batch: Batch, text_ids: Tensor, robot: Tensor, actions: Tensor) -> Stock:
    action_dim = backbone.spec.action_dim
    model = _whole_groot(backbone, actions.device)
    ids = torch.cat([backbone.opening.expand(len(text_ids), -1), text_ids], dim=1)
    patches, grid = backbone.patches(batch.observation)
    inputs = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "pixel_values": patches,
        "image_grid_thw": grid,
        "state": robot[:, None],
        "embodiment_id": ids.new_full((len(ids),), NEW_ROBOT),
    }
    is_action = torch.arange(backbone.action_width, device=actions.device) < action_dim
    labels = {"action": actions, "action_mask": is_action.expand_as(actions).float()}
    return Stock(
        model,
        loss=lambda: model(inputs | labels)["loss"],
        chunk=lambda: model.get_action(inputs, noise=batch.noise)["action_pred"][..., :action_dim],
    )


def _whole_groot(backbone: Groot, device: torch.device) -> GR00TN17:
    """A second model with the same weights. Ours has dropped the output layer and the weights of the other robots."""
    spec = backbone.spec
    with device:
        model = stock_model(spec.architecture, action_horizon=spec.chunk_size, tune_llm=True, tune_visual=True)
    theirs = model.to(device).state_dict()
    for name, tensor in backbone.model.state_dict().items():
        for_every_robot = theirs[name].shape != tensor.shape
        destination = theirs[name][NEW_ROBOT] if for_every_robot else theirs[name]
        destination.copy_(tensor)
    vlm_config = model.backbone.model.config
    vlm_config.image_token_id = backbone.tokenizer.token_to_id(IMAGE_TOKEN)
    vlm_config.vision_start_token_id = backbone.tokenizer.token_to_id(IMAGE_START)
    return model
