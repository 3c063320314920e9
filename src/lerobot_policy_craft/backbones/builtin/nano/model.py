"""nano behind the backbone seam."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lerobot.configs import NormalizationMode
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import policy_folder
from lerobot_policy_craft.backbones.adaptation import adapt_vlm
from lerobot_policy_craft.backbones.builtin.nano.cells import CELL_PX, Cells
from lerobot_policy_craft.backbones.builtin.nano.expert import Expert
from lerobot_policy_craft.backbones.builtin.nano.language import Pointer, QueryLayer, Text
from lerobot_policy_craft.backbones.builtin.nano.mixed_cells import MixedCells
from lerobot_policy_craft.backbones.seam import (
    Backbone,
    Field,
    Observation,
    Representation,
    Source,
    Spec,
    make_queries,
)
from lerobot_policy_craft.backbones.weights import load_strictly, read_json
from lerobot_policy_craft.backbones.words import PAD, PAD_ID, TOKENIZER_FILE, padded, word_tokenizer

_ARCHITECTURE = {"width": 64, "expert_width": 256, "image_size": 64, "image_step": CELL_PX, "lookups": 4, "depth": 1}
_DEPTH_WITHOUT_LOOKUPS = 2
_EARLIEST_TIME = 0.4
_STATE_GROUP = 0
_NO_GROUP = -1


class _Instructions(NamedTuple):
    """A batch's instructions. Each observation has as many slots as the one with the most instructions."""

    ids: Tensor
    """(text, word): each distinct text, once."""
    text_in_slot: Tensor
    """(batch, slot): a row of `ids`. An empty slot names the first."""
    filled_slots: Tensor
    """(instruction,): indices into the flattened (batch, slot)."""


class Nano(Backbone):
    """Image cells and words are read by a few queries, whose outputs condition an MLP expert.

    Neither cells nor words ever attend to anything, so each is computed once however they are paired, and no
    instruction can reach the state queries.

    With lookups, the state representation also holds every cell, and the skill representation says what to look for.
    So a skill names its entity and not a place, and means the same in another scene.

    The architecture has these keys:

    - `width`, `depth`: of the layers through which the queries read.
    - `expert_width`, `image_size`, `image_step`
    - `lookups`: how many things the expert looks for in each camera. Policies from release 0.1.0 lack it, and have 0.
    - `base_words`, with a base: the size of that base's vocabulary.
    """

    name = "nano"
    recipe = {
        "method": "craft-plus",
        "steps": 3000,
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
        "relative_actions": True,
        "state_noise": 0.3,
        "image_shift": 0.03,
        "near_grasp": 0.45,
    }
    tiny_recipe = {"steps": 200}
    normalization = NormalizationMode.MEAN_STD
    integration_steps = 2

    def flow_time(self, uniform: Tensor) -> Tensor:
        """Two Euler steps visit times 1 and 0.5 only, and dividing by a time near 0 would swamp the loss."""
        return _EARLIEST_TIME + (1 - _EARLIEST_TIME) * uniform

    def resize(self, images: Tensor) -> Tensor:
        size = (self.image_size, self.image_size)
        if images.shape[-2:] == size:
            return images
        return functional.interpolate(images, size, mode="bilinear", antialias=True)

    def expert_parameters(self) -> Iterator[nn.Parameter]:
        return self.expert.parameters()

    # Where a model comes from.

    @classmethod
    def source(cls, base: str | None, tiny: bool, texts: Sequence[str], sizes: Mapping[str, int]) -> Source:
        if base:
            return cls._base_source(base, texts).resized(sizes)
        architecture = dict(_ARCHITECTURE)
        if sizes.get("lookups") == 0:
            architecture["depth"] = _DEPTH_WITHOUT_LOOKUPS
        return Source(architecture, word_tokenizer(texts)).resized(sizes)

    @classmethod
    def continued(cls, policy: Path, texts: Sequence[str]) -> Source:
        """The policy is used as a base, so that it can take on new words."""
        return cls._base_source(str(policy), texts)

    @classmethod
    def _base_source(cls, base: str, texts: Sequence[str]) -> Source:
        folder = str(policy_folder(Path(base)))
        config = read_json(folder)
        fully_trained = config.get("adapt") == "full" and config.get("guidance") is None
        if config.get("backbone") != cls.name or not fully_trained:
            raise CraftError(
                f"{base} is not a {cls.name} run trained with --adapt full. Give --base such a run, or set --backbone "
                "to the model that it holds."
            )
        base_ids = read_json(folder, TOKENIZER_FILE)["model"]["vocab"]
        known = [word for word in sorted(base_ids, key=base_ids.get) if word != PAD]
        tokenizer = word_tokenizer(texts, known=known)
        summary = f"{base} and {tokenizer.get_vocab_size() - len(base_ids)} new words"
        architecture = {"lookups": 0} | config["architecture"] | {"base_words": len(base_ids)}
        return Source(architecture, tokenizer, folder, summary, list(config["camera_slots"]))

    @classmethod
    def settings_of(cls, base: str) -> dict[str, Any]:
        config = read_json(str(policy_folder(Path(base))))
        if config.get("backbone") != cls.name:
            return {}
        return {"chunk_size": config["chunk_size"], "relative_actions": bool(config.get("relative_actions"))}

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        self.image_size = spec.architecture["image_size"]
        self.action_width = spec.action_dim
        width = spec.architecture["width"]
        lookups = spec.architecture.get("lookups", 0)
        side = self.image_size // CELL_PX
        self.vision = Cells(spec.cameras, side) if lookups else MixedCells(width, spec.cameras, side)
        self.pointer = Pointer(spec, width, lookups) if lookups else None
        self.text = Text(width, tokenizer.get_vocab_size())
        # A constant input stands in for the bias, so that the layer has an input even when the robot has no state.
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
        language: list[nn.Module] = [self.text, self.layers]
        if self.pointer:
            language.append(self.pointer)
        adapt_vlm(nn.ModuleList([self.vision, *language]), language, mode)
        for part in (self.robot, self.norm):
            part.requires_grad_(mode in ("full", "language"))
        self.text.embedding.requires_grad_(True)

    # Encode.

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        """Both representations hold `queries`, (row, queries * width). The state also holds `robot`.

        With lookups, the state holds `cells`, (row, camera, cell, cell_width), and the skill `wanted`, from `Pointer`.
        """
        texts = self._tokenise(instructions, observation.state.device)
        robot = self.robot(functional.pad(observation.state, (0, 1), value=1.0))[:, None]
        cells = self.vision([self.resize(images) for images in observation.images], robot)
        words = self.text(texts.ids).to(cells.dtype)
        state_outputs, skill_outputs = self._run_queries(texts, words, cells, robot)

        state = {"queries": state_outputs, "robot": observation.state}
        skill = {"queries": skill_outputs}
        if self.pointer:
            text_rows = texts.text_in_slot.flatten()[texts.filled_slots]
            state["cells"] = cells.unflatten(1, (self.spec.cameras, -1))
            skill["wanted"] = self.pointer(
                skill_outputs,
                words=words.index_select(0, text_rows),
                embeddings=self.text.embedding(texts.ids).index_select(0, text_rows),
                is_padding=texts.ids[text_rows] == PAD_ID,
            )
        return state, skill

    def _tokenise(self, instructions: Sequence[Sequence[str]], device: torch.device) -> _Instructions:
        distinct = dict.fromkeys(chain.from_iterable(instructions))
        number_of = {text: number for number, text in enumerate(distinct)}
        ids, _ = padded([self._known_ids(text) for text in distinct], device)
        slots = max(map(len, instructions))
        text_in_slot = []
        filled_slots: list[int] = []
        for row, texts in enumerate(instructions):
            text_in_slot.append([number_of[text] for text in texts] + [0] * (slots - len(texts)))
            filled_slots += range(row * slots, row * slots + len(texts))
        return _Instructions(ids, torch.tensor(text_in_slot, device=device), torch.tensor(filled_slots, device=device))

    def _known_ids(self, text: str) -> list[int]:
        return [word_id for word_id in self.tokenizer.encode(text).ids if word_id != PAD_ID]

    def _run_queries(self, texts: _Instructions, words: Tensor, cells: Tensor, robot: Tensor) -> tuple[Tensor, Tensor]:
        """The queries' outputs: (batch, state_queries * width) and (instruction, skill_queries * width).

        `words` is (text, word, width), `cells` is (batch, cell, cell_width), and `robot` is (batch, 1, width).
        """
        batch, slots = texts.text_in_slot.shape
        own_words = words.index_select(0, texts.text_in_slot.flatten()).view(batch, -1, words.shape[-1])
        blocked = self._blocked(texts)
        x = torch.cat([self.state_queries, self.skill_queries.repeat(slots, 1)]) * self.text.scale + robot
        for layer in self.layers:
            x = layer(x, cells, own_words, blocked)
        state, skill = self.norm(x).split([self.spec.state_queries, slots * self.spec.skill_queries], dim=1)
        return state.flatten(1), skill.reshape(batch * slots, -1).index_select(0, texts.filled_slots)

    def _blocked(self, texts: _Instructions) -> Tensor:
        """(batch, query, query + word): True where a query may not read, which is all that is outside its own group.

        The state queries are one group. Each slot is another, with its skill queries and the words of its instruction.
        """
        batch, slots = texts.text_in_slot.shape
        slot_group = torch.arange(1, slots + 1, device=texts.ids.device)
        skill_query_group = slot_group.repeat_interleave(self.spec.skill_queries)
        query_group = functional.pad(skill_query_group, (self.spec.state_queries, 0), value=_STATE_GROUP)
        is_padding = texts.ids[texts.text_in_slot] == PAD_ID
        word_group = torch.where(is_padding, _NO_GROUP, slot_group[:, None]).flatten(1)
        key_group = torch.cat([query_group.expand(batch, -1), word_group], dim=1)
        return query_group[:, None] != key_group[:, None]

    # Predict.

    def expert_given(self, state: Representation, skill: Representation) -> Field:
        def velocities(noisy: Tensor, time: Tensor) -> Tensor:
            # The expert predicts the clean chunk, which a small network learns far sooner than a velocity.
            clean = self.expert(noisy, time, state, skill)
            return (noisy - clean) / time[:, None, None]

        return velocities
