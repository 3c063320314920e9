"""What the backbones over LeRobot's large models share: a base checkpoint, queries, text limits and adaptation."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoTokenizer, PreTrainedModel

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.adaptation import LORA_ALPHA, adapt_vlm
from lerobot_policy_craft.backbones.seam import Backbone, Source, Spec, make_queries
from lerobot_policy_craft.backbones.weights import fetching, read_json
from lerobot_policy_craft.backbones.words import padded

_TIME_BETA_ALPHA = 1.5


class Pretrained(Backbone):
    """A VLM with an action expert, as LeRobot builds it, and the two groups of queries.

    Its architecture always has these keys:

    - `text_limit`: the most tokens that a prompt may take.
    - `max_state_dim`, `max_action_dim`: the widths to which states and actions are padded.
    - `random`: whether the weights start random. If not, building the model can skip their initialisation.
    """

    is_large = True
    has_original_interface = True
    default_base: ClassVar[str]
    lora_alpha: ClassVar[int] = LORA_ALPHA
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
        "24gb": {
            "adapt": "lora",
            "batch_size": 8,
            "batches_per_step": 4,
            "samples_per_skill": 2,
            "gradient_checkpointing": True,
            "ema_on_cpu": True,
        },
        "80gb": {"batch_size": 16, "batches_per_step": 2, "gradient_checkpointing": True, "ema_on_cpu": True},
    }

    model: Any
    """LeRobot's own module, whose parameters have the names of its checkpoints."""

    # What each model supplies.

    @classmethod
    @abstractmethod
    def random_source(cls, texts: Sequence[str], tiny: bool) -> Source:
        """Random weights and no download, small or at full size."""

    @classmethod
    @abstractmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source:
        """The checkpoint at `base`, whose config.json holds `config`."""

    @classmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        """An instruction as the model was trained to read it. Some models write the robot's `state` into it."""
        return text if text.endswith("\n") else f"{text}\n"

    @property
    @abstractmethod
    def vlm(self) -> Any: ...

    @property
    @abstractmethod
    def vision(self) -> PreTrainedModel:
        """The VLM's image encoder."""

    @property
    @abstractmethod
    def embedding(self) -> nn.Embedding:
        """The VLM's token embedding."""

    def unused(self) -> list[nn.Module]:
        """Parts of the VLM whose output nothing reads. They are never trained, averaged or given adapters."""
        return []

    # The seam.

    def expert_parameters(self) -> Iterator[nn.Parameter]:
        in_vlm = set(self.vlm.parameters())
        return (parameter for parameter in self.model.parameters() if parameter not in in_vlm)

    @classmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        if tiny and base:
            raise CraftError("--tiny means random weights, so it takes no --base. Leave one of them out.")
        if tiny:
            return cls.random_source(texts, tiny=True).resized(sizes)
        base = base or cls.default_base
        return cls.base_source(base, read_json(base)).resized(sizes)

    @classmethod
    def check(cls, spec: Spec, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        for name, size in (("state", spec.state_dim), ("action", spec.action_dim)):
            limit = spec.architecture[f"max_{name}_dim"]
            if not 0 < size <= limit:
                raise CraftError(
                    f"This model needs 1 to {limit} {name} dimensions, and the data has {size}. Use another backbone."
                )
        longest_state = torch.ones(spec.state_dim)  # The one that takes the most digits to write out.
        for text in texts:
            _token_ids(spec, tokenizer, cls.prompt(spec, text, longest_state), shown_as=text)

    def adapt(self, mode: str) -> None:
        """The expert and the queries always train in full."""
        self.requires_grad_(True)
        language_model = [module for module in self.vlm.modules() if self.embedding in module.children()]
        adapt_vlm(self.vlm, language_model, mode, self.lora_alpha, self.unused())
        for queries in (self.state_queries, self.skill_queries):
            queries.requires_grad_(queries.numel() > 0)

    def use_checkpointing(self) -> None:
        super().use_checkpointing()
        self.vision.gradient_checkpointing_enable({"use_reentrant": False})

    # Helpers for each model.

    def add_queries(self) -> None:
        """Make the queries from the token embedding. Call it again once a base has been loaded."""
        self.state_queries = nn.Parameter(make_queries(self.spec.state_queries, self.embedding.weight))
        self.skill_queries = nn.Parameter(make_queries(self.spec.skill_queries, self.embedding.weight))

    def tokens(self, prompts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """(prompt, token) padded ids, and a mask of that shape that is True for real tokens."""
        rows = [_token_ids(self.spec, self.tokenizer, prompt, shown_as=prompt) for prompt in prompts]
        return padded(rows, self.embedding.weight.device)

    def checkpointed[T](self, layer: Callable[..., T], *inputs: Any, **options: Any) -> T:
        """Call `layer`, under gradient checkpointing if that is switched on."""
        if self.checkpointing and self.training:
            return checkpoint(layer, *inputs, use_reentrant=False, **options)
        return layer(*inputs, **options)


def _token_ids(spec: Spec, tokenizer: Tokenizer, prompt: str, shown_as: str) -> list[int]:
    ids = tokenizer.encode(prompt).ids
    limit = spec.architecture["text_limit"]
    if len(ids) > limit:
        raise CraftError(
            f"{shown_as!r} takes {len(ids)} tokens and this model reads {limit}. "
            f"Shorten it, or train with --set text_limit={len(ids)}."
        )
    return ids


def hub_tokenizer(name: str) -> Any:
    """Transformers' tokenizer from a folder or a Hub id, set neither to cut nor to pad."""
    with fetching("the tokenizer", name):
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def require_type(base: str, found: object, expected: str) -> None:
    if found != expected:
        raise CraftError(f"{base} holds a model of type {found!r}, not {expected!r}. Check --base and --backbone.")


def base_cameras(config: dict[str, Any]) -> list[str]:
    """The cameras in a LeRobot policy's configuration, without the placeholders."""
    features = config.get("input_features") or {}
    return [key for key, feature in features.items() if feature["type"] == "VISUAL" and "empty_camera" not in key]


def beta_time(uniform: Tensor) -> Tensor:
    """Draws from Beta(alpha, 1), whose distribution function is x ** alpha."""
    return uniform ** (1 / _TIME_BETA_ALPHA)


def signed_pixels(images: Tensor) -> Tensor:
    """From pixels in [0, 1] to the range [-1, 1] that the image encoders read."""
    return images * 2 - 1
