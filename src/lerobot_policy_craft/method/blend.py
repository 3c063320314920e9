"""Blended scenes: two moments in one picture, of which only the words say which to act on."""

import torch
from torch import Tensor

_GRID = 4


def blend(own: Tensor, reference: Tensor, generator: torch.Generator) -> Tensor:
    """Mix two batches of (batch, height, width, 3) images from one camera, cell by cell on a 4 by 4 grid.

    Each image draws its share of `own` from U(-0.2, 1.2), so one in seven is wholly `own` and one wholly `reference`.
    """
    count, height, width, _ = own.shape
    share = torch.rand(count, 1, 1, generator=generator) * 1.4 - 0.2
    cells = torch.rand(count, _GRID, _GRID, generator=generator) < share
    rows, columns = (torch.arange(size) * _GRID // size for size in (height, width))
    mask = cells[:, :, columns.repeat_interleave(3)].index_select(1, rows)
    return torch.where(mask.view(own.shape), own, reference)
