import json
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Skill, describe
from lerobot_craft.skills.parse import parse, parse_all


def task(*entities, operations=("pick", "place", "press")):
    return tuple(map(Skill, operations, entities))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pick the red cube and place it on the blue plate.", "pick red cube → place blue plate"),
        ("  PUT  the Mug,, in the sink!", None),
        ("  PUT  the Mug in the sink! ", "pick mug → place sink"),
        ("1. Could you move the fork onto the tray, please?", "pick fork → place tray"),
        ("take the lid off the pot, then set it down next to the hob", "pick lid off the pot → place hob"),
        ("take the cup to the sink", "pick cup → place sink"),
        ("grab the sponge and lift it up", "pick sponge"),
        ("pick up the salt and pepper mill", "pick salt and pepper mill"),
        ("put the pear in the bowl on the left", "pick pear → place bowl on the left"),
        ("put the pear on the left in the bowl", "pick pear on the left → place bowl"),
        ("place the pen to the left of the book", "pick pen → place left of the book"),
        ("put the jar in the fridge and shut it", "pick jar → place fridge → close fridge"),
        ("open the box and drop the key inside", "open box → pick key → place box"),
        ("switch the hob on and put the pan on it", "turn_on hob → pick pan → place hob"),
        ("put both the nut and the bolt in the tin", "pick nut → place tin → pick bolt → place tin"),
        ("put the cube on the mat, and press the red button", "pick cube → place mat → press red button"),
        ("slide the puck to the left", "slide puck"),
        ("put the bowl on the mat on the shelf", None),
        ("do not touch the knife", None),
        ("put all the toys in the box", None),
        ("put the egg in the pan or the pot", None),
        ("put the egg in the pan and juggle the plates", None),
        ("make me a sandwich", None),
        ("put it there", None),
        ("Lege den Würfel auf den Teller", None),
        (" | ", None),
    ],
)
def test_instructions_become_skills_or_a_doubt(text, expected):
    found = parse(text)
    assert (describe(found.skills) or None) == expected
    assert bool(found.doubt) == (expected is None)


def test_clear_instructions_settle_an_ambiguous_one():
    text = "put the bowl on the mat on the shelf"
    assert parse_all([text, "put the cup on the shelf"])[text].skills == task("bowl on the mat", "shelf")


WORDS = "put pick the a it and then on in to up both inside turn off open cup left of from , . between İ 杯"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join) | st.text())
@pytest.mark.parametrize("verb", ["", "put ", "pick the cup and ", "turn ", "open "])
def test_any_text_parses_and_every_mention_is_in_it(verb, text):
    found = parse(verb + text)
    assert bool(found.skills) != bool(found.doubt)
    for skill in found.skills:
        names = [found.text[start:end].lower().split() for start, end in found.mentions[skill.entity]]
        assert names[0] == skill.entity.split()
        assert all(set(name) <= set(names[0]) for name in names)


def test_the_shared_instructions(outside_data):
    right = []
    for line in (outside_data / "instructions.jsonl").read_text().splitlines():
        listing = json.loads(line)
        found = parse_all(listing["instructions"])
        for text, expected in zip(listing["instructions"], listing["expect"], strict=True):
            right.append((list(map(list, found[text].skills)) or None) == expected)
    assert sum(right) >= 0.9 * len(right)


def test_table_b1():
    blue, red = (task(f"{c} cube", f"{c} plate", f"{c} button") for c in ("blue", "red"))
    coverage = Coverage([blue, red])
    assert coverage.alternatives(blue, 1, "red plate") == [
        task("blue cube", "red plate", "blue button"),
        task("blue cube", "red plate", "red button"),
    ]
    assert coverage.alternatives(blue, 1, "blue plate") == [task("blue cube", "blue plate", "red button")]
    assert coverage.alternatives(blue, 2, "blue button") == []
    assert len(list(coverage.undemonstrated())) == 6


@given(st.sets(st.tuples(*(st.sampled_from([f"{slot}{n}" for n in range(3)]) for slot in "abc")), min_size=1))
def test_counterfactuals_are_those_of_b2(shown):
    coverage = Coverage(task(*entities) for entities in sorted(shown))
    pools = [{entities[k] for entities in shown} for k in range(3)]
    new = set(product(*pools)) - shown
    assert set(coverage.undemonstrated()) == {task(*entities) for entities in new}
    for original, k in product(shown if new else (), range(3)):
        for entity in pools[k]:
            expected = {task(*c) for c in new if c[:k] == original[:k] and c[k] == entity}
            assert set(coverage.alternatives(task(*original), k, entity)) == expected


def test_one_varying_slot_swaps_among_demonstrated_tasks():
    coverage = Coverage(task(thing, "basket") for thing in ("milk", "soup"))
    assert coverage.alternatives(task("milk", "basket"), 0, "soup") == [task("soup", "basket")]
    assert coverage.alternatives(task("milk", "basket"), 0, "milk") == []


def counterfactuals(texts, step, entity, **corrections):
    catalogue = Catalogue(texts, Corrections(**corrections))
    coverage = catalogue.coverage(map(catalogue.resolve, texts))
    return coverage.counterfactuals(catalogue.resolve(texts[0]), step, entity)


def test_a_counterfactual_changes_the_entity_and_no_other_word():
    texts = ["Please GRAB  the Red Mug, then set it into a sink!", "put the fork on the tray"]
    assert counterfactuals(texts, 1, "tray") == ["Please GRAB  the Red Mug, then set it into a tray!"]
    assert counterfactuals(texts, 0, "fork") == ["Please GRAB  the fork, then set it into a sink!"]


def test_a_thing_that_is_named_twice_changes_in_both_places():
    texts = ["grab the red mug and put the mug in the sink", "put the fork on the tray"]
    assert counterfactuals(texts, 0, "fork") == ["grab the fork and put the fork in the sink"]


def test_tied_slots_change_together_and_never_once_one_is_done():
    texts = ["put the jar in the fridge and close it", "put the pie in the oven and close the oven"]
    assert counterfactuals(texts, 1, "oven") == ["put the jar in the oven and close it"]
    assert counterfactuals(texts[::-1], 1, "fridge") == ["put the pie in the fridge and close the fridge"]
    assert counterfactuals(texts, 2, "oven") == []


def test_impossible_and_excluded_combinations_are_not_made():
    texts = ["put the bowl on the hob", "put the egg in the bowl", "put the cup on the mat"]
    assert counterfactuals(texts, 1, "bowl") == []
    assert counterfactuals(texts, 1, "mat") == ["put the bowl on the mat"]
    assert counterfactuals(texts, 1, "mat", exclude=[[("pick", "Bowl"), ("place", "*")]]) == []


def test_corrections_work_in_any_language():
    texts = ["把红色方块放到红色盘子上", "把蓝色方块放到蓝色盘子上"]
    given = {text: [("拿", text[1:5]), ("放", text[7:11])] for text in texts}
    assert counterfactuals(texts, 1, "蓝色盘子", instructions=given) == ["把红色方块放到蓝色盘子上"]


def test_an_entity_that_the_text_does_not_spell_out_is_left_alone():
    given = {"tidy a": [("pick", "a"), ("place", "left bin")], "tidy b": [("pick", "b"), ("place", "right bin")]}
    assert counterfactuals(list(given), 1, "right bin", instructions=given) == []


def test_paraphrases_make_no_new_combination():
    texts = ["put the red block in the bowl", "take the red blocks from the table and put them on the pen holder"]
    for extra, new in (("move the red block to the penholder", 0), ("put the cup in the bowl", 1)):
        catalogue = Catalogue([*texts, extra])
        assert len(list(catalogue.coverage(map(catalogue.resolve, [*texts, extra])).undemonstrated())) == new


def test_names_that_tell_things_apart_are_not_merged():
    texts = ["pick the bowl", "pick the bowl on the hob", "pick the bowl on the mat", "put the cups on the cup"]
    assert Catalogue([*texts, "move the pen to the right", "move the pen to the right of the lid"]).look_alikes == {}
    assert Catalogue(texts[:2]).look_alikes == {"bowl on the hob": "bowl"}
    assert Catalogue(texts[:2], Corrections(aliases={"bowl on the hob": []})).look_alikes == {}


def test_many_slots_stay_cheap():
    tasks = [tuple(Skill(f"op{k}", f"thing {k} {n}") for k in range(6)) for n in range(40)]
    found = Coverage(tasks).alternatives(tasks[0], 0, "thing 0 1")
    assert 200 < len(found) <= 256 and {new[0].entity for new in found} == {"thing 0 1"}
