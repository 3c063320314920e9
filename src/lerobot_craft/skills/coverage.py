"""Which combinations are demonstrated, which can be made from their skills, and the counterfactuals of B.2."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product

from lerobot_craft.skills.instruction import Instruction, Skill, Task

ANY = "*"
"""In an excluded combination, this stands for any entity."""
_MOST_ALTERNATIVES = 256  # Of more than this many, a sample is taken.

type _Pattern = tuple[tuple[str, ...], tuple[int, ...]]
"""A task without its entities: its operations and its ties."""

type _Filling = Sequence[str]
"""An entity for each of a task's distinct entities, in order."""


def operations(task: Task) -> tuple[str, ...]:
    return tuple(skill.operation for skill in task)


def ties(task: Task) -> tuple[int, ...]:
    """For each step, the first step that names the same entity. Tied steps ("and close it") change together."""
    entities = [skill.entity for skill in task]
    return tuple(map(entities.index, entities))


def _pattern(task: Task) -> _Pattern:
    return operations(task), ties(task)


def _distinct_entities(task: Task) -> list[str]:
    return list(dict.fromkeys(skill.entity for skill in task))


class Coverage:
    """Entities recombine among tasks with the same operation sequence: another sequence may need other set-up."""

    def __init__(self, demonstrated: Iterable[Task], excluded: Iterable[Task] = ()) -> None:
        self.demonstrated = dict.fromkeys(demonstrated)
        self._excluded = tuple(excluded)
        self._entities: dict[tuple[tuple[str, ...], str], dict[str, None]] = defaultdict(dict)
        """For a sequence of operations and one operation in it, the entities demonstrated, as an ordered set."""
        self._examples: dict[_Pattern, Task] = {}
        for task in self.demonstrated:
            self._examples.setdefault(_pattern(task), task)
            for operation, entity in task:
                self._entities[operations(task), operation][entity] = None
        self._complete = {pattern for pattern, task in self._examples.items() if not any(self._recombined(task))}
        self.counterfactuals = cache(self._counterfactuals)

    def choices(self, task: Task, step: int) -> list[str]:
        """The entities demonstrated for the operation at `step`, and for every step tied to it."""
        tied = [skill.operation for skill in task if skill.entity == task[step].entity]
        pools = [self._entities[operations(task), operation] for operation in tied]
        return [entity for entity in pools[0] if all(entity in pool for pool in pools)]

    def undemonstrated(self) -> Iterator[Task]:
        """Every possible combination of demonstrated skills that is not itself demonstrated."""
        for task in self._examples.values():
            yield from self._recombined(task)

    def swapped(self, task: Task, step: int, entity: str) -> Task | None:
        """`task` with `entity` at `step` and the steps tied to it, or None if that is impossible or excluded."""
        if entity == task[step].entity:
            return task
        filling = [entity if old == task[step].entity else old for old in _distinct_entities(task)]
        return next(self._fill(task, [filling]), None)

    def is_complete(self, task: Task) -> bool:
        """Whether tasks of this pattern leave nothing to recombine, as when only one slot varies."""
        return _pattern(task) in self._complete

    def _counterfactuals(self, instruction: Instruction, step: int, entity: str, any_past: bool = False) -> list[str]:
        """`alternatives`, in the instruction's own words. An entity that the text does not spell out cannot change."""
        task = instruction.skills
        texts = []
        for alternative in self.alternatives(task, step, entity, any_past):
            replaced = [old.entity for old, new in zip(task, alternative, strict=True) if old != new]
            if all(instruction.mentions.get(name) for name in replaced):
                texts.append(instruction.reworded(alternative))
        return texts

    def alternatives(self, task: Task, step: int, entity: str, any_past: bool = False) -> list[Task]:
        """Tasks that keep the steps before `step`, name `entity` there, and may name anything after it.

        With the task's own entity these are skill-preserving, otherwise skill-changing. As in the paper they are
        undemonstrated. Where none exists the paper has no counterfactual, and we swap among demonstrated tasks.
        With `any_past` the steps before may name anything too, as what is done has no bearing on what to do now.
        """
        tied_to = ties(task)
        complete = self.is_complete(task)
        if entity == task[step].entity:
            if complete:
                return []
        elif tied_to[step] < step or entity not in self.choices(task, step):
            return []

        slots = []
        for first in dict.fromkeys(tied_to):
            if first == tied_to[step]:
                slots.append([entity])
            elif any_past or first > step:
                slots.append(self.choices(task, first))
            else:
                slots.append([task[first].entity])
        fillings: Iterable[_Filling] = product(*slots)
        if math.prod(map(len, slots)) > _MOST_ALTERNATIVES:
            rng = random.Random(repr((task, step, entity)))
            fillings = dict.fromkeys(tuple(map(rng.choice, slots)) for _ in range(_MOST_ALTERNATIVES))
        return [new for new in self._fill(task, fillings) if complete or new not in self.demonstrated]

    def _recombined(self, task: Task) -> Iterator[Task]:
        """The undemonstrated tasks that have the pattern of `task`."""
        fillings = product(*(self.choices(task, first) for first in dict.fromkeys(ties(task))))
        return (new for new in self._fill(task, fillings) if new not in self.demonstrated)

    def _fill(self, task: Task, fillings: Iterable[_Filling]) -> Iterator[Task]:
        """`task` with its distinct entities replaced by each filling, unless impossible or excluded."""
        old = _distinct_entities(task)
        for filling in fillings:
            if len(set(filling)) == len(filling):  # Not the bowl in the bowl.
                renamed = dict(zip(old, filling, strict=True))
                new = tuple(Skill(operation, renamed[entity]) for operation, entity in task)
                if not any(_contains(new, excluded) for excluded in self._excluded):
                    yield new


def _contains(task: Task, excluded: Task) -> bool:
    """Whether `task` holds the skills of `excluded` in a row."""
    for start in range(len(task) - len(excluded) + 1):
        pairs = zip(excluded, task[start:], strict=False)
        if all(wanted in (skill, Skill(skill.operation, ANY)) for wanted, skill in pairs):
            return True
    return False
