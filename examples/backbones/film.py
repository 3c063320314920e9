"""A whole backbone in one file: a small CNN, a GRU over the words, and an MLP expert that the skill modulates (FiLM).

CRAFT_PLUGINS=examples craft train DATASET --backbone film --out RUN
"""

from collections.abc import Iterator, Mapping, Sequence

import torch
from lerobot.configs import NormalizationMode
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.seam import Backbone, Field, Observation, Representation, Source, Spec
from lerobot_policy_craft.backbones.words import padded, word_tokenizer

CELL_PX = 16
CHANNELS = 32
EARLIEST_TIME = 0.25


class Film(Backbone):
    """It has no queries: each representation is one vector of the architecture's `width`."""

    name = "film"
    recipe = {"method": "craft-plus", "steps": 2500, "learning_rate": 1e-3, "chunk_s": 0.5, "executed_s": 0.25}
    normalization = NormalizationMode.MEAN_STD
    integration_steps = 4

    def flow_time(self, uniform: Tensor) -> Tensor:
        """Four Euler steps from time 1 visit no time before 0.25."""
        return EARLIEST_TIME + (1 - EARLIEST_TIME) * uniform

    def resize(self, images: Tensor) -> Tensor:
        return functional.interpolate(images, size=self.spec.architecture["image_size"], mode="area")

    def expert_parameters(self) -> Iterator[nn.Parameter]:
        return self.expert.parameters()

    @classmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        if base:
            raise CraftError("The film backbone starts from random weights. Leave out --base.")
        architecture = {"width": 128, "image_size": 64, "image_step": CELL_PX}
        return Source(architecture, word_tokenizer(texts)).resized(sizes)

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        self.action_width = spec.action_dim
        width = spec.architecture["width"]
        cells = (spec.architecture["image_size"] // CELL_PX) ** 2
        self.vision = nn.Sequential(  # Two strides of 4 make a cell of 16 pixels.
            nn.Conv2d(3 * spec.cameras, CHANNELS, kernel_size=4, stride=4),
            nn.GELU(),
            nn.Conv2d(CHANNELS, CHANNELS, kernel_size=4, stride=4),
            nn.GELU(),
            nn.Flatten(),
        )
        self.scene = nn.Linear(cells * CHANNELS + spec.state_dim, width)
        self.embedding = nn.Embedding(tokenizer.get_vocab_size(), width)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.expert = Expert(width, spec.chunk_size * spec.action_dim)

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        pixels = torch.cat([self.resize(images) for images in observation.images], dim=1)
        scene = self.scene(torch.cat([self.vision(pixels), observation.state], dim=1))

        rows = []
        texts = []
        for row, own_texts in enumerate(instructions):
            rows += [row] * len(own_texts)
            texts += own_texts
        ids, real = padded([self.tokenizer.encode(text).ids for text in texts], scene.device)
        # The words are read in the light of the scene, which tells which operation is under way.
        outputs, _ = self.reader(self.embedding(ids) + scene[rows, None])
        word_counts = real.sum(dim=1, keepdim=True).clamp(min=1)
        skill = torch.where(real[..., None], outputs, 0).sum(dim=1) / word_counts
        return {"vector": scene}, {"vector": skill}

    def expert_given(self, state: Representation, skill: Representation) -> Field:
        variants = skill["vector"].unflatten(0, (-1, len(state["vector"])))

        def velocities(noisy: Tensor, time: Tensor) -> Tensor:
            clean = self.expert(noisy, time, state["vector"], variants)
            return (noisy - clean) / time[:, None, None]

        return velocities


class Expert(nn.Module):
    def __init__(self, width: int, chunk_width: int) -> None:
        super().__init__()
        self.context = nn.Linear(width + chunk_width + 1, width)
        self.film = nn.Linear(width, 2 * width)
        self.mlp = nn.Sequential(nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, chunk_width))

    def forward(self, noisy: Tensor, time: Tensor, state: Tensor, skill: Tensor) -> Tensor:
        """The clean chunk, (variant, batch, chunk, action_dim).

        `noisy` is (batch, chunk, action_dim), `state` is (batch, width) and `skill` is (variant, batch, width).
        """
        context = self.context(torch.cat([state, noisy.flatten(1), time[:, None]], dim=1))
        scale, shift = self.film(skill).chunk(2, dim=-1)
        return self.mlp(context * (1 + scale) + shift).unflatten(-1, noisy.shape[1:])


BACKBONE = Film
