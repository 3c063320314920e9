"""What π0 and π0.5 share: PaliGemma with a Gemma expert, over LeRobot's modules."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from lerobot.policies.common.vla_utils import resize_with_pad_torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.initialization import no_init_weights

from lerobot_policy_craft.backbones.keys_values import KeyValueBackbone
from lerobot_policy_craft.backbones.pretrained import base_cameras, hub_tokenizer, require_type
from lerobot_policy_craft.backbones.seam import Architecture, Source, Spec
from lerobot_policy_craft.backbones.weights import OUTPUT_LAYER, load_strictly, without_output_layers
from lerobot_policy_craft.backbones.words import word_tokenizer

STATE_BINS = 256
"""π0.5 writes each number of the robot's state into its prompt, as the index of one of this many bins."""

_LEROBOT_SETTINGS = (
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
_TINY_WIDTH = 64
_TINY_IMAGE_PX = 64


class PiBackbone(KeyValueBackbone):
    """Beside the keys of its base classes, the architecture has those of `_LEROBOT_SETTINGS`, and may have these:

    - `tiny`: whether the model is shrunk for `--tiny`.
    - `text`, `vision`, `expert`: changes to Transformers' configuration of that part.
    """

    lerobot_config: ClassVar[Any]
    lerobot_model: ClassVar[Any]
    time_mlp: ClassVar[str]
    """How the names of the time network's parameters start."""
    other_time_mlp: ClassVar[str]
    """How they start in some checkpoints."""

    @classmethod
    def random_source(cls, texts: Sequence[str], tiny: bool) -> Source:
        architecture = cls._architecture({}, random=True)
        if tiny:
            architecture |= {"tiny": True, "image_resolution": [_TINY_IMAGE_PX, _TINY_IMAGE_PX]}
        prompt_words = ["task state action", *map(str, range(STATE_BINS))]
        return Source(architecture, word_tokenizer([*texts, *prompt_words]))

    @classmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source:
        require_type(base, config.get("type"), cls.name)
        tokenizer = hub_tokenizer(cls._setting(config, "text_tokenizer_name")).backend_tokenizer
        return Source(cls._architecture(config, random=False), tokenizer, base, base, base_cameras(config))

    @classmethod
    def _architecture(cls, config: dict[str, Any], random: bool) -> Architecture:
        ours = {"text_limit": cls._setting(config, "tokenizer_max_length"), "random": random, "shared_prefix": False}
        return ours | {name: cls._setting(config, name) for name in _LEROBOT_SETTINGS}

    @classmethod
    def _setting(cls, config: dict[str, Any], name: str) -> Any:
        """A checkpoint's own setting, or else LeRobot's default."""
        return config.get(name, getattr(cls.lerobot_config, name))

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        settings = {name: spec.architecture[name] for name in _LEROBOT_SETTINGS}
        config = self.lerobot_config(**settings, chunk_size=spec.chunk_size, n_action_steps=1, device="cpu")
        self.integration_steps = config.num_inference_steps
        self.action_width = config.max_action_dim

        # LeRobot's constructor knows only the full sizes. So it lays out an empty model, whose parts are then made.
        with torch.device("meta"):
            self.model = self.lerobot_model(config)
        full_expert_width = self.expert.config.hidden_size
        self._make_vlm_and_expert()
        self._make_projections(full_expert_width)
        self.add_queries()

    def _make_vlm_and_expert(self) -> None:
        architecture = self.spec.architecture
        pair = self.model.paligemma_with_expert
        vlm_config = pair.paligemma.config
        expert_config = pair.gemma_expert.config
        if architecture.get("tiny"):
            _shrink(vlm_config, expert_config, self.tokenizer.get_vocab_size())
        vlm_config.text_config.update(architecture.get("text", {}))
        vlm_config.vision_config.update(architecture.get("vision", {}))
        expert_config.update(architecture.get("expert", {}))
        if expert_config.adarms_cond_dim:
            expert_config.adarms_cond_dim = expert_config.hidden_size
        # The expert reads no text, so it gets the smallest vocabulary that its configuration accepts.
        special_ids = (expert_config.pad_token_id, expert_config.bos_token_id, expert_config.eos_token_id)
        expert_config.vocab_size = max(special_ids) + 1

        with nullcontext() if architecture["random"] else no_init_weights():
            pair.paligemma = type(pair.paligemma)(vlm_config)
            pair.gemma_expert = type(pair.gemma_expert)(expert_config)
        pair.paligemma.lm_head = None
        pair.gemma_expert.lm_head = None
        pair.gemma_expert.model.embed_tokens = None

    def _make_projections(self, full_expert_width: int) -> None:
        """Make the linear layers around the expert, for the width that it has now."""

        def scaled(size: int) -> int:
            if size < full_expert_width:  # The width of a state or an action.
                return size
            return size // full_expert_width * self.expert.config.hidden_size

        for name, layer in list(self.model.named_children()):
            if isinstance(layer, nn.Linear):
                setattr(self.model, name, nn.Linear(scaled(layer.in_features), scaled(layer.out_features)))

    def load_base(self, base: str) -> None:
        def our_names(keys: list[str]) -> dict[str, str]:
            names = {key: self._our_name(key) for key in keys}
            return without_output_layers(names, _EMBEDDING, tied_to=_VLM + OUTPUT_LAYER)

        load_strictly(base, self.model.state_dict(), our_names)
        self.add_queries()

    def _our_name(self, key: str) -> str:
        name = key.removeprefix("model.").replace("vision_tower.vision_model.", "vision_tower.")
        if name.startswith(self.other_time_mlp):
            return self.time_mlp + name.removeprefix(self.other_time_mlp)
        return name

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


def _shrink(vlm_config: Any, expert_config: Any, vocabulary: int) -> None:
    """Set the sizes of `--tiny`."""
    widths = {"hidden_size": _TINY_WIDTH, "intermediate_size": 2 * _TINY_WIDTH, "initializer_range": _TINY_WIDTH**-0.5}
    decoder = {"num_hidden_layers": 3, "num_attention_heads": 4, "head_dim": 16, "vocab_size": vocabulary}
    vision = {"num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16, "projection_dim": _TINY_WIDTH}
    vlm_config.text_config.update(widths | decoder)
    vlm_config.vision_config.update(widths | vision)
    expert_config.update(widths | decoder)
