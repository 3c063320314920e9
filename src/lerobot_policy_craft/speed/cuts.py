"""The large models narrowed and shortened to fit a CPU, with their real token counts and proportions."""

import math
from copy import deepcopy
from typing import Any, NamedTuple

from lerobot.policies.groot.groot_n1_7 import GR00T_N1_7_DEFAULTS, _cosmos_reason2_qwen3_vl_config

from lerobot_policy_craft.backbones.seam import Architecture


class Cut(NamedTuple):
    """What every width and every depth is divided by."""

    narrower: int = 1
    shorter: int = 1

    def layers(self, depth: int, width: int, mlp_width: int) -> dict[str, int]:
        """Transformers' settings for a stack of layers, from its full sizes."""
        return {
            "num_hidden_layers": math.ceil(depth / self.shorter),
            "hidden_size": width // self.narrower,
            "intermediate_size": mlp_width // self.narrower,
        }

    def vocabulary(self, tokens: int) -> int:
        """A size with which the embedding keeps its share of the weights."""
        return tokens // self.narrower // self.shorter

    def heads(self, count: int) -> int:
        return max(count // self.narrower, 1)

    def __str__(self) -> str:
        if self.narrower == 1:
            return "full size"
        depth = f"1/{self.shorter}" if self.shorter > 1 else "full"
        return f"1/{self.narrower} width, {depth} depth"


UNCUT = Cut()


def cut_architecture(name: str, architecture: Architecture, cut: Cut) -> Architecture:
    if cut == UNCUT:
        return architecture
    changes = {"pi0": _pi, "pi05": _pi, "smolvla": _smolvla, "groot": _groot}[name]
    return architecture | changes(architecture, cut)


def _pi(architecture: Architecture, cut: Cut) -> Architecture:
    """LeRobot's joint attention takes 8 heads for granted, so the heads get narrower and not fewer."""
    heads = {"head_dim": 256 // cut.narrower}
    text = cut.layers(depth=18, width=2048, mlp_width=16_384) | heads | {"vocab_size": cut.vocabulary(257_152)}
    expert = cut.layers(depth=18, width=1024, mlp_width=4096) | heads
    vision = cut.layers(depth=27, width=1152, mlp_width=4304)
    vision |= {"num_attention_heads": cut.heads(16), "projection_dim": text["hidden_size"]}
    return {"text": text, "expert": expert, "vision": vision}


def _smolvla(architecture: Architecture, cut: Cut) -> Architecture:
    vlm = deepcopy(architecture["vlm"])
    text = vlm["text_config"]
    text |= cut.layers(architecture["vlm_layers"], text["hidden_size"], text["intermediate_size"])
    text["vocab_size"] = cut.vocabulary(text["vocab_size"])
    # Its 15 heads cannot be divided evenly, so keep one key head with the heads that share it.
    text["num_attention_heads"] //= text["num_key_value_heads"]
    text["num_key_value_heads"] = 1
    text["head_dim"] = text["hidden_size"] // text["num_attention_heads"]
    vision = vlm["vision_config"]
    vision |= cut.layers(vision["num_hidden_layers"], vision["hidden_size"], vision["intermediate_size"])
    vision["num_attention_heads"] = cut.heads(vision["num_attention_heads"])
    return {"vlm": vlm}


def _groot(architecture: Architecture, cut: Cut) -> Architecture:
    return {"qwen": _qwen(cut), "groot": _groot_head(cut)}


def _qwen(cut: Cut) -> dict[str, Any]:
    qwen = _cosmos_reason2_qwen3_vl_config().to_dict()
    text = qwen["text_config"]
    text |= cut.layers(GR00T_N1_7_DEFAULTS["select_layer"], text["hidden_size"], text["intermediate_size"])
    text["vocab_size"] = cut.vocabulary(text["vocab_size"])
    for key in ("num_attention_heads", "num_key_value_heads"):
        text[key] = cut.heads(text[key])
    text |= {"bos_token_id": None, "eos_token_id": None}  # They would lie outside the smaller vocabulary.
    vision = qwen["vision_config"]
    for key in ("hidden_size", "intermediate_size", "num_heads", "out_hidden_size"):
        vision[key] //= cut.narrower
    vision["depth"] //= cut.shorter
    vision["deepstack_visual_indexes"] = [index // cut.shorter for index in vision["deepstack_visual_indexes"]]
    return qwen


def _groot_head(cut: Cut) -> dict[str, Any]:
    full = deepcopy(GR00T_N1_7_DEFAULTS)
    head = {key: full[key] // cut.narrower for key in ("backbone_embedding_dim", "input_embedding_dim", "hidden_size")}
    for key in ("diffusion_model_cfg", "vl_self_attention_cfg"):
        head[key] = full[key]
        head[key]["num_layers"] //= cut.shorter
        head[key]["num_attention_heads"] //= cut.narrower
    head["diffusion_model_cfg"]["output_dim"] //= cut.narrower
    head["select_layer"] = full["select_layer"] // cut.shorter
    return head
