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
    def __init__(self, texts: Iterable[str], corrections: Corrections | None = None) -> None:
        self.corrections = corrections = corrections or Corrections()
        self._aliases = {other: name for name, others in corrections.aliases.items() for other in others}
        self.instructions: dict[str, Instruction] = {}
        """Each text as written: the user's aliases are merged, and look-alikes are not."""
        for text, parsed in parse_all(texts).items():
            pairs = corrections.instructions.get(tidy(text))
            found = parsed if pairs is None else self._given(parsed, tuple(Skill(*pair) for pair in pairs))
            self.instructions[text] = _renamed(found, self._aliases)
        tasks = [instruction.skills for instruction in self.instructions.values()]
        self.look_alikes = {a: b for a, b in _look_alikes(tasks).items() if a not in corrections.aliases}
        """Names that seem to mean the same thing. Merging them can only withhold a combination, never invent one."""

    def resolve(self, text: str, task: Task | None = None) -> Instruction:
        """The instruction with one name for each thing. A `task` from a label file overrules the parser."""
        instruction = self.instructions[text]
        if task is not None and task != instruction.skills:
            instruction = _renamed(self._given(instruction, task), self._aliases)
        return _renamed(instruction, self.look_alikes)

    def coverage(self, instructions: Iterable[Instruction]) -> Coverage:
        def merged(name: str) -> str:
            name = self._aliases.get(name, name)
            return self.look_alikes.get(name, name)

        excluded = [
            tuple(Skill(op, merged(entity)) for op, entity in pairs) for pairs in self.corrections.exclude if pairs
        ]
        return Coverage((instruction.skills for instruction in instructions if instruction.skills), excluded)

    def _given(self, parsed: Instruction, task: Task) -> Instruction:
        """Find given entities in the text, longest first, so that "bowl" is not found inside "blue bowl"."""
        mentions: dict[str, tuple[Span, ...]] = {}
        for entity in sorted({skill.entity for skill in task}, key=lambda name: (-len(name), name)):
            names = sorted([entity, *self.corrections.aliases.get(entity, [])], key=len, reverse=True)
            mentions[entity] = ()
            for start, end in parsed.mentions.get(entity) or (s for name in names for s in find(name, parsed.text)):
                if all(end <= a or b <= start for spans in mentions.values() for a, b in spans):
                    mentions[entity] += ((start, end),)
        return Instruction(parsed.text, task, mentions, "" if task else "the skills file gives it no skills")


def _renamed(instruction: Instruction, names: Mapping[str, str]) -> Instruction:
    mentions: dict[str, tuple[Span, ...]] = defaultdict(tuple)
    for entity, spans in instruction.mentions.items():
        mentions[names.get(entity, entity)] += spans
    skills = tuple(Skill(operation, names.get(entity, entity)) for operation, entity in instruction.skills)
    return Instruction(instruction.text, skills, dict(mentions), instruction.doubt)


def _look_alikes(tasks: list[Task]) -> dict[str, str]:
    """Spellings ("pen holder", "penholders"), and a name with or without its only modifier ("block on the table")."""
    entities = sorted({skill.entity for task in tasks for skill in task}, key=lambda name: (len(name), name))

    def key(name: str) -> str:
        plain = name if re.search(rf" {lexicon.BESIDE} ", name) else _MODIFIER.sub(" ", name)
        return "".join(word.removesuffix("s").removesuffix("e") for word in re.findall(r"\w+", plain))

    first: dict[str, str] = {}
    merged = {entity: first.setdefault(key(entity), entity) for entity in entities}
    modified = defaultdict(set)
    for entity in entities:
        if (match := _MODIFIER.search(entity)) and not re.fullmatch(lexicon.SIDE, entity[: match.start()]):
            modified[key(entity[: match.start()])].add(merged[entity])
    bare = {next(iter(names)): first[head] for head, names in modified.items() if head in first and len(names) == 1}
    merged = {entity: bare.get(name, name) for entity, name in merged.items()}
    for task in tasks:  # Two names in one instruction are two things.
        names = {skill.entity for skill in task}
        if len({merged[name] for name in names}) < len(names):
            merged |= {name: name for name in names}
    return {entity: name for entity, name in merged.items() if entity != name}
