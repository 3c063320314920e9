"""Positions as offsets from where the arm is.

Within one chunk a joint covers a small part of its range. A model that names the offset, at its own scale, spends its
precision there. LeRobot's processors for this hold the reference pose between calls, and give wrong actions to any loop
that does not bind them to the policy's queue. Here the policy converts each chunk itself, and holds nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_LEAST_CORRELATION = 0.9
_LEAST_SCALE = 0.05  # In normalised units.


@dataclass(frozen=True)
class RelativeActions:
    """Actions and states are normalised. An offset is measured from `state @ follows + bias`."""

    follows: Tensor
    """(state, action)"""
    bias: Tensor
    """(action,), like `scale`."""
    scale: Tensor

    @classmethod
    def fit(cls, state: Tensor, chunks: Tensor, grippers: Sequence[int]) -> "RelativeActions | None":
        """From (frame, state) and the (frame, step, action) that follow. None if no action is a position of the arm."""
        if not state.numel():
            return None
        commands = chunks[:, 0]
        follows = torch.zeros(state.shape[1], commands.shape[1])
        covariance = (state - state.mean(dim=0)).T @ (commands - commands.mean(dim=0)) / len(state)
        correlation = covariance / torch.outer(state.std(dim=0), commands.std(dim=0)).clamp(1e-6)
        for action in range(commands.shape[1]):
            followed = int(correlation[:, action].argmax())
            if action not in grippers and correlation[followed, action] > _LEAST_CORRELATION:
                follows[followed, action] = covariance[followed, action] / state[:, followed].var()
        if not (is_position := follows.any(dim=0)).any():
            return None
        offsets = chunks - (state @ follows)[:, None]
        bias = torch.where(is_position, offsets[:, 0].mean(dim=0), 0)
        scale = torch.where(is_position, offsets.flatten(0, 1).std(dim=0).clamp(_LEAST_SCALE), 1)
        return cls(follows, bias, scale)

    @classmethod
    def from_json(cls, stored: Mapping[str, list]) -> "RelativeActions":
        return cls(**{name: torch.tensor(values) for name, values in stored.items()})

    def to_json(self) -> dict[str, list]:
        return {name: tensor.tolist() for name, tensor in vars(self).items()}

    def offsets(self, chunks: Tensor, state: Tensor) -> Tensor:
        """(batch, step, action) positions as the model names them, given the (batch, state)."""
        return (chunks - self._reference(state)) / self.scale.to(chunks.device)

    def positions(self, offsets: Tensor, state: Tensor) -> Tensor:
        return offsets * self.scale.to(offsets.device) + self._reference(state)

    def _reference(self, state: Tensor) -> Tensor:
        """Summed by hand, because a matrix product would be rounded to bf16 under autocast."""
        followed = (state[:, :, None] * self.follows.to(state.device)).sum(dim=1)
        return (followed + self.bias.to(state.device))[:, None]
