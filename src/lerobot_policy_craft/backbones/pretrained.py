"""What the adapters of LeRobot's large models share: a base checkpoint, queries, text limits and adaptation."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoTokenizer, PreTrainedModel

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.adaptation import adapt_vlm
from lerobot_policy_craft.backbones.seam import Backbone, Source, Spec, make_queries
from lerobot_policy_craft.backbones.weights import fetching, read_json
from lerobot_policy_craft.backbones.words import padded


class Pretrained(Backbone):
    """`architecture` always holds `text_limit`, `max_state_dim`, `max_action_dim` and `random`."""

    default_base: ClassVar[str]
    lora_alpha: ClassVar[int] = 16
    is_large = True
    has_original_interface = True
    tiny_recipe = {
        "steps": 200,
        "learning_rate": 2e-3,
        "final_learning_rate": 0.0,
        "skill_weight": 0.05,
        "skill_queries": 2,
        "state_queries": 2,
        "chunk_s": 0.5,
        "executed_s": 0.25,
    }
    presets = {
        "24gb": {"adapt": "lora", "batch_size": 8, "batches_per_step": 4, "samples_per_skill": 2}
        | {"gradient_checkpointing": True, "ema_on_cpu": True},
        "80gb": {"batch_size": 16, "batches_per_step": 2, "gradient_checkpointing": True, "ema_on_cpu": True},
    }

    model: Any
    """LeRobot's own module, under the names of its checkpoints."""

    @classmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        if tiny and base:
            raise CraftError("--tiny means random weights, so it takes no --base. Leave one of them out.")
        base = base or cls.default_base
        return (cls.random_source(texts, tiny) if tiny else cls.base_source(base, read_json(base))).resized(sizes)

    @classmethod
    @abstractmethod
    def random_source(cls, texts: Sequence[str], tiny: bool) -> Source:
        """Random weights and no download, small or at full size."""

    @classmethod
    @abstractmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source: ...

    @classmethod
    @abstractmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        """An instruction as the model was trained to read it."""

    @property
    @abstractmethod
    def vlm(self) -> Any: ...

    @property
    @abstractmethod
    def vision(self) -> PreTrainedModel: ...

    @property
    @abstractmethod
    def embedding(self) -> nn.Embedding: ...

    def unused(self) -> list[nn.Module]:
        """Parts of the VLM whose output nothing reads. They are never trained, averaged or given adapters."""
        return []

    @classmethod
    def check(cls, spec: Spec, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        for name, size in (("state", spec.state_dim), ("action", spec.action_dim)):
            if not 0 < size <= (limit := spec.architecture[f"max_{name}_dim"]):
                raise CraftError(
                    f"This model takes a {name} of 1 to {limit} numbers, not {size}. Use another backbone."
                )
        for text in texts:  # A state of all ones is the longest to write out.
            _tokens(spec, tokenizer, cls.prompt(spec, text, torch.ones(spec.state_dim)), text)

    def add_queries(self) -> None:
        self.state_queries = nn.Parameter(make_queries(self.spec.state_queries, self.embedding.weight))
        self.skill_queries = nn.Parameter(make_queries(self.spec.skill_queries, self.embedding.weight))

    def tokens(self, prompts: Sequence[str]) -> tuple[Tensor, Tensor]:
        return padded([_tokens(self.spec, self.tokenizer, p, p) for p in prompts], self.embedding.weight.device)

    def adapt(self, mode: str) -> None:
        """The expert and the queries always train in full."""
        self.requires_grad_(True)
        language = [module for module in self.vlm.modules() if self.embedding in module.children()]
        adapt_vlm(self.vlm, language, mode, self.lora_alpha, self.unused())
        for queries in (self.state_queries, self.skill_queries):
            queries.requires_grad_(queries.numel() > 0)

    def expert_parameters(self) -> Iterator[nn.Parameter]:
        theirs = set(self.vlm.parameters())
        return (parameter for parameter in self.model.parameters() if parameter not in theirs)

    def use_checkpointing(self) -> None:
        super().use_checkpointing()
        self.vision.gradient_checkpointing_enable({"use_reentrant": False})

    def checkpointed[T](self, layer: Callable[..., T], *inputs: Any, **options: Any) -> T:
        if self.checkpointing and self.training:
            return checkpoint(layer, *inputs, use_reentrant=False, **options)
        return layer(*inputs, **options)


def _tokens(spec: Spec, tokenizer: Tokenizer, prompt: str, text: str) -> list[int]:
    ids, limit = tokenizer.encode(prompt).ids, spec.architecture["text_limit"]
    if len(ids) > limit:
        raise CraftError(
            f"{text!r} takes {len(ids)} tokens and this model reads {limit}. "
            f"Shorten it, or train with --set text_limit={len(ids)}."
        )
    return ids


def hub_tokenizer(name: str) -> Any:
    with fetching("the tokenizer", name):
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def require_kind(base: str, found: object, expected: str) -> None:
    if found != expected:
        raise CraftError(f"{base} holds a model of type {found!r}, not {expected!r}. Check --base and --backbone.")


def base_cameras(config: dict[str, Any]) -> list[str]:
    features = config.get("input_features") or {}
    return [key for key, feature in features.items() if feature["type"] == "VISUAL" and "empty_camera" not in key]


def beta_time(uniform: Tensor) -> Tensor:
    """Beta(1.5, 1), whose distribution function is x ** 1.5."""
    return uniform ** (1 / 1.5)
