"""SmolVLA, over LeRobot's modules."""

import re
from collections.abc import Sequence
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
from lerobot_policy_craft.backbones.keys_values import KeyValueBackbone
from lerobot_policy_craft.backbones.pretrained import base_cameras, hub_tokenizer, require_kind
from lerobot_policy_craft.backbones.seam import Source, Spec
from lerobot_policy_craft.backbones.weights import load_strictly, read_json
from lerobot_policy_craft.backbones.words import word_tokenizer

_SETTINGS = (
    "max_state_dim",
    "max_action_dim",
    "num_steps",
    "attention_mode",
    "self_attn_every_n_layers",
    "expert_width_multiplier",
    "min_period",
    "max_period",
)
_TINY = {
    "scale_factor": 2,
    "text_config": {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "initializer_range": 0.125}
    | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16},
    "vision_config": {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    | {"image_size": 64, "patch_size": 8},
}
_SMOLVLM2_500M = {
    "scale_factor": 4,
    "text_config": {"hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 32, "vocab_size": 49280}
    | {"num_attention_heads": 15, "num_key_value_heads": 5, "head_dim": 64},
    "vision_config": {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12}
    | {"num_attention_heads": 12, "image_size": 512, "patch_size": 16},
}


class SmolVla(KeyValueBackbone):
    """The expert gets the robot's state from one VLM token. With queries, that token joins the state queries."""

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
        vlm: dict[str, Any] = _TINY if tiny else _SMOLVLM2_500M
        text = {"model_type": "llama", "vocab_size": tokenizer.get_vocab_size() + 2} | vlm["text_config"]
        vlm = vlm | {"text_config": text, "pad_token_id": 0}
        config = {"resize_imgs_with_padding": [vlm["vision_config"]["image_size"]]}
        return Source(_architecture(config, vlm, random=True), tokenizer)

    @classmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source:
        if config.get("model_type") == "smolvlm":
            architecture = _architecture({}, config, random=False) | {"vlm_only": True}
            summary = f"the VLM from {base} and a new, random action expert"
            return Source(architecture, hub_tokenizer(base).backend_tokenizer, base, summary)
        require_kind(base, config.get("type"), "smolvla")
        if config.get("add_image_special_tokens") or config.get("adapt_to_pi_aloha"):
            raise CraftError(f"{base} sets add_image_special_tokens or adapt_to_pi_aloha. Use a base without them.")
        name = config.get("vlm_model_name", SmolVLAConfig.vlm_model_name)
        architecture = _architecture(config, read_json(name), random=False)
        return Source(architecture, hub_tokenizer(name).backend_tokenizer, base, base, base_cameras(config))

    @classmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        return text if text.endswith("\n") else f"{text}\n"

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        architecture = spec.architecture
        vlm: Any = SmolVLMConfig.from_dict(architecture["vlm"])
        vlm.text_config.num_hidden_layers = min(vlm.text_config.num_hidden_layers, architecture["vlm_layers"])
        with TemporaryDirectory() as folder:
            save_vlm_description(vlm, tokenizer, folder)
            settings = {name: architecture[name] for name in _SETTINGS}
            sizes = {"chunk_size": spec.chunk_size, "n_action_steps": 1, "num_vlm_layers": -1}
            config = SmolVLAConfig(**settings, **sizes, vlm_model_name=folder, device="cpu")
            self.model = VLAFlowMatching(config).float()
        self.vlm.lm_head = None
        pair = self.model.vlm_with_expert
        pair.train_expert_only = pair.freeze_vision_encoder = False  # `adapt` decides.
        self.integration_steps, self.action_width = config.num_steps, config.max_action_dim
        self.embedding_scale = self.embedding.embedding_dim**0.5
        self.add_queries()

    def load_base(self, base: str) -> None:
        def kept(key: str) -> bool:
            layer = re.match(r"model\.text_model\.layers\.(\d+)", key)  # SmolVLA uses a VLM's first layers only.
            return not key.endswith("lm_head.weight") and not (layer and int(layer[1]) >= len(self.vlm_layers))

        whole = not self.spec.architecture.get("vlm_only")
        wanted = (self.model if whole else self.vlm).state_dict()
        load_strictly(base, wanted, lambda keys: {k: k.removeprefix("model." * whole) for k in keys if kept(k)})
        self.add_queries()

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

    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        tokens, _, blocks = self.model.embed_suffix(noisy, time)
        return tokens, blocks, None

    def reprojects(self, layer: int) -> bool:
        every = self.spec.architecture["self_attn_every_n_layers"]
        return "cross" in self.spec.architecture["attention_mode"] and not (every > 0 and layer % every == 0)


def _architecture(config: dict[str, Any], vlm: dict[str, Any], random: bool) -> dict[str, Any]:
    def setting(name: str) -> Any:
        return config.get(name, getattr(SmolVLAConfig, name))

    return {name: setting(name) for name in _SETTINGS} | {
        "text_limit": setting("tokenizer_max_length"),
        "image_size": setting("resize_imgs_with_padding")[0],
        "image_step": vlm["vision_config"]["patch_size"] * vlm["scale_factor"],
        "vlm_layers": setting("num_vlm_layers")
        if setting("num_vlm_layers") > 0
        else vlm["text_config"]["num_hidden_layers"],
        "vlm": vlm,
        "random": random,
        "shared_prefix": False,
    }


def save_vlm_description(vlm: SmolVLMConfig, tokenizer: Tokenizer, folder: str) -> None:
    """LeRobot's constructor reads a configuration and a processor by name. Given these, it needs no Hub."""
    marks = {
        "fake_image_token": "<fake_token_around_image>",
        "global_image_token": "<global-img>",
        "image_token": "<image>",
    }
    copy = Tokenizer.from_str(tokenizer.to_str())
    text = PreTrainedTokenizerFast(
        tokenizer_object=copy, extra_special_tokens=marks, pad_token=tokenizer.id_to_token(0)
    )
    SmolVLMProcessor(SmolVLMImageProcessor(), text, SmolVLMVideoProcessor()).save_pretrained(folder)
    vlm.save_pretrained(folder)
