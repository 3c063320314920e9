"""A word tokenizer built from a dataset's own instructions, for models that start with no download."""

from collections.abc import Iterable, Sequence

import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor

TOKENIZER_FILE = "tokenizer.json"
PAD = "<pad>"
PAD_ID = 0

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = rf"[{_UNSPACED_SCRIPTS}]|[^\W{_UNSPACED_SCRIPTS}]+"
"""One character of a script that is written without spaces, or a run of any other letters and digits."""


def word_tokenizer(texts: Iterable[str], special: Sequence[str] = (), known: Sequence[str] = ()) -> Tokenizer:
    """A tokenizer that ignores case and punctuation, and reads any word that `texts` lack as padding.

    The ids go to padding, the `known` words of an earlier tokenizer, the `special` tokens and the new words, in turn.
    """
    normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    splitter = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    words: set[str] = set()
    for text in texts:
        words.update(word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text)))
    vocabulary = dict.fromkeys([PAD, *known, *special, *sorted(words)])
    ids = {word: number for number, word in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=PAD))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = splitter
    tokenizer.add_special_tokens(list(special))
    return tokenizer


def unknown_words(tokenizer: Tokenizer, texts: Iterable[str]) -> list[str]:
    """The words of `texts` that a word tokenizer would ignore. A pretrained tokenizer can spell any word."""
    if not isinstance(tokenizer.model, models.WordLevel):
        return []
    return sorted(word_tokenizer(texts).get_vocab().keys() - tokenizer.get_vocab().keys())


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """(row, token) ids padded on the right, and a (row, token) mask that is True for real tokens."""
    lengths = [len(row) for row in rows]
    width = max(1, *lengths)
    ids = torch.tensor([list(row) + [PAD_ID] * (width - len(row)) for row in rows], device=device)
    real = torch.arange(width, device=device) < torch.tensor(lengths, device=device)[:, None]
    return ids, real
