"""What a GR00T model is built from: NVIDIA's checkpoint, LeRobot's fine-tuned one, or nothing."""

from collections.abc import Sequence
from typing import Any

from lerobot.policies.groot.configuration_groot import (
    GROOT_N1_7_BACKBONE_MODEL,
    GROOT_N1_7_BASE_MODEL,
    N1_7_DEFAULT_IMAGE_CROP_SIZE,
    N1_7_DEFAULT_IMAGE_TARGET_SIZE,
)
from lerobot.policies.groot.groot_n1_7 import GR00T_N1_7_DEFAULTS, GR00TN17Config

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.pretrained import base_cameras, hub_tokenizer, require_kind
from lerobot_policy_craft.backbones.seam import Source
from lerobot_policy_craft.backbones.weights import read_json
from lerobot_policy_craft.backbones.words import word_tokenizer

IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
MARKS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]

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
    "diffusion_model_cfg": GR00T_N1_7_DEFAULTS["diffusion_model_cfg"]
    | _TINY_BLOCKS
    | {"num_layers": 4, "output_dim": 64},
    "vl_self_attention_cfg": _TINY_BLOCKS | {"num_layers": 1},
}


def tiny_qwen(vocabulary: int) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3], "mrope_interleaved": True}
    text = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": vocabulary}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 1, "out_hidden_size": 64}
    patches = {"patch_size": 8, "num_position_embeddings": 64, "deepstack_visual_indexes": [0]}
    start = {"initializer_range": 0.1}
    return {"text_config": text | heads | start, "vision_config": vision | patches | start}


def random_source(texts: Sequence[str], tiny: bool) -> Source:
    tokenizer = word_tokenizer([*texts, "user perform the task"], MARKS)
    qwen = tiny_qwen(tokenizer.get_vocab_size()) if tiny else None
    architecture = _architecture(TINY_HEAD if tiny else {}, qwen, "<|im_start|>user\n", "<|im_end|>\n", random=True)
    return Source(architecture | ({"image_size": 64, "crop": 1.0} if tiny else {}), tokenizer)


def base_source(base: str, config: dict[str, Any]) -> Source:
    cameras = base_cameras(config)
    if config.get("type") == "groot":  # LeRobot's checkpoints leave the architecture with the model they came from.
        config = read_json(config.get("base_model_path") or GROOT_N1_7_BASE_MODEL)
    require_kind(base, config.get("model_type", config.get("type")), GR00TN17Config.model_type)
    groot = {name: config[name] for name in GR00T_N1_7_DEFAULTS if name in config}
    if not groot.get("use_alternate_vl_dit", True) or groot.get("state_history_length", 1) != 1:
        raise CraftError(f"{base} has a state history or another action head than GR00T N1.7's. Use another --base.")
    name = groot.pop("model_name", GROOT_N1_7_BACKBONE_MODEL)
    tokenizer = hub_tokenizer(name)
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "TEXT"}]}]
    before, after = tokenizer.apply_chat_template(turn, tokenize=False).split(f"{IMAGE}TEXT")
    qwen = None if name == GROOT_N1_7_BACKBONE_MODEL else read_json(name)
    architecture = _architecture(groot, qwen, before, after, random=False)
    return Source(architecture, tokenizer.backend_tokenizer, base, base, cameras)


def _architecture(
    groot: dict[str, Any], qwen: dict[str, Any] | None, before: str, after: str, random: bool
) -> dict[str, Any]:
    settings = GR00T_N1_7_DEFAULTS | groot
    return {
        "groot": groot,
        "qwen": qwen,
        "before_images": before,
        "after_text": after,
        "image_size": N1_7_DEFAULT_IMAGE_TARGET_SIZE[0],
        "image_step": 32,
        "crop": N1_7_DEFAULT_IMAGE_CROP_SIZE[0] / N1_7_DEFAULT_IMAGE_TARGET_SIZE[0],
        "text_limit": 200,
        "max_state_dim": settings["max_state_dim"],
        "max_action_dim": settings["max_action_dim"],
        "random": random,
    }
