"""From noise to a chunk of actions, with any backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from lerobot.policies.common.flow_matching import euler_integrate
from torch import Tensor

from lerobot_policy_craft.backbones.seam import Backbone, Field, Observation, Representation


def sample(
    backbone: Backbone, observation: Observation, instructions: Sequence[str], noise: Tensor, *, compiled: bool = False
) -> Tensor:
    """A normalised (batch, chunk, action_dim) chunk for each observation, under its one instruction.

    `noise` is (batch, chunk, action_width).
    """
    return integrate(backbone, field(backbone, observation, instructions, compiled=compiled), noise)


def field(
    backbone: Backbone, observation: Observation, instructions: Sequence[str], *, compiled: bool = False
) -> Field:
    """The velocity field of each observation under its one instruction. On a GPU, `compiled` makes a CUDA graph."""
    state, skill = backbone.encode(observation, [[text] for text in instructions])
    velocity = field_of(backbone, state, skill)
    return torch.compile(velocity, mode="reduce-overhead") if compiled else velocity


def field_of(backbone: Backbone, state: Representation, skill: Representation) -> Field:
    """The velocity field of representations with one row for each sample. It returns (batch, chunk, action_width)."""
    expert = backbone.expert_given(state, skill)

    def velocity(noisy: Tensor, time: Tensor) -> Tensor:
        return expert(noisy, time)[0].float()  # There is only one variant.

    return velocity


def integrate(backbone: Backbone, velocity: Field, noise: Tensor, **rtc: Any) -> Tensor:
    """Follow `velocity` from `noise` to a normalised (batch, chunk, action_dim) chunk.

    `rtc` holds LeRobot's arguments for real-time chunking.
    """
    padded = euler_integrate(velocity, noise, backbone.integration_steps, convention=backbone.flow, **rtc)
    chunk = padded[..., : backbone.spec.action_dim]
    return chunk.clamp(-1, 1) if backbone.clamps_actions else chunk
