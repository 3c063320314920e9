"""A loosely worded request, with its known things found, its politeness dropped and its clauses in order.

"Before you hit the button, could you pop the ball in the bowl?" becomes "put the thing1 in the thing2 and hit the
thing0". Words that no rule names stay where they are.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.phrasebook import vocabulary as vo
from lerobot_craft.skills.phrasebook.gist import words
from lerobot_craft.skills.phrasebook.names import Names

THING = r"thing\d+"
"""The label that stands for a known thing."""

_MOST_WORDS_IN_A_NAME = 12
_NAMED = rf"(?:the )?{THING}"
_BREAK = rf"(?:{lx.SEQUENCE}|but|[,;:.!?—–-])"
_ONCE = r"(?:after|once|when|as soon as)"
_WITH_A_THING = rf"(?: [^ ,]+)*? {THING}(?: [^ ,]+)*"  # Some words with a thing and no comma among them.

type _Rule = tuple[str, str]
"""A pattern and its replacement, as `re.sub` takes them. The text has a space before each word and one at the end."""

_DROPPING: list[_Rule] = [
    # "1. Grab the ball. 2. Put it in the bowl."
    (rf"(?: step)? \d+(?: [.:])?(?= {lx.VERB} )", " then"),
    (r" step (?:\d+|one|two|three)", " then"),
    (rf" {_ONCE} (?:you're |you are |that's |that is )?(?:done|finished)", " then"),
    (r" (?:after that|after which|with that done|followed by|(?:start|begin|finish|end|wrap up) by)", " then"),
    (r"(?: and| then)+ (?:stop|finish|(?:go|return)(?: back)?(?: to)? (?:home|rest))(?=(?: [.!])? $)", ""),
    (rf" {vo.POLITENESS}", ""),
    (rf" (?:right|straight)(?= (?:{lx.IN}|{lx.ON}|{lx.TO}) )|^ right(?= ,)", ""),
    (rf" {lx.DETERMINER}(?= {THING} )", " the"),
]
_SYNONYMS: list[_Rule] = [
    (rf" {vo.CASUAL_PUT}(?= (?:{_NAMED}|it) {lx.PREPOSITION} )", " put"),
    (rf" {vo.CASUAL_TAKE}", " take"),
    (r" let (?:it go|go of it|go)", " release it"),
    (r" (?:->|→)", " to"),
    # "Give the button a press."
    (rf" a(?: \S+)? ({vo.PRESS})", r" \1"),
    # The destination comes first, and has no preposition.
    (rf" (?:fill|load)(?: up)? ({_NAMED}) with ({_NAMED})", r" put \2 in \1"),
    (rf" ({_NAMED}) (?:should|must|needs to) (?:contain|hold|get|receive) ({_NAMED})", r" put \2 in \1"),
    (rf" ({_NAMED}) is where((?: \S+)*?) ({_NAMED})", r"\2 \3 to \1"),
]
_ORDERING: list[_Rule] = [
    # Punctuation at either end.
    (r"^(?: [,.])*( .+?)(?: [,.!?])* $", r"\1 "),
    # "Once the ball is in the bowl" asks for it to be put there.
    (rf" ({_ONCE} {_NAMED}) (?:is|has been)", r" \1 be"),
    # "After A, B", "before B, A", "B after A" and "A before B" all become "A then B".
    (rf"^ {_ONCE}({_WITH_A_THING}) ,( .+)", r"\1 then\2"),
    (rf"^ before({_WITH_A_THING}) ,( .+)", r"\2 then\1"),
    (rf"^((?:(?! {_BREAK} ) \S+)+)(?: ,)? {_ONCE}({_WITH_A_THING})(?= $)", r"\2 then\1"),
    (rf" before(?=(?: you)? {vo.ANY_VERB} )", " then"),
    # A "first" that leaves the order as it is written.
    (rf"^((?:(?! {THING} ) \S+)*?) first", r"\1"),
    (r" first(?=(?: [,.;]| and)* then )", ""),
    # One "and" between clauses, also where the text has none: "grab the ball put it in the bowl".
    (rf" ({THING}|it|up)(?= {lx.VERB} (?:{_NAMED}|it) )", r" \1 and"),
    (rf"(?: {_BREAK}(?! to ))+", " and"),
    (r"^ and| and(?= $)", ""),
]
_TOPICS: list[_Rule] = [
    # "Find the ball and put it in the bowl" and "the bowl: put the ball in there" name a thing before its clause.
    (rf" (?:(?:go|move|head) {lx.TO}|find|locate|spot|see|look for|reach for|approach)(?= {_NAMED} and )", ""),
    (rf"^ ({_NAMED}) and( .+?) (?:it|there)", r"\2 \1"),
]


@dataclass(frozen=True)
class Request:
    text: str
    """Lower-case words with single spaces between them, and "and" between clauses."""
    things: Mapping[str, str]
    """The phrase that each label in the text stands for."""

    @classmethod
    def of(cls, text: str, names: Names, telling: Collection[str]) -> "Request":
        """`telling` words set trained tasks apart, so they keep their form."""
        labelled, things = _with_labels(words(text), names)
        plain = f" {' '.join(word if word in telling else _base_form(word) for word in labelled)} "
        for pattern, replacement in (*_DROPPING, *_SYNONYMS, *_ORDERING, *_TOPICS):
            plain = re.sub(rf"(?:{pattern})(?= |$)", replacement, plain)
        return cls(plain.strip(), things)


def _with_labels(text: list[str], names: Names) -> tuple[list[str], dict[str, str]]:
    """The words with a label in place of each known thing, and the phrase that each label stands for."""
    labelled = []
    labels: dict[str, str] = {}
    rest = text
    while rest:
        length = _length_of_name(rest, names)
        # In "the blue box", "blue" describes the box. It is not short for "blue pen".
        describes_the_next = length == 1 and re.fullmatch(vo.COLOUR, rest[0]) and _length_of_name(rest[1:], names)
        if length and not describes_the_next:
            labelled.append(labels.setdefault(" ".join(rest[:length]), f"thing{len(labels)}"))
            rest = rest[length:]
        else:
            labelled.append(rest[0])
            rest = rest[1:]
    return labelled, {label: phrase for phrase, label in labels.items()}


def _length_of_name(text: list[str], names: Names) -> int:
    """The number of words in the longest known name that `text` starts with, or 0."""
    if not text or re.fullmatch(lx.DETERMINER, text[0]):
        return 0
    for length in range(min(len(text), _MOST_WORDS_IN_A_NAME), 0, -1):
        if names.operations(" ".join(text[:length])):
            return length
    return 0


def _base_form(word: str) -> str:
    """Such as "put" for "putting", and "place" for "placed". Words that are no known verb stay as they are."""
    stem = re.sub(r"(?:ing|ed|es|s)$", "", word)
    if stem != word:
        undoubled = stem[:-1] if re.search(r"(.)\1$", stem) else stem
        for form in (word, stem, stem + "e", undoubled):
            if re.fullmatch(f"{vo.ANY_VERB}|{vo.NEGATION}", form):
                return form
    return vo.IRREGULAR_VERBS.get(word, word)
