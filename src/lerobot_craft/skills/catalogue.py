"""A dataset's instructions, after parsing, the user's corrections and the merging of names for one thing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from lerobot_craft.skills import lexicon
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Instruction, Skill, Span, Task, find, tidy
from lerobot_craft.skills.parse import parse_all

_MODIFIER = re.compile(rf" (?:{lexicon.SOURCE}|{lexicon.PREPOSITION}|of) (?:{lexicon.ARTICLE} )?")


class Catalogue:
    """The skills of each text, and the names that stand for one entity."""

    def __init__(self, texts: Iterable[str], corrections: Corrections | None = None) -> None:
        self.corrections = corrections or Corrections()
        self._aliases = {other: name for name, others in self.corrections.aliases.items() for other in others}
        self.instructions: dict[str, Instruction] = {}
        """Each text as written: the user's aliases are merged, and look-alikes are not."""
        for text, parsed in parse_all(texts).items():
            pairs = self.corrections.instructions.get(tidy(text))
            found = parsed if pairs is None else self._with_task(parsed, tuple(Skill(*pair) for pair in pairs))
            self.instructions[text] = _renamed(found, self._aliases)
        alike = _look_alikes([instruction.skills for instruction in self.instructions.values()])
        self.look_alikes = {other: name for other, name in alike.items() if other not in self.corrections.aliases}
        """Names that seem to mean the same thing, each with the name that it is merged into.

        Merged names get one text from the phrasebook, so the policy cannot tell them apart. If they are two things,
        list one of them under `[aliases]` in the skills file, with an empty list.
        """

    def resolve(self, text: str, task: Task | None = None) -> Instruction:
        """The instruction with one name for each thing. A `task` from a label file overrules the parser."""
        instruction = self.instructions[text]
        if task is not None and task != instruction.skills:
            instruction = _renamed(self._with_task(instruction, task), self._aliases)
        return _renamed(instruction, self.look_alikes)

    def coverage(self, instructions: Iterable[Instruction]) -> Coverage:
        """The combinations that these resolved instructions demonstrate and allow."""
        excluded = []
        for pairs in self.corrections.exclude:
            if pairs:
                excluded.append(tuple(Skill(operation, self._merged(entity)) for operation, entity in pairs))
        return Coverage((instruction.skills for instruction in instructions if instruction.skills), excluded)

    def _merged(self, name: str) -> str:
        entity = self._aliases.get(name, name)
        return self.look_alikes.get(entity, entity)

    def _with_task(self, parsed: Instruction, task: Task) -> Instruction:
        """The same text with the skills of `task`.

        The longest entities are looked for first, so that "bowl" is not found inside "blue bowl".
        """
        mentions: dict[str, tuple[Span, ...]] = {}
        taken: list[Span] = []
        for entity in sorted({skill.entity for skill in task}, key=lambda name: (-len(name), name)):
            mentions[entity] = ()
            for span in parsed.mentions.get(entity) or self._spans_of(entity, parsed.text):
                if not any(_overlap(span, other) for other in taken):
                    mentions[entity] += (span,)
                    taken.append(span)
        return Instruction(parsed.text, task, mentions, "" if task else "the skills file gives it no skills")

    def _spans_of(self, entity: str, text: str) -> list[Span]:
        """Where `text` holds the entity or one of its aliases, with the longest names first."""
        names = sorted([entity, *self.corrections.aliases.get(entity, [])], key=len, reverse=True)
        return [span for name in names for span in find(name, text)]


def _overlap(first: Span, second: Span) -> bool:
    first_start, first_end = first
    second_start, second_end = second
    return first_start < second_end and second_start < first_end


def _renamed(instruction: Instruction, names: Mapping[str, str]) -> Instruction:
    mentions: dict[str, tuple[Span, ...]] = defaultdict(tuple)
    for entity, spans in instruction.mentions.items():
        mentions[names.get(entity, entity)] += spans
    skills = tuple(Skill(operation, names.get(entity, entity)) for operation, entity in instruction.skills)
    return Instruction(instruction.text, skills, dict(mentions), instruction.doubt)


def _look_alikes(tasks: list[Task]) -> dict[str, str]:
    """Each name that seems to mean the same as a shorter one, with that one.

    They are spellings ("pen holder", "penholders"), or a name with and without its one modifier ("cup on the mat").
    """
    entities = sorted({skill.entity for task in tasks for skill in task}, key=lambda name: (len(name), name))
    shortest: dict[str, str] = {}
    spelled = {entity: shortest.setdefault(_spelling_key(entity), entity) for entity in entities}

    modified = defaultdict(set)
    for entity in entities:
        if head := _head(entity):
            modified[_spelling_key(head)].add(spelled[entity])
    bare = {}
    for key, names in modified.items():
        if key in shortest and len(names) == 1:
            bare[names.pop()] = shortest[key]

    merged = {entity: bare.get(name, name) for entity, name in spelled.items()}
    for task in tasks:  # Two names in one instruction are two things.
        names = {skill.entity for skill in task}
        if len({merged[name] for name in names}) < len(names):
            merged |= {name: name for name in names}
    return {entity: name for entity, name in merged.items() if entity != name}


def _spelling_key(name: str) -> str:
    """The name without spaces, plural endings and prepositions. One such as "next to" says too much to drop."""
    plain = name if re.search(rf" {lexicon.BESIDE} ", name) else _MODIFIER.sub(" ", name)
    return "".join(word.removesuffix("s").removesuffix("e") for word in re.findall(r"\w+", plain))


def _head(name: str) -> str | None:
    """The part before a modifier: "block" in "block on the table". "Right of the lid" has none."""
    modifier = _MODIFIER.search(name)
    if not modifier:
        return None
    head = name[: modifier.start()]
    return None if re.fullmatch(lexicon.SIDE, head) else head
