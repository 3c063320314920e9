"""nano: a vision-language-action model small enough to train from scratch on a laptop's processor."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import torch
from lerobot.configs import NormalizationMode
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from lerobot_craft.errors import CraftError
from lerobot_craft.runs import policy_folder
from lerobot_policy_craft.backbones.adaptation import adapt_vlm
from lerobot_policy_craft.backbones.seam import Backbone, Observation, Representation, Source, Spec, make_queries
from lerobot_policy_craft.backbones.weights import load_strictly, read_json
from lerobot_policy_craft.backbones.words import padded, word_tokenizer

_PAD = 0
_HEADS = 4
_CELL_PX = 8
_PIXEL_MEAN, _PIXEL_GAIN = 0.45, 6.0
_EARLIEST_TIME = 0.4


class Nano(Backbone):
    """Image cells and words are read by a few queries, whose outputs condition an MLP expert.

    Neither cells nor words ever attend to anything, so each is computed once however they are paired, and no
    instruction can reach the state queries.
    """

    recipe = {
        "method": "craft-plus",
        "steps": 5000,
        "batch_size": 48,
        "samples_per_skill": 6,
        "learning_rate": 2e-3,
        "final_learning_rate": 0.0,
        "warmup": 0.01,
        "adam_betas": (0.9, 0.999),
        "ema": 0.99,
        "skill_weight": 0.01,
        "skill_queries": 2,
        "state_queries": 2,
        "chunk_size": 10,
        "executed_steps": 5,
    }
    tiny_recipe = {"steps": 200}
    normalization = NormalizationMode.MEAN_STD
    integration_steps = 2

    @classmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        architecture = {"width": 64, "depth": 2, "expert_width": 256, "image_size": 64, "image_step": _CELL_PX}
        if not base:
            return Source(architecture, word_tokenizer(texts)).resized(sizes)
        folder = policy_folder(Path(base))
        config = read_json(str(folder))
        if (config.get("backbone"), config.get("adapt"), config.get("guidance")) != ("nano", "full", None):
            raise CraftError(f"{base} is no fully trained nano run. Give --base one, or choose its --backbone.")
        known = read_json(str(folder), "tokenizer.json")["model"]["vocab"]
        tokenizer = word_tokenizer(texts, known=sorted(known, key=known.get)[1:])
        summary = f"{base} and {tokenizer.get_vocab_size() - len(known)} new words"
        architecture = config["architecture"] | {"base_words": len(known)}
        return Source(architecture, tokenizer, str(folder), summary, list(config["camera_slots"])).resized(sizes)

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        width, self.image_size = spec.architecture["width"], spec.architecture["image_size"]
        self.action_width = spec.action_dim
        self.vision = _Vision(width, spec.cameras, self.image_size // _CELL_PX)
        self.text = _Text(width, tokenizer.get_vocab_size())
        self.robot = nn.Linear(spec.state_dim + 1, width, bias=False)
        self.state_queries = nn.Parameter(make_queries(spec.state_queries, self.text.embedding.weight))
        self.skill_queries = nn.Parameter(make_queries(spec.skill_queries, self.text.embedding.weight))
        self.layers = nn.ModuleList(_QueryLayer(width) for _ in range(spec.architecture["depth"]))
        self.norm = nn.LayerNorm(width)
        self.expert = _Expert(spec, width, spec.architecture["expert_width"])

    def load_base(self, base: str) -> None:
        wanted = self.state_dict()
        wanted["text.embedding.weight"] = self.text.embedding.weight[: self.spec.architecture["base_words"]]
        load_strictly(base, wanted, lambda keys: {key: key.removeprefix("backbone.") for key in keys})

    def adapt(self, mode: str) -> None:
        """The word vectors always train, because those of words that the base never met start random."""
        vlm, rest = nn.ModuleList([self.vision, self.text, self.layers]), nn.ModuleList([self.robot, self.norm])
        adapt_vlm(vlm, [self.text, self.layers], mode)
        rest.requires_grad_(mode in ("full", "language"))
        self.text.embedding.requires_grad_(True)

    def resize(self, images: Tensor) -> Tensor:
        size = (self.image_size, self.image_size)
        if images.shape[-2:] == size:
            return images
        return functional.interpolate(images, size, mode="bilinear", antialias=True)

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        device = observation.state.device
        batch, slots = len(instructions), max(map(len, instructions))
        numbers = {text: n for n, text in enumerate(dict.fromkeys(chain.from_iterable(instructions)))}
        ids, _ = padded([[i for i in self.tokenizer.encode(text).ids if i != _PAD] for text in numbers], device)
        which = torch.tensor(
            [[numbers[t] for t in row] + [0] * (slots - len(row)) for row in instructions], device=device
        )
        used = [b * slots + s for b, row in enumerate(instructions) for s in range(len(row))]

        robot = self.robot(functional.pad(observation.state, (0, 1), value=1.0))[:, None]
        cells = self.vision([self.resize(images) for images in observation.images], robot)
        words = self.text(ids).index_select(0, which.flatten()).view(batch, -1, cells.shape[-1]).to(cells.dtype)

        # Group 0 is the state queries; group n is the skill queries and the words of the n-th instruction.
        groups = torch.arange(1, slots + 1, device=device)
        query_group = functional.pad(groups.repeat_interleave(self.spec.skill_queries), (self.spec.state_queries, 0))
        word_group = torch.where(ids[which] == _PAD, -1, groups[:, None]).flatten(1)
        key_group = torch.cat([query_group.expand(batch, -1), word_group], dim=1)
        hidden = query_group.repeat_interleave(_HEADS)[:, None] != key_group[:, None]

        x = torch.cat([self.state_queries, self.skill_queries.repeat(slots, 1)]) * self.text.scale + robot
        for layer in self.layers:
            x = layer(x, cells, words, hidden)
        state, skill = self.norm(x).split([self.spec.state_queries, slots * self.spec.skill_queries], dim=1)
        return (
            {"queries": state.flatten(1), "robot": observation.state},
            {"queries": skill.reshape(batch * slots, -1)[used]},
        )

    def velocities(self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation) -> Tensor:
        # The expert names the clean chunk, which a small network learns far sooner than noise minus it.
        return (noisy - self.expert(noisy, time, state, skill)) / time[:, None, None]

    def expert_parameters(self) -> Iterator[nn.Parameter]:
        return self.expert.parameters()

    def flow_time(self, uniform: Tensor) -> Tensor:
        """Two Euler steps visit times 1 and 0.5 only, and dividing by a time near 0 would swamp the loss."""
        return _EARLIEST_TIME + (1 - _EARLIEST_TIME) * uniform


class _Vision(nn.Module):
    def __init__(self, width: int, cameras: int, side: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width // 2, 4, stride=4, bias=False)
        self.bias = nn.Parameter(torch.zeros(width // 2))
        self.cells = nn.Conv2d(width // 2, width, 3, stride=2, padding=1)
        for convolution in (self.patches, self.cells):  # PyTorch's default would leave the pixels drowned by position.
            nn.init.kaiming_normal_(convolution.weight)
        axis = torch.linspace(-1.5, 1.5, side)
        grid = functional.pad(torch.cartesian_prod(axis, axis), (0, 1), value=1.0)
        self.grid: Tensor
        self.register_buffer("grid", torch.block_diag(*[grid] * cameras), persistent=False)
        self.position = nn.Linear(3 * cameras, width)
        self.mix = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Sequence[Tensor], robot: Tensor) -> Tensor:
        """(batch, cell, width). Mixing in the robot's state lets a cell say where it is relative to the gripper."""
        weight = self.patches.weight * _PIXEL_GAIN  # Centres and scales the pixels without a pass over them.
        bias = self.bias - _PIXEL_MEAN * weight.sum(dim=(1, 2, 3))
        features = []
        for camera in images:
            x = functional.conv2d(camera.contiguous(memory_format=torch.channels_last), weight, bias, stride=4)
            x = functional.gelu(self.cells(functional.gelu(x)))
            features.append(x.permute(0, 2, 3, 1).flatten(1, 2))
        x, position = torch.cat(features, dim=1), self.position(self.grid)
        return self.norm(x + position + functional.gelu(self.mix(x) + position + robot))


class _Text(nn.Module):
    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.scale = width**0.5
        self.embedding = nn.Embedding(vocabulary, width, padding_idx=_PAD)
        with torch.no_grad():
            self.embedding.weight /= self.scale
        self.neighbours = nn.Linear(3 * width, width)
        self.position = nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        """(text, word, width). A word sees the words beside it: the "red" of "red cube" is not that of "red plate"."""
        x = self.embedding(ids) * self.scale * (ids != _PAD)[..., None]
        window = functional.pad(x, (0, 0, 1, 1)).unfold(1, 3, 1).flatten(2)
        rates = 0.9 ** torch.arange(x.shape[2] // 2, device=ids.device)
        angles = torch.arange(ids.shape[1], device=ids.device)[:, None] * rates
        return self.norm(x + self.neighbours(window) + self.position(torch.cat([angles.sin(), angles.cos()], dim=1)))


class _QueryLayer(nn.Module):
    """Queries read their own group and its words, then the image cells."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.group, self.image = _Attention(width), _Attention(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, cells: Tensor, words: Tensor, hidden: Tensor) -> Tensor:
        normed = self.norms[0](x)
        x = x + self.group(normed, torch.cat([normed.to(words.dtype), words], dim=1), hidden)
        x = x + self.image(self.norms[1](x), cells)
        return x + self.mlp(self.norms[2](x))


class _Attention(nn.Module):
    """Every head is full width and reads the tokens as they are, so the many tokens need no projection at all."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.out = nn.Linear(width, _HEADS * width), nn.Linear(_HEADS * width, width)

    def forward(self, x: Tensor, tokens: Tensor, hidden: Tensor | None = None) -> Tensor:
        batch, count, width = x.shape
        scores = self.query(x * width**-0.5).view(batch, count * _HEADS, width) @ tokens.mT
        if hidden is not None:
            scores = scores.masked_fill(hidden, -torch.inf)
        return self.out((scores.softmax(dim=-1) @ tokens).view(batch, count, -1))


class _Expert(nn.Module):
    def __init__(self, spec: Spec, width: int, hidden: int) -> None:
        super().__init__()
        chunk = spec.chunk_size * spec.action_dim
        self.context = nn.Linear(spec.state_queries * width + spec.state_dim + chunk + 1, hidden)
        self.skill = nn.Linear(spec.skill_queries * width, hidden, bias=False)
        self.mlp = nn.Sequential(
            *(nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU()),
            nn.Linear(hidden, chunk),
        )

    def forward(self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation) -> Tensor:
        context = self.context(torch.cat([state["queries"], state["robot"], noisy.flatten(1), time[:, None]], dim=1))
        x = context + self.skill(skill["queries"]).unflatten(0, (-1, len(noisy)))
        return self.mlp(x).unflatten(-1, noisy.shape[1:])
