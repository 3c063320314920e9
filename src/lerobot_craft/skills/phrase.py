"""A run of words that can be searched with the lexicon's patterns, and still knows its place in the text."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from lerobot_craft.skills.instruction import Span

_WORD = re.compile(r"[\w\u0300-\u036f]+(?:[-'’./]\w+)*|[,;.!?|]")


class Split(NamedTuple):
    """A phrase, cut around one match of a pattern."""

    before: "Phrase"
    match: str
    after: "Phrase"


@dataclass(frozen=True)
class Phrase:
    """Lower-case words and punctuation marks, and where each stands in the original text."""

    words: tuple[str, ...]
    spans: tuple[Span, ...]

    @classmethod
    def of(cls, text: str) -> "Phrase":
        matches = list(_WORD.finditer(text))
        return cls(tuple(match[0].lower() for match in matches), tuple(match.span() for match in matches))

    def __str__(self) -> str:
        return " ".join(self.words)

    def __bool__(self) -> bool:
        return bool(self.words)

    def __getitem__(self, part: slice) -> "Phrase":
        return Phrase(self.words[part], self.spans[part])

    @property
    def span(self) -> Span:
        """From the start of the first word to the end of the last."""
        start, _ = self.spans[0]
        _, end = self.spans[-1]
        return start, end

    def splits(self, pattern: str | re.Pattern[str]) -> list[Split]:
        """A split at each match. The pattern sees a space at each end of the phrase, and must start with a space."""
        padded = f" {self} "
        found = []
        for match in re.finditer(pattern, padded):
            start = padded.count(" ", 0, match.start())
            end = start + len(match[0].split())
            found.append(Split(self[:start], match[0].strip(), self[end:]))
        return found

    def around(self, words: str) -> list[Split]:
        """A split wherever whole words match the pattern `words`."""
        return self.splits(rf" {words}(?= )")

    def matches(self, words: str) -> bool:
        return re.fullmatch(words, str(self)) is not None

    def without_start(self, words: str) -> "Phrase":
        found = self.splits(rf"^(?: {words}(?= ))+")
        return found[0].after if found else self

    def without_end(self, words: str) -> "Phrase":
        found = self.splits(rf"(?: {words})+ $")
        return found[0].before if found else self
