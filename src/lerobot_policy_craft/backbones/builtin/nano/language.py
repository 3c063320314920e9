"""nano's language model: the words, the layers through which queries read, and the choice of what to look for."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lerobot_policy_craft.backbones.builtin.nano.cells import CELL_WIDTH
from lerobot_policy_craft.backbones.seam import Spec
from lerobot_policy_craft.backbones.words import PAD_ID

_HEADS = 4
_WINDOW = 3
"""A word, with the one before it and the one after it."""
_FREQUENCY_RATIO = 0.9
"""Between one sinusoid of a word's position and the next."""

_WORD_SCORE_GAIN = 2
_WORD_SCORE_LIMIT = 4
_PADDING_SCORE = -1e4
"""Finite, so that a blank instruction, which is all padding, gives no NaN."""
_LOOKUP_GAIN = 2
"""Small, so that a lookup starts soft. A sharp one locks on to the arm, and nothing else gives it a gradient."""


class Text(nn.Module):
    """Each word with its position and its neighbours, so the "red" of "red cube" is not that of "red plate"."""

    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.scale = width**0.5
        self.embedding = nn.Embedding(vocabulary, width, padding_idx=PAD_ID)
        with torch.no_grad():
            self.embedding.weight /= self.scale
        self.neighbours = nn.Linear(_WINDOW * width, width)
        self.position = nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        """From (text, word) to (text, word, width)."""
        x = (self.embedding(ids) * self.scale).masked_fill((ids == PAD_ID)[..., None], 0)
        with_margins = functional.pad(x, (0, 0, _WINDOW // 2, _WINDOW // 2))
        windows = with_margins.unfold(dimension=1, size=_WINDOW, step=1).flatten(2)
        _, length, width = x.shape
        return self.norm(x + self.neighbours(windows) + self.position(_sinusoids(length, width, x.device)))


def _sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    """(length, width): a code for each position."""
    frequencies = _FREQUENCY_RATIO ** torch.arange(width // 2, device=device)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class QueryLayer(nn.Module):
    """Queries read their own group and its words, then the image cells."""

    def __init__(self, width: int, cell_width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in ("group", "image", "mlp"))
        self.group = _Attention(width, width)
        self.image = _Attention(width, cell_width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, cells: Tensor, words: Tensor, blocked: Tensor) -> Tensor:
        """`x` and the result are (batch, query, width).

        `cells` is (batch, cell, cell_width), and `words` is (batch, word, width).
        `blocked` is (batch, query, query + word), and True where a query may not read.
        """
        group_norm, image_norm, mlp_norm = self.norms
        normed = group_norm(x)
        x = x + self.group(normed, torch.cat([normed.to(words.dtype), words], dim=1), blocked)
        x = x + self.image(image_norm(x), cells)
        return x + self.mlp(mlp_norm(x))


class _Attention(nn.Module):
    """Every head is full width and reads the tokens as they are, so the many tokens need no projection at all."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, _HEADS * token_width)
        self.out = nn.Linear(_HEADS * token_width, width)

    def forward(self, x: Tensor, tokens: Tensor, blocked: Tensor | None = None) -> Tensor:
        """`x` is (batch, query, width), `tokens` (batch, token, token_width) and `blocked` (batch, query, token)."""
        batch, queries, width = x.shape
        heads = self.query(x * width**-0.5).view(batch, queries * _HEADS, -1)
        scores = heads @ tokens.mT
        if blocked is not None:
            scores = scores.masked_fill(blocked.repeat_interleave(_HEADS, dim=1), -torch.inf)
        attended = scores.softmax(dim=-1) @ tokens
        return self.out(attended.view(batch, queries, -1))


class Pointer(nn.Module):
    """The skill queries pick out words, and those words alone say what to look for."""

    def __init__(self, spec: Spec, width: int, lookups: int) -> None:
        super().__init__()
        self.query = nn.Linear(spec.skill_queries * width, width)
        self.looks = nn.Linear(width, spec.cameras * lookups * CELL_WIDTH)

    def forward(self, skill: Tensor, words: Tensor, embeddings: Tensor, is_padding: Tensor) -> Tensor:
        """(row, cameras * lookups * CELL_WIDTH): what each lookup compares the cells with.

        `skill` is (row, skill_queries * width). `words` and `embeddings` are (row, word, width): the first know their
        neighbours and their position, and the second do not. `is_padding` is (row, word).
        """
        match = (self.query(skill)[:, None] * words).float().mean(dim=-1)
        # Through sinh, the choice of a word sharpens slowly at first and quickly later. With the usual scaling, it
        # settles on "and" before any other word has a meaning.
        scores = (_WORD_SCORE_GAIN * match).clamp(-_WORD_SCORE_LIMIT, _WORD_SCORE_LIMIT).sinh()
        weights = scores.masked_fill(is_padding, _PADDING_SCORE).softmax(dim=-1)
        chosen = (weights[..., None] * embeddings).sum(dim=1)
        return _LOOKUP_GAIN * self.looks(functional.normalize(chosen, dim=-1))
