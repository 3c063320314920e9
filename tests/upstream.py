"""Small models made and saved by LeRobot's own code, with its own processors, for parity tests."""

import importlib

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from models import TEXTS, shake
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2VLImageProcessor,
    Qwen3VLConfig,
    Qwen3VLVideoProcessor,
    SmolVLMConfig,
)

from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.builtin.groot import sources as groot_sources
from lerobot_policy_craft.backbones.builtin.smolvla import save_vlm_description

CAMERAS = ["observation.images.a", "observation.images.b"]
SIZES = {"observation.state": 5, "action": 3}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for c in m.content %}{% if c.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ c.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
)


def character_tokenizer(special=(), opening=False):
    """Every character counts, so a prompt that differs at all gives another result."""
    words = ["<pad>", "<bos>", *special, *map(chr, range(10, 127))]
    tokenizer = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([])
    tokenizer.add_special_tokens(list(special))
    if opening:
        tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    return tokenizer


def _pi(name, folder, monkeypatch):
    module = importlib.import_module(f"lerobot.policies.{name}.modeling_{name}")
    vlm_class, expert_class = module.PaliGemmaForConditionalGenerationWithPiGemma, module.PiGemmaForCausalLM

    def vlm(config):
        config.text_config.vocab_size = 128
        config.vision_config.update(
            {
                "hidden_size": 16,
                "intermediate_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "projection_dim": 96,
            }
        )
        return vlm_class(config)

    def expert(config):
        config.vocab_size = 128
        return expert_class(config)

    sizes = {"gemma_2b": (96, 3, 64, 8, 1, 8), "gemma_300m": (48, 3, 32, 8, 1, 8)}
    monkeypatch.setattr(module, "get_gemma_config", lambda variant: module.GemmaConfig(*sizes[variant]))
    monkeypatch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", vlm)
    monkeypatch.setattr(module, "PiGemmaForCausalLM", expert)
    PreTrainedTokenizerFast(tokenizer_object=character_tokenizer(opening=True), pad_token="<pad>").save_pretrained(
        folder
    )
    return {"text_tokenizer_name": str(folder), "image_resolution": (28, 28)}


def _smolvla(name, folder, monkeypatch):
    vlm = SmolVLMConfig.from_dict(backbone_class(name).random_source(TEXTS, tiny=True).architecture["vlm"])
    vlm.text_config.update({"vocab_size": 128, "num_hidden_layers": 6})
    save_vlm_description(vlm, character_tokenizer(), str(folder))
    tuning = {"train_expert_only": False, "freeze_vision_encoder": False}
    return {"vlm_model_name": str(folder), "resize_imgs_with_padding": (64, 64), "num_vlm_layers": 4, **tuning}


def _groot(name, folder, monkeypatch):
    from lerobot.policies.groot import processor_groot
    from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config

    tokenizer, vlm = character_tokenizer([*groot_sources.SPECIAL_TOKENS, "<|video_pad|>"]), folder / "Qwen" / "Qwen3-VL"
    qwen = groot_sources.tiny_qwen(128)
    qwen["vision_config"]["patch_size"] = 16
    marks = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{key}_token_id": tokenizer.token_to_id(f"<|{mark}|>") for key, mark in marks.items()}
    Qwen3VLConfig(**qwen, **ids).save_pretrained(vlm)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", chat_template=TEMPLATE).save_pretrained(vlm)
    pixels = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    Qwen2VLImageProcessor(**pixels).save_pretrained(vlm)
    Qwen3VLVideoProcessor().save_pretrained(vlm)
    head = groot_sources.TINY_HEAD | {
        "max_state_dim": 132,
        "max_action_dim": 132,
        "action_horizon": 4,
        "dtype": "float32",
    }
    GR00TN17(GR00TN17Config(**head, model_name=str(vlm)), load_backbone_weights=False).save_pretrained(folder / "raw")
    monkeypatch.setattr(processor_groot, "GROOT_N1_7_BACKBONE_MODEL", str(vlm))
    monkeypatch.setattr(processor_groot, "_load_n1_7_checkpoint_processor_assets", lambda _: None)  # As for a Hub id.
    return {"base_model_path": str(folder / "raw"), "use_bf16": False, "tune_llm": True, "tune_visual": True}


def make_upstream(name, folder, monkeypatch):
    """A policy and its preprocessor, saved in `folder / "base"`. Its statistics leave values as they are."""
    torch.manual_seed(0)
    settings = {"pi0": _pi, "pi05": _pi, "smolvla": _smolvla, "groot": _groot}[name](
        name, folder / "parts", monkeypatch
    )
    inputs = {camera: PolicyFeature(FeatureType.VISUAL, (3, 48, 64)) for camera in CAMERAS}
    config = make_policy_config(
        name,
        **settings,
        chunk_size=4,
        n_action_steps=4,
        device="cpu",
        input_features=inputs | {"observation.state": PolicyFeature(FeatureType.STATE, (5,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (3,))},
    )
    values = {"mean": 0.0, "std": 1.0, "min": -1.0, "max": 1.0, "q01": -1.0, "q99": 1.0}
    stats = {key: {stat: torch.full((size,), value) for stat, value in values.items()} for key, size in SIZES.items()}
    policy, pipelines = shake(get_policy_class(name)(config)), make_pre_post_processors(config, dataset_stats=stats)
    for part in (policy, *pipelines):
        part.save_pretrained(folder / "base")
    return policy, pipelines[0]
