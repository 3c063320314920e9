"""English commands into skills, by rule. Where the rules leave a doubt, the result says so and holds no guess."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.instruction import Instruction, Skill, Span, tidy

MAX_WORDS = 200
_WORD = re.compile(r"[\w\u0300-\u036f]+(?:[-'’./]\w+)*|[,;.!?|]")
_BREAK = re.compile(rf" (?:(?:and|[,;.!?]|{lx.FILLER}) )*(?:and|then|[,;.!?]) (?:{lx.FILLER} )*(?={lx.VERB} )")


class _UnsureError(Exception):
    pass


@dataclass(frozen=True)
class _Phrase:
    """A run of lower-case words, and where each stands in the original text."""

    words: tuple[str, ...]
    spans: tuple[Span, ...]

    def __str__(self) -> str:
        return " ".join(self.words)

    def __bool__(self) -> bool:
        return bool(self.words)

    def splits(self, pattern: str | re.Pattern[str]) -> list[tuple["_Phrase", str, "_Phrase"]]:
        """Before, match and after, for each match. The text has a space at each end and a match starts with one."""
        padded = f" {self} "
        found = []
        for match in re.finditer(pattern, padded):
            start = padded.count(" ", 0, match.start())
            end = start + len(match[0].split())
            before, after = (_Phrase(self.words[part], self.spans[part]) for part in (slice(start), slice(end, None)))
            found.append((before, match[0].strip(), after))
        return found

    def around(self, words: str) -> list[tuple["_Phrase", str, "_Phrase"]]:
        return self.splits(rf" {words}(?= )")

    def is_(self, words: str) -> bool:
        return re.fullmatch(words, str(self)) is not None

    def without_start(self, words: str) -> "_Phrase":
        return next((after for _, _, after in self.splits(rf"^(?: {words}(?= ))+")), self)

    def without_end(self, words: str) -> "_Phrase":
        return next((before for before, _, _ in self.splits(rf"(?: {words})+ $")), self)


class _Reader:
    """Reads the clauses of one instruction in order, remembering what "it" can mean."""

    def __init__(self, text: str, known: Collection[str]) -> None:
        self.text, self.known = text, known
        self.skills: list[Skill] = []
        self.mentions: dict[str, list[Span]] = defaultdict(list)

    def read(self) -> None:
        matches = list(_WORD.finditer(self.text))
        if not any(m[0].isalnum() for m in matches):
            raise _UnsureError("it is blank")
        if len(matches) > MAX_WORDS:
            raise _UnsureError(f"it has more than {MAX_WORDS} words")
        rest = _Phrase(tuple(m[0].lower() for m in matches), tuple(m.span() for m in matches))
        rest = rest.without_start(rf"(?:{lx.COURTESY}|{lx.FILLER}|[,.]|\d+)")
        rest = rest.without_end(f"(?:[,;.!?]|{lx.SIGN_OFF})")
        while breaks := rest.splits(_BREAK):
            clause, _, rest = breaks[0]
            self._clause(clause)
        self._clause(rest)

    def _clause(self, clause: _Phrase) -> None:
        if found := clause.around(lx.BEYOND_SKILLS):
            raise _UnsureError(f"{found[0][1]!r} asks for more than a fixed sequence of skills")
        if not (found := clause.splits(rf"^ {lx.VERB}(?= )")):
            raise _UnsureError(f"{str(clause)!r} does not start with a verb that the parser knows")
        _, verb, rest = found[0]
        rest = rest.without_end(r"(?:carefully|gently|slowly|with (?:the|your) (?:\w+ )?(?:arm|hand|gripper))")
        if re.fullmatch(lx.TAKE, verb):
            self._take(rest.without_start("up").without_end("up"))
        elif re.fullmatch(lx.PUT, verb):
            self._put(rest.without_start("(?:down|back|away)"))
        else:
            self._act(verb, rest)

    @property
    def _holding(self) -> bool:
        return bool(self.skills) and self.skills[-1].operation == "pick"

    def _is_held(self, thing: _Phrase) -> bool:
        """Whether `thing` is what was just picked: "it", nothing at all, or a shorter name for it."""
        name = str(thing.without_start(lx.ARTICLE))
        return self._holding and (not thing or thing.is_(lx.PRONOUN) or f" {name} " in f" {self.skills[-1].entity} ")

    def _mention_held(self, thing: _Phrase) -> None:
        """Note a second naming of what was just picked, which must change whenever the first one does."""
        name = thing.without_start(lx.ARTICLE)
        if name and not name.is_(lx.PRONOUN):
            self.mentions[self.skills[-1].entity].append((name.spans[0][0], name.spans[-1][1]))

    def _take(self, rest: _Phrase) -> None:
        if any(re.fullmatch(lx.TOWARD, word) and not after.is_(_BARE_SIDE + ".*") for _, word, after in _places(rest)):
            self._put(rest)
        elif self._is_held(rest):
            self._mention_held(rest)
        else:
            self._add("pick", rest.without_start("(?:out|off)"))

    def _put(self, rest: _Phrase) -> None:
        places = _places(rest)
        if places and self._is_held(places[0][0]):
            self._mention_held(places[0][0])
            self._add("place", places[0][2] or self._last("open", "place"))
            return
        thing, target = self._split(rest, places)
        things = [thing]
        if found := thing.without_start("both").around("and" if thing.words[0] == "both" else "and(?= the )"):
            if not thing.around("between"):
                things = [found[0][0], found[0][2]]
        elif thing.words[0] == "both":
            raise _UnsureError("'both' does not say which object comes first")
        for thing in things:
            self._add("pick", thing)
            self._add("place", target or self._last("open", "place"))

    def _split(self, rest: _Phrase, places: list[tuple[_Phrase, str, _Phrase]]) -> tuple[_Phrase, _Phrase]:
        """Choose the preposition that parts the object from its destination."""
        places = [place for place in places if place[0]]
        if not places:
            if (found := rest.splits(r" (?=(?:left|right|forward|backward) $)")) and found[0][0]:
                return found[0][0], found[0][2]
            raise _UnsureError(f"{str(rest)!r} names no destination")
        for prefer in (
            lambda _, __, after: not after.is_(_BARE_SIDE + f"(?: {lx.PREPOSITION} .*)?"),
            lambda _, word, __: not re.fullmatch(lx.BESIDE, word),
            lambda _, __, after: not after.is_(_BARE_SIDE + " of .*"),
            lambda _, word, __: re.fullmatch(lx.TOWARD, word),
            lambda before, _, __: str(before.without_start(lx.ARTICLE)) in self.known,
            lambda _, __, after: str(after.without_start(lx.ARTICLE)) in self.known,
        ):
            places = [place for place in places if prefer(*place)] or places
        if len(places) > 1:
            raise _UnsureError(f"in {str(rest)!r} the destination could start at {len(places)} places")
        return places[0][0], places[0][2]

    def _act(self, verb: str, rest: _Phrase) -> None:
        if verb in ("turn", "switch") and (found := rest.splits(r"^ (?:on|off)(?= )| (?:on|off) $")):
            before, particle, after = found[0]
            verb, rest = f"{verb}_{particle}", before or after
        rest = rest.without_start(f"(?:up|down|out|over|off|for|{lx.PREPOSITION})")
        if re.fullmatch(lx.SHOVE, verb):
            rest = rest.without_start("(?:left|right)(?= the )")
            ends = [before for before, word, _ in _places(rest) if re.fullmatch(lx.TOWARD, word)]
            rest = (ends or [rest])[0]
        if not rest.is_(f".* {_BARE_SIDE}") or not rest.around(lx.PREPOSITION):
            rest = rest.without_end(lx.DIRECTION)
        self._add(lx.SYNONYMS.get(verb, verb), rest)

    def _last(self, *operations: str) -> str:
        for skill in reversed(self.skills):
            if not operations or skill.operation in operations:
                return skill.entity
        raise _UnsureError("it refers to something that it has not named")

    def _add(self, operation: str, entity: _Phrase | str) -> None:
        if isinstance(entity, _Phrase):
            entity = self._entity(operation, entity.without_start(lx.ARTICLE))
        self.skills.append(Skill(operation, entity))

    def _entity(self, operation: str, phrase: _Phrase) -> str:
        if phrase.is_(lx.PRONOUN):
            if operation == "place":  # "Put the pot on it": not the pot.
                return self._last(*{s.operation for s in self.skills} - {"pick"} or {"place"})
            if operation != "close" and self.skills and self.skills[-1].operation == "place":
                raise _UnsureError("'it' could be the object or its destination")
            return self._last()
        if not phrase or phrase.is_("(?:this|that|there|here|one|down|up|away|back)"):
            raise _UnsureError(f"the {operation} step names nothing")
        second_thing = phrase.around(rf"and (?:\S+ )?{lx.ARTICLE}") and not phrase.around("between")
        if second_thing or phrase.around(rf"(?:[,;.!?|]|then|{lx.PRONOUN})"):
            raise _UnsureError(f"{str(phrase)!r} seems to hold more than one thing")
        start, end = phrase.spans[0][0], phrase.spans[-1][1]
        name = tidy(self.text[start:end])
        self.mentions[name].append((start, end))
        return name


_BARE_SIDE = rf"(?:the )?{lx.SIDE}(?: {lx.SIDE})*"


def _places(phrase: _Phrase) -> list[tuple[_Phrase, str, _Phrase]]:
    """Each way to read `phrase` as object, preposition and destination."""
    return [
        (before if before.is_(f".* the {lx.SIDE}") else before.without_end("(?:down|back|away)"), word, after)
        for before, word, after in phrase.around(lx.PREPOSITION)
    ]


def parse(text: str, known: Collection[str] = ()) -> Instruction:
    """`known` entities settle a sentence that can be split in more than one way."""
    reader = _Reader(text, known)
    try:
        reader.read()
    except _UnsureError as doubt:
        return Instruction(text, doubt=str(doubt))
    return Instruction(text, tuple(reader.skills), {name: tuple(spans) for name, spans in reader.mentions.items()})


def parse_all(texts: Iterable[str]) -> dict[str, Instruction]:
    """Parse a dataset's instructions together, so that the clear ones help with the rest."""
    first = {text: parse(text) for text in dict.fromkeys(texts)}
    known = {skill.entity for instruction in first.values() for skill in instruction.skills}
    return {text: found if found.skills else parse(text, known) for text, found in first.items()}
