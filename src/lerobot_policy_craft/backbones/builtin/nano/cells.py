"""nano's image encoder, which turns each camera's image into a square grid of cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH_PX = 4
_CELL_STRIDE = 2
CELL_PX = _PATCH_PX * _CELL_STRIDE

APPEARANCE_WIDTH = 27
PLACE_WIDTH = 5
"""A cell's row and column, a parabola of each, and the number of its camera."""
CELL_WIDTH = APPEARANCE_WIDTH + PLACE_WIDTH

_PIXEL_MEAN = 0.45
_PIXEL_GAIN = 6.0
_EDGE_COORDINATE = 2


class CellConvolutions(nn.Module):
    """Two convolutions that give each cell `width` channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.patches = nn.Conv2d(3, width // 2, _PATCH_PX, stride=_PATCH_PX, bias=False)
        self.bias = nn.Parameter(torch.zeros(width // 2))
        self.cells = nn.Conv2d(width // 2, width, kernel_size=3, stride=_CELL_STRIDE, padding=1)
        # With PyTorch's default weights, what a cell shows would be far weaker than where it is.
        nn.init.kaiming_normal_(self.patches.weight)
        nn.init.kaiming_normal_(self.cells.weight)

    def appearance(self, images: Sequence[Tensor]) -> Tensor:
        """From each camera's (batch, 3, height, width) to (batch, cell, width), one camera after another."""
        # Folding the mean and the gain into the convolution normalises the pixels without a pass over them.
        weight = self.patches.weight * _PIXEL_GAIN
        bias = self.bias - _PIXEL_MEAN * weight.sum(dim=(1, 2, 3))
        features = []
        for camera in images:
            pixels = camera.contiguous(memory_format=torch.channels_last)
            patches = functional.gelu(functional.conv2d(pixels, weight, bias, stride=_PATCH_PX))
            grid = self.cells(patches).permute(0, 2, 3, 1)  # (batch, row, column, width)
            features.append(grid.flatten(1, 2))
        return functional.gelu(torch.cat(features, dim=1))


class Cells(CellConvolutions):
    """What each cell shows and where it is, in separate channels, so that a word can match the first alone."""

    def __init__(self, cameras: int, side: int) -> None:
        super().__init__(CELL_WIDTH)
        axis = torch.linspace(-_EDGE_COORDINATE, _EDGE_COORDINATE, side)
        coordinates = torch.cartesian_prod(axis, axis)
        parabolas = 1 - coordinates**2 / 2  # With these, attention can peak inside the image and not only at its edge.
        in_image = torch.cat([coordinates, parabolas], dim=1)
        places = torch.cat([functional.pad(in_image, (0, 1), value=camera) for camera in range(cameras)])
        self.places = nn.Buffer(functional.pad(places, (APPEARANCE_WIDTH, 0)), persistent=False)
        # The convolutions fill every channel, and those of the place are then cleared.
        self.appearance_mask = nn.Buffer((torch.arange(CELL_WIDTH) < APPEARANCE_WIDTH).float(), persistent=False)

    def forward(self, images: Sequence[Tensor], robot: Tensor) -> Tensor:
        """(batch, cell, CELL_WIDTH). Only `MixedCells` uses `robot`."""
        x = self.appearance(images)
        return x * self.appearance_mask.to(x.dtype) + self.places.to(x.dtype)
