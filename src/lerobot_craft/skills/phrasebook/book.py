"""One standard wording for each kind of task, and the way from any other wording to it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lerobot_craft.skills.coverage import operations, ties
from lerobot_craft.skills.instruction import Instruction, Skill, Task
from lerobot_craft.skills.parse import MAX_WORDS, parse
from lerobot_craft.skills.phrasebook.doubts import is_doubtful
from lerobot_craft.skills.phrasebook.gist import IN, ON, TO, Gist, gist, words
from lerobot_craft.skills.phrasebook.names import Names
from lerobot_craft.skills.phrasebook.request import Request
from lerobot_craft.skills.phrasebook.steps import read_steps

_SEPARATOR = re.compile(r"[\s_]|(?<!\d)[,;:.!?。，！]|[,;:.!?。，！](?!\d)")


class Phrasebook:
    """Training and deployment both show the model standard wordings alone, so wording cannot sway it.

    A kind of task is a `Gist`, and its standard wording is the first that the dataset has for it.
    """

    def __init__(
        self,
        instructions: Sequence[Instruction],
        aliases: Mapping[str, str],
        standards: Mapping[str, str] | None = None,
    ) -> None:
        """`standards` maps each trained text to the one whose wording it takes. With None they are chosen here."""
        self.instructions = tuple(instructions)
        self.aliases = dict(aliases)
        self._names = Names((skill for instruction in instructions for skill in instruction.skills), aliases)
        self._trained = _one_for_each_text(instructions)
        gists = {text: gist(instruction) for text, instruction in self._trained.items() if instruction.skills}
        self._telling = {word for found in gists.values() for _, word in found.leftovers}
        """The words that may set trained tasks apart, such as "slowly"."""

        self._relations: dict[str, set[str]] = defaultdict(set)
        for text, found in gists.items():
            for target, relation in zip(_targets(self._trained[text].skills), found.relations, strict=False):
                self._relations[target].add(relation)
        # Any target can be swapped into any wording with the same operations, so those all keep their prepositions.
        self._in_is_not_on = {
            operations(instruction.skills)
            for instruction in instructions
            if any({IN, ON} <= self._relations[target] for target in _targets(instruction.skills))
        }

        self._kinds: dict[Gist, str] = {}
        self._standards: dict[str, str] = {}
        for text, found in gists.items():
            stored = (standards or {}).get(text)
            first = self._kinds.setdefault(self._kind(found), stored or text)
            self._standards[text] = stored or first

    @classmethod
    def of(cls, instructions: Iterable[Instruction], aliases: Mapping[str, str]) -> "Phrasebook":
        """From a dataset's resolved instructions, in order. `aliases` maps other names to their entities."""
        return cls(list(dict.fromkeys(instructions)), aliases)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Phrasebook":
        instructions = [
            Instruction(
                entry["text"],
                tuple(Skill(*pair) for pair in entry["skills"]),
                {entity: tuple((start, end) for start, end in spans) for entity, spans in entry["mentions"].items()},
            )
            for entry in stored["instructions"]
        ]
        return cls(instructions, stored["aliases"], stored["standards"])

    def to_json(self) -> dict[str, Any]:
        """It holds the choice of standards, so that a later lexicon cannot change what a trained model is told."""
        instructions = [
            {
                "text": instruction.text,
                "skills": [list(skill) for skill in instruction.skills],
                "mentions": {entity: [list(span) for span in spans] for entity, spans in instruction.mentions.items()},
            }
            for instruction in self.instructions
        ]
        return {"instructions": instructions, "aliases": dict(self.aliases), "standards": dict(self._standards)}

    @property
    def example(self) -> str:
        """An instruction that works."""
        return self.translate(next(iter(self._standards or self._trained), ""))

    def standard(self, instruction: Instruction) -> Instruction:
        """The same skills in the standard wording, or `instruction` itself if its kind has none."""
        if instruction.text not in self._standards:
            if instruction.text in self._trained or not instruction.skills:
                return instruction
            return self._in_standard_wording(gist(instruction), instruction.skills) or instruction
        standard = self._filled(instruction.text, self._trained[instruction.text].skills)
        if standard.skills == instruction.skills:
            return standard
        # Labels gave this text other skills in some episodes. A text has one translation all the same.
        mentions = {entity: standard.mentions.get(entity, ()) for _, entity in instruction.skills}
        return replace(instruction, text=standard.text, mentions=mentions)

    def translate(self, text: str) -> str:
        """`text` in the standard wording, or unchanged if it cannot be mapped safely."""
        return self.look_up(text) or text

    def look_up(self, text: str) -> str | None:
        """As `translate`, but None where that gives up."""
        if text in self._trained:
            return self.standard(self._trained[text]).text
        if not text.strip():
            return None
        found = self._by_trained_wording(text, str) or self._by_trained_wording(text, _squeezed)
        if found is None and len(words(text)) <= MAX_WORDS:
            found = self._by_parser(text, {}) or self._by_things(text)
        return found.text if found else None

    def _kind(self, found: Gist) -> Gist:
        return found if found.operations in self._in_is_not_on else found.blurred()

    def _filled(self, trained_text: str, task: Task) -> Instruction:
        return self._trained[self._standards[trained_text]].filled(task)

    def _in_standard_wording(self, found: Gist, task: Task) -> Instruction | None:
        text = self._kinds.get(self._kind(found))
        if text is None and TO in found.relations:
            relations = tuple(map(self._as_recorded, found.relations, _targets(task)))
            text = self._kinds.get(self._kind(replace(found, relations=relations)))
        return None if text is None else self._trained[text].filled(task)

    def _as_recorded(self, relation: str, target: str) -> str:
        """Read "to the bowl" as "in the bowl" if the recordings never say "on the bowl", and the other way round."""
        recorded = self._relations.get(target, set()) & {IN, ON}
        return recorded.pop() if relation == TO and len(recorded) == 1 else relation

    def _by_trained_wording(self, text: str, fold: Callable[[str], str]) -> Instruction | None:
        """Read `text` as a trained one with other known entities, in any language. Texts are compared after `fold`."""
        folded = fold(text)
        spellings = {fold(spelling): entity for spelling, entity in self._names.spellings.items()}
        for trained in self._trained.values():
            for entities in _fillings(folded, trained, spellings, fold):
                if not trained.skills:
                    return trained
                task = tuple(Skill(operation, entities.get(old, old)) for operation, old in trained.skills)
                if all(map(self._names.knows, task)) and _count_entities(task) == _count_entities(trained.skills):
                    return self._filled(trained.text, task)
        return None

    def _by_things(self, text: str) -> Instruction | None:
        """Find the known things in `text` and the one kind of task that they fit, unless a word casts doubt on it."""
        request = Request.of(text, self._names, self._telling)
        # The parser accounts for every word, so it alone can match a kind that has telling words.
        if parsed := self._by_parser(request.text, request.things):
            return parsed
        if is_doubtful(request, self._telling):
            return None
        steps = read_steps(request, self._names)
        if steps is None:
            return None
        task, relations = steps
        return self._in_standard_wording(Gist(operations(task), ties(task), relations, leftovers=()), task)

    def _by_parser(self, text: str, things: Mapping[str, str]) -> Instruction | None:
        """`things` gives the phrases that words of `text` stand for."""
        parsed = parse(text, self._names.spellings)
        skills = []
        for operation, phrase in parsed.skills:
            entity = self._names.entity(operation, things.get(phrase, phrase))
            if entity is None:
                return None
            skills.append(Skill(operation, entity))
        if not skills:
            return None
        task = tuple(skills)
        return self._in_standard_wording(replace(gist(parsed), ties=ties(task)), task)


def _one_for_each_text(instructions: Iterable[Instruction]) -> dict[str, Instruction]:
    """Where labels give one text several tasks, it means the first of those that it spells out most fully."""
    chosen: dict[str, Instruction] = {}
    for instruction in instructions:
        rival = chosen.setdefault(instruction.text, instruction)
        if _fullness(instruction) > _fullness(rival):
            chosen[instruction.text] = instruction
    return chosen


def _fullness(instruction: Instruction) -> tuple[int, bool]:
    return len(instruction.spelled()), bool(instruction.skills)


def _targets(task: Task) -> list[str]:
    return [entity for operation, entity in task if operation == "place"]


def _count_entities(task: Task) -> int:
    return len({entity for _, entity in task})


def _squeezed(text: str) -> str:
    """Without case, spaces or punctuation."""
    return _SEPARATOR.sub("", unicodedata.normalize("NFKC", text).casefold())


def _fillings(
    text: str, wording: Instruction, spellings: Mapping[str, str], fold: Callable[[str], str]
) -> Iterator[dict[str, str]]:
    """Each way to get `text` by renaming the entities of `wording`, as a map from old entity to new."""
    gaps = [fold(gap) for gap in wording.gaps()]
    mentions = wording.spelled()

    def search(rest: str, index: int, entities: dict[str, str]) -> Iterator[dict[str, str]]:
        if not rest.startswith(gaps[index]):
            return
        rest = rest.removeprefix(gaps[index])
        if index == len(mentions):
            if not rest:
                yield entities
            return
        (start, end), old = mentions[index]
        as_written = fold(wording.text[start:end])
        for length in range(len(rest), 0, -1):
            new = old if rest[:length] == as_written else spellings.get(rest[:length])
            if new is not None and entities.get(old, new) == new:
                yield from search(rest[length:], index + 1, entities | {old: new})

    return search(text, 0, {})
