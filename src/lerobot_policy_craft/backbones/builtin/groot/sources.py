"""What a GR00T model is built from: NVIDIA's checkpoint, LeRobot's fine-tuned one, or random weights."""

from collections.abc import Sequence
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any

from lerobot.policies.groot.configuration_groot import (
    GROOT_N1_7_BACKBONE_MODEL,
    GROOT_N1_7_BASE_MODEL,
    N1_7_DEFAULT_IMAGE_CROP_SIZE,
    N1_7_DEFAULT_IMAGE_TARGET_SIZE,
)
from lerobot.policies.groot.groot_n1_7 import GR00T_N1_7_DEFAULTS, GR00TN17, GR00TN17Config
from transformers import Qwen3VLConfig
from transformers.initialization import no_init_weights

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.pretrained import base_cameras, hub_tokenizer, require_type
from lerobot_policy_craft.backbones.seam import Architecture, Source
from lerobot_policy_craft.backbones.weights import read_json
from lerobot_policy_craft.backbones.words import word_tokenizer

IMAGE_START = "<|vision_start|>"
IMAGE_TOKEN = "<|image_pad|>"
IMAGE_END = "<|vision_end|>"
SPECIAL_TOKENS = ["<|im_start|>", "<|im_end|>", IMAGE_START, IMAGE_END, IMAGE_TOKEN]

_TEXT_LIMIT = 200
_IMAGE_STEP_PX = 32
"""Qwen merges 2 by 2 patches of 16 pixels into one token."""

_TINY_BLOCKS = {"positional_embeddings": None, "num_attention_heads": 4, "attention_head_dim": 16, "dropout": 0.0}
TINY_HEAD = {
    "select_layer": 2,
    "backbone_embedding_dim": 64,
    "input_embedding_dim": 64,
    "hidden_size": 64,
    "max_state_dim": 32,
    "max_action_dim": 32,
    "state_dropout_prob": 0.0,
    "initializer_range": 0.08,
    "diffusion_model_cfg": {
        **GR00T_N1_7_DEFAULTS["diffusion_model_cfg"],
        **_TINY_BLOCKS,
        "num_layers": 4,
        "output_dim": 64,
    },
    "vl_self_attention_cfg": {**_TINY_BLOCKS, "num_layers": 1},
}


def tiny_qwen(vocabulary: int) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3], "mrope_interleaved": True}
    return {
        "text_config": {
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_hidden_layers": 2,
            "vocab_size": vocabulary,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "rope_parameters": rope,
            "initializer_range": 0.1,
        },
        "vision_config": {
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_heads": 1,
            "out_hidden_size": 64,
            "patch_size": 8,
            "num_position_embeddings": 64,
            "deepstack_visual_indexes": [0],
            "initializer_range": 0.1,
        },
    }


def random_source(texts: Sequence[str], tiny: bool) -> Source:
    tokenizer = word_tokenizer([*texts, "user perform the task"], SPECIAL_TOKENS)
    groot = TINY_HEAD if tiny else {}
    qwen = tiny_qwen(tokenizer.get_vocab_size()) if tiny else None
    architecture = _architecture(groot, qwen, "<|im_start|>user\n", "<|im_end|>\n", random=True)
    if tiny:
        architecture |= {"image_size": 64, "crop": 1.0}
    return Source(architecture, tokenizer)


def base_source(base: str, config: dict[str, Any]) -> Source:
    groot = _groot_settings(base, config)
    vlm_name = groot.pop("model_name", GROOT_N1_7_BACKBONE_MODEL)
    tokenizer = hub_tokenizer(vlm_name)
    before_images, after_text = _chat_template(tokenizer)
    qwen = None if vlm_name == GROOT_N1_7_BACKBONE_MODEL else read_json(vlm_name)
    architecture = _architecture(groot, qwen, before_images, after_text, random=False)
    return Source(architecture, tokenizer.backend_tokenizer, base, base, base_cameras(config))


def _groot_settings(base: str, config: dict[str, Any]) -> dict[str, Any]:
    if config.get("type") == "groot":  # LeRobot's checkpoints leave the architecture with the model they came from.
        config = read_json(config.get("base_model_path") or GROOT_N1_7_BASE_MODEL)
    require_type(base, config.get("model_type", config.get("type")), GR00TN17Config.model_type)
    settings = {name: config[name] for name in GR00T_N1_7_DEFAULTS if name in config}
    if not settings.get("use_alternate_vl_dit", True) or settings.get("state_history_length", 1) != 1:
        raise CraftError(f"{base} has a state history or another action head than GR00T N1.7's. Use another --base.")
    return settings


def _chat_template(tokenizer: Any) -> tuple[str, str]:
    """What the VLM's chat template puts before a message's images, and after its text."""
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "TEXT"}]}
    example = tokenizer.apply_chat_template([message], tokenize=False)
    before_images, after_text = example.split(f"{IMAGE_START}{IMAGE_TOKEN}{IMAGE_END}TEXT")
    return before_images, after_text


def _architecture(
    groot: dict[str, Any], qwen: dict[str, Any] | None, before_images: str, after_text: str, random: bool
) -> Architecture:
    settings = GR00T_N1_7_DEFAULTS | groot
    return {
        "groot": groot,
        "qwen": qwen,
        "before_images": before_images,
        "after_text": after_text,
        "image_size": N1_7_DEFAULT_IMAGE_TARGET_SIZE[0],
        "image_step": _IMAGE_STEP_PX,
        "crop": N1_7_DEFAULT_IMAGE_CROP_SIZE[0] / N1_7_DEFAULT_IMAGE_TARGET_SIZE[0],
        "text_limit": _TEXT_LIMIT,
        "max_state_dim": settings["max_state_dim"],
        "max_action_dim": settings["max_action_dim"],
        "random": random,
    }


def stock_model(architecture: Architecture, **changes: Any) -> GR00TN17:
    """LeRobot's own module for this architecture, in fp32, with `changes` to its configuration. It loads no weights."""
    settings = architecture["groot"] | {"use_flash_attention": False, "load_bf16": False} | changes
    initialisation = nullcontext() if architecture["random"] else no_init_weights()
    with TemporaryDirectory() as scratch, initialisation:
        if architecture["qwen"]:  # Otherwise LeRobot knows the VLM by name.
            settings["model_name"] = f"{scratch}/Qwen/Qwen3-VL"
            Qwen3VLConfig.from_dict(architecture["qwen"]).save_pretrained(settings["model_name"])
        return GR00TN17(GR00TN17Config(**settings), load_backbone_weights=False).float()
