from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import make_backbone

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.corpus.timeline import Timeline
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.parse import parse
from lerobot_policy_craft.method.batch import NO_SAMPLE
from lerobot_policy_craft.method.draw import Draw, Row
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.method.sampler import Sampler
from lerobot_policy_craft.training.batches import Batches
from lerobot_policy_craft.training.recipe import Recipe

PAIRS = [f"put the cube {n} on the plate {n}" for n in range(4)]


def make_sampler(texts, **settings):
    stretches, start = [], 0
    for number, instruction in enumerate(map(parse, texts)):
        length, steps = 10 + number % 7, range(len(instruction.skills)) or [None]
        end = start + length * len(steps)
        spans = [range(start + n * length, start + (n + 1) * length) for n in range(len(steps))]
        stretches += [
            Stretch(span, span, range(start, end), instruction, s) for span, s in zip(spans, steps, strict=True)
        ]
        start = end
    coverage = Coverage(s.instruction.skills for s in stretches if s.step is not None)
    recipe = Recipe(**{"method": "craft-plus"} | settings)
    return Sampler(stretches, coverage, get_method(recipe.method), recipe)


def test_the_papers_batch():
    draw = make_sampler(PAIRS * 9 + PAIRS[:1] * 50, method="craft").draw(Random(0))
    assert list(Counter(row.stretch.skill for row in draw.rows).values()) == [4] * 8
    assert (len(draw.comparisons), len(draw.changing), len(draw.preserving)) == (32, 32, 16)
    assert all(len({draw.rows[row].stretch.skill for row in rows}) == 4 for rows in draw.comparisons)


things = st.integers(0, 11)
untidy = st.one_of(
    st.builds("put the cube {} on the plate {}".format, things, things),
    st.builds("put the cube {} in the box {} and close it".format, things, things),
    st.builds(
        "put the cube {} on the plate {} and put the ball {} on the mat {}".format, things, things, things, things
    ),
    st.builds("open the box {}".format, things),
    st.sampled_from(["", "dance"]),
)


@given(st.lists(st.tuples(untidy, st.integers(1, 6)), min_size=1, max_size=15), st.integers(4, 40), st.integers())
def test_every_draw_from_untidy_data_obeys_the_paper(episodes, size, seed):
    sampler = make_sampler(
        [text for text, count in episodes for _ in range(count)],
        batch_size=size,
        samples_per_skill=2,
        method="craft",
    )
    draw = sampler.draw(Random(seed))
    rows = draw.rows
    coverage = Coverage(filter(None, (parse(text).skills for text, _ in episodes)))
    assert len(rows) == size
    assert all(row.frame in row.stretch.frames for row in rows)
    for anchor, positive, *negatives in draw.comparisons:
        skill = rows[anchor].stretch.skill
        assert rows[positive].stretch.skill == skill and rows[positive].stretch is not rows[anchor].stretch
        others = [rows[n].stretch.skill for n in negatives if n != NO_SAMPLE]
        assert others and all(o.operation == skill.operation and o.entity != skill.entity for o in others)
    for transfers, changing in ((draw.changing, True), (draw.preserving, False)):
        for row, number, reference in transfers:
            stretch, new = rows[row].stretch, parse(rows[row].instructions[number]).skills
            old = stretch.instruction.skills
            assert new != old and new[: stretch.step] == old[: stretch.step]
            assert new[stretch.step] == rows[reference].stretch.skill
            assert (new[stretch.step] != stretch.skill, reference != row) == (changing, changing)
            assert new not in coverage.demonstrated or coverage.is_complete(old)
    fed = {"skill": draw.comparisons, "change": draw.changing, "preserve": draw.preserving}
    assert {term for term, examples in fed.items() if examples} <= sampler.feeds()


@pytest.mark.parametrize(("method", "pasts"), [("craft", 1), ("craft-plus", 4)])
def test_only_craft_plus_renames_what_is_already_done(method, pasts):
    sampler, named = make_sampler(PAIRS * 9, method=method), set()
    for draw in (sampler.draw(Random(seed)) for seed in range(20)):
        for row, number, reference in draw.changing + draw.preserving:
            stretch, skills = draw.rows[row].stretch, parse(draw.rows[row].instructions[number]).skills
            assert skills[stretch.step] == draw.rows[reference].stretch.skill
            named |= {skills[0]} if stretch.skill.entity == "plate 0" else set()
    assert len(named) == pasts


def test_more_skills_than_fit_all_get_their_turn_with_negatives():
    sampler = make_sampler(
        [f"put the cube {n} on the plate {n}" for n in range(20)] * 3, batch_size=8, samples_per_skill=2
    )
    draws = [sampler.draw(Random(seed)) for seed in range(300)]
    turns = Counter(row.stretch.skill for draw in draws for row in draw.rows[:8])
    assert len(turns) == 40 and max(turns.values()) < 3 * min(turns.values())
    assert all(len(draw.comparisons) == 8 for draw in draws)


@pytest.mark.parametrize("blanks", [10, 400])
def test_episodes_without_skills_keep_their_share_of_the_frames(blanks):
    sampler = make_sampler(PAIRS * 5 + [""] * blanks, method="craft")
    rows = [row for seed in range(400) for row in sampler.draw(Random(seed)).rows]
    assert sum(row.stretch.step is None for row in rows) / len(rows) == pytest.approx(blanks / (blanks + 40), abs=0.02)


def test_what_the_data_can_feed():
    assert make_sampler(PAIRS * 2).feeds() == {"skill", "change", "preserve"}
    assert make_sampler(PAIRS).feeds() == {"change", "preserve"}
    assert make_sampler(["put the a1 in the tin", "put the a2 in the tin"] * 2).feeds() == {"skill", "change"}
    assert make_sampler(PAIRS[:1] * 9).feeds() == set()


def test_chunks_are_masked_at_the_operation_and_at_the_episode():
    class Blank:
        def __getitem__(self, numbers):
            return [torch.zeros(len(numbers), 8, 8, 3, dtype=torch.uint8)]

    numbers = np.arange(20.0)[:, None]
    timeline = Timeline.as_recorded(numbers, [range(9), range(9, 20)])
    backbone = make_backbone("nano")
    batches = Batches(Blank(), numbers, timeline, lambda _, x: torch.from_numpy(x), backbone, torch.device("cpu"))
    row = Row(6, Stretch(range(5, 8), range(5, 8), range(9), parse(PAIRS[0]), 0), PAIRS[:1])
    batch = batches.assemble(Draw([row]), Random(0))
    assert (batch.actions.ravel().tolist(), batch.observation.state.item()) == ([6, 7, 8, 8], 6)
    assert (batch.valid.tolist(), batch.within.tolist()) == ([[True, True, True, False]], [[True, True, False, False]])
