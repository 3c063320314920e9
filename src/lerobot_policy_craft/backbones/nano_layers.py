"""The parts of nano."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lerobot_policy_craft.backbones.seam import Representation, Spec

PAD = 0
HEADS = 4
CELL_PX = 8
_PIXEL_MEAN, _PIXEL_GAIN = 0.45, 6.0
_LOOKS, _PLACE = 27, 5


class _Convolutions(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.patches = nn.Conv2d(3, width // 2, 4, stride=4, bias=False)
        self.bias = nn.Parameter(torch.zeros(width // 2))
        self.cells = nn.Conv2d(width // 2, width, 3, stride=2, padding=1)
        for convolution in (self.patches, self.cells):  # PyTorch's default would leave the pixels drowned by position.
            nn.init.kaiming_normal_(convolution.weight)

    def looks(self, images: Sequence[Tensor]) -> Tensor:
        """(batch, cell, width), one camera after another."""
        weight = self.patches.weight * _PIXEL_GAIN  # Centres and scales the pixels without a pass over them.
        bias = self.bias - _PIXEL_MEAN * weight.sum(dim=(1, 2, 3))
        features = []
        for camera in images:
            x = functional.conv2d(camera.contiguous(memory_format=torch.channels_last), weight, bias, stride=4)
            features.append(self.cells(functional.gelu(x)).permute(0, 2, 3, 1).flatten(1, 2))
        return functional.gelu(torch.cat(features, dim=1))


class Cells(_Convolutions):
    """How each cell looks and where it is, in separate channels, so that a word can match the one and not the other."""

    def __init__(self, cameras: int, side: int) -> None:
        super().__init__(_LOOKS + _PLACE)
        axis = torch.linspace(-2, 2, side)
        grid = torch.cartesian_prod(axis, axis)
        grid = torch.cat([grid, 1 - grid**2 / 2], dim=1)  # With the squares, attention can settle inside the image.
        places = torch.cat([functional.pad(grid, (0, 1), value=camera) for camera in range(cameras)])
        self.places = nn.Buffer(functional.pad(places, (_LOOKS, 0)), persistent=False)
        self.is_look = nn.Buffer((torch.arange(self.width) < _LOOKS).float(), persistent=False)

    def forward(self, images: Sequence[Tensor], robot: Tensor) -> Tensor:
        x = self.looks(images)
        return x * self.is_look.to(x.dtype) + self.places.to(x.dtype)


class MixedCells(_Convolutions):
    """For a model with no lookups. Mixing in the robot's state lets a cell say where it is relative to the gripper."""

    def __init__(self, width: int, cameras: int, side: int) -> None:
        super().__init__(width)
        axis = torch.linspace(-1.5, 1.5, side)
        grid = functional.pad(torch.cartesian_prod(axis, axis), (0, 1), value=1.0)
        self.grid = nn.Buffer(torch.block_diag(*[grid] * cameras), persistent=False)
        self.position = nn.Linear(3 * cameras, width)
        self.mix = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Sequence[Tensor], robot: Tensor) -> Tensor:
        x, position = self.looks(images), self.position(self.grid)
        return self.norm(x + position + functional.gelu(self.mix(x) + position + robot))


class Text(nn.Module):
    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.scale = width**0.5
        self.embedding = nn.Embedding(vocabulary, width, padding_idx=PAD)
        with torch.no_grad():
            self.embedding.weight /= self.scale
        self.neighbours = nn.Linear(3 * width, width)
        self.position = nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        """(text, word, width). A word sees the words beside it: the "red" of "red cube" is not that of "red plate"."""
        x = self.embedding(ids) * self.scale * (ids != PAD)[..., None]
        window = functional.pad(x, (0, 0, 1, 1)).unfold(1, 3, 1).flatten(2)
        rates = 0.9 ** torch.arange(x.shape[2] // 2, device=ids.device)
        angles = torch.arange(ids.shape[1], device=ids.device)[:, None] * rates
        return self.norm(x + self.neighbours(window) + self.position(torch.cat([angles.sin(), angles.cos()], dim=1)))


class QueryLayer(nn.Module):
    """Queries read their own group and its words, then the image cells."""

    def __init__(self, width: int, cell_width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.group, self.image = _Attention(width, width), _Attention(width, cell_width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, cells: Tensor, words: Tensor, hidden: Tensor) -> Tensor:
        normed = self.norms[0](x)
        x = x + self.group(normed, torch.cat([normed.to(words.dtype), words], dim=1), hidden)
        x = x + self.image(self.norms[1](x), cells)
        return x + self.mlp(self.norms[2](x))


class _Attention(nn.Module):
    """Every head is full width and reads the tokens as they are, so the many tokens need no projection at all."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.query, self.out = nn.Linear(width, HEADS * token_width), nn.Linear(HEADS * token_width, width)

    def forward(self, x: Tensor, tokens: Tensor, hidden: Tensor | None = None) -> Tensor:
        batch, count, width = x.shape
        scores = self.query(x * width**-0.5).view(batch, count * HEADS, -1) @ tokens.mT
        if hidden is not None:
            scores = scores.masked_fill(hidden, -torch.inf)
        return self.out((scores.softmax(dim=-1) @ tokens).view(batch, count, -1))


class Pointer(nn.Module):
    """The skill queries pick out words, and those words alone say what to look for."""

    def __init__(self, spec: Spec, width: int, lookups: int) -> None:
        super().__init__()
        self.query = nn.Linear(spec.skill_queries * width, width)
        self.looks = nn.Linear(width, spec.cameras * lookups * (_LOOKS + _PLACE))

    def forward(self, skill: Tensor, words: Tensor, meanings: Tensor, padding: Tensor) -> Tensor:
        """`words` know their neighbours and their place in the text; `meanings` know neither."""
        # Slow to start and quick later. Scaled as usual, it settles on "and" before any other word means something.
        scores = (2 * (self.query(skill)[:, None] * words).float().mean(dim=-1)).clamp(-4, 4).sinh()
        named = (scores.masked_fill(padding, -1e4).softmax(dim=-1)[..., None] * meanings).sum(dim=1)
        # It has to start soft: sharp attention locks on to the arm, and then gets no gradient from anything else.
        return 2 * self.looks(functional.normalize(named, dim=-1))


class Expert(nn.Module):
    """An MLP. With lookups it is also told, for each camera, where the cells are that the skill is looking for."""

    def __init__(self, spec: Spec, width: int, hidden: int, lookups: int, side: int) -> None:
        super().__init__()
        chunk = spec.chunk_size * spec.action_dim
        self.context = nn.Linear(spec.state_queries * width + spec.state_dim + chunk + 1, hidden)
        self.skill = nn.Linear(spec.skill_queries * width, hidden, bias=False)
        found = spec.cameras * lookups * (_LOOKS + _PLACE + side**2)
        self.found = nn.Linear(found, hidden, bias=False) if lookups else None
        # Where a thing is has to be heard above how it looks, or no word is ever tied to a look.
        self.emphasis = nn.Buffer(torch.tensor([0.2] * _LOOKS + [3, 3, 1, 1, 0]), persistent=False)
        self.mlp = nn.Sequential(
            *(nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU()),
            nn.Linear(hidden, chunk),
        )

    def forward(self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation) -> Tensor:
        context = self.context(torch.cat([state["queries"], state["robot"], noisy.flatten(1), time[:, None]], dim=1))
        x = context + self.skill(skill["queries"]).unflatten(0, (-1, len(noisy)))
        if self.found:
            x = x + self.found(self._look_up(skill["wanted"], state["cells"]))
        return self.mlp(x).unflatten(-1, noisy.shape[1:])

    def _look_up(self, wanted: Tensor, cells: Tensor) -> Tensor:
        """(variant, batch, feature): the mean of the matching cells, and a map of how well each matches."""
        batch, cameras, _, width = cells.shape
        variants = len(wanted) // batch
        scores = wanted.view(variants, batch, cameras, -1, width).permute(1, 2, 0, 3, 4).flatten(2, 3) @ cells.mT
        means = scores.softmax(dim=-1) @ cells
        found = torch.cat([means * self.emphasis.to(means.dtype), (scores - 2).sigmoid()], dim=-1)
        return found.unflatten(2, (variants, -1)).permute(2, 0, 1, 3, 4).flatten(2)
