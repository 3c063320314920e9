"""The skills that a request asks for, from what was demonstrated on each of its things.

A thing after a preposition is a destination. Any other gets the demonstrated operation that its clause's verbs can
mean. Every known verb and particle must fit the result. Other words are not looked at here: see `doubts`.
"""

import re
from dataclasses import dataclass, field

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.instruction import Skill, Task
from lerobot_craft.skills.phrasebook import vocabulary as vo
from lerobot_craft.skills.phrasebook.gist import TO, relation_of
from lerobot_craft.skills.phrasebook.names import Names
from lerobot_craft.skills.phrasebook.request import Request

_TERM = re.compile(rf"{lx.PREPOSITION}(?!\S)|\S+")
_ACTION_WORD = rf"{vo.ANY_VERB}|{vo.PARTICLE}|(?!to$){lx.PREPOSITION}"  # A "to" before no thing is an infinitive's.
_CARRY = f"{lx.TAKE}|{lx.PUT}"
_TAKING = f"{lx.TAKE}|up"
_PUTTING = f"{_CARRY}|up|down|back|away|over|across"
_HOVERING = ("over", "above")


class _MisfitError(Exception):
    """The request is no sequence of demonstrated skills, or could be more than one."""


@dataclass
class _Clause:
    """Things are given by their phrases."""

    objects: list[str] = field(default_factory=list)
    destinations: list[tuple[str, str]] = field(default_factory=list)
    """Each preposition with its thing."""
    actions: list[str] = field(default_factory=list)
    """Known verbs and particles, and prepositions that lead to no destination."""
    says_it: bool = False
    has_other_words: bool = False

    def has(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in self.actions)

    def has_only(self, pattern: str) -> bool:
        return all(re.fullmatch(pattern, word) for word in self.actions)

    def says(self, saying: vo.Saying) -> bool:
        return self.has(saying.key) and self.has_only(f"{saying.key}|{saying.companions}")


def read_steps(request: Request, names: Names) -> tuple[Task, tuple[str, ...]] | None:
    """The skills, and the relation of each `place` among them. None if they are not clear."""
    reader = _Reader(names)
    try:
        for text in request.text.split(" and "):
            reader.read(_clause(text, request, names))
        reader.finish()
    except _MisfitError:
        return None
    return tuple(reader.skills), tuple(reader.relations)


def _clause(text: str, request: Request, names: Names) -> _Clause:
    clause = _Clause()
    terms = [term for term in _TERM.findall(text) if term != "the"]
    while terms:
        term = terms.pop(0)
        following = request.things.get(terms[0]) if terms else None
        if following and re.fullmatch(lx.PREPOSITION, term):
            is_particle = term == "on" and not clause.objects and clause.has(f"turn|switch|{vo.PRESS}")
            if "place" in names.operations(following) and not is_particle:
                clause.destinations.append((term, following))
                terms.pop(0)
                continue
            _require(clause.has(vo.ANY_VERB))  # The "on" of "stand on the stove" does not turn it on.
        if term in request.things:
            clause.objects.append(request.things[term])
        elif term == "it":
            clause.says_it = True
        elif re.fullmatch(_ACTION_WORD, term) or (following and term == "to"):
            clause.actions.append(term)
        else:
            clause.has_other_words = True
    return clause


class _Reader:
    """Reads the clauses in order, remembering what is in the hand."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self.skills: list[Skill] = []
        self.relations: list[str] = []
        self._things: list[str] = []
        """The phrases named so far, which "it" may mean."""
        self._early_destination: tuple[str, str] | None = None
        """One that was named before its object, as in "in the bowl, put the ball"."""
        self._has_had_a_verb = False

    def read(self, clause: _Clause) -> None:
        if self._early_destination:
            clause.destinations.append(self._early_destination)
            self._early_destination = None
        if clause.destinations:
            self._read_carry(clause)
        elif clause.objects and not clause.actions:
            self._read_bare_things(clause)
        elif clause.objects:
            self._read_operation(clause, _only(clause.objects))
        else:
            self._read_without_things(clause)
        self._things += clause.objects + [thing for _, thing in clause.destinations]
        self._has_had_a_verb |= clause.has(vo.ANY_VERB)

    def finish(self) -> None:
        _require(self.skills and not self._early_destination)

    def _read_carry(self, clause: _Clause) -> None:
        """Something goes to a destination. The verb may be unknown, as the preposition shows what is meant."""
        preposition, destination = _only(clause.destinations)
        _require(clause.has_only(_PUTTING))
        if clause.has(lx.TAKE) and not clause.has(lx.PUT):  # "Take the ball in the box" may say where the ball is.
            _require(re.fullmatch(lx.TOWARD, preposition) or preposition in _HOVERING)
        if clause.objects:
            self._pick(_only(clause.objects))
        place = self._skill("place", destination)
        if self._last_operation == "pick":
            _require(place.entity != self.skills[-1].entity)
            self.skills.append(place)
            self.relations.append(relation_of(preposition))
        elif self.skills and self.skills[-1] == place:  # "Carry it to the bowl, and drop it in the bowl."
            self.relations[-1] = relation_of(preposition)
        else:
            _require(not clause.says_it and not clause.actions)
            self._early_destination = (preposition, destination)

    def _read_bare_things(self, clause: _Clause) -> None:
        """Things with no verb, as in "ball, bowl, button". Any other word might be the verb of another operation."""
        _require(not clause.has_other_words)
        for thing in clause.objects:
            operations = self._names.operations(thing)
            if "place" in operations and self._last_operation == "pick":
                _require(not self._has_had_a_verb)  # "Take the ball and the bowl."
                self._read_carry(_Clause(destinations=[(TO, thing)]))
            else:
                self.skills.append(self._skill(_only(list(operations - {"place"})), thing))

    def _read_operation(self, clause: _Clause, thing: str) -> None:
        """A verb and its object."""
        operation = _only(self._operations_said(clause, thing))
        if operation == "pick":
            self._pick(thing)
        else:
            self.skills.append(self._skill(operation, thing))

    def _read_without_things(self, clause: _Clause) -> None:
        if not clause.has(vo.ANY_VERB):  # A remark, unless it goes on from a step: "and squash it", "and then up".
            if self.skills:
                _require(not clause.says_it and not clause.actions)
        elif clause.has_only(_TAKING):  # "Grab the ball and lift it", or the start of "pick and place the ball".
            _require(self._last_operation in ("pick", None))
        elif clause.has(lx.PUT):
            self._read_release(clause)
        else:  # "And close it."
            fitting = [thing for thing in dict.fromkeys(self._things) if self._operations_said(clause, thing)]
            _require(clause.says_it)
            self._read_operation(clause, _only(fitting))

    def _read_release(self, clause: _Clause) -> None:
        """Read "and drop it in", which ends a carry to the destination that was just named."""
        _require(self._last_operation == "place" and clause.has_only(f"{lx.PUT}|down|{lx.IN}|{lx.ON}"))
        if self.relations[-1] in _HOVERING:
            self.relations[-1] = TO
        for word in clause.actions:
            if self.relations[-1] == TO and re.fullmatch(lx.PREPOSITION, word):
                self.relations[-1] = relation_of(word)

    def _operations_said(self, clause: _Clause, thing: str) -> list[str]:
        """The operations demonstrated on `thing` that the clause can mean. One that it names outright comes alone."""
        demonstrated = self._names.operations(thing)
        said = [operation for operation in demonstrated if any(map(clause.says, _sayings(operation, thing)))]
        return [operation for operation in said if operation in clause.actions] or said

    def _pick(self, thing: str) -> None:
        """A second naming of what is in the hand adds no step."""
        pick = self._skill("pick", thing)
        if not self.skills or self.skills[-1] != pick:
            self.skills.append(pick)

    def _skill(self, operation: str, thing: str) -> Skill:
        entity = self._names.entity(operation, thing)
        if entity is None:
            raise _MisfitError
        return Skill(operation, entity)

    @property
    def _last_operation(self) -> str | None:
        return self.skills[-1].operation if self.skills else None


def _require(condition: object) -> None:
    if not condition:
        raise _MisfitError


def _only[T](items: list[T]) -> T:
    _require(len(items) == 1)
    return items[0]


def _sayings(operation: str, thing: str) -> list[vo.Saying]:
    """The ways to ask for `operation` on this thing, without a destination."""
    if operation == "pick":
        return [vo.Saying(lx.TAKE, "up")]
    if operation == "place":
        return []
    sayings = [vo.SAYINGS.get(operation, vo.Saying(re.escape(operation)))]
    if "drawer" in thing and operation in vo.DRAWER_SAYINGS:
        sayings.append(vo.DRAWER_SAYINGS[operation])
    if "button" in thing and re.fullmatch(vo.PRESS, operation):
        sayings.append(vo.SAYINGS["press"])
    return sayings
