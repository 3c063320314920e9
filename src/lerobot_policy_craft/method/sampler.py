"""Which frames make up a batch, and what each is compared with (paper, B.3.1 and B.3.2)."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain, cycle, islice, zip_longest
from random import Random
from typing import Protocol

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.method.batch import NO_SAMPLE
from lerobot_policy_craft.method.draw import Counterfactual, Draw, Row
from lerobot_policy_craft.method.interface import PAPER_TERMS, Method


class Sampling(Protocol):
    """The part of a recipe that decides a draw."""

    batch_size: int
    samples_per_skill: int
    negatives: int
    near_grasp: float

    @property
    def weights(self) -> dict[str, float]: ...


class Sampler:
    """A draw depends on its generator alone, so a resumed or distributed run sees the same batches.

    A method with any of CRAFT's terms gets batches that are balanced by skill. Frames with no skill label, and all
    frames under plain fine-tuning, are drawn evenly.
    """

    def __init__(self, stretches: Sequence[Stretch], coverage: Coverage, method: Method, recipe: Sampling) -> None:
        self._coverage = coverage
        self._method = method
        self._recipe = recipe
        self._terms = set(recipe.weights).intersection(PAPER_TERMS)
        self.executions: dict[Skill, list[Stretch]] = defaultdict(list)
        self._unbalanced: list[Stretch] = []
        for stretch in stretches:
            if method.terms and stretch.step is not None:
                self.executions[stretch.skill].append(stretch)
            else:
                self._unbalanced.append(stretch)
        lengths = [len(stretch.frames) for stretch in self._unbalanced]
        self._unbalanced_ends = list(accumulate(lengths))
        self._unbalanced_share = sum(lengths) / sum(len(stretch.frames) for stretch in stretches)
        self._skills_by_operation: dict[str, list[Skill]] = defaultdict(list)
        for skill in self.executions:
            self._skills_by_operation[skill.operation].append(skill)

    def draw(self, rng: Random) -> Draw:
        draw = Draw()
        size = self._recipe.batch_size
        rows_by_skill = self._add_balanced_rows(draw, size - self._unbalanced_count(rng), rng)
        while len(draw.rows) < size:
            place = rng.randrange(self._unbalanced_ends[-1])
            draw.rows.append(self.row(self._unbalanced[bisect_right(self._unbalanced_ends, place)], rng))

        for skill, rows in rows_by_skill.items():
            rivals = {other.entity: rows_by_skill[other] for other in rows_by_skill if _are_rivals(skill, other)}
            for row in rows:
                if "skill" in self._terms:
                    self._add_comparison(draw, row, rows, list(rivals.values()), rng)
                self._add_counterfactuals(draw, row, rivals, rng)
        return draw

    def row(self, stretch: Stretch, rng: Random) -> Row:
        text = self._method.wording(stretch.instruction, stretch.step)
        frames = stretch.frames
        if self._recipe.near_grasp and rng.random() < self._recipe.near_grasp:
            frames = stretch.closing_in or frames
        return Row(rng.choice(frames), stretch, [text])

    def feeds(self) -> set[str]:
        """The paper's terms for which this data has examples."""
        terms = set()
        for skill, stretches in self.executions.items():
            if len(self._skills_by_operation[skill.operation]) > 1 and len(stretches) > 1:
                terms.add("skill")
            distinct = {(stretch.instruction.text, stretch.step): stretch for stretch in stretches}
            for stretch in distinct.values():
                if terms >= self._terms:
                    return set(self._terms)
                if self.alternatives(stretch):
                    terms.add("change")
                if self.options(stretch, skill.entity):
                    terms.add("preserve")
        return terms & self._terms

    def alternatives(self, stretch: Stretch) -> list[Skill]:
        """The other skills that a counterfactual can ask for in this execution."""
        skills = self._skills_by_operation[stretch.skill.operation]
        return [skill for skill in skills if skill != stretch.skill and self.options(stretch, skill.entity)]

    def options(self, stretch: Stretch, entity: str) -> list[str]:
        """The counterfactual instructions that name `entity` for this execution."""
        return self._coverage.counterfactuals(stretch.instruction, stretch.step, entity, self._method.rewrites_past)

    def _unbalanced_count(self, rng: Random) -> int:
        """How many of a batch's rows go to such frames. On average they keep their share of the data."""
        size = self._recipe.batch_size
        expected = self._unbalanced_share * size
        count = int(expected + rng.random())
        room = max(size - 2 * self._recipe.samples_per_skill, 0)  # Beside two skills.
        if not self.executions or count <= room:
            return count
        # There are too few labelled frames to put two skills in every batch, so some batches get none.
        return size if rng.random() < (expected - room) / (size - room) else room

    def _add_balanced_rows(self, draw: Draw, count: int, rng: Random) -> dict[Skill, range]:
        """Share `count` rows out among the skills, each row from another execution where there are enough."""
        skills = self._choose_skills(count // self._recipe.samples_per_skill, rng) if count else []
        rows_by_skill = {}
        for number, skill in enumerate(skills):
            share = (count + number) // len(skills)  # The last skills take the remainder.
            executions = self.executions[skill]
            chosen = rng.sample(executions, min(share, len(executions)))
            rows_by_skill[skill] = range(len(draw.rows), len(draw.rows) + share)
            draw.rows += [self.row(stretch, rng) for stretch in islice(cycle(chosen), share)]
        return rows_by_skill

    def _choose_skills(self, room: int, rng: Random) -> list[Skill]:
        """Every skill if all fit. Otherwise random groups that share an operation, so that each has negatives."""
        if len(self.executions) <= room:
            return list(self.executions)
        groups = []
        for skills in self._skills_by_operation.values():
            shuffled = rng.sample(skills, len(skills))
            group_count = math.ceil(len(skills) / (self._recipe.negatives + 1))
            groups += [shuffled[start::group_count] for start in range(group_count)]
        rng.shuffle(groups)
        return list(chain.from_iterable(groups))[:room]

    def _add_comparison(self, draw: Draw, anchor: int, same_skill: range, rivals: list[range], rng: Random) -> None:
        """A positive from another execution of the anchor's skill, and negatives from rival skills (B.3.1)."""
        positives = [row for row in same_skill if draw.rows[row].stretch is not draw.rows[anchor].stretch]
        if not (positives and rivals):
            return
        wanted = self._recipe.negatives
        from_each = math.ceil(wanted / len(rivals))
        chosen_rivals = rng.sample(rivals, min(wanted, len(rivals)))
        chosen = [rng.sample(rows, min(from_each, len(rows))) for rows in chosen_rivals]
        # One negative from each rival skill before a second from any.
        negatives = [row for turn in zip_longest(*chosen) for row in turn if row is not None][:wanted]
        padding = [NO_SAMPLE] * (wanted - len(negatives))
        draw.comparisons.append([anchor, rng.choice(positives), *negatives, *padding])

    def _add_counterfactuals(self, draw: Draw, number: int, rivals: dict[str, range], rng: Random) -> None:
        """One that preserves the row's skill, and one that changes it to a rival's in this batch (B.3.2)."""
        row = draw.rows[number]
        stretch = row.stretch
        if "preserve" in self._terms and (texts := self.options(stretch, stretch.skill.entity)):
            draw.preserving.append((number, row.number_of(rng.choice(texts)), number))
        if entities := [entity for entity in rivals if self.options(stretch, entity)]:
            entity = rng.choice(entities)
            text = rng.choice(self.options(stretch, entity))
            draw.counterfactuals.append(Counterfactual(number, Skill(stretch.skill.operation, entity), text))
            if "change" in self._terms:
                draw.changing.append((number, row.number_of(text), rng.choice(rivals[entity])))


def _are_rivals(first: Skill, second: Skill) -> bool:
    return first.operation == second.operation and first.entity != second.entity
