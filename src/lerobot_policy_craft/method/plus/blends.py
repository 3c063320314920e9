"""Made-up pictures: two moments blended, of which only the words say which to act on, or an object put in the hand."""

from collections.abc import Sequence

import torch
from torch import Tensor

_GRID = 4
_SHARES = (-0.2, 1.2)  # One image in seven is wholly one moment, and one in seven wholly the other.
_SAME_PIXEL = 30  # Two pixels are alike if no channel differs by more, of 255.
_MOSTLY = 0.5


def blend(own: Tensor, reference: Tensor, generator: torch.Generator) -> Tensor:
    """Mix two batches of (batch, height, width, 3) images from one camera, cell by cell on a 4 by 4 grid."""
    count, height, width, _ = own.shape
    share = torch.empty(count, 1, 1).uniform_(*_SHARES, generator=generator)
    cells = torch.rand(count, _GRID, _GRID, generator=generator) < share
    rows = torch.arange(height) * _GRID // height
    columns = torch.arange(width) * _GRID // width
    mask = cells[:, :, columns.repeat_interleave(3)].index_select(1, rows)
    return torch.where(mask.view(own.shape), own, reference)


def hand_masks(early: Sequence[Tensor], late: Sequence[Tensor], elsewhere: Sequence[Tensor]) -> list[Tensor]:
    """For each camera, the (height, width, 1) pixels that show the fingers and what they hold.

    Each argument has one frame of many episodes: two during an operation, and one from outside it. Those pixels stay
    the same through the operation, and look different outside it. A camera that does not move with the hand has few.
    """

    def alike(first: Tensor, second: Tensor) -> Tensor:
        return (first.short() - second.short()).abs().amax(dim=-1, keepdim=True) <= _SAME_PIXEL

    return [
        (alike(first, second) & ~alike(first, outside)).float().mean(dim=0) > _MOSTLY
        for first, second, outside in zip(early, late, elsewhere, strict=True)
    ]
