"""Running one Gemma or Llama decoder layer from its parts, so that its keys and values can be kept.

Tokens are (batch, token, width). Queries, keys and values are (batch, head, token, head_width). A layer's keys and
values are stacked as (batch, 2, head, token, head_width). A mask is True where a query may attend to a key.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_ROPE_BASE = 10_000.0


class Rope(NamedTuple):
    """Rotary position embeddings. Both tensors are (batch, 1, token, head_width)."""

    cos: Tensor
    signed_sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_width: int) -> "Rope":
        """`positions` is (batch, token)."""
        exponents = torch.arange(0, head_width, 2, device=positions.device) / head_width
        angles = positions[:, None, :, None] * _ROPE_BASE**-exponents
        cos = angles.cos()
        sin = angles.sin()
        return cls(torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1))

    def from_token(self, first: int) -> "Rope":
        return Rope(self.cos[:, :, first:], self.signed_sin[:, :, first:])

    def rotate(self, x: Tensor) -> Tensor:
        """Rotate queries or keys. Rolling by half the width swaps the two halves of each head."""
        return (x * self.cos + x.roll(x.shape[-1] // 2, dims=-1) * self.signed_sin).to(x.dtype)


class EarlierTokens(NamedTuple):
    """Tokens that come before a sequence, and that were run through the layer already."""

    keys_values: Tensor
    rows: Tensor
    """(batch,): for each sequence, its row of `keys_values`."""


def vlm_keys_values(layer: Any, x: Tensor, rope: Rope) -> Tensor:
    """Only the keys and values of `x`, for a layer whose output nothing reads."""
    normed, _ = normalise(layer.input_layernorm, x)
    return torch.stack(project_keys_values(layer.self_attn, normed, rope), dim=1)


def vlm_layer(
    layer: Any,
    x: Tensor,
    rope: Rope,
    *,
    visible: Tensor | None = None,
    first_kept: int = 0,
    first_output: int = 0,
    group_size: int = 0,
    earlier: EarlierTokens | None = None,
) -> tuple[Tensor, Tensor]:
    """The layer's output from token `first_output` on, and its keys and values from token `first_kept` on.

    The last `group_size` tokens are a group that no other token sees. `visible` is (batch, 1, 1 or token, key), where
    the keys start with those of `earlier`.
    """
    attention = layer.self_attn
    normed, _ = normalise(layer.input_layernorm, x)
    keys, values = project_keys_values(attention, normed, rope)
    kept = torch.stack([keys[:, :, first_kept:], values[:, :, first_kept:]], dim=1)
    if earlier is not None:
        before = earlier.keys_values.index_select(0, earlier.rows)
        keys, values = torch.cat([before, torch.stack([keys, values], dim=1)], dim=3).unbind(1)
    queries = rope.from_token(first_output).rotate(project(attention, "q_proj", normed[:, first_output:]))
    attended = _attend_with_hidden_group(queries, keys, values, visible, group_size)
    return finish_layer(layer, x[:, first_output:], attended), kept


def _attend_with_hidden_group(
    queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None, group_size: int
) -> Tensor:
    """The group attends in a call of its own, which saves making a mask with a row for each query."""
    outside, inside = queries.split([queries.shape[2] - group_size, group_size], dim=2)
    all_keys = keys.shape[2]
    parts = []
    for part, key_count in ((outside, all_keys - group_size), (inside, all_keys)):
        if part.shape[2]:
            mask = None if visible is None else visible[..., :key_count]
            parts.append(attend(part, keys[:, :, :key_count], values[:, :, :key_count], mask))
    return torch.cat(parts, dim=1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
    """Attention with its heads joined again, (batch, token, head * head_width).

    Heads that share keys are laid end to end as one longer head, which every attention kernel accepts.
    """
    batch, heads, length, head_width = queries.shape
    heads_per_key = heads // keys.shape[1]
    grouped = queries.reshape(batch, -1, heads_per_key * length, head_width)
    if visible is not None and visible.shape[2] > 1:
        visible = visible.repeat(1, 1, heads_per_key, 1)
    attended = functional.scaled_dot_product_attention(grouped, keys, values, visible)
    return join_heads(attended.reshape(batch, heads, length, head_width))


def finish_layer(
    layer: Any, x: Tensor, attended: Tensor, attention_gate: Tensor | None = None, condition: Tensor | None = None
) -> Tensor:
    """All that follows attention: its output projection and the MLP, each added to the residual stream `x`."""
    x = x + _gated(layer.self_attn.o_proj(attended), attention_gate)
    normed, mlp_gate = normalise(layer.post_attention_layernorm, x, condition)
    return x + _gated(layer.mlp(normed), mlp_gate)


def _gated(change: Tensor, gate: Tensor | None) -> Tensor:
    return change if gate is None else change * gate


def normalise(norm: nn.Module, x: Tensor, condition: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """The normalised tokens. Gemma's adaptive norms take a `condition`, and also return a gate for the residual."""
    result = norm(x) if condition is None else norm(x, cond=condition)
    return result if isinstance(result, tuple) else (result, None)


def project_keys_values(attention: Any, normed: Tensor, rope: Rope) -> tuple[Tensor, Tensor]:
    keys = rope.rotate(project(attention, "k_proj", normed))
    values = project(attention, "v_proj", normed)
    return keys, values


def project(attention: Any, projection: str, x: Tensor) -> Tensor:
    """Apply `q_proj`, `k_proj` or `v_proj` to tokens, and split the result into heads."""
    projected = getattr(attention, projection)(x)
    return projected.unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
