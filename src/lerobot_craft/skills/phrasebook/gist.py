"""What is left of a wording without its entities and its neutral words. Wordings with one gist mean the same."""

import re
from dataclasses import dataclass, replace

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.instruction import Instruction

IN = "in"
ON = "on"
TO = "to"
_ARRIVALS = {IN: lx.IN, ON: lx.ON, TO: lx.TO}
_WORD = re.compile(r"[^\W_]+(?:['.-][^\W_]+)*|->|[^\s_,;:.!?\"“”()。，！]|[,;:.!?]")
_NEUTRAL = rf"(?:{lx.WITH_THE_ARM}|{lx.COURTESY}|{lx.SEQUENCE}|{lx.DETERMINER}|{lx.PRONOUN}|[,;:.!?])"
_TERM = re.compile(rf"(?:{lx.PREPOSITION}|{_NEUTRAL})(?!\S)|\S+")


@dataclass(frozen=True)
class Gist:
    operations: tuple[str, ...]
    ties: tuple[int, ...]
    """For each step, the first step that has the same entity."""
    relations: tuple[str, ...]
    """For each `place` step, `IN`, `ON`, `TO` or a preposition such as "next to". Empty if they cannot be paired."""
    leftovers: tuple[tuple[int | None, str], ...]
    """The words that may matter, each with the step whose entity was named last before it."""

    def blurred(self) -> "Gist":
        """The same, with no difference between "in", "on" and "to"."""
        return replace(self, relations=tuple(TO if word in _ARRIVALS else word for word in self.relations))


def words(text: str) -> list[str]:
    """Lower-case words, symbols and the punctuation that parts clauses."""
    return _WORD.findall(text.lower().replace("’", "'"))


def gist(instruction: Instruction) -> Gist:
    operations = tuple(skill.operation for skill in instruction.skills)
    entities = [skill.entity for skill in instruction.skills]
    ties = tuple(map(entities.index, entities))
    steps = [None, *(entities.index(entity) for _, entity in instruction.spelled())]
    gaps = list(zip(steps, instruction.gaps(), strict=True))
    unspelled = [(entities.index(name), name) for name in entities if not instruction.mentions.get(name)]
    if unspelled:
        # Any word at all may be what stands for the missing entity, as "away" does in "put the ball away".
        whole_gaps = [(step, " ".join(words(gap))) for step, gap in gaps]
        return Gist(operations, ties, (), (*unspelled, *whole_gaps))

    terms = _telling_terms(gaps, operations)
    relations = [relation_of(term) for _, term in terms if re.fullmatch(lx.PREPOSITION, term)]
    targets = [entity for operation, entity in instruction.skills if operation == "place"]
    if len(relations) == 1 and len(set(targets)) == 1:  # "Put the nut and the bolt in the tin."
        relations *= len(targets)
    if len(relations) != len(targets):
        return Gist(operations, ties, (), tuple(terms))
    leftovers = tuple((step, term) for step, term in terms if not re.fullmatch(lx.PREPOSITION, term))
    return Gist(operations, ties, tuple(relations), leftovers)


def _telling_terms(gaps: list[tuple[int | None, str]], operations: tuple[str, ...]) -> list[tuple[int | None, str]]:
    """The words and prepositions that are neither neutral nor a way to say one of `operations`."""
    terms = []
    particles: set[str] = set()
    for step, gap in gaps:
        for term in _TERM.findall(" ".join(words(gap))):
            if named := [operation for operation in operations if _is_verb_of(operation, term)]:
                particles = {word for operation in named for word in lx.PARTICLES.get(operation, ())}
            elif term == "first" and not step:  # Any later, it would change the order.
                continue
            elif term not in particles and term != "both" and not re.fullmatch(_NEUTRAL, term):
                terms.append((step, term))
    return terms


def _is_verb_of(operation: str, word: str) -> bool:
    if operation == "pick":
        return bool(re.fullmatch(lx.TAKE, word))
    if operation == "place":
        return bool(re.fullmatch(lx.PUT, word))
    spellings = [operation, *(other for other, same in lx.SYNONYMS.items() if same == operation)]
    return word in (spelling.split("_")[0] for spelling in spellings)


def relation_of(preposition: str) -> str:
    """`IN`, `ON` or `TO`, or the standard form of any other preposition."""
    for relation, pattern in _ARRIVALS.items():
        if re.fullmatch(pattern, preposition):
            return relation
    return lx.SAME_RELATION.get(preposition, preposition)
