"""English commands into skills, by rule. Where the rules leave a doubt, the result says so and holds no guess."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.instruction import Instruction, Skill, Span, tidy
from lerobot_craft.skills.phrase import Phrase, Split

MAX_WORDS = 200
_CLAUSE_BREAK = re.compile(rf" (?:(?:and|[,;.!?]|{lx.FILLER}) )*(?:and|then|[,;.!?]) (?:{lx.FILLER} )*(?={lx.VERB} )")
_MANNER = r"(?:carefully|gently|slowly|with (?:the|your) (?:\w+ )?(?:arm|hand|gripper))"
_PUT_PARTICLE = "(?:down|back|away)"
_BARE_SIDE = rf"(?:the )?{lx.SIDE}(?: {lx.SIDE})*"  # Such as "the top left".
_NO_NAME = "(?:this|that|there|here|one|down|up|away|back)"


class _UnsureError(Exception):
    """The rules cannot settle the meaning. The message says why."""


class _Reader:
    """Reads the clauses of one instruction in order, remembering what "it" can mean."""

    def __init__(self, text: str, known: Collection[str]) -> None:
        self.text = text
        self.known = known
        self.skills: list[Skill] = []
        self.mentions: dict[str, list[Span]] = defaultdict(list)

    def read(self) -> None:
        whole = Phrase.of(self.text)
        if not any(word.isalnum() for word in whole.words):
            raise _UnsureError("it is blank")
        if len(whole.words) > MAX_WORDS:
            raise _UnsureError(f"it has more than {MAX_WORDS} words")
        rest = whole.without_start(rf"(?:{lx.COURTESY}|{lx.FILLER}|[,.]|\d+)")
        rest = rest.without_end(f"(?:[,;.!?]|{lx.SIGN_OFF})")
        while breaks := rest.splits(_CLAUSE_BREAK):
            self._read_clause(breaks[0].before)
            rest = breaks[0].after
        self._read_clause(rest)

    def _read_clause(self, clause: Phrase) -> None:
        if beyond := clause.around(lx.BEYOND_SKILLS):
            raise _UnsureError(f"{beyond[0].match!r} asks for more than a fixed sequence of skills")
        verbs = clause.splits(rf"^ {lx.VERB}(?= )")
        if not verbs:
            raise _UnsureError(f"{str(clause)!r} does not start with a verb that the parser knows")
        verb = verbs[0].match
        rest = verbs[0].after.without_end(_MANNER)
        if re.fullmatch(lx.TAKE, verb):
            self._read_take(rest.without_start("up").without_end("up"))
        elif re.fullmatch(lx.PUT, verb):
            self._read_put(rest.without_start(_PUT_PARTICLE))
        else:
            self._read_other(verb, rest)

    def _read_take(self, rest: Phrase) -> None:
        """Read what follows a verb such as "take". "Take the ball to the bowl" is a put."""
        if any(_is_toward(split) and not split.after.matches(f"{_BARE_SIDE}.*") for split in _at_prepositions(rest)):
            self._read_put(rest)
        elif self._is_held(rest):
            self._mention_held(rest)
        else:
            self._add("pick", rest.without_start("(?:out|off)"))

    def _read_put(self, rest: Phrase) -> None:
        """Read what follows a verb such as "put". An object that is not in the hand is picked first."""
        splits = _at_prepositions(rest)
        if splits and self._is_held(splits[0].before):
            self._mention_held(splits[0].before)
            self._add_place(splits[0].after)
            return
        things, destination = self._object_and_destination(rest, splits)
        for thing in _one_or_two(things):
            self._add("pick", thing)
            self._add_place(destination)

    def _read_other(self, verb: str, rest: Phrase) -> None:
        """Read what follows any other verb, leaving out its particles, direction and destination."""
        operation = verb
        if verb in ("turn", "switch") and (particles := rest.splits(r"^ (?:on|off)(?= )| (?:on|off) $")):
            operation = f"{verb}_{particles[0].match}"
            rest = particles[0].before or particles[0].after
        rest = rest.without_start(f"(?:up|down|out|over|off|for|{lx.PREPOSITION})")
        if re.fullmatch(lx.SHOVE, operation):
            rest = rest.without_start("(?:left|right)(?= the )")
            if destinations := list(filter(_is_toward, _at_prepositions(rest))):
                rest = destinations[0].before
        side_is_in_the_name = rest.matches(f".* {_BARE_SIDE}") and rest.around(lx.PREPOSITION)  # "Cup on the left".
        if not side_is_in_the_name:
            rest = rest.without_end(lx.DIRECTION)
        self._add(lx.SYNONYMS.get(operation, operation), rest)

    def _object_and_destination(self, rest: Phrase, splits: list[Split]) -> tuple[Phrase, Phrase]:
        """Choose the preposition that parts the object from its destination."""
        candidates = [split for split in splits if split.before]
        if not candidates:
            directions = rest.splits(r" (?=(?:left|right|forward|backward) $)")
            if directions and directions[0].before:
                return directions[0].before, directions[0].after
            raise _UnsureError(f"{str(rest)!r} names no destination")
        preferences = (
            _leads_to_more_than_a_side,
            _is_not_beside,
            _does_not_lead_to_a_side_of_something,
            _is_toward,
            self._follows_a_known_entity,
            self._leads_to_a_known_entity,
        )
        for is_preferred in preferences:  # The strongest is first. One that no candidate meets is passed over.
            candidates = list(filter(is_preferred, candidates)) or candidates
        if len(candidates) > 1:
            raise _UnsureError(f"in {str(rest)!r} the destination could start at {len(candidates)} places")
        return candidates[0].before, candidates[0].after

    def _follows_a_known_entity(self, split: Split) -> bool:
        return str(split.before.without_start(lx.ARTICLE)) in self.known

    def _leads_to_a_known_entity(self, split: Split) -> bool:
        return str(split.after.without_start(lx.ARTICLE)) in self.known

    @property
    def _last_operation(self) -> str | None:
        return self.skills[-1].operation if self.skills else None

    def _is_held(self, thing: Phrase) -> bool:
        """Whether `thing` is what was just picked: "it", nothing at all, or a shorter name for it."""
        if self._last_operation != "pick":
            return False
        name = thing.without_start(lx.ARTICLE)
        return not thing or thing.matches(lx.PRONOUN) or f" {name} " in f" {self.skills[-1].entity} "

    def _mention_held(self, thing: Phrase) -> None:
        """Note a second naming of what was just picked, which must change whenever the first one does."""
        name = thing.without_start(lx.ARTICLE)
        if name and not name.matches(lx.PRONOUN):
            self.mentions[self.skills[-1].entity].append(name.span)

    def _last_entity(self, operations: Collection[str]) -> str:
        """The entity of the latest skill that has one of these operations."""
        for skill in reversed(self.skills):
            if skill.operation in operations:
                return skill.entity
        raise _UnsureError("it refers to something that it has not named")

    def _add_place(self, destination: Phrase) -> None:
        """With no `destination`, as in "put it inside", the place is what was last opened or filled."""
        if destination:
            self._add("place", destination)
        else:
            self.skills.append(Skill("place", self._last_entity({"open", "place"})))

    def _add(self, operation: str, thing: Phrase) -> None:
        name = thing.without_start(lx.ARTICLE)
        entity = self._referent(operation) if name.matches(lx.PRONOUN) else self._mention(operation, name)
        self.skills.append(Skill(operation, entity))

    def _referent(self, operation: str) -> str:
        """The entity that "it" means in a new step."""
        earlier = {skill.operation for skill in self.skills}
        if operation == "place":  # In "put the pot on it", it is not the pot.
            return self._last_entity(earlier - {"pick"})
        if operation != "close" and self._last_operation == "place":
            raise _UnsureError("'it' could be the object or its destination")
        return self._last_entity(earlier)

    def _mention(self, operation: str, name: Phrase) -> str:
        """Note where the text names an entity, and return the entity."""
        if not name or name.matches(_NO_NAME):
            raise _UnsureError(f"the {operation} step names nothing")
        second_thing = name.around(rf"and (?:\S+ )?{lx.ARTICLE}") and not name.around("between")
        if second_thing or name.around(rf"(?:[,;.!?|]|then|{lx.PRONOUN})"):
            raise _UnsureError(f"{str(name)!r} seems to hold more than one thing")
        start, end = name.span
        entity = tidy(self.text[start:end])
        self.mentions[entity].append(name.span)
        return entity


def _at_prepositions(phrase: Phrase) -> list[Split]:
    """Each way to read `phrase` as object, preposition and destination."""
    splits = []
    for before, preposition, after in phrase.around(lx.PREPOSITION):
        ends_with_a_side = before.matches(f".* the {lx.SIDE}")  # In "the cup at the back", "back" is no particle.
        thing = before if ends_with_a_side else before.without_end(_PUT_PARTICLE)
        splits.append(Split(thing, preposition, after))
    return splits


def _one_or_two(things: Phrase) -> list[Phrase]:
    """The two objects of "both A and B" or of "A and the B", or else the one."""
    says_both = things.words[0] == "both"
    joins = things.without_start("both").around("and" if says_both else "and(?= the )")
    if says_both and not joins:
        raise _UnsureError("'both' does not say which object comes first")
    if joins and not things.around("between"):
        return [joins[0].before, joins[0].after]
    return [things]


def _leads_to_more_than_a_side(split: Split) -> bool:
    """In "the cup on the left in the bowl", "on the left" says which cup."""
    return not split.after.matches(f"{_BARE_SIDE}(?: {lx.PREPOSITION} .*)?")


def _is_not_beside(split: Split) -> bool:
    """In "the cup next to the pot on the plate", "next to the pot" says which cup."""
    return not re.fullmatch(lx.BESIDE, split.match)


def _does_not_lead_to_a_side_of_something(split: Split) -> bool:
    """In "the cup to the left of the pot on the plate", "to the left of the pot" says which cup."""
    return not split.after.matches(f"{_BARE_SIDE} of .*")


def _is_toward(split: Split) -> bool:
    """Words such as "into" and "to" lead to a destination, whereas "in" and "on" may say where the object is."""
    return bool(re.fullmatch(lx.TOWARD, split.match))


def parse(text: str, known: Collection[str] = ()) -> Instruction:
    """The skills of `text`. `known` entities settle a sentence that can be split in more than one way."""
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
