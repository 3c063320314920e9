"""Changes to what a model reads in training, so that it cannot recall a few dozen demonstrations one by one."""

from dataclasses import dataclass

import torch
from torch import Tensor

_SHIFTS = 8  # Different ones in a batch. Moving groups of images costs far less than moving each.


@dataclass(frozen=True)
class Augmentation:
    image_shift: float = 0.0
    """The most that an image is moved, as a share of its side."""
    state_noise: float = 0.0
    """A standard deviation, in normalised units."""

    def pixels(self, pixels: Tensor, generator: torch.Generator) -> Tensor:
        """(batch, height, width, 3) images, moved up or down and sideways. The uncovered edge stays as it is."""
        if not self.image_shift:
            return pixels
        shifted = pixels.clone()
        for group in range(_SHIFTS):
            rows_to, rows_from = self._shift(pixels.shape[1], generator)
            columns_to, columns_from = self._shift(pixels.shape[2], generator)
            shifted[group::_SHIFTS, rows_to, columns_to] = pixels[group::_SHIFTS, rows_from, columns_from]
        return shifted

    def state(self, state: Tensor, generator: torch.Generator) -> Tensor:
        """(batch, state)"""
        if not self.state_noise:
            return state
        return state + self.state_noise * torch.randn(state.shape, generator=generator)

    def _shift(self, side: int, generator: torch.Generator) -> tuple[slice, slice]:
        """Where the pixels along one side go, and where they come from."""
        most = round(self.image_shift * side)
        shift = int(torch.randint(-most, most + 1, (), generator=generator))
        return slice(max(shift, 0), side + min(shift, 0)), slice(max(-shift, 0), side - max(shift, 0))
