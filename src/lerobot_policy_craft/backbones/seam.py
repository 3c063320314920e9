"""The seam between the method and a model. Code outside `backbones` knows a model only through this file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from lerobot.configs import NormalizationMode
from lerobot.policies.common.flow_matching import FlowConvention
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.weights import read_json
from lerobot_policy_craft.backbones.words import TOKENIZER_FILE, unknown_words

_QUERY_NOISE_STD = 0.02

type Representation = dict[str, Tensor]
"""Whatever a model's expert reads. Every tensor has one row for each sample, and the backbone decides the rest."""

type Field = Callable[[Tensor, Tensor], Tensor]
"""From a noisy chunk (batch, chunk, action_width) and a flow time (batch,) to a velocity."""

type Architecture = dict[str, Any]
"""A model's sizes and switches, as they are stored in its policy's JSON. Each backbone documents its own keys.

A user can change `image_size`, `text_limit`, `vlm_layers`, `lookups` and `shared_prefix` with `--set`, in a model that
has that key. A model with `image_size` also has `image_step`, of which the size must be a multiple.
"""


def take(representation: Representation, rows: Tensor) -> Representation:
    return {name: tensor.index_select(0, rows) for name, tensor in representation.items()}


def detached(representation: Representation) -> Representation:
    return {name: tensor.detach() for name, tensor in representation.items()}


@dataclass(frozen=True)
class Observation:
    images: Sequence[Tensor]
    """For each camera, (batch, 3, height, width) from 0 to 1."""
    state: Tensor
    """(batch, state_dim): the robot's state, normalised."""


@dataclass(frozen=True)
class Spec:
    """All that it takes to build a model again."""

    cameras: int
    state_dim: int
    action_dim: int
    chunk_size: int
    skill_queries: int
    state_queries: int
    """With no queries of either kind, a model runs its original interface."""
    architecture: Architecture = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """What a new model starts from, known without loading any weights."""

    architecture: Architecture
    tokenizer: Tokenizer
    base: str | None = None
    """The Hub id or folder of its weights. None for random weights."""
    summary: str = "random weights"
    """Where the weights come from, in words for the user."""
    cameras: Sequence[str] = ()
    """The names of the cameras that the base was trained with."""

    def resized(self, sizes: Mapping[str, int]) -> "Source":
        """A copy with some entries of `architecture` changed, such as `image_size`."""
        for name in sizes:
            if name not in self.architecture:
                raise CraftError(f"This backbone's {name} cannot be changed. Leave that setting out.")
        if "image_size" in sizes:
            size = sizes["image_size"]
            step = self.architecture["image_step"]
            if size % step:
                raise CraftError(f"This backbone needs an image_size that is a multiple of {step}, not {size}.")
        return replace(self, architecture=self.architecture | dict(sizes))

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text))


class Backbone(nn.Module, ABC):
    """A vision-language-action model, in four parts: its conventions, where it comes from, `encode` and `predict`."""

    # Conventions.

    name: ClassVar[str]
    """What `--backbone` calls it."""
    is_large: ClassVar[bool] = False
    """Whether it starts from a public base and needs a GPU, unless `--tiny` is given."""
    has_original_interface: ClassVar[bool] = False
    """Whether it can also run without queries, as it did before CRAFT. Plain fine-tuning then uses none."""

    recipe: ClassVar[Mapping[str, Any]] = {}
    """Where this model's training defaults differ from the paper's."""
    tiny_recipe: ClassVar[Mapping[str, Any]] = {}
    """Where they differ again under `--tiny`."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Settings that fit a GPU of a given size."""

    normalization: ClassVar[NormalizationMode]
    flow: ClassVar[FlowConvention] = FlowConvention.NOISE_AT_ONE
    zeroes_past_the_end: ClassVar[bool] = False
    """Whether steps past an episode's end are fed in as zeros, not as its last action again."""
    clamps_actions: ClassVar[bool] = False
    """Whether a sampled chunk is clamped to the normalised range of -1 to 1."""
    integration_steps: int
    action_width: int
    """The expert's action dimensions. Those past `spec.action_dim` are padding: they get noise and no loss."""

    @abstractmethod
    def flow_time(self, uniform: Tensor) -> Tensor:
        """Training times from uniform draws on [0, 1): the inverse of their distribution function."""

    @abstractmethod
    def resize(self, images: Tensor) -> Tensor:
        """(batch, 3, height, width) images at the size that the model reads. Doing it twice changes nothing."""

    @abstractmethod
    def expert_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that `predict` holds fixed when it is asked to."""

    # Where a model comes from, and how it is set up for training.

    @classmethod
    @abstractmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        """`texts` give the vocabulary of a model that has none of its own. `sizes` go to `Source.resized`."""

    @classmethod
    def continued(cls, policy: Path, texts: Sequence[str]) -> Source:
        """The source of one of our own saved policies, which is to be trained further on `texts`."""
        config = read_json(str(policy))
        tokenizer = Tokenizer.from_file(str(policy / TOKENIZER_FILE))
        if unknown := unknown_words(tokenizer, texts):
            raise CraftError(
                f"This small model has no room for the word {unknown[0]!r}. Train it anew, without --from."
            )
        return Source(config["architecture"], tokenizer, cameras=list(config["camera_slots"].values()))

    @classmethod
    def settings_of(cls, base: str) -> dict[str, Any]:
        """Recipe settings that the weights of this base are tied to."""
        return {}

    @classmethod
    def check(cls, spec: Spec, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        """Refuse dimensions or instructions that the model would have to cut."""

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.spec = spec
        self.tokenizer = tokenizer
        self.checkpointing = False

    def load_base(self, base: str) -> None:
        """Load the weights that `Source.base` names. A model whose sources never have a base does not need this."""
        raise NotImplementedError

    def adapt(self, mode: str) -> None:
        """Choose what trains: `full`, or for a pretrained model `language`, `lora` or `frozen`."""

    def use_checkpointing(self) -> None:
        """Recompute activations in the backward pass instead of keeping them."""
        self.checkpointing = True

    def shrink_frozen_weights(self) -> None:
        """Store frozen matrices in bf16. Under bf16 autocast they would be rounded to it at every use anyway."""
        for module in self.modules():
            if isinstance(module, nn.Linear) and not module.weight.requires_grad:
                module.bfloat16()

    # Encode.

    @abstractmethod
    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        """A state representation for each observation, and a skill representation for each of its instructions.

        Skill rows run through the first observation's instructions, then the second's, and so on. No instruction may
        reach the state representation.
        """

    # Predict.

    def predict(
        self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation, *, fixed_expert: bool = False
    ) -> Tensor:
        """Velocities (variant, batch, chunk, action_width) of `noisy` (batch, chunk, action_width) at `time` (batch,).

        `state` has one row for each sample. `skill` holds one or more variants of the whole batch, one after another,
        and its rows may come from other samples. With `fixed_expert`, gradients pass through the expert to its inputs
        but not into its parameters.
        """

        def run(noisy: Tensor, time: Tensor) -> Tensor:
            with _frozen(self.expert_parameters() if fixed_expert else ()):
                return self.expert_given(state, skill)(noisy, time).float()

        if self.checkpointing and self.training:
            # The freeze is inside the checkpoint, so that the recomputation is frozen too.
            # PyTorch restores the random state, and so the dropout, only on the devices of tensor arguments.
            return checkpoint(run, noisy, time, use_reentrant=False)
        return run(noisy, time)

    @abstractmethod
    def expert_given(self, state: Representation, skill: Representation) -> Field:
        """The expert as a function of the noisy chunk and the time, with the shapes of `predict`.

        A subclass supplies this, and other code calls `predict`. Sampling calls the returned function at every
        integration step, so work that depends on neither of its arguments belongs outside it. The variants of a sample
        must share any dropout.
        """


@contextmanager
def _frozen(parameters: Iterable[nn.Parameter]) -> Iterator[None]:
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trainable:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


def make_queries(count: int, embeddings: Tensor) -> Tensor:
    """The paper's initial queries (B.1), (count, width): the mean of `embeddings` (token, width) plus noise."""
    mean = embeddings.detach().float().mean(dim=0)
    noise = embeddings.new_empty(count, embeddings.shape[1]).normal_()
    return mean + _QUERY_NOISE_STD * noise
