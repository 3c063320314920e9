"""Which demonstrated entity a phrase means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.skills.phrasebook import vocabulary as vo
from lerobot_craft.skills.phrasebook.gist import words

_EMPTY = re.compile(rf"{lx.DETERMINER}|colou?red|-")
_DESCRIBED = re.compile(rf"(\S+) (?:that is|that's|which is) ({vo.COLOUR}|big|small|large|little)(?!\S)")
_RELATIVE = re.compile(r" (?:that is|that's|which is)(?= )")
_WHEREABOUTS = re.compile(rf" (?:{lx.SOURCE}|{lx.PREPOSITION}|of|with) ")
_OFF_THE_TABLE = re.compile(rf"(?: up)? {lx.SOURCE} (?:the )?(?:table|desk)$")
_ANY_NOUN = "one"


@dataclass(frozen=True)
class _Name:
    """A name in its parts: "black" (a quality) "bowl" (the noun) "on the stove" (its whereabouts)."""

    qualities: tuple[str, ...]
    noun: str
    whereabouts: tuple[str, ...]

    @classmethod
    def of(cls, phrase: str) -> "_Name":
        text = " ".join(words(phrase.replace("-", " ")))
        text = _RELATIVE.sub("", _DESCRIBED.sub(r"\2 \1", text))
        whereabouts = _WHEREABOUTS.search(text)
        parting = whereabouts.start() if whereabouts else len(text)
        *qualities, noun = _stems(text[:parting]) or ("",)
        return cls(tuple(qualities), noun, _stems(text[parting:]))

    def is_spelling_of(self, other: "_Name") -> bool:
        """As "penholder" is of "pen holders", and "cube_red" of "red cube"."""
        mine = (*self.qualities, self.noun)
        theirs = (*other.qualities, other.noun)
        same_words = "".join(mine) == "".join(theirs) or sorted(mine) == sorted(theirs)
        return same_words and self.whereabouts == other.whereabouts

    def describes(self, other: "_Name") -> bool:
        """Whether this says nothing that `other` does not, leaving the nouns aside."""
        if other.whereabouts and re.fullmatch(lx.SIDE, other.noun):  # "The right" is not "the right of the lid".
            return False
        whereabouts_agree = other.whereabouts[: len(self.whereabouts)] == self.whereabouts
        return set(self.qualities) <= set(other.qualities) and whereabouts_agree

    def is_colour_of(self, other: "_Name") -> bool:
        """As "red" is of "red cube". "The orange" may be a fruit."""
        is_colour = re.fullmatch(vo.COLOUR, self.noun) and self.noun != "orange"
        return bool(is_colour) and self.noun in other.qualities and self.describes(other)


def _stems(text: str) -> tuple[str, ...]:
    """The words that tell, in the singular. A last "a" is a label, as in "cube a"."""
    found = text.split()
    telling = [word for word in found[:-1] if not _EMPTY.fullmatch(word)] + found[-1:]
    return tuple(_singular(vo.SPELLINGS.get(word, word)) for word in telling)


def _singular(word: str) -> str:
    if re.search(r"(?:ss|x|ch|sh|to)es$", word):
        return word.removesuffix("es")
    if word.endswith("rries"):
        return word.removesuffix("ies") + "y"
    return re.sub(r"(?<=\w[^\Ws])s$", "", word)


class Names:
    """The demonstrated entities, and the operations that were demonstrated on each."""

    def __init__(self, skills: Iterable[Skill], aliases: Mapping[str, str]) -> None:
        self._entities: dict[str, set[str]] = defaultdict(set)
        for operation, entity in skills:
            self._entities[operation].add(entity)
        known = {entity for entities in self._entities.values() for entity in entities}
        merged = {
            other: entity if entity in known else aliases.get(entity, entity) for other, entity in aliases.items()
        }
        self.spellings = {other: entity for other, entity in merged.items() if entity in known}
        """Every alias and entity, with the entity that it names."""
        self.spellings |= {entity: entity for entity in sorted(known)}
        self._names = [(_Name.of(spelling), entity) for spelling, entity in self.spellings.items()]
        self._nouns = {name.noun for name, _ in self._names}

    def knows(self, skill: Skill) -> bool:
        return skill.entity in self._entities.get(skill.operation, ())

    def operations(self, phrase: str) -> set[str]:
        """The operations that were demonstrated on something that `phrase` could mean."""
        meanings = self._meanings(phrase)
        return {operation for operation, entities in self._entities.items() if entities & meanings}

    def entity(self, operation: str, phrase: str) -> str | None:
        """The one entity of `operation` that `phrase` can mean. None if there is none, or a choice."""
        fitting = self._meanings(phrase) & self._entities.get(operation, set())
        return fitting.pop() if len(fitting) == 1 else None

    def _meanings(self, phrase: str) -> set[str]:
        """A full name means its own entity alone. Otherwise the phrase may be short for several."""
        if phrase in self.spellings:
            return {self.spellings[phrase]}
        said = _Name.of(phrase)
        if spelled := {entity for name, entity in self._names if said.is_spelling_of(name)}:
            return spelled
        bare = _OFF_THE_TABLE.sub("", phrase)
        if bare != phrase:  # That is where things are, unless their names say.
            return {entity for entity in self._meanings(bare) if not _Name.of(entity).whereabouts}
        return {entity for name, entity in self._names if self._is_short_for(said, name)}

    def _is_short_for(self, said: _Name, name: _Name) -> bool:
        if said.noun in self._nouns:  # Recordings that have a "cup" and a "mug" tell them apart.
            return said.noun == name.noun and said.describes(name)
        if said.noun == _ANY_NOUN:
            return bool(said.qualities) and said.describes(name)
        same_thing = vo.SAME_THING.get(said.noun, said.noun) == vo.SAME_THING.get(name.noun, name.noun)
        return (same_thing and said.describes(name)) or said.is_colour_of(name)
