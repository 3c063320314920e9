"""The seam between the method and a model. Nothing on the other side knows which model it is talking to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from lerobot.configs import NormalizationMode
from lerobot.policies.common.flow_matching import FlowConvention, euler_integrate
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.weights import read_json
from lerobot_policy_craft.backbones.words import unknown_words

type Representation = dict[str, Tensor]
"""Whatever a model's expert reads. Every tensor has one row for each sample; the rest is the adapter's business."""

type Field = Callable[[Tensor, Tensor], Tensor]
"""From a noisy chunk and a flow time to a velocity."""


def take(representation: Representation, rows: Tensor) -> Representation:
    return {name: tensor.index_select(0, rows) for name, tensor in representation.items()}


def detached(representation: Representation) -> Representation:
    return {name: tensor.detach() for name, tensor in representation.items()}


@dataclass(frozen=True)
class Observation:
    images: Sequence[Tensor]
    """For each camera, (batch, 3, height, width) from 0 to 1."""
    state: Tensor
    """(batch, state), normalised."""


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
    architecture: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """What a new model starts from, known without loading any weights."""

    architecture: dict[str, Any]
    tokenizer: Tokenizer
    base: str | None = None
    """The Hub id or folder of its weights. None for random weights."""
    summary: str = "random weights"
    cameras: Sequence[str] = ()

    def resized(self, sizes: Mapping[str, int]) -> "Source":
        """With some entries of `architecture` changed, such as `image_size`."""
        for name, size in sizes.items():
            if name not in self.architecture:
                raise CraftError(f"This backbone's {name} cannot be changed. Leave that setting out.")
            if name == "image_size" and size % (step := self.architecture["image_step"]):
                raise CraftError(f"This backbone needs an image_size that is a multiple of {step}, not {size}.")
        return replace(self, architecture=self.architecture | dict(sizes))

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text))


class Backbone(nn.Module, ABC):
    recipe: ClassVar[Mapping[str, Any]]
    """Where this model's training defaults differ from the paper's."""
    tiny_recipe: ClassVar[Mapping[str, Any]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Settings that fit a GPU of a given size."""
    has_original_interface: ClassVar[bool] = False
    normalization: ClassVar[NormalizationMode]
    flow: ClassVar[FlowConvention] = FlowConvention.NOISE_AT_ONE
    zeroes_past_the_end: ClassVar[bool] = False
    """Whether steps past an episode's end are fed in as zeros, not as its last action again."""
    integration_steps: int
    action_width: int
    """The expert's action dimensions. Those past `spec.action_dim` are padding: they get noise and no loss."""

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.spec, self.tokenizer = spec, tokenizer
        self.checkpointing = self.compiling = False

    @classmethod
    @abstractmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        """`texts` give the vocabulary of a model that has none of its own. `sizes` go to `Source.resized`."""

    @classmethod
    def settings_of(cls, base: str) -> dict[str, Any]:
        """Recipe settings that the weights of this base are tied to."""
        return {}

    @classmethod
    def continued(cls, policy: Path, texts: Sequence[str]) -> Source:
        """The model of one of our own saved policies, to be trained further on `texts`."""
        config = read_json(str(policy))
        tokenizer = Tokenizer.from_file(str(policy / "tokenizer.json"))
        if unknown := unknown_words(tokenizer, texts):
            raise CraftError(
                f"This small model has no room for the word {unknown[0]!r}. Train it anew, without --from."
            )
        return Source(config["architecture"], tokenizer, cameras=list(config["camera_slots"].values()))

    @classmethod
    def check(cls, spec: Spec, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        """Refuse dimensions or instructions that the model would have to cut."""

    def load_base(self, base: str) -> None:
        raise NotImplementedError

    def adapt(self, mode: str) -> None:
        """Choose what trains: `full`, or for a pretrained model `language`, `lora` or `frozen`."""

    def use_checkpointing(self) -> None:
        """Recompute activations in the backward pass instead of keeping them."""
        self.checkpointing = True

    def ready(self, representation: Representation) -> Representation:
        """Any work of the expert's that the noisy chunk does not affect, so that sampling does it once."""
        return representation

    def shrink_frozen_weights(self) -> None:
        """Under bf16 autocast a frozen matrix is rounded at every use, so it may as well be stored rounded."""
        for module in self.modules():
            if isinstance(module, nn.Linear) and not module.weight.requires_grad:
                module.bfloat16()

    @abstractmethod
    def resize(self, images: Tensor) -> Tensor:
        """(batch, 3, height, width) images at the size that the model reads. Doing it twice changes nothing."""

    @abstractmethod
    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        """A state representation for each observation, and a skill representation for each of its instructions.

        Skill rows run through the first observation's instructions, then the second's, and so on.
        """

    @abstractmethod
    def velocities(self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation) -> Tensor:
        """The expert. `skill` holds one or more variants of the whole batch, one after another.

        Returns (variant, batch, chunk, action_width). Variants of a sample share any dropout.
        """

    @abstractmethod
    def expert_parameters(self) -> Iterator[nn.Parameter]: ...

    @abstractmethod
    def flow_time(self, uniform: Tensor) -> Tensor:
        """Training times from uniform draws on [0, 1): the inverse of their distribution function."""

    def predict(
        self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation, *, fixed_expert: bool = False
    ) -> Tensor:
        """`velocities`. With `fixed_expert`, gradients pass through the expert to its inputs but not into it."""

        def run() -> Tensor:
            with _frozen(self.expert_parameters() if fixed_expert else iter(())):
                return self.velocities(noisy, time, state, skill).float()

        # The freeze goes inside the checkpoint, so that the recomputation is frozen too.
        return checkpoint(run, use_reentrant=False) if self.checkpointing and self.training else run()

    def field(self, observation: Observation, instructions: Sequence[str]) -> Field:
        field = self.field_of(*self.encode(observation, [[text] for text in instructions]))
        return torch.compile(field, mode="reduce-overhead") if self.compiling else field

    def field_of(self, state: Representation, skill: Representation) -> Field:
        state, skill = self.ready(state), self.ready(skill)
        return lambda noisy, time: self.velocities(noisy, time, state, skill)[0].float()

    def integrate(self, field: Field, noise: Tensor, **guidance: Any) -> Tensor:
        """A normalised (batch, chunk, action_dim) chunk. `guidance` is LeRobot's real-time chunking arguments."""
        chunk = euler_integrate(field, noise, self.integration_steps, convention=self.flow, **guidance)
        return chunk[..., : self.spec.action_dim]

    def sample(self, observation: Observation, instructions: Sequence[str], noise: Tensor) -> Tensor:
        return self.integrate(self.field(observation, instructions), noise)


@contextmanager
def _frozen(parameters: Iterator[nn.Parameter]) -> Iterator[None]:
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trainable:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


def make_queries(count: int, embeddings: Tensor) -> Tensor:
    """The paper's initial queries (B.1): the mean token embedding plus Gaussian noise of 0.02."""
    return embeddings.detach().float().mean(dim=0) + 0.02 * embeddings.new_empty(count, embeddings.shape[1]).normal_()
