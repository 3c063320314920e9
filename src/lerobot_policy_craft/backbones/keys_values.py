"""The π family and SmolVLA, whose experts read the VLM's keys and values at every layer (paper, B.1).

LeRobot's joint forward pass returns no keys or values, and its cached one loses them under gradient checkpointing.
So the layers, which are LeRobot's own modules, are stepped through here.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

import torch
from lerobot.policies.common.vla_utils import pad_vector
from torch import Tensor, nn
from torch.nn import functional

from lerobot_policy_craft.backbones.pretrained import Pretrained, beta_time
from lerobot_policy_craft.backbones.seam import Field, Observation, Representation

_ROPE_BASE = 10_000.0

type Rope = tuple[Tensor, Tensor]


class KeyValueBackbone(Pretrained):
    """Image tokens attend to text here and so absorb the instruction. The state queries get a pass without any.

    With `shared_prefix` they attend to each other alone, and one pass over them serves every instruction.
    """

    embedding_scale: float
    """What the model multiplies a row of its embedding matrix by."""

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
    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The expert's tokens, a 1 where each of their attention blocks starts, and its adaptive norms' input."""

    def state_prompts(self, robot: Tensor) -> list[str]:
        """The robot's state as text, for a model that reads it so."""
        return []

    def state_tokens(self, robot: Tensor) -> Tensor:
        """(batch, token, width): the robot's state as VLM tokens that the expert reads, for a model that has them."""
        return robot.new_zeros(len(robot), 0, self.embedding.embedding_dim)

    def reprojects(self, layer: int) -> bool:
        """Whether this expert layer reads only the VLM, through its own key and value projections."""
        return False

    def unused(self) -> list[nn.Module]:
        last = self.vlm_layers[-1]
        return [last.self_attn.q_proj, last.self_attn.o_proj, last.post_attention_layernorm, last.mlp]

    def flow_time(self, uniform: Tensor) -> Tensor:
        return 0.999 * beta_time(uniform) + 0.001

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        spec, robot = self.spec, observation.state
        images = self.image_tokens(observation)
        owners = [row for row, texts in enumerate(instructions) for _ in texts]
        texts = list(chain.from_iterable(instructions))
        state = {"robot": pad_vector(robot, spec.architecture["max_state_dim"])}
        own = self.state_tokens(state["robot"])
        if not spec.skill_queries:
            prompts = [self.prompt(spec, text, robot[row]) for text, row in zip(texts, owners, strict=True)]
            return state, self._prefix(images, owners, prompts, own[owners], start=None)

        # Fixed positions, so that no swap carries the length of the donor's instruction with it.
        start = images.shape[1] + spec.architecture["text_limit"]
        group = torch.cat([own, (self.state_queries * self.embedding_scale).expand(len(robot), -1, -1)], dim=1)
        shared = self._read_alone(images) if spec.architecture.get("shared_prefix") else []
        state |= self._prefix(images, range(len(robot)), self.state_prompts(robot), group, start, shared)
        queries = (self.skill_queries * self.embedding_scale).expand(len(texts), -1, -1)
        prompts = [self.prompt(spec, text, None) for text in texts]
        return state, self._prefix(images, owners, prompts, queries, start + group.shape[1], shared)

    def image_tokens(self, observation: Observation) -> Tensor:
        pixels = [self.resize(images) * 2 - 1 for images in observation.images]
        if pixels[0].is_cpu:  # One camera's activations fit a processor's cache better, and a GPU wants them all.
            return torch.cat([self.embed_images(camera) for camera in pixels], dim=1)
        return self.embed_images(torch.stack(pixels, dim=1).flatten(0, 1)).unflatten(0, (-1, len(pixels))).flatten(1, 2)

    def _read_alone(self, x: Tensor) -> list[Tensor]:
        """Image tokens' keys and values at each layer but the last, in which nothing attends."""
        rope = rotations(torch.arange(x.shape[1], device=x.device)[None], self.vlm_layers[0].self_attn.head_dim)
        layers, memory = self.vlm_layers[:-1], []
        for layer in layers:
            rows = slice(0 if layer is layers[-1] else None)
            x, keys_values = self.checkpointed(vlm_layer, layer, x, rope, None, rows, slice(None))
            memory.append(keys_values)
        return memory

    def _prefix(
        self,
        images: Tensor,
        owners: Sequence[int],
        prompts: Sequence[str],
        group: Tensor,
        start: int | None,
        shared: Sequence[Tensor] = (),
    ) -> Representation:
        """Run each owner's images, text and then a `group` of tokens that they cannot see.

        With a `start`, the group sits at that position and only its keys and values are kept. With `shared`, from
        `_read_alone`, the images are attended to but not run again.
        """
        whose, skipped = torch.tensor(owners, device=images.device), images.shape[1] if shared else 0
        images = images[:, skipped:].index_select(0, whose)
        parts, masks = [images], [torch.ones_like(images[..., 0], dtype=torch.bool)]
        if prompts:
            ids, mask = self.tokens(prompts)
            parts.append(functional.embedding(ids, self.embedding.weight) * self.embedding_scale)
            masks.append(mask)
        x = torch.cat([*parts, group], dim=1)
        real = torch.cat([*masks, torch.ones_like(group[..., 0], dtype=torch.bool)], dim=1)
        first = x.shape[1] - group.shape[1]
        places = torch.arange(x.shape[1], device=x.device)
        positions = real.cumsum(dim=1) + (skipped - 1)
        if start is not None:
            positions[:, first:] = start + places[: group.shape[1]]
        visible, hidden = functional.pad(real, (skipped, 0), value=True)[:, None, None], group.shape[1]
        kept = slice(0 if start is None else first, None)
        rope = rotations(positions, self.vlm_layers[0].self_attn.head_dim)

        memory = []
        for number, (layer, before) in enumerate(zip_longest(self.vlm_layers, shared), start=1):
            # The last layer is read for its keys and values alone, so the one before it finishes only the kept rows.
            rows = {0: slice(0), 1: kept}.get(len(self.vlm_layers) - number, slice(None))
            x, keys_values = self.checkpointed(vlm_layer, layer, x, rope, visible, rows, kept, hidden, before, whose)
            memory.append(keys_values)
            if rows == kept:
                rope, kept = (rope[0][:, :, rows], rope[1][:, :, rows]), slice(None)
        return {
            "memory": torch.stack(memory, dim=1),  # (batch, layer, key or value, head, token, width)
            "real": real[:, -memory[0].shape[-2] :],
            "next": positions.amax(dim=1, keepdim=True) + 1,
        }

    def expert_given(self, state: Representation, skill: Representation) -> Field:
        """`velocities` of a noisy chunk and a time. What neither affects is done here, once for a whole integration."""
        variants = len(skill["next"]) // len(state["robot"])

        def tiled(tensor: Tensor) -> Tensor:
            return tensor if variants == 1 else torch.cat([tensor] * variants)

        memory, real = skill["memory"], skill["real"]
        if "memory" in state:
            memory = torch.cat([tiled(state["memory"]), memory], dim=-2)
            real = torch.cat([tiled(state["real"]), real], dim=-1)
        reads, width, read = real[:, None, None], memory.shape[-1], []
        for number, (layer, pair) in enumerate(zip(self.expert.layers, memory.unbind(1), strict=True)):
            keys, values = pair.unbind(1)
            if self.reprojects(number):
                keys = _heads(layer.self_attn, "k", keys.transpose(1, 2).flatten(2))
                values = _heads(layer.self_attn, "v", values.transpose(1, 2).flatten(2))
            read.append((keys, values))

        def expert(noisy: Tensor, time: Tensor) -> Tensor:
            x, blocks, condition = self.embed_suffix(noisy, time, state["robot"])
            x, condition = tiled(x), None if condition is None else tiled(condition)
            places, block = torch.arange(x.shape[1], device=x.device), blocks[0].cumsum(dim=0)
            among = (block <= block[:, None]).expand(len(x), 1, -1, -1)
            visible = torch.cat([reads.expand(-1, 1, len(places), -1), among], dim=-1)
            rope, restarted = rotations(skill["next"] + places, width), rotations(places[None], width)
            for number, (layer, (keys, values)) in enumerate(zip(self.expert.layers, read, strict=True)):
                attention, (normed, gate) = layer.self_attn, _norm(layer.input_layernorm, x, condition)
                queries = _heads(attention, "q", normed)
                if self.reprojects(number):
                    attended = _attend(_rotate(queries, restarted), keys, values, reads)
                else:
                    keys = torch.cat([keys, _rotate(_heads(attention, "k", normed), rope)], dim=2)
                    values = torch.cat([values, _heads(attention, "v", normed)], dim=2)
                    attended = _attend(_rotate(queries, rope), keys, values, visible)
                x = _finish(layer, x, attended, gate, condition)
            x, _ = _norm(self.expert.norm, x[:, -noisy.shape[1] :], condition)
            return self.model.action_out_proj(x).unflatten(0, (variants, -1))

        return expert


def vlm_layer(
    layer: Any,
    x: Tensor,
    rope: Rope,
    visible: Tensor | None,
    rows: slice,
    kept: slice,
    hidden: int = 0,
    before: Tensor | None = None,
    whose: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The layer's output at `rows`, and its keys and values at `kept`.

    It also attends to `before[whose]`. The last `hidden` tokens are seen by each other alone.
    """
    attention, (normed, _) = layer.self_attn, _norm(layer.input_layernorm, x, None)
    keys, values = _rotate(_heads(attention, "k", normed), rope), _heads(attention, "v", normed)
    memory = torch.stack([keys[:, :, kept], values[:, :, kept]], dim=1)
    if rows == slice(0):
        return x, memory
    if before is not None and whose is not None:
        keys, values = torch.cat([before.index_select(0, whose), torch.stack([keys, values], dim=1)], dim=3).unbind(1)
    queries = _rotate(_heads(attention, "q", normed[:, rows]), (rope[0][:, :, rows], rope[1][:, :, rows]))
    parts, blocks = [], queries.split([queries.shape[2] - hidden, hidden], dim=2)  # So the mask need not be a square.
    for block, seen in zip(blocks, (keys.shape[2] - hidden, keys.shape[2]), strict=True):
        if block.shape[2]:
            mask = None if visible is None else visible[..., :seen]
            parts.append(_attend(block, keys[:, :, :seen], values[:, :, :seen], mask))
    return _finish(layer, x[:, rows], torch.cat(parts, dim=1), None, None), memory


def _finish(layer: Any, x: Tensor, attended: Tensor, gate: Tensor | None, condition: Tensor | None) -> Tensor:
    def add(x: Tensor, change: Tensor, gate: Tensor | None) -> Tensor:
        return x + (change if gate is None else change * gate)

    x = add(x, layer.self_attn.o_proj(attended), gate)
    normed, gate = _norm(layer.post_attention_layernorm, x, condition)
    return add(x, layer.mlp(normed), gate)


def _norm(norm: nn.Module, x: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Gemma's norms also return a gate for the residual."""
    result = norm(x) if condition is None else norm(x, cond=condition)
    return result if isinstance(result, tuple) else (result, None)


def _heads(attention: nn.Module, name: str, x: Tensor) -> Tensor:
    return getattr(attention, f"{name}_proj")(x).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)


def rotations(positions: Tensor, width: int) -> Rope:
    angles = positions[:, None, :, None] * _ROPE_BASE ** -(torch.arange(0, width, 2, device=positions.device) / width)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


def _rotate(x: Tensor, rope: Rope) -> Tensor:
    return (x * rope[0] + x.roll(x.shape[-1] // 2, dims=-1) * rope[1]).to(x.dtype)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
    """Heads that share keys are laid end to end as one longer head, which every attention kernel accepts."""
    batch, heads, length, width = queries.shape
    sharing = heads // keys.shape[1]
    grouped = queries.reshape(batch, -1, sharing * length, width)
    if visible is not None and visible.shape[2] > 1:
        visible = visible.repeat(1, 1, sharing, 1)
    attended = functional.scaled_dot_product_attention(grouped, keys, values, visible)
    return attended.reshape(batch, heads, length, width).transpose(1, 2).flatten(2)
