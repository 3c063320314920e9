"""Which combinations are demonstrated, which can be made from their skills, and the counterfactuals of B.2."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product

from lerobot_craft.skills.instruction import Instruction, Skill, Task

ANY = "*"
_MAX_FUTURES = 256


def operations(task: Task) -> tuple[str, ...]:
    return tuple(skill.operation for skill in task)


def _ties(task: Task) -> tuple[int, ...]:
    """For each step, the first step that names the same entity. Tied steps ("and close it") change together."""
    entities = [skill.entity for skill in task]
    return tuple(map(entities.index, entities))


class Coverage:
    """Entities recombine among tasks with the same operation sequence: another sequence may need other set-up."""

    def __init__(self, demonstrated: Iterable[Task], excluded: Iterable[Task] = ()) -> None:
        self.demonstrated = dict.fromkeys(demonstrated)
        self._excluded = tuple(excluded)
        self._entities: dict[tuple[tuple[str, ...], str], dict[str, None]] = defaultdict(dict)
        self._patterns: dict[tuple, Task] = {}
        for task in self.demonstrated:
            self._patterns.setdefault((operations(task), _ties(task)), task)
            for operation, entity in task:
                self._entities[operations(task), operation][entity] = None
        self._complete = {key for key, task in self._patterns.items() if next(self._new(task), None) is None}
        self.counterfactuals = cache(self._counterfactuals)

    def choices(self, task: Task, step: int) -> list[str]:
        """The entities demonstrated for the operation at `step`, and for every step tied to it."""
        pools = [self._entities[operations(task), op] for op, entity in task if entity == task[step].entity]
        return [entity for entity in pools[0] if all(entity in pool for pool in pools)]

    def undemonstrated(self) -> Iterator[Task]:
        """Every possible combination of demonstrated skills that is not itself demonstrated."""
        for task in self._patterns.values():
            yield from self._new(task)

    def swapped(self, task: Task, step: int, entity: str) -> Task | None:
        """`task` with `entity` at `step` and the steps tied to it, or None if that is impossible or excluded."""
        if entity == task[step].entity:
            return task
        filling = [entity if old == task[step].entity else old for old in dict.fromkeys(s.entity for s in task)]
        return next(self._fill(task, [filling]), None)

    def is_complete(self, task: Task) -> bool:
        """Whether tasks of this pattern leave nothing to recombine, as when only one slot varies."""
        return (operations(task), _ties(task)) in self._complete

    def _counterfactuals(self, instruction: Instruction, step: int, entity: str, any_past: bool = False) -> list[str]:
        """`alternatives`, in the instruction's own words. An entity that the text does not spell out cannot change."""
        task = instruction.skills
        return [
            instruction.reworded(new)
            for new in self.alternatives(task, step, entity, any_past)
            if all(a == b or instruction.mentions.get(a.entity) for a, b in zip(task, new, strict=True))
        ]

    def alternatives(self, task: Task, step: int, entity: str, any_past: bool = False) -> list[Task]:
        """Tasks that keep the steps before `step`, name `entity` there, and may name anything after it.

        With the task's own entity these are skill-preserving, otherwise skill-changing. As in the paper they are
        undemonstrated. Where none exists the paper has no counterfactual, and we swap among demonstrated tasks.
        With `any_past` the steps before may name anything too, as what is done has no bearing on what to do now.
        """
        ties, complete = _ties(task), self.is_complete(task)
        changing = entity != task[step].entity
        if (ties[step] < step or entity not in self.choices(task, step)) if changing else complete:
            return []
        slots = {
            first: self.choices(task, first) if any_past or first > step else [task[first].entity]
            for first in dict.fromkeys(ties)
        } | {ties[step]: [entity]}
        fillings: Iterable[Sequence[str]] = product(*slots.values())
        if math.prod(map(len, slots.values())) > _MAX_FUTURES:
            rng = random.Random(repr((task, step, entity)))
            fillings = dict.fromkeys(tuple(map(rng.choice, slots.values())) for _ in range(_MAX_FUTURES))
        return [new for new in self._fill(task, fillings) if complete or new not in self.demonstrated]

    def _new(self, task: Task) -> Iterator[Task]:
        fillings = product(*(self.choices(task, first) for first in dict.fromkeys(_ties(task))))
        return (new for new in self._fill(task, fillings) if new not in self.demonstrated)

    def _fill(self, task: Task, fillings: Iterable[Sequence[str]]) -> Iterator[Task]:
        """`task` with its distinct entities replaced by each filling, unless impossible or excluded."""
        old = list(dict.fromkeys(skill.entity for skill in task))
        for filling in fillings:
            if len(set(filling)) == len(filling):  # Not the bowl in the bowl.
                renamed = dict(zip(old, filling, strict=True))
                new = tuple(Skill(operation, renamed[entity]) for operation, entity in task)
                if not any(_matches(pattern, new) for pattern in self._excluded):
                    yield new


def _matches(pattern: Task, task: Task) -> bool:
    """Whether `task` holds the skills of `pattern` in a row."""
    return any(
        all(want in (have, (have.operation, ANY)) for want, have in zip(pattern, task[start:], strict=False))
        for start in range(len(task) - len(pattern) + 1)
    )
