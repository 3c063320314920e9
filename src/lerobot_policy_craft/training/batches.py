"""From a draw of frame numbers to the tensors of a batch."""

from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from torch import Tensor

from lerobot_craft.corpus.timeline import Timeline
from lerobot_craft.data.dataset import ACTION, STATE
from lerobot_policy_craft.backbones.seam import Backbone, Observation
from lerobot_policy_craft.method.batch import Batch, Lesson
from lerobot_policy_craft.method.draw import Draw
from lerobot_policy_craft.method.extension import Additions, Extension, FrameSource, Targets
from lerobot_policy_craft.relative import RelativeActions
from lerobot_policy_craft.training.augmentation import Augmentation
from lerobot_policy_craft.training.normalisation import Normaliser

SEED_BITS = 63  # The most that a PyTorch generator takes as a signed integer.


def to_images(pixels: Tensor, device: torch.device) -> Tensor:
    """From (batch, height, width, 3) uint8 to (batch, 3, height, width) from 0 to 1."""
    return pixels.to(device).permute(0, 3, 1, 2).float().div_(255)


@dataclass(frozen=True)
class Batches:
    frames: FrameSource
    state: np.ndarray
    """(frame, state), in the dataset's units."""
    timeline: Timeline
    normalise: Normaliser
    backbone: Backbone
    device: torch.device
    relative: RelativeActions | None = None
    augmentation: Augmentation = Augmentation()

    def assemble(self, draw: Draw, rng: Random, extension: Extension | None = None) -> Batch:
        chunk = self.backbone.spec.chunk_size
        numbers = [row.frame for row in draw.rows]
        pixels = self.frames[numbers]
        added = extension.add(draw, pixels, self.frames, rng) if extension else Additions()

        generator = torch.Generator().manual_seed(rng.getrandbits(SEED_BITS))
        cameras = [torch.cat(groups) for groups in zip(pixels, *added.pixels, strict=True)]
        images = [to_images(self.augmentation.pixels(camera, generator), self.device) for camera in cameras]
        state = self.normalise(STATE, np.concatenate([self.state[numbers], *added.states]))
        window, valid = self.timeline.chunks(numbers, chunk)
        within = valid & (window < [[row.stretch.span.stop] for row in draw.rows])
        return Batch(
            observation=Observation(images, self.augmentation.state(state, generator).to(self.device)),
            instructions=[row.instructions for row in draw.rows] + [[text] for text in added.instructions],
            actions=self._chunks(self.timeline.actions[window], state[: len(numbers)]),
            valid=self._mask(valid),
            within=self._mask(within),
            noise=torch.randn(len(state), chunk, self.backbone.action_width, generator=generator).to(self.device),
            time=self.backbone.flow_time(torch.rand(len(state), generator=generator)).to(self.device),
            comparisons=draw.comparisons,
            changing=draw.changing,
            preserving=draw.preserving,
            lessons=[self._lesson(term, targets, state) for term, targets in added.targets.items()],
        )

    def _lesson(self, term: str, targets: Targets, state: Tensor) -> Lesson:
        rows = [row for row, _ in targets.sources]
        return Lesson(term, targets.sources, self._chunks(targets.actions, state[rows]), self._mask(targets.counts))

    def _chunks(self, actions: np.ndarray, state: Tensor) -> Tensor:
        """From the dataset's units to the model's."""
        chunks = self.normalise(ACTION, actions)
        return (self.relative.offsets(chunks, state) if self.relative else chunks).to(self.device)

    def _mask(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)
