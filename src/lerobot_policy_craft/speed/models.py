"""Random models with the real token counts and proportions, narrowed and shortened to fit a processor."""

import string
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from lerobot.policies.groot.groot_n1_7 import GR00T_N1_7_DEFAULTS, _cosmos_reason2_qwen3_vl_config
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.builtin.groot.sources import SPECIAL_TOKENS as MARKS
from lerobot_policy_craft.backbones.pretrained import Pretrained
from lerobot_policy_craft.backbones.seam import Backbone, Observation, Spec
from lerobot_policy_craft.method.losses import Batch
from lerobot_policy_craft.training.recipe import Recipe

CAMERAS, STATE_DIM, ACTION_DIM = 2, 8, 7
_COLOURS = ("red", "green", "blue", "yellow")
TEXTS = [f"pick the {cube} cube and place it on the {plate} plate" for cube in _COLOURS for plate in _COLOURS]


class Cut(NamedTuple):
    """What every width and every depth is divided by."""

    narrower: int = 1
    shorter: int = 1

    def layers(self, depth: int, width: int, mlp: int) -> dict[str, int]:
        sizes = (-(-depth // self.shorter), width // self.narrower, mlp // self.narrower)
        return dict(zip(("num_hidden_layers", "hidden_size", "intermediate_size"), sizes, strict=True))

    def vocabulary(self, words: int) -> dict[str, int]:
        """So that the embedding keeps its share of the weights."""
        return {"vocab_size": words // self.narrower // self.shorter}

    def __str__(self) -> str:
        depth = f"1/{self.shorter}" if self.shorter > 1 else "full"
        return f"1/{self.narrower} width, {depth} depth" if self.narrower > 1 else "full size"


def build(name: str, recipe: Recipe, cut: Cut, device: torch.device) -> Backbone:
    adapter = backbone_class(name)
    if issubclass(adapter, Pretrained):
        source, tokenizer = adapter.random_source(TEXTS, tiny=False).resized(recipe.sizes), _tokenizer()
        architecture = deepcopy(source.architecture)
        if cut != Cut():
            {"groot": _cut_groot, "smolvla": _cut_smolvla}.get(name, _cut_pi)(architecture, cut)
    else:
        source = adapter.source(None, False, TEXTS, recipe.sizes)
        architecture, tokenizer = source.architecture, source.tokenizer
    spec = Spec(
        CAMERAS, STATE_DIM, ACTION_DIM, recipe.chunk_size, recipe.skill_queries, recipe.state_queries, architecture
    )
    torch.manual_seed(0)
    with device:
        backbone = adapter(spec, tokenizer)
        backbone.adapt("full")
    return backbone.to(device)


def made_up_batch(backbone: Backbone, count: int, device: torch.device) -> Batch:
    """As in Pick-Place: each row has a positive, three negatives and a changed skill, and every second a kept one."""
    side = backbone.resize(torch.zeros(1, 3, 256, 256)).shape[-1]
    chunk, rows = backbone.spec.chunk_size, range(count)
    with device:
        images = [torch.rand(count, side, side, 3).permute(0, 3, 1, 2) for _ in range(CAMERAS)]
        everything = torch.ones(count, chunk, dtype=torch.bool)
        return Batch(
            observation=Observation(images, torch.rand(count, STATE_DIM) * 2 - 1),
            instructions=[[TEXTS[(5 * row + n) % len(TEXTS)] for n in range(3 - row % 2)] for row in rows],
            actions=torch.rand(count, chunk, ACTION_DIM) * 2 - 1,
            valid=everything,
            within=everything,
            noise=torch.randn(count, chunk, backbone.action_width),
            time=backbone.flow_time(torch.rand(count)),
            comparisons=[[(row + n) % count for n in range(5)] for row in rows],
            changing=[(row, 1, (row + 1) % count) for row in rows],
            preserving=[(row, 2, row) for row in rows[::2]],
        )


def _tokenizer() -> Tokenizer:
    """A token for each word, mark and digit, and for the space before a number, about as the real ones count."""
    ids = {word: number for number, word in enumerate(["<pad>", "<word>", *MARKS, *string.digits])}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<word>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?[A-Za-z]+|[\s\S]"), "isolated")
    tokenizer.add_special_tokens(MARKS)
    return tokenizer


def _cut_pi(architecture: dict[str, Any], cut: Cut) -> None:
    """LeRobot's joint attention takes 8 heads for granted, so the heads get narrower and not fewer."""
    heads = {"head_dim": 256 // cut.narrower}
    architecture["text"] = cut.layers(18, 2048, 16_384) | heads | cut.vocabulary(257_152)
    architecture["expert"] = cut.layers(18, 1024, 4096) | heads
    eye = {"num_attention_heads": 16 // cut.narrower, "projection_dim": 2048 // cut.narrower}
    architecture["vision"] = cut.layers(27, 1152, 4304) | eye


def _cut_smolvla(architecture: dict[str, Any], cut: Cut) -> None:
    vlm = architecture["vlm"]
    vlm["text_config"] |= cut.layers(16, 960, 2560) | cut.vocabulary(49_280)
    vlm["text_config"] |= {"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 320 // cut.narrower}
    vlm["vision_config"] |= cut.layers(12, 768, 3072) | {"num_attention_heads": max(12 // cut.narrower, 1)}


def _cut_groot(architecture: dict[str, Any], cut: Cut) -> None:
    qwen, head = _cosmos_reason2_qwen3_vl_config().to_dict(), deepcopy(GR00T_N1_7_DEFAULTS)
    qwen["text_config"] |= cut.layers(16, 2048, 6144) | cut.vocabulary(151_936)
    qwen["text_config"] |= {"num_attention_heads": 16 // cut.narrower, "num_key_value_heads": max(8 // cut.narrower, 1)}
    qwen["text_config"] |= {"bos_token_id": None, "eos_token_id": None}
    eye = qwen["vision_config"]
    eye |= {
        key: eye[key] // cut.narrower for key in ("hidden_size", "intermediate_size", "num_heads", "out_hidden_size")
    }
    eye |= {
        "depth": eye["depth"] // cut.shorter,
        "deepstack_visual_indexes": [n // cut.shorter for n in eye["deepstack_visual_indexes"]],
    }
    groot = {key: head[key] // cut.narrower for key in ("backbone_embedding_dim", "input_embedding_dim", "hidden_size")}
    for key in ("diffusion_model_cfg", "vl_self_attention_cfg"):
        groot[key] = blocks = head[key]
        blocks["num_layers"] //= cut.shorter
        blocks["num_attention_heads"] //= cut.narrower
    groot["diffusion_model_cfg"]["output_dim"] //= cut.narrower
    architecture |= {"qwen": qwen, "groot": groot | {"select_layer": head["select_layer"] // cut.shorter}}
