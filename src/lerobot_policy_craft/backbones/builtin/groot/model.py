"""GR00T N1.7 behind the backbone seam."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from lerobot.configs import NormalizationMode
from lerobot.policies.common.flow_matching import FlowConvention
from lerobot.policies.common.vla_utils import pad_vector
from lerobot.policies.groot.configuration_groot import GROOT_N1_7_BASE_MODEL
from lerobot.policies.groot.utils import prepare_n1_7_language_batch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize as resize_image
from transformers import PreTrainedModel

from lerobot_policy_craft.backbones.builtin.groot import sources
from lerobot_policy_craft.backbones.builtin.groot.head import Variants, replace_layers, robot_index
from lerobot_policy_craft.backbones.builtin.groot.inputs import qwen_patches, sequence_layout
from lerobot_policy_craft.backbones.pretrained import Pretrained, beta_time, signed_pixels
from lerobot_policy_craft.backbones.seam import Field, Observation, Representation, Source, Spec
from lerobot_policy_craft.backbones.weights import load_strictly, without_output_layers

_EMBEDDING = "backbone.model.model.language_model.embed_tokens.weight"


class Groot(Pretrained):
    """Its VLM is causal, so the images are read once and every instruction follows them in the same sequence.

    `sequence_layout` pictures that sequence. Its opening is all that comes before the instruction, images included.

    Beside the keys of `Pretrained`, the architecture has these:

    - `groot`: changes to LeRobot's configuration of GR00T.
    - `qwen`: Transformers' configuration of the VLM, or None for NVIDIA's own.
    - `before_images`, `after_text`: the VLM's chat template.
    - `image_size`, `image_step`
    - `crop`: the share of an image's side that is kept.
    """

    name = "groot"
    default_base = GROOT_N1_7_BASE_MODEL
    normalization = NormalizationMode.MIN_MAX
    flow = FlowConvention.NOISE_AT_ZERO
    zeroes_past_the_end = True
    clamps_actions = True
    lora_alpha = 32
    # Its expert alone has 1.3 billion weights, whose two moments would take 10 GiB.
    presets = {**Pretrained.presets, "24gb": {**Pretrained.presets["24gb"], "adam_on_cpu": True}}
    recipe = {
        "method": "craft-plus",
        "learning_rate": 5e-5,
        "final_learning_rate": 0.0,
        "adam_betas": (0.9, 0.999),
        "weight_decay": 1e-5,
        "ema": 0.0,
    }

    def flow_time(self, uniform: Tensor) -> Tensor:
        return (1 - beta_time(uniform)) * self.head.config.noise_s

    def resize(self, images: Tensor) -> Tensor:
        size = self.spec.architecture["image_size"]
        if images.shape[-2:] == (size, size):
            return images
        as_bytes = (images * 255).round().byte()  # GR00T resizes 8-bit images, and rounds the result.
        return resize_image(as_bytes, [size, size], InterpolationMode.BICUBIC) / 255

    @classmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        (formalised,) = prepare_n1_7_language_batch(text, 1, formalize_language=True)
        return formalised + spec.architecture["after_text"]

    # Where a model comes from.

    @classmethod
    def random_source(cls, texts: Sequence[str], tiny: bool) -> Source:
        return sources.random_source(texts, tiny)

    @classmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source:
        return sources.base_source(base, config)

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        self.model = sources.stock_model(spec.architecture, max_num_embodiments=1)
        self.vlm.lm_head = None
        self._variants = Variants()
        replace_layers(self.head, self._variants)
        self.integration_steps = self.head.num_inference_timesteps
        self.action_width = self.head.action_dim
        self._lay_out_opening()
        self.add_queries()

    def _lay_out_opening(self) -> None:
        """The opening's ids and positions are the same for every sample, so they are worked out once."""
        spec = self.spec
        patches_per_side = spec.architecture["image_size"] // self.vision.config.patch_size
        tokens_per_image = (patches_per_side // self.vision.config.spatial_merge_size) ** 2
        image = sources.IMAGE_START + sources.IMAGE_TOKEN * tokens_per_image + sources.IMAGE_END
        ids = torch.tensor(self.tokenizer.encode(spec.architecture["before_images"] + image * spec.cameras).ids)
        is_image = ids == self.tokenizer.get_vocab()[sources.IMAGE_TOKEN]
        grid = torch.tensor([[1, patches_per_side, patches_per_side]])  # An image's frames, rows and columns.
        positions, _ = self.vlm.model.get_rope_index(
            ids[None], is_image[None].int(), image_grid_thw=grid.repeat(spec.cameras, 1)
        )
        self.opening = nn.Buffer(ids, persistent=False)
        self.is_image = nn.Buffer(is_image, persistent=False)
        self.positions = nn.Buffer(positions[:, 0], persistent=False)
        self.grid = nn.Buffer(grid, persistent=False)
        self._image_indices = is_image.nonzero().flatten().tolist()
        self._text_start = int(positions.max()) + 1

    def load_base(self, base: str) -> None:
        def our_names(keys: list[str]) -> dict[str, str]:
            names = {key: key.removeprefix("_groot_model.") for key in keys}
            return without_output_layers(names, _EMBEDDING)

        load_strictly(base, self.model.state_dict(), our_names, robot_index)
        self.add_queries()

    @property
    def vlm(self) -> Any:
        return self.model.backbone.model

    @property
    def head(self) -> Any:
        return self.model.action_head

    @property
    def vision(self) -> PreTrainedModel:
        return self.vlm.model.visual

    @property
    def embedding(self) -> nn.Embedding:
        return self.vlm.model.language_model.embed_tokens

    def unused(self) -> list[nn.Module]:
        return [self.vlm.model.language_model.norm]

    # Encode.

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        """Each representation holds `tokens`, (row, query, width): the VLM's output at its queries.

        The state also holds `robot`, (row, max_state_dim), and without queries nothing else. The skill then holds the
        whole sequence, with `real`, (row, token), which is False for padding.
        """
        robot = self.robot_input(observation)
        common, turns, real = self._read_all(observation, instructions)
        if self.spec.skill_queries:
            state = {"robot": robot, "tokens": common[:, len(self.opening) :]}
            return state, {"tokens": turns[:, -self.spec.skill_queries :]}
        tokens = torch.cat([common[_owners(instructions, range(len(instructions)))], turns], dim=1)
        return {"robot": robot}, {"tokens": tokens, "real": functional.pad(real, (common.shape[1], 0), value=True)}

    def robot_input(self, observation: Observation) -> Tensor:
        """(batch, max_state_dim)"""
        return pad_vector(observation.state.clamp(-1, 1), self.spec.architecture["max_state_dim"])

    def patches(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """The centre of each image as Qwen's patches, (image * patch, values), and each image's grid, (image, 3)."""
        images = torch.stack([self.resize(camera) for camera in observation.images], dim=1).flatten(0, 1)
        size = self.spec.architecture["image_size"]
        crop = round(size * self.spec.architecture["crop"])
        edge = (size - crop) // 2
        centres = self.resize(images[..., edge : edge + crop, edge : edge + crop])
        return qwen_patches(signed_pixels(centres), self.vision.config), self.grid.repeat(len(images), 1)

    def opening_tokens(self, observation: Observation) -> tuple[Tensor, list[Tensor]]:
        """The opening, (batch, token, width), and Qwen's DeepStack features, each (batch, image token, width).

        Those are added to the image tokens after each of the language model's first layers.
        """
        batch = len(observation.state)
        width = self.embedding.embedding_dim
        patches, grid = self.patches(observation)
        encoded = self.vision(patches, grid_thw=grid)
        opening = self.embedding(self.opening).repeat(batch, 1, 1)
        opening[:, self._image_indices] = encoded.pooler_output.view(batch, -1, width).to(opening.dtype)
        return opening, [features.view(batch, -1, width) for features in encoded.deepstack_features]

    def layout(self, words: int, turns: int) -> tuple[Tensor, Tensor]:
        return sequence_layout(self.spec, self.positions, self._text_start, words, turns)

    def read(self, x: Tensor, deepstack: Sequence[Tensor], positions: Tensor, visible: Tensor) -> Tensor:
        """Run the language model's layers on `x`, (batch, token, width). `visible` is (batch, 1, token, token)."""
        language_model = self.vlm.model.language_model
        rope = language_model.rotary_emb(x, positions[:, None])
        for number, layer in enumerate(language_model.layers):
            x = self.checkpointed(layer, x, rope, visible)
            if number < len(deepstack):
                x = x.clone()
                x[:, self._image_indices] += deepstack[number]
        return x

    def _read_all(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The VLM's output in two parts, and a mask (instruction, token) that is False for the second part's padding.

        The first part, (batch, token, width), is common to an observation's instructions: the opening and the state
        queries. The second, (instruction, token, width), is each instruction's turn.
        """
        opening, deepstack = self.opening_tokens(observation)
        # Observations with equally many instructions are read together, so that none is padded with further turns.
        rows_by_count = defaultdict(list)
        for row, texts in enumerate(instructions):
            rows_by_count[len(texts)].append(row)
        row_order = list(chain.from_iterable(rows_by_count.values()))
        turns, real = self._turns(list(chain.from_iterable(instructions[row] for row in row_order)))
        sizes = [count * len(rows) for count, rows in rows_by_count.items()]

        common_parts = []
        turn_parts = []
        for rows, own_turns, own_real in zip(
            rows_by_count.values(), turns.split(sizes), real.split(sizes), strict=True
        ):
            own_deepstack = [features[rows] for features in deepstack]
            common_part, turn_part = self._read_together(opening[rows], own_deepstack, own_turns, own_real)
            common_parts.append(common_part)
            turn_parts.append(turn_part)

        restore_rows = torch.tensor(row_order, device=real.device).argsort()
        restore_turns = torch.tensor(_owners(instructions, row_order), device=real.device).argsort(stable=True)
        return torch.cat(common_parts)[restore_rows], torch.cat(turn_parts)[restore_turns], real[restore_turns]

    def _turns(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each text's tokens and then the skill queries, (text, token, width), and a mask of the real ones."""
        ids, real = self.tokens([self.prompt(self.spec, text, None) for text in texts])
        turns = torch.cat([self.embedding(ids), self.skill_queries.expand(len(ids), -1, -1)], dim=1)
        return turns, functional.pad(real, (0, self.spec.skill_queries), value=True)

    def _read_together(
        self, opening: Tensor, deepstack: Sequence[Tensor], turns: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The two parts of `_read_all`, for observations that have equally many instructions."""
        batch, opening_length, width = opening.shape
        common_length = opening_length + self.spec.state_queries
        x = torch.cat([opening, self.state_queries.expand(batch, -1, -1), turns.reshape(batch, -1, width)], dim=1)
        positions, allowed = self.layout(words=turns.shape[1] - self.spec.skill_queries, turns=len(turns) // batch)
        real_keys = functional.pad(real.view(batch, -1), (common_length, 0), value=True)
        x = self.read(x, deepstack, positions, allowed & real_keys[:, None, None])
        return x[:, :common_length], x[:, common_length:].reshape(turns.shape)

    # Predict.

    def expert_given(self, state: Representation, skill: Representation) -> Field:
        variants = len(skill["tokens"]) // len(state["robot"])
        context, is_image = self._context(state, skill, variants)
        real = skill.get("real", is_image.new_ones(context.shape[:2]))

        def velocities(noisy: Tensor, time: Tensor) -> Tensor:
            time_bucket = (time * self.head.num_timestep_buckets).long()
            x = torch.cat([self._robot_token(state["robot"]), self._action_tokens(noisy, time_bucket)], dim=1)
            with self._variants.running(variants):
                output = self.head.model(
                    x.repeat(variants, 1, 1),
                    context,
                    time_bucket.repeat(variants),
                    image_mask=is_image,
                    backbone_attention_mask=real,
                )
            without_robot_token = output[:, 1:]
            return self.head.action_decoder(without_robot_token, None).unflatten(0, (variants, -1))

        return velocities

    def _context(self, state: Representation, skill: Representation, variants: int) -> tuple[Tensor, Tensor]:
        """What the head attends to, (variant * batch, token, width), and which tokens it takes for images, (token,).

        Some of its blocks read only images. With queries, those blocks read the state queries.
        """
        state_tokens = self._self_attend(state) if "tokens" in state else None
        with self._variants.running(variants):
            skill_tokens = self._self_attend(skill)
        if state_tokens is None:
            return skill_tokens, functional.pad(self.is_image, (0, skill_tokens.shape[1] - len(self.is_image)))
        context = torch.cat([state_tokens.repeat(variants, 1, 1), skill_tokens], dim=1)
        return context, torch.arange(context.shape[1], device=context.device) < self.spec.state_queries

    def _self_attend(self, representation: Representation) -> Tensor:
        """The head's own self-attention, over one group alone: across both it would leak the skill into the state."""
        x = self.head.vlln(representation["tokens"])
        for block in getattr(self.head.vl_self_attention, "transformer_blocks", ()):
            # LeRobot does not mask the padding here, so its result depends on the rest of the batch.
            x = block(x, attention_mask=representation.get("real"))
        return x

    def _robot_token(self, robot: Tensor) -> Tensor:
        """From (batch, max_state_dim) to (batch, 1, width). In training, some samples have theirs dropped."""
        token = self.head.state_encoder(robot[:, None], None)
        if not self.training:
            return token
        dropped = torch.rand(len(token), 1, 1, device=token.device) < self.head.state_dropout_prob
        return token.masked_fill(dropped, 0)

    def _action_tokens(self, noisy: Tensor, time_bucket: Tensor) -> Tensor:
        """From (batch, chunk, action_width) to (batch, chunk, width)."""
        tokens = self.head.action_encoder(noisy, time_bucket, None)
        if self.head.config.add_pos_embed:
            return tokens + self.head.position_embedding.weight[: noisy.shape[1]]
        return tokens


def _owners(instructions: Sequence[Sequence[str]], rows: Sequence[int]) -> list[int]:
    """Each of `rows`, once for each of its instructions."""
    owners = []
    for row in rows:
        owners += [row] * len(instructions[row])
    return owners
