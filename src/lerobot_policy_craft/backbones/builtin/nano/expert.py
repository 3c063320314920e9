"""nano's action expert."""

import torch
from torch import Tensor, nn

from lerobot_policy_craft.backbones.builtin.nano.cells import APPEARANCE_WIDTH, CELL_WIDTH
from lerobot_policy_craft.backbones.seam import Representation, Spec

# The gains on the channels of a cell that was found. Unless its place outweighs its appearance, the expert never
# comes to rely on the lookups, and no word is tied to an appearance.
_APPEARANCE_GAIN = 0.2
_COORDINATE_GAIN = 3.0
_PARABOLA_GAIN = 1.0
_CAMERA_GAIN = 0.0

_MATCH_THRESHOLD = 2
"""The score at which a cell counts as half a match."""


class Expert(nn.Module):
    """An MLP. With lookups it is also told, for each camera, where the cells are that the skill is looking for."""

    def __init__(self, spec: Spec, width: int, expert_width: int, lookups: int, side: int) -> None:
        super().__init__()
        chunk_width = spec.chunk_size * spec.action_dim
        time_width = 1
        self.context = nn.Linear(spec.state_queries * width + spec.state_dim + chunk_width + time_width, expert_width)
        self.skill = nn.Linear(spec.skill_queries * width, expert_width, bias=False)
        found_width = spec.cameras * lookups * (CELL_WIDTH + side**2)
        self.found = nn.Linear(found_width, expert_width, bias=False) if lookups else None
        place_gains = [_COORDINATE_GAIN, _COORDINATE_GAIN, _PARABOLA_GAIN, _PARABOLA_GAIN, _CAMERA_GAIN]
        self.gains = nn.Buffer(torch.tensor([_APPEARANCE_GAIN] * APPEARANCE_WIDTH + place_gains), persistent=False)
        self.mlp = nn.Sequential(
            nn.GELU(),
            nn.Linear(expert_width, expert_width),
            nn.GELU(),
            nn.Linear(expert_width, expert_width),
            nn.GELU(),
            nn.Linear(expert_width, chunk_width),
        )

    def forward(self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation) -> Tensor:
        """The clean chunk, (variant, batch, chunk, action_dim). The arguments are those of `Backbone.predict`."""
        context = self.context(torch.cat([state["queries"], state["robot"], noisy.flatten(1), time[:, None]], dim=1))
        x = context + self.skill(skill["queries"]).unflatten(0, (-1, len(noisy)))
        if self.found:
            x = x + self.found(self._look_up(skill["wanted"], state["cells"]))
        return self.mlp(x).unflatten(-1, noisy.shape[1:])

    def _look_up(self, wanted: Tensor, cells: Tensor) -> Tensor:
        """(variant, batch, feature): for each lookup, the mean of the matching cells and a map of the matches."""
        batch, cameras, _, cell_width = cells.shape
        variants = len(wanted) // batch
        by_variant = wanted.view(variants, batch, cameras, -1, cell_width)
        # All variants read a sample's cells in one product.
        by_sample = by_variant.movedim(0, 2).flatten(2, 3)  # (batch, camera, variant * lookup, cell_width)
        scores = by_sample @ cells.mT
        means = scores.softmax(dim=-1) @ cells
        weighted_means = means * self.gains.to(means.dtype)
        maps = (scores - _MATCH_THRESHOLD).sigmoid()
        found = torch.cat([weighted_means, maps], dim=-1)
        return found.unflatten(2, (variants, -1)).movedim(2, 0).flatten(2)
