"""What π0, π0.5 and SmolVLA share: an expert that reads the VLM's keys and values at every layer (paper, B.1).

LeRobot's joint forward pass returns no keys or values, and its cached one loses them under gradient checkpointing.
So the layers, which are LeRobot's own modules, are stepped through here.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from lerobot.policies.common.vla_utils import pad_vector
from torch import Tensor, nn
from torch.nn import functional

from lerobot_policy_craft.backbones.decoder_layers import (
    EarlierTokens,
    Rope,
    attend,
    finish_layer,
    join_heads,
    normalise,
    project,
    project_keys_values,
    vlm_keys_values,
    vlm_layer,
)
from lerobot_policy_craft.backbones.pretrained import Pretrained, beta_time, signed_pixels
from lerobot_policy_craft.backbones.seam import Field, Observation, Representation

_EARLIEST_TIME = 0.001


class Suffix(NamedTuple):
    """The expert's input."""

    tokens: Tensor
    """(batch, token, width). The chunk's tokens come last."""
    block_starts: Tensor
    """(batch, token): 1 where a block starts. A token attends to its own block and to earlier ones."""
    condition: Tensor | None = None
    """(batch, width): the input of the expert's adaptive norms, if it has them."""


class _Images(NamedTuple):
    tokens: Tensor
    """(observation, token, width)"""
    shared: Sequence[Tensor] = ()
    """With a shared prefix, their keys and values at each VLM layer but the last."""


class _Memory(NamedTuple):
    """What the expert reads of the VLM, with a row for each variant of each sample."""

    layers: list[tuple[Tensor, Tensor]]
    """For each expert layer, keys and values of shape (row, head, token, head_width)."""
    visible: Tensor
    """(row, 1, 1, token): False for padding."""
    next_position: Tensor
    """(row, 1): the position of the expert's first token."""


class KeyValueBackbone(Pretrained):
    """Image tokens attend to the text here, and so absorb the instruction. The state queries get a pass without it.

    Each pass of the VLM reads images, a prompt and a group of tokens that the first two cannot see:

        state pass    images, the robot's state as text (π0.5)    the state token (SmolVLA), the state queries
        skill pass    images, the instruction                     the skill queries

    A representation holds the group's keys and values, or without queries those of the whole pass:

    - `memory`, (row, layer, 2, head, token, head_width): the keys, then the values.
    - `real`, (row, token): False for padding.
    - `next_position`, (row, 1): the position that follows the last token.

    The state representation also holds `robot`, (row, max_state_dim).

    With `shared_prefix` in the architecture, image tokens attend to each other alone, and one pass over them serves
    every instruction.
    """

    # What each model supplies.

    @property
    @abstractmethod
    def vlm_layers(self) -> Any: ...

    @property
    @abstractmethod
    def expert(self) -> Any:
        """A decoder with `layers` and a final `norm`."""

    @abstractmethod
    def embed_images(self, images: Tensor) -> Tensor:
        """From (image, 3, height, width) in [-1, 1] to (image, token, width)."""

    @abstractmethod
    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> Suffix:
        """`robot` is (batch, max_state_dim)."""

    def state_prompts(self, robot: Tensor) -> list[str]:
        """Each row of `robot` (batch, state_dim) as text, for a model that reads the robot's state so."""
        return []

    def state_tokens(self, robot: Tensor) -> Tensor:
        """From (batch, max_state_dim) to (batch, token, width), for a model whose VLM has a token for the state."""
        return robot.new_zeros(len(robot), 0, self.embedding.embedding_dim)

    def cross_attends(self, layer: int) -> bool:
        """Whether this expert layer reads only the VLM, through its own key and value projections."""
        return False

    # Conventions.

    @property
    def embedding_scale(self) -> float:
        """What the model multiplies a row of its embedding matrix by."""
        return self.embedding.embedding_dim**0.5

    def unused(self) -> list[nn.Module]:
        last = self.vlm_layers[-1]
        return [last.self_attn.q_proj, last.self_attn.o_proj, last.post_attention_layernorm, last.mlp]

    def flow_time(self, uniform: Tensor) -> Tensor:
        return (1 - _EARLIEST_TIME) * beta_time(uniform) + _EARLIEST_TIME

    # Encode.

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        spec = self.spec
        texts = list(chain.from_iterable(instructions))
        owners = []  # For each text, the row of its observation.
        for row, own_texts in enumerate(instructions):
            owners += [row] * len(own_texts)
        images = _Images(self.image_tokens(observation))
        robot = pad_vector(observation.state, spec.architecture["max_state_dim"])
        robot_tokens = self.state_tokens(robot)

        if not spec.skill_queries:  # The original interface.
            prompts = [self.prompt(spec, text, observation.state[row]) for text, row in zip(texts, owners, strict=True)]
            return {"robot": robot}, self._vlm_pass(images, owners, prompts, robot_tokens[owners], group_position=None)

        state_group = torch.cat([robot_tokens, self._query_tokens(self.state_queries, len(robot))], dim=1)
        # The groups have fixed positions, so that no swap carries the length of the donor's instruction with it.
        state_position = images.tokens.shape[1] + spec.architecture["text_limit"]
        skill_position = state_position + state_group.shape[1]
        if spec.architecture.get("shared_prefix"):
            images = images._replace(shared=self._shared_keys_values(images.tokens))

        state_prompts = self.state_prompts(observation.state)
        state = self._vlm_pass(images, range(len(robot)), state_prompts, state_group, state_position)
        skill_group = self._query_tokens(self.skill_queries, len(texts))
        skill_prompts = [self.prompt(spec, text, None) for text in texts]
        skill = self._vlm_pass(images, owners, skill_prompts, skill_group, skill_position)
        return {"robot": robot} | state, skill

    def image_tokens(self, observation: Observation) -> Tensor:
        """(batch, token, width), one camera after another."""
        cameras = [signed_pixels(self.resize(images)) for images in observation.images]
        if cameras[0].is_cpu:  # One camera's activations fit a CPU's cache better. A GPU is faster with all at once.
            return torch.cat([self.embed_images(images) for images in cameras], dim=1)
        tokens = self.embed_images(torch.stack(cameras, dim=1).flatten(0, 1))
        return tokens.unflatten(0, (-1, len(cameras))).flatten(1, 2)

    def text_tokens(self, ids: Tensor) -> Tensor:
        """From (row, token) to (row, token, width)."""
        return functional.embedding(ids, self.embedding.weight) * self.embedding_scale

    def rope(self, positions: Tensor) -> Rope:
        return Rope.at(positions, self.vlm_layers[0].self_attn.head_dim)

    def _query_tokens(self, queries: Tensor, rows: int) -> Tensor:
        return (queries * self.embedding_scale).expand(rows, -1, -1)

    def _shared_keys_values(self, x: Tensor) -> list[Tensor]:
        """The keys and values of image tokens `x` at each layer but the last, in which no token attends to any."""
        rope = self.rope(torch.arange(x.shape[1], device=x.device)[None])
        *whole_layers, next_to_last, _ = self.vlm_layers
        memory = []
        for layer in whole_layers:
            x, keys_values = self.checkpointed(vlm_layer, layer, x, rope)
            memory.append(keys_values)
        memory.append(self.checkpointed(vlm_keys_values, next_to_last, x, rope))
        return memory

    def _vlm_pass(
        self, images: _Images, owners: Sequence[int], prompts: Sequence[str], group: Tensor, group_position: int | None
    ) -> Representation:
        """Run a row for each of `owners`: that observation's images, any prompt, and `group` (row, token, width).

        With a `group_position`, the group starts there, and only its keys and values are kept. Shared images are
        attended to, but not run again.
        """
        owner_rows = torch.tensor(owners, device=group.device)
        shared_count = images.tokens.shape[1] if images.shared else 0
        own_images = images.tokens[:, shared_count:].index_select(0, owner_rows)
        x, real = self._sequence(own_images, prompts, group)

        group_size = group.shape[1]
        positions = shared_count + real.cumsum(dim=1) - 1
        first_kept = 0
        if group_position is not None:
            first_kept = x.shape[1] - group_size
            positions[:, first_kept:] = group_position + torch.arange(group_size, device=x.device)

        visible = functional.pad(real, (shared_count, 0), value=True)[:, None, None]
        earlier = [EarlierTokens(keys_values, owner_rows) for keys_values in images.shared]
        return {
            "memory": self._run_layers(x, self.rope(positions), visible, first_kept, group_size, earlier),
            "real": real[:, first_kept:],
            "next_position": positions.amax(dim=1, keepdim=True) + 1,
        }

    def _sequence(self, images: Tensor, prompts: Sequence[str], group: Tensor) -> tuple[Tensor, Tensor]:
        """The (row, token, width) tokens of a pass, and a (row, token) mask that is False for the prompts' padding."""
        if not prompts:
            x = torch.cat([images, group], dim=1)
            return x, x.new_ones(x.shape[:2], dtype=torch.bool)
        ids, real_text = self.tokens(prompts)
        x = torch.cat([images, self.text_tokens(ids), group], dim=1)
        return x, functional.pad(real_text, (images.shape[1], group.shape[1]), value=True)

    def _run_layers(
        self, x: Tensor, rope: Rope, visible: Tensor, first_kept: int, group_size: int, earlier: Sequence[EarlierTokens]
    ) -> Tensor:
        """Every layer's keys and values from token `first_kept` on, (row, layer, 2, head, token, head_width).

        The last layer gives nothing else, so the one before it needs to compute its output only for the kept tokens.
        """
        *layers, last = self.vlm_layers
        memory = []
        for number, layer in enumerate(layers):
            x, keys_values = self.checkpointed(
                vlm_layer,
                layer,
                x,
                rope,
                visible=visible,
                first_kept=first_kept,
                first_output=first_kept if layer is layers[-1] else 0,
                group_size=group_size,
                earlier=earlier[number] if earlier else None,
            )
            memory.append(keys_values)
        memory.append(self.checkpointed(vlm_keys_values, last, x, rope.from_token(first_kept)))
        return torch.stack(memory, dim=1)

    # Predict.

    def expert_given(self, state: Representation, skill: Representation) -> Field:
        variants = len(skill["memory"]) // len(state["robot"])
        memory = self._memory(state, skill, variants)

        def velocities(noisy: Tensor, time: Tensor) -> Tensor:
            suffix = self.embed_suffix(noisy, time, state["robot"])
            x = _repeated(suffix.tokens, variants)
            condition = None if suffix.condition is None else _repeated(suffix.condition, variants)
            x = self._run_expert_layers(x, suffix.block_starts[0], condition, memory)
            chunk_tokens, _ = normalise(self.expert.norm, x[:, -noisy.shape[1] :], condition)
            return self.model.action_out_proj(chunk_tokens).unflatten(0, (variants, -1))

        return velocities

    def _memory(self, state: Representation, skill: Representation, variants: int) -> _Memory:
        keys_values = skill["memory"]
        real = skill["real"]
        if "memory" in state:
            keys_values = torch.cat([_repeated(state["memory"], variants), keys_values], dim=-2)
            real = torch.cat([_repeated(state["real"], variants), real], dim=-1)
        layers = []
        for number, (layer, pair) in enumerate(zip(self.expert.layers, keys_values.unbind(1), strict=True)):
            keys, values = pair.unbind(1)
            if self.cross_attends(number):
                keys = project(layer.self_attn, "k_proj", join_heads(keys))
                values = project(layer.self_attn, "v_proj", join_heads(values))
            layers.append((keys, values))
        return _Memory(layers, real[:, None, None], skill["next_position"])

    def _run_expert_layers(self, x: Tensor, block_starts: Tensor, condition: Tensor | None, memory: _Memory) -> Tensor:
        """`x` and the result are (row, token, width), and `block_starts` is (token,)."""
        rows, length, _ = x.shape
        block = block_starts.cumsum(dim=0)
        sees_own_tokens = (block <= block[:, None]).expand(rows, 1, -1, -1)
        visible = torch.cat([memory.visible.expand(-1, 1, length, -1), sees_own_tokens], dim=-1)
        offsets = torch.arange(length, device=x.device)
        rope = self.rope(memory.next_position + offsets)
        cross_rope = self.rope(offsets[None])  # In cross-attention, positions start again from 0.

        for number, layer in enumerate(self.expert.layers):
            vlm_keys, vlm_values = memory.layers[number]
            normed, gate = normalise(layer.input_layernorm, x, condition)
            queries = project(layer.self_attn, "q_proj", normed)
            if self.cross_attends(number):
                attended = attend(cross_rope.rotate(queries), vlm_keys, vlm_values, memory.visible)
            else:
                own_keys, own_values = project_keys_values(layer.self_attn, normed, rope)
                keys = torch.cat([vlm_keys, own_keys], dim=2)
                values = torch.cat([vlm_values, own_values], dim=2)
                attended = attend(rope.rotate(queries), keys, values, visible)
            x = finish_layer(layer, x, attended, gate, condition)
        return x


def _repeated(batch: Tensor, times: int) -> Tensor:
    """Copies of a batch, one after another."""
    return batch if times == 1 else torch.cat([batch] * times)
