"""From a draw of frame numbers to the tensors of a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from lerobot_policy_craft.backbones.seam import Backbone, Observation
from lerobot_policy_craft.method.blend import blend
from lerobot_policy_craft.method.bridge import Bridge
from lerobot_policy_craft.method.losses import Batch, Bridges
from lerobot_policy_craft.training.stretch import Draw


class FrameSource(Protocol):
    def __getitem__(self, numbers: Sequence[int]) -> list[Tensor]:
        """For each camera, (number, height, width, 3) uint8."""


def to_images(pixels: Tensor, device: torch.device) -> Tensor:
    return pixels.to(device).permute(0, 3, 1, 2).float().div_(255)


@dataclass(frozen=True)
class Batches:
    frames: FrameSource
    state: Tensor
    """(frame, state), normalised like `actions`."""
    actions: Tensor
    backbone: Backbone
    device: torch.device
    bridged: Callable[[Sequence[Bridge]], tuple[Tensor, Tensor]] | None = None
    """The normalised actions of bridges, and the steps of each that count."""

    def assemble(self, draw: Draw, generator: torch.Generator) -> Batch:
        count, blends, chunk = len(draw.rows), len(draw.blended_with), self.backbone.spec.chunk_size
        numbers = [row.frame for row in draw.rows]
        images = []
        for pixels in self.frames[numbers + draw.blended_with]:
            if blends:
                pixels[count - blends : count] = blend(pixels[count:], pixels[count - blends : count], generator)
            images.append(to_images(pixels[:count], self.device))
        bounds = torch.tensor([(row.frame, row.stretch.frames.stop, row.stretch.episode.stop) for row in draw.rows])
        first, stretch_end, episode_end = bounds.split(1, dim=1)
        window = first + torch.arange(chunk)
        bridges = None
        if draw.bridges and self.bridged:
            actions, within = (tensor.to(self.device) for tensor in self.bridged(draw.bridges))
            bridges = Bridges([(bridge.row, bridge.number) for bridge in draw.bridges], actions, within)
        return Batch(
            observation=Observation(images, self.state[first[:, 0]].to(self.device)),
            instructions=[row.instructions for row in draw.rows],
            actions=self.actions[window.minimum(episode_end - 1)].to(self.device),
            valid=(window < episode_end).to(self.device),
            within=(window < stretch_end).to(self.device),
            noise=torch.randn(count, chunk, self.backbone.action_width, generator=generator).to(self.device),
            time=self.backbone.flow_time(torch.rand(count, generator=generator)).to(self.device),
            comparisons=draw.comparisons,
            changing=draw.changing,
            preserving=draw.preserving,
            blends=blends,
            bridges=bridges,
        )
