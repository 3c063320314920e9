"""An instruction, the skills that it names, and the same words around other entities."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Skill(NamedTuple):
    operation: str
    entity: str


type Task = tuple[Skill, ...]
"""Skills in execution order. Paraphrases are different instructions for one task."""

type Span = tuple[int, int]
"""The start and the end of some characters in a text."""

_SPACED_LETTER = "[0-9A-Za-zÀ-ӿ]"  # Digits, and the scripts from Latin to Cyrillic, which put spaces between words.


def tidy(text: str) -> str:
    """Lower case, single spaces, and no punctuation at either end."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split()).strip(" .,;:!?。！")


def describe(task: Task) -> str:
    return " → ".join(f"{operation} {entity}" for operation, entity in task)


def find(phrase: str, text: str) -> list[Span]:
    """Where `text` holds `phrase`, whatever its case and spacing. Scripts with spaces match whole words only."""
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    whole_words = rf"(?<!{_SPACED_LETTER}){pattern}(?!{_SPACED_LETTER})"
    return [match.span() for match in re.finditer(whole_words, text, re.IGNORECASE)]


@dataclass(frozen=True)
class Instruction:
    text: str
    skills: Task = ()
    """Empty if the text could not be split; `doubt` then says why."""
    mentions: Mapping[str, tuple[Span, ...]] = field(default_factory=dict, compare=False)
    """Where the text names each entity. A pronoun is no mention: it follows what it refers to."""
    doubt: str = ""

    def spelled(self) -> list[tuple[Span, str]]:
        """Every mention with its entity, in the order of the text."""
        return sorted((span, entity) for entity, spans in self.mentions.items() for span in spans)

    def gaps(self) -> list[str]:
        """The text before, between and after the mentions."""
        spans = [span for span, _ in self.spelled()]
        starts = [0, *(end for _, end in spans)]
        ends = [*(start for start, _ in spans), len(self.text)]
        return [self.text[start:end] for start, end in zip(starts, ends, strict=True)]

    def filled(self, task: Task) -> "Instruction":
        """This wording as an instruction for `task`, with every entity under the name that `task` gives it."""
        names = {old.entity: new.entity for old, new in zip(self.skills, task, strict=True)}
        mentions: dict[str, tuple[Span, ...]] = dict.fromkeys(names.values(), ())
        text, *later_gaps = self.gaps()
        for (_, entity), gap in zip(self.spelled(), later_gaps, strict=True):
            name = names[entity]
            mentions[name] += ((len(text), len(text) + len(name)),)
            text += name + gap
        return Instruction(text, task, mentions)

    def reworded(self, task: Task) -> str:
        """This text, with each entity replaced by the one that `task` has in its place."""
        edits: dict[Span, str] = {}
        for old, new in zip(self.skills, task, strict=True):
            if old != new:
                edits |= dict.fromkeys(self.mentions[old.entity], new.entity)
        text = self.text
        for (start, end), entity in sorted(edits.items(), reverse=True):  # From the end, so that spans stay true.
            text = text[:start] + entity + text[end:]
        return text
