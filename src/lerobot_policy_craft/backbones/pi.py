"""π0 and π0.5, over LeRobot's modules."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from lerobot.configs import NormalizationMode
from lerobot.policies.common.vla_utils import resize_with_pad_torch
from lerobot.policies.pi0.configuration_pi0 import PI0Config
from lerobot.policies.pi0.modeling_pi0 import PI0Pytorch
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import PI05Pytorch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.initialization import no_init_weights

from lerobot_policy_craft.backbones.keys_values import KeyValueBackbone
from lerobot_policy_craft.backbones.pretrained import base_cameras, hub_tokenizer, require_kind
from lerobot_policy_craft.backbones.seam import Source, Spec
from lerobot_policy_craft.backbones.weights import load_strictly
from lerobot_policy_craft.backbones.words import word_tokenizer

_SETTINGS = (
    "paligemma_variant",
    "action_expert_variant",
    "max_state_dim",
    "max_action_dim",
    "num_inference_steps",
    "min_period",
    "max_period",
    "image_resolution",
)
_VLM = "paligemma_with_expert.paligemma."
_EMBEDDING = f"{_VLM}model.language_model.embed_tokens.weight"
_STATE_BINS = 256
_TINY_WIDTH = 64


class _Pi(KeyValueBackbone):
    kind: ClassVar[str]
    upstream: ClassVar[tuple[Any, Any]]
    """LeRobot's configuration and model classes."""
    time_mlp: ClassVar[tuple[str, str]]
    """What some checkpoints call the time network, and what the module does."""
    recipe = {"method": "craft"}

    @classmethod
    def _architecture(cls, config: dict[str, Any], random: bool) -> dict[str, Any]:
        settings = {
            name: config.get(name, getattr(cls.upstream[0], name)) for name in (*_SETTINGS, "tokenizer_max_length")
        }
        return {"text_limit": settings.pop("tokenizer_max_length"), "random": random, "shared_prefix": False} | settings

    @classmethod
    def random_source(cls, texts: Sequence[str], tiny: bool) -> Source:
        words = [*texts, "task state action", *map(str, range(_STATE_BINS))]
        small = {"tiny": True, "image_resolution": [64, 64]} if tiny else {}
        return Source(cls._architecture({}, random=True) | small, word_tokenizer(words))

    @classmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source:
        require_kind(base, config.get("type"), cls.kind)
        tokenizer = hub_tokenizer(config.get("text_tokenizer_name", cls.upstream[0].text_tokenizer_name))
        return Source(
            cls._architecture(config, random=False), tokenizer.backend_tokenizer, base, base, base_cameras(config)
        )

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        settings = {name: spec.architecture[name] for name in _SETTINGS}
        config = self.upstream[0](**settings, chunk_size=spec.chunk_size, n_action_steps=1, device="cpu")
        self.integration_steps, self.action_width = config.num_inference_steps, config.max_action_dim

        # LeRobot's constructor knows only the full sizes, so it lays out an empty model whose parts are then made.
        with torch.device("meta"):
            self.model = self.upstream[1](config)
        pair = self.model.paligemma_with_expert
        vlm, expert = pair.paligemma.config, pair.gemma_expert.config
        full_width = expert.hidden_size
        if spec.architecture.get("tiny"):
            _shrink(vlm, expert, tokenizer.get_vocab_size())
        for name, part in (("text", vlm.text_config), ("vision", vlm.vision_config), ("expert", expert)):
            part.update(spec.architecture.get(name, {}))
        expert.adarms_cond_dim = expert.adarms_cond_dim and expert.hidden_size
        expert.vocab_size = max(expert.pad_token_id, expert.bos_token_id, expert.eos_token_id) + 1  # It reads no text.
        with nullcontext() if spec.architecture["random"] else no_init_weights():
            pair.paligemma, pair.gemma_expert = type(pair.paligemma)(vlm), type(pair.gemma_expert)(expert)
        pair.paligemma.lm_head = pair.gemma_expert.lm_head = pair.gemma_expert.model.embed_tokens = None
        for name, linear in list(self.model.named_children()):
            if isinstance(linear, nn.Linear):
                sizes = (linear.in_features, linear.out_features)
                ins, outs = (n // full_width * expert.hidden_size if n >= full_width else n for n in sizes)
                setattr(self.model, name, nn.Linear(ins, outs))
        self.embedding_scale = self.embedding.embedding_dim**0.5
        self.add_queries()

    def load_base(self, base: str) -> None:
        def names(keys: list[str]) -> dict[str, str]:
            found = {
                key: key.removeprefix("model.").replace("vision_tower.vision_model.", "vision_tower.") for key in keys
            }
            stored, ours = self.time_mlp
            found = {
                key: ours + name.removeprefix(stored) if name.startswith(stored) else name
                for key, name in found.items()
            }
            if _EMBEDDING not in found.values():  # Tied to the output layer, and saved under that name alone.
                found = {key: _EMBEDDING if name == f"{_VLM}lm_head.weight" else name for key, name in found.items()}
            return {key: name for key, name in found.items() if not name.endswith(".lm_head.weight")}

        load_strictly(base, self.model.state_dict(), names)
        self.add_queries()

    @property
    def vlm(self) -> Any:
        return self.model.paligemma_with_expert.paligemma

    @property
    def vision(self) -> PreTrainedModel:
        return self.vlm.model.vision_tower

    @property
    def embedding(self) -> nn.Embedding:
        return self.vlm.model.language_model.embed_tokens

    @property
    def vlm_layers(self) -> Any:
        return self.vlm.model.language_model.layers

    @property
    def expert(self) -> Any:
        return self.model.paligemma_with_expert.gemma_expert.model

    def unused(self) -> list[nn.Module]:
        return [*super().unused(), self.vlm.model.language_model.norm]

    def resize(self, images: Tensor) -> Tensor:
        size = tuple(self.spec.architecture["image_resolution"])
        return images if images.shape[-2:] == size else resize_with_pad_torch(images, *size)

    def embed_images(self, images: Tensor) -> Tensor:
        return self.vlm.model.get_image_features(images).pooler_output


class Pi0(_Pi):
    kind = "pi0"
    default_base = "lerobot/pi0_base"
    upstream = (PI0Config, PI0Pytorch)
    time_mlp = ("time_mlp_", "action_time_mlp_")
    normalization = NormalizationMode.MEAN_STD

    @classmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        return text if text.endswith("\n") else f"{text}\n"

    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        tokens, _, blocks, _ = self.model.embed_suffix(robot, noisy, time)
        return tokens, blocks, None


class Pi05(_Pi):
    """Its expert has no state input: the state is written into the prompt.

    A swapped skill representation would then bring the donor's state along. So with queries, that part of the prompt
    moves to the state queries' pass.
    """

    kind = "pi05"
    default_base = "lerobot/pi05_base"
    upstream = (PI05Config, PI05Pytorch)
    time_mlp = ("action_time_mlp_", "time_mlp_")
    normalization = NormalizationMode.QUANTILES
    recipe = {"method": "craft", "skill_queries": 48, "state_queries": 16}

    @classmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        task = text.strip().replace("_", " ").replace("\n", " ")
        return f"Task: {task};\nAction: " if state is None else f"Task: {task}, {_written(state[None])[0]}"

    def state_prompts(self, robot: Tensor) -> list[str]:
        return _written(robot)

    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        tokens, _, blocks, condition = self.model.embed_suffix(noisy, time)
        return tokens, blocks, condition


def _written(states: Tensor) -> list[str]:
    bins = ((states.double().cpu() + 1) * (_STATE_BINS / 2)).floor().clamp(-1, _STATE_BINS - 1).long()
    return [f"State: {' '.join(map(str, row))};\nAction: " for row in bins.tolist()]


def _shrink(vlm: Any, expert: Any, vocabulary: int) -> None:
    width = _TINY_WIDTH
    shared = {"hidden_size": width, "intermediate_size": 2 * width, "initializer_range": width**-0.5}
    decoder = shared | {"num_hidden_layers": 3, "num_attention_heads": 4, "head_dim": 16, "vocab_size": vocabulary}
    vlm.text_config.update(decoder)
    expert.update(decoder)
    vision = {"num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16, "projection_dim": width}
    vlm.vision_config.update(shared | vision)
