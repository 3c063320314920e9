"""Which frames make up a batch, and what each is compared with (paper, B.3.1 and B.3.2)."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain, zip_longest
from random import Random
from typing import Protocol

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.method.draw import Counterfactual, Draw, Row
from lerobot_policy_craft.method.interface import PAPER_TERMS, Method
from lerobot_policy_craft.method.losses import NO_SAMPLE


class Sampling(Protocol):
    """The part of a recipe that decides a draw."""

    batch_size: int
    samples_per_skill: int
    negatives: int

    @property
    def weights(self) -> dict[str, float]: ...


class Sampler:
    """A draw depends on its generator alone, so a resumed or distributed run sees the same batches."""

    def __init__(self, stretches: Sequence[Stretch], coverage: Coverage, method: Method, recipe: Sampling) -> None:
        self.coverage = coverage
        self.recipe = recipe
        self.terms = set(recipe.weights).intersection(PAPER_TERMS)
        self._method = method
        balanced = bool(self._method.terms)
        self.executions: dict[Skill, list[Stretch]] = defaultdict(list)
        self._plain = []
        for stretch in stretches:
            if balanced and stretch.step is not None:
                self.executions[stretch.skill].append(stretch)
            else:
                self._plain.append(stretch)
        self._plain_ends = list(accumulate(len(stretch.frames) for stretch in self._plain))
        self._plain_share = sum(len(s.frames) for s in self._plain) / sum(len(s.frames) for s in stretches)
        self._rivals: dict[str, list[Skill]] = defaultdict(list)
        for skill in self.executions:
            self._rivals[skill.operation].append(skill)

    def draw(self, rng: Random) -> Draw:
        size = self.recipe.batch_size
        plain = int(self._plain_share * size + rng.random())
        if self.executions and plain > (most := max(size - 2 * self.recipe.samples_per_skill, 0)):
            # Too few labelled frames to fill their share with two skills: give them some of the batches instead.
            plain = size if rng.random() < (self._plain_share * size - most) / (size - most) else most
        draw = Draw()
        rows_of: dict[Skill, range] = {}
        skills = self._skills(rng, (size - plain) // self.recipe.samples_per_skill) if plain < size else []
        for number, skill in enumerate(skills):
            count = (size - plain + number) // len(skills)
            pool = self.executions[skill]
            rows_of[skill] = range(len(draw.rows), len(draw.rows) + count)
            for stretch in (rng.sample(pool, min(count, len(pool))) * count)[:count]:
                draw.rows.append(self.row(stretch, rng))
        labelled = len(draw.rows)
        while len(draw.rows) < size:
            stretch = self._plain[bisect_right(self._plain_ends, rng.randrange(self._plain_ends[-1]))]
            draw.rows.append(self.row(stretch, rng))
        for row in range(labelled):
            skill = draw.rows[row].stretch.skill
            rivals = [other for other in rows_of if other.operation == skill.operation and other != skill]
            if "skill" in self.terms:
                self._compare(draw, row, rows_of[skill], [rows_of[other] for other in rivals], rng)
            self._counterfactuals(draw, row, {other.entity: rows_of[other] for other in rivals}, rng)
        return draw

    def row(self, stretch: Stretch, rng: Random) -> Row:
        return Row(rng.choice(stretch.frames), stretch, [self._method.wording(stretch.instruction, stretch.step)])

    def feeds(self) -> set[str]:
        """The paper's terms for which this data has examples."""
        terms = set()
        for skill, stretches in self.executions.items():
            rivals = [other.entity for other in self._rivals[skill.operation] if other != skill]
            if rivals and len(stretches) > 1:
                terms.add("skill")
            for stretch in {(s.instruction.text, s.step): s for s in stretches}.values():
                if terms >= self.terms:
                    return self.terms
                if any(self.options(stretch, entity) for entity in rivals):
                    terms.add("change")
                if self.options(stretch, skill.entity):
                    terms.add("preserve")
        return terms & self.terms

    def _skills(self, rng: Random, room: int) -> list[Skill]:
        """Every skill if all fit. Otherwise random groups that share an operation, so that each has negatives."""
        if len(self.executions) <= room:
            return list(self.executions)
        groups = []
        for skills in self._rivals.values():
            shuffled, count = rng.sample(skills, len(skills)), math.ceil(len(skills) / (self.recipe.negatives + 1))
            groups += [shuffled[start::count] for start in range(count)]
        rng.shuffle(groups)
        return list(chain.from_iterable(groups))[:room]

    def _compare(self, draw: Draw, row: int, same: range, rivals: list[range], rng: Random) -> None:
        positives = [other for other in same if draw.rows[other].stretch is not draw.rows[row].stretch]
        if positives and rivals:
            # One negative from each rival skill before a second from any.
            wanted = self.recipe.negatives
            each = math.ceil(wanted / len(rivals))
            chosen = [rng.sample(rows, min(each, len(rows))) for rows in rng.sample(rivals, min(wanted, len(rivals)))]
            negatives = [other for turn in zip_longest(*chosen) for other in turn if other is not None]
            draw.comparisons.append([row, rng.choice(positives), *(negatives + [NO_SAMPLE] * wanted)[:wanted]])

    def _counterfactuals(self, draw: Draw, number: int, rivals: dict[str, range], rng: Random) -> None:
        row = draw.rows[number]
        stretch = row.stretch
        if "preserve" in self.terms and (texts := self.options(stretch, stretch.skill.entity)):
            draw.preserving.append((number, row.number_of(rng.choice(texts)), number))
        if entities := [entity for entity in rivals if self.options(stretch, entity)]:
            entity = rng.choice(entities)
            text = rng.choice(self.options(stretch, entity))
            draw.counterfactuals.append(Counterfactual(number, Skill(stretch.skill.operation, entity), text))
            if "change" in self.terms:
                draw.changing.append((number, row.number_of(text), rng.choice(rivals[entity])))

    def alternatives(self, stretch: Stretch) -> list[Skill]:
        """The other skills that a counterfactual can ask for in this execution."""
        rivals = [skill for skill in self._rivals[stretch.skill.operation] if skill != stretch.skill]
        return [skill for skill in rivals if self.options(stretch, skill.entity)]

    def options(self, stretch: Stretch, entity: str) -> list[str]:
        """The counterfactual instructions that name `entity` for this execution."""
        return self.coverage.counterfactuals(stretch.instruction, stretch.step, entity, self._method.rewrites_past)
