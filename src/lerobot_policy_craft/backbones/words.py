"""A word tokenizer built from a dataset's own instructions, for models that start with no download."""

from collections.abc import Iterable, Sequence

import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor

TOKENIZER_FILE = "tokenizer.json"
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\W\p{Han}\p{Hiragana}\p{Katakana}]+"  # Unspaced scripts: one by one.


def word_tokenizer(texts: Iterable[str], special: Sequence[str] = (), known: Sequence[str] = ()) -> Tokenizer:
    """Case and punctuation are ignored, and so is any word that `texts` lack. Id 0 is padding; `known` follow it."""
    normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    splitter = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    words = sorted({word for text in texts for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))})
    ids = {word: number for number, word in enumerate(dict.fromkeys(["<pad>", *known, *special, *words]))}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<pad>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.add_special_tokens(list(special))
    return tokenizer


def unknown_words(tokenizer: Tokenizer, texts: Iterable[str]) -> list[str]:
    """Those that a word tokenizer would ignore. A pretrained tokenizer can spell any."""
    if not isinstance(tokenizer.model, models.WordLevel):
        return []
    return sorted(word_tokenizer(texts).get_vocab().keys() - tokenizer.get_vocab().keys())


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """(row, token) ids padded on the right with 0, and a mask that is True for real tokens."""
    length = max(1, *map(len, rows))
    ids = torch.tensor([[*row, *[0] * (length - len(row))] for row in rows], device=device)
    return ids, torch.arange(length, device=device) < torch.tensor([[len(row)] for row in rows], device=device)
