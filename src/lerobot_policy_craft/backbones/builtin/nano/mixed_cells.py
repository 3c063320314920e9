"""The image encoder of a nano with no lookups: `--set lookups=0`, and every policy from release 0.1.0."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lerobot_policy_craft.backbones.builtin.nano.cells import CellConvolutions

_EDGE_COORDINATE = 1.5


class MixedCells(CellConvolutions):
    """Mixes the robot's state into each cell, which can then say where it is relative to the gripper."""

    def __init__(self, width: int, cameras: int, side: int) -> None:
        super().__init__(width)
        axis = torch.linspace(-_EDGE_COORDINATE, _EDGE_COORDINATE, side)
        in_image = functional.pad(torch.cartesian_prod(axis, axis), (0, 1), value=1.0)  # A row, a column and a 1.
        grid = torch.block_diag(*[in_image] * cameras)  # Each camera has channels of its own.
        self.grid = nn.Buffer(grid, persistent=False)
        self.position = nn.Linear(grid.shape[1], width)
        self.mix = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Sequence[Tensor], robot: Tensor) -> Tensor:
        """(batch, cell, width), where `robot` is (batch, 1, width)."""
        x = self.appearance(images)
        position = self.position(self.grid)
        return self.norm(x + position + functional.gelu(self.mix(x) + position + robot))
