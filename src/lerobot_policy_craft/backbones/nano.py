"""nano: a vision-language-action model small enough to train from scratch on a laptop's processor."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from lerobot.configs import NormalizationMode
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import policy_folder
from lerobot_policy_craft.backbones.adaptation import adapt_vlm
from lerobot_policy_craft.backbones.nano_layers import (
    CELL_PX,
    HEADS,
    PAD,
    Cells,
    Expert,
    MixedCells,
    Pointer,
    QueryLayer,
    Text,
)
from lerobot_policy_craft.backbones.seam import Backbone, Field, Observation, Representation, Source, Spec, make_queries
from lerobot_policy_craft.backbones.weights import load_strictly, read_json
from lerobot_policy_craft.backbones.words import padded, word_tokenizer

_LOOKUPS = 4
_EARLIEST_TIME = 0.4


class Nano(Backbone):
    """Image cells and words are read by a few queries, whose outputs condition an MLP expert.

    Neither cells nor words ever attend to anything, so each is computed once however they are paired, and no
    instruction can reach the state queries.

    With `lookups`, the state representation also holds every cell, and the skill representation says what to look for.
    So a skill names its entity and not a place, and means the same in another scene.
    """

    recipe = {
        "method": "craft-plus",
        "steps": 2500,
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
        "chunk_s": 0.5,
        "executed_s": 0.25,
    }
    tiny_recipe = {"steps": 200}
    normalization = NormalizationMode.MEAN_STD
    integration_steps = 2

    @classmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        if not base:
            architecture = {"width": 64, "expert_width": 256, "image_size": 64, "image_step": CELL_PX}
            architecture |= {"lookups": _LOOKUPS, "depth": 1 if sizes.get("lookups", _LOOKUPS) else 2}
            return Source(architecture, word_tokenizer(texts)).resized(sizes)
        folder = policy_folder(Path(base))
        config = read_json(str(folder))
        if (config.get("backbone"), config.get("adapt"), config.get("guidance")) != ("nano", "full", None):
            raise CraftError(f"{base} is no fully trained nano run. Give --base one, or choose its --backbone.")
        known = read_json(str(folder), "tokenizer.json")["model"]["vocab"]
        tokenizer = word_tokenizer(texts, known=sorted(known, key=known.get)[1:])
        summary = f"{base} and {tokenizer.get_vocab_size() - len(known)} new words"
        architecture = {"lookups": 0} | config["architecture"] | {"base_words": len(known)}
        return Source(architecture, tokenizer, str(folder), summary, list(config["camera_slots"])).resized(sizes)

    @classmethod
    def settings_of(cls, base: str) -> dict[str, Any]:
        config = read_json(str(policy_folder(Path(base))))
        return {"chunk_size": config["chunk_size"]} if config.get("backbone") == "nano" else {}

    @classmethod
    def continued(cls, policy: Path, texts: Sequence[str]) -> Source:
        """As a base, so that it can take on new words."""
        return cls.source(str(policy), False, texts, {})

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        width, self.image_size = spec.architecture["width"], spec.architecture["image_size"]
        self.action_width = spec.action_dim
        lookups, side = spec.architecture.get("lookups", 0), self.image_size // CELL_PX
        self.vision = Cells(spec.cameras, side) if lookups else MixedCells(width, spec.cameras, side)
        self.pointer = Pointer(spec, width, lookups) if lookups else None
        self.text = Text(width, tokenizer.get_vocab_size())
        self.robot = nn.Linear(spec.state_dim + 1, width, bias=False)
        self.state_queries = nn.Parameter(make_queries(spec.state_queries, self.text.embedding.weight))
        self.skill_queries = nn.Parameter(make_queries(spec.skill_queries, self.text.embedding.weight))
        self.layers = nn.ModuleList(QueryLayer(width, self.vision.width) for _ in range(spec.architecture["depth"]))
        self.norm = nn.LayerNorm(width)
        self.expert = Expert(spec, width, spec.architecture["expert_width"], lookups, side)

    def load_base(self, base: str) -> None:
        wanted = self.state_dict()
        wanted["text.embedding.weight"] = self.text.embedding.weight[: self.spec.architecture["base_words"]]
        load_strictly(base, wanted, lambda keys: {key: key.removeprefix("backbone.") for key in keys})

    def adapt(self, mode: str) -> None:
        """The word vectors always train, because those of words that the base never met start random."""
        language = [self.text, self.layers, *filter(None, [self.pointer])]
        adapt_vlm(nn.ModuleList([self.vision, *language]), language, mode)
        nn.ModuleList([self.robot, self.norm]).requires_grad_(mode in ("full", "language"))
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
        ids, _ = padded([[i for i in self.tokenizer.encode(text).ids if i != PAD] for text in numbers], device)
        which = torch.tensor(
            [[numbers[t] for t in row] + [0] * (slots - len(row)) for row in instructions], device=device
        )
        used = which.new_tensor([b * slots + s for b, row in enumerate(instructions) for s in range(len(row))])

        robot = self.robot(functional.pad(observation.state, (0, 1), value=1.0))[:, None]
        cells = self.vision([self.resize(images) for images in observation.images], robot)
        texts = self.text(ids).to(cells.dtype)
        words = texts.index_select(0, which.flatten()).view(batch, -1, texts.shape[-1])

        # Group 0 is the state queries; group n is the skill queries and the words of the n-th instruction.
        groups = torch.arange(1, slots + 1, device=device)
        query_group = functional.pad(groups.repeat_interleave(self.spec.skill_queries), (self.spec.state_queries, 0))
        word_group = torch.where(ids[which] == PAD, -1, groups[:, None]).flatten(1)
        key_group = torch.cat([query_group.expand(batch, -1), word_group], dim=1)
        hidden = query_group.repeat_interleave(HEADS)[:, None] != key_group[:, None]

        x = torch.cat([self.state_queries, self.skill_queries.repeat(slots, 1)]) * self.text.scale + robot
        for layer in self.layers:
            x = layer(x, cells, words, hidden)
        state, skill = self.norm(x).split([self.spec.state_queries, slots * self.spec.skill_queries], dim=1)
        seen = {"queries": state.flatten(1), "robot": observation.state}
        told = {"queries": skill.reshape(batch * slots, -1).index_select(0, used)}
        if self.pointer:
            own = which.flatten()[used]
            each = (t.index_select(0, own) for t in (texts, self.text.embedding(ids), ids == PAD))
            seen["cells"] = cells.unflatten(1, (self.spec.cameras, -1))
            told["wanted"] = self.pointer(told["queries"], *each)
        return seen, told

    def expert_given(self, state: Representation, skill: Representation) -> Field:
        # The expert names the clean chunk, which a small network learns far sooner than noise minus it.
        return lambda noisy, time: (noisy - self.expert(noisy, time, state, skill)) / time[:, None, None]

    def expert_parameters(self) -> Iterator[nn.Parameter]:
        return self.expert.parameters()

    def flow_time(self, uniform: Tensor) -> Tensor:
        """Two Euler steps visit times 1 and 0.5 only, and dividing by a time near 0 would swamp the loss."""
        return _EARLIEST_TIME + (1 - _EARLIEST_TIME) * uniform
