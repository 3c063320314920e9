"""SmolVLA, over LeRobot's modules."""

import re
from collections.abc import Sequence
from copy import deepcopy
from tempfile import TemporaryDirectory
from typing import Any

from lerobot.configs import NormalizationMode
from lerobot.policies.common.vla_utils import resize_with_pad
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import VLAFlowMatching
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerFast,
    SmolVLMConfig,
    SmolVLMImageProcessor,
    SmolVLMProcessor,
    SmolVLMVideoProcessor,
)

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.keys_values import KeyValueBackbone, Suffix
from lerobot_policy_craft.backbones.pretrained import base_cameras, hub_tokenizer, require_type
from lerobot_policy_craft.backbones.seam import Architecture, Source, Spec
from lerobot_policy_craft.backbones.weights import OUTPUT_LAYER, load_strictly, read_json
from lerobot_policy_craft.backbones.words import PAD_ID, word_tokenizer

_LEROBOT_SETTINGS = (
    "max_state_dim",
    "max_action_dim",
    "num_steps",
    "attention_mode",
    "self_attn_every_n_layers",
    "expert_width_multiplier",
    "min_period",
    "max_period",
)
_EVERY_LAYER = -1
"""LeRobot's `num_vlm_layers` for a VLM that is used whole."""
_SPARE_TOKENS = 2
"""Llama's configuration names the ids 1 and 2 for the start and end of a text, so any vocabulary must hold them."""
_TINY_VLM: dict[str, Any] = {
    "scale_factor": 2,
    "text_config": {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 4,
        "initializer_range": 0.125,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
    },
    "vision_config": {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 64,
        "patch_size": 8,
    },
}
_SMOLVLM2_500M: dict[str, Any] = {
    "scale_factor": 4,
    "text_config": {
        "hidden_size": 960,
        "intermediate_size": 2560,
        "num_hidden_layers": 32,
        "vocab_size": 49280,
        "num_attention_heads": 15,
        "num_key_value_heads": 5,
        "head_dim": 64,
    },
    "vision_config": {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "image_size": 512,
        "patch_size": 16,
    },
}


class SmolVla(KeyValueBackbone):
    """The expert gets the robot's state from one VLM token. With queries, that token joins the state queries.

    Beside the keys of its base classes, the architecture has those of `_LEROBOT_SETTINGS`, and these:

    - `vlm`: Transformers' configuration of SmolVLM.
    - `vlm_layers`: how many of its first layers are used.
    - `image_size`, `image_step`
    - `vlm_only`, if the base is a plain VLM with no expert.
    """

    name = "smolvla"
    default_base = "lerobot/smolvla_base"
    normalization = NormalizationMode.MEAN_STD
    recipe = {
        "method": "craft-plus",
        "learning_rate": SmolVLAConfig.optimizer_lr,
        "final_learning_rate": SmolVLAConfig.scheduler_decay_lr / SmolVLAConfig.optimizer_lr,
        "adam_betas": SmolVLAConfig.optimizer_betas,
        "weight_decay": SmolVLAConfig.optimizer_weight_decay,
        "clip_norm": SmolVLAConfig.optimizer_grad_clip_norm,
        "ema": 0.0,
    }
    presets = {
        "24gb": {"batch_size": 16, "batches_per_step": 2, "gradient_checkpointing": True},
        "80gb": {"gradient_checkpointing": True},
    }

    @classmethod
    def random_source(cls, texts: Sequence[str], tiny: bool) -> Source:
        tokenizer = word_tokenizer(texts)
        vlm = deepcopy(_TINY_VLM if tiny else _SMOLVLM2_500M)
        text_defaults = {"model_type": "llama", "vocab_size": tokenizer.get_vocab_size() + _SPARE_TOKENS}
        vlm["text_config"] = text_defaults | vlm["text_config"]
        vlm["pad_token_id"] = PAD_ID
        config = {"resize_imgs_with_padding": [vlm["vision_config"]["image_size"]]}
        return Source(_architecture(config, vlm, random=True), tokenizer)

    @classmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source:
        if config.get("model_type") == "smolvlm":
            architecture = _architecture({}, config, random=False) | {"vlm_only": True}
            summary = f"the VLM from {base} and a new, random action expert"
            return Source(architecture, hub_tokenizer(base).backend_tokenizer, base, summary)
        require_type(base, config.get("type"), cls.name)
        if config.get("add_image_special_tokens") or config.get("adapt_to_pi_aloha"):
            raise CraftError(f"{base} sets add_image_special_tokens or adapt_to_pi_aloha. Use a base without them.")
        vlm_name = _setting(config, "vlm_model_name")
        architecture = _architecture(config, read_json(vlm_name), random=False)
        return Source(architecture, hub_tokenizer(vlm_name).backend_tokenizer, base, base, base_cameras(config))

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        architecture = spec.architecture
        vlm: Any = SmolVLMConfig.from_dict(architecture["vlm"])
        vlm.text_config.num_hidden_layers = min(vlm.text_config.num_hidden_layers, architecture["vlm_layers"])
        with TemporaryDirectory() as folder:
            save_vlm_description(vlm, tokenizer, folder)
            config = SmolVLAConfig(
                **{name: architecture[name] for name in _LEROBOT_SETTINGS},
                chunk_size=spec.chunk_size,
                n_action_steps=1,
                num_vlm_layers=_EVERY_LAYER,
                vlm_model_name=folder,
                device="cpu",
            )
            self.model = VLAFlowMatching(config).float()
        self.vlm.lm_head = None
        # `adapt` decides what trains.
        self.model.vlm_with_expert.train_expert_only = False
        self.model.vlm_with_expert.freeze_vision_encoder = False
        self.integration_steps = config.num_steps
        self.action_width = config.max_action_dim
        self.add_queries()

    def load_base(self, base: str) -> None:
        vlm_only = self.spec.architecture.get("vlm_only")
        module = self.vlm if vlm_only else self.model
        prefix = "" if vlm_only else "model."

        def our_names(keys: list[str]) -> dict[str, str]:
            return {key: key.removeprefix(prefix) for key in keys if self._uses(key)}

        load_strictly(base, module.state_dict(), our_names)
        self.add_queries()

    def _uses(self, key: str) -> bool:
        """Whether a checkpoint's tensor is needed. Of a plain VLM, SmolVLA uses only the first layers."""
        if layer := re.match(r"model\.text_model\.layers\.(\d+)", key):
            return int(layer[1]) < len(self.vlm_layers)
        return not key.endswith(OUTPUT_LAYER)

    @property
    def vlm(self) -> Any:
        return self.model.vlm_with_expert.vlm

    @property
    def vision(self) -> PreTrainedModel:
        return self.vlm.model.vision_model

    @property
    def embedding(self) -> nn.Embedding:
        return self.vlm.model.text_model.embed_tokens

    @property
    def vlm_layers(self) -> Any:
        return self.vlm.model.text_model.layers

    @property
    def expert(self) -> Any:
        return self.model.vlm_with_expert.lm_expert

    def unused(self) -> list[nn.Module]:
        return [*super().unused(), self.vlm.model.text_model.norm]

    def resize(self, images: Tensor) -> Tensor:
        size = self.spec.architecture["image_size"]
        return resize_with_pad(images, size, size, pad_value=0)

    def embed_images(self, images: Tensor) -> Tensor:
        return self.model.vlm_with_expert.embed_image(images) * self.embedding_scale

    def state_tokens(self, robot: Tensor) -> Tensor:
        return self.model.state_proj(robot)[:, None]

    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> Suffix:
        tokens, _, block_starts = self.model.embed_suffix(noisy, time)
        return Suffix(tokens, block_starts)

    def cross_attends(self, layer: int) -> bool:
        every = self.spec.architecture["self_attn_every_n_layers"]
        self_attends = every > 0 and layer % every == 0
        return "cross" in self.spec.architecture["attention_mode"] and not self_attends


def _setting(config: dict[str, Any], name: str) -> Any:
    """A checkpoint's own setting, or else LeRobot's default."""
    return config.get(name, getattr(SmolVLAConfig, name))


def _architecture(config: dict[str, Any], vlm: dict[str, Any], random: bool) -> Architecture:
    vlm_layers = _setting(config, "num_vlm_layers")
    if vlm_layers <= 0:
        vlm_layers = vlm["text_config"]["num_hidden_layers"]
    return {name: _setting(config, name) for name in _LEROBOT_SETTINGS} | {
        "text_limit": _setting(config, "tokenizer_max_length"),
        "image_size": _setting(config, "resize_imgs_with_padding")[0],
        "image_step": vlm["vision_config"]["patch_size"] * vlm["scale_factor"],
        "vlm_layers": vlm_layers,
        "vlm": vlm,
        "random": random,
        "shared_prefix": False,
    }


def save_vlm_description(vlm: SmolVLMConfig, tokenizer: Tokenizer, folder: str) -> None:
    """Write the configuration and the processor that LeRobot's constructor reads, so that it needs no Hub."""
    special_tokens = {
        "fake_image_token": "<fake_token_around_image>",
        "global_image_token": "<global-img>",
        "image_token": "<image>",
    }
    wrapped_copy = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(tokenizer.to_str()),
        extra_special_tokens=special_tokens,
        pad_token=tokenizer.id_to_token(PAD_ID),
    )
    SmolVLMProcessor(SmolVLMImageProcessor(), wrapped_copy, SmolVLMVideoProcessor()).save_pretrained(folder)
    vlm.save_pretrained(folder)


BACKBONE = SmolVla
