import json
import logging
import shutil
from pathlib import Path

import pytest
import torch
import wordings
from hypothesis import given
from hypothesis import strategies as st
from released.weights import made_up
from safetensors.numpy import save_file

from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.skills.phrasebook import Phrasebook
from lerobot_policy_craft.modeling_craft import CraftPolicy

RELEASED = Path(__file__).parent / "released" / "0.1.0"
TASK = "pick the red cube and place it on the blue plate"
REWORDED = "Could you move the red block onto the blue plate?"


def phrasebook(texts, **corrections):
    """As a deployed policy has it: written to JSON and read back."""
    catalogue = Catalogue(texts, Corrections(**corrections))
    aliases = {other: name for name, others in catalogue.corrections.aliases.items() for other in others}
    made = Phrasebook.of(map(catalogue.resolve, texts), aliases | catalogue.look_alikes)
    return Phrasebook.from_json(json.loads(json.dumps(made.to_json())))


def translations(texts, **corrections):
    return list(map(phrasebook(texts, **corrections).translate, texts))


def assert_deployment_reads_what_training_did(texts, **corrections):
    book = phrasebook(texts, **corrections)
    coverage = Catalogue(texts).coverage(book.instructions)
    for instruction in book.instructions:
        standard = book.standard(instruction)
        assert standard.skills == instruction.skills
        assert book.translate(instruction.text) == standard.text == book.translate(standard.text)
        assert all(standard.text[start:end] == entity for (start, end), entity in standard.spelled())
        for step, skill in enumerate(instruction.skills):
            for entity in coverage.choices(instruction.skills, step):
                task = coverage.swapped(instruction.skills, step, entity)
                if task and instruction.mentions[skill.entity]:
                    assert book.translate(instruction.reworded(task)) == standard.reworded(task)


@pytest.mark.parametrize(
    ("trained", "requests", "standard"),
    [
        (
            wordings.TWO_STEPS,
            wordings.TWO_STEP_REQUESTS | wordings.CHATTY_TWO_STEP_REQUESTS,
            lambda names: "Put the {} in the {}".format(*names),
        ),
        (
            wordings.THREE_STEPS,
            wordings.THREE_STEP_REQUESTS | wordings.CHATTY_THREE_STEP_REQUESTS,
            lambda names: "pick the {}, place it on the {} and press the {}".format(*names),
        ),
        (wordings.ONE_STEP, wordings.ONE_STEP_REQUESTS | wordings.CHATTY_ONE_STEP_REQUESTS, str),
    ],
    ids=["two steps", "three steps", "one step"],
)
def test_ordinary_wordings_are_translated_and_other_requests_are_not(trained, requests, standard):
    book = phrasebook(trained)
    expected = {text: meaning and standard(meaning) for text, meaning in requests.items()}
    assert {text: book.look_up(text) for text in requests} == expected


def test_tasks_that_are_each_worded_in_their_own_way_get_the_first_wording():
    texts = [
        "Pick up the Ball and put it in the bowl.",
        "grab the red cube, then carefully set the cube down on top of the plate",
        "I want you to take the pen over to the cup, thanks",
    ]
    assert translations(texts) == [
        "Pick up the ball and put it in the bowl.",
        "Pick up the red cube and put it in the plate.",
        "Pick up the pen and put it in the cup.",
    ]
    assert_deployment_reads_what_training_did(texts)


@pytest.mark.parametrize(
    "texts",
    [
        ["put the ball in the bowl", "put the ball next to the bowl"],
        ["put the ball in the box", "put the cube on the box"],
        ["put the ball in the bowl", "put the ball in the bowl with the left arm"],
        ["slide the puck left", "slide the puck right"],
        ["push the lever up", "push the lever down"],
        ["put the ball in the bowl slowly", "quickly put the ball in the bowl"],
        ["turn on the stove", "turn off the stove"],
        ["put the ball in the bowl", "move the ball left"],
        ["put the nut in the tin and put the key by the box", "put the nut by the tin and put the key in the box"],
    ],
)
def test_wordings_that_may_mean_different_things_stay_apart(texts):
    assert translations(texts) == texts
    assert_deployment_reads_what_training_did(texts)


def test_to_follows_the_recordings_unless_they_use_both_in_and_on():
    book = phrasebook(["put the ball in the box", "set the cube on the box", "set the cube on the mat"])
    assert book.look_up("move the ball to the mat") == "set the ball on the mat"
    assert book.look_up("move the ball to the box") is None


def test_more_instructions_leave_the_earlier_translations_alone():
    more = ["a ball, please", "take the key to the tin", "open the tin", "put the key next to the box"]
    assert translations(wordings.TWO_STEPS + more)[: len(wordings.TWO_STEPS)] == translations(wordings.TWO_STEPS)


def test_a_stored_choice_of_standard_is_kept():
    first, second = "put the ball in the bowl", "move the cube to the box"
    stored = phrasebook([first, second]).to_json() | {"standards": {first: second, second: second}}
    assert Phrasebook.from_json(stored).translate("ball into box") == "move the ball to the box"


def test_other_names_become_the_entity_s_own():
    texts = ["put the Red Blocks in the pen holder", "put the egg in the penholder", "put the brick in the tin"]
    aliases = {"red blocks": ["brick"]}
    assert (
        phrasebook(texts, aliases=aliases).translate("brick into pen holder") == "put the red blocks in the penholder"
    )
    assert_deployment_reads_what_training_did(texts, aliases=aliases)


@pytest.mark.parametrize(
    ("trained", "text"),
    [
        (["pick the red cube", "pick the blue cube"], "pick the cube"),
        (["pick the red cup", "pick the blue mug"], "pick the red mug"),
        (["pick the tomato sauce"], "pick the tomato"),
        (["pick the orange cube"], "pick the orange"),
        (["pick the bowl on the stove"], "pick the bowl from the table"),
        (["pick cube 1.5"], "pick cube 15"),
        (["put the pen to the right of the lid"], "put the pen on the lid"),
        (["push the cube"], "press the cube"),
    ],
)
def test_a_doubtful_name_or_verb_is_not_guessed(trained, text):
    assert phrasebook(trained).look_up(text) is None


def test_texts_that_only_the_skills_file_can_split():
    texts = [
        "把红色方块放到红色盘子上",
        "把蓝色方块放到蓝色盘子上",
        "Lege den Würfel auf den Teller",
        "put the egg away",
    ]
    given = {text: [("拿", text[1:5]), ("放", text[7:11])] for text in texts[:2]}
    given[texts[2]] = [("pick", "Würfel"), ("place", "Teller")]
    given[texts[3]] = [("pick", "egg"), ("place", "fridge")]
    assert_deployment_reads_what_training_did(texts, instructions=given)
    book = phrasebook(texts, instructions=given)
    assert book.look_up("把红色方块放到蓝色盘子上。") == "把红色方块放到蓝色盘子上"
    assert book.look_up("把绿色方块放到蓝色盘子上") is None


def test_a_trained_text_without_skills_is_left_alone_even_if_it_could_be_read():
    texts = ["put the ball in the bowl", "ball into bowl", ""]
    assert list(map(phrasebook(texts).look_up, texts)) == texts


def test_a_text_that_labels_give_two_tasks_has_one_translation():
    texts = ["put the ball in the bowl", "move the cube to the box"]
    catalogue = Catalogue(texts)
    relabelled = catalogue.resolve(texts[1], (Skill("pick", "cube"), Skill("place", "bowl")))
    book = Phrasebook.of([catalogue.resolve(texts[0]), relabelled, catalogue.resolve(texts[1])], {})
    assert book.standard(relabelled).skills == relabelled.skills
    assert book.standard(relabelled).text == book.translate(texts[1]) == "put the cube in the box"


def test_the_shared_instructions(outside_data):
    for line in (outside_data / "instructions.jsonl").read_text().splitlines():
        assert_deployment_reads_what_training_did(json.loads(line)["instructions"])


WORDS = "put take press the it and then after before in on to ball cube bowl box thing0 thing7 drawer , . not 杯 \\1"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join) | st.text())
@pytest.mark.parametrize("start", ["", "put the ball ", "cube in "])
def test_any_text_is_left_alone_or_becomes_a_standard_one(start, text):
    book = phrasebook(wordings.TWO_STEPS)
    translated = book.translate(start + text)
    assert translated == start + text or translated.startswith("Put the ")
    assert book.translate(translated) == translated


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    """A policy of format 1, and the same with a phrasebook, which has been saved and loaded."""
    folder = shutil.copytree(RELEASED, tmp_path_factory.mktemp("policies") / "old")
    shapes = json.loads((RELEASED / "expected.json").read_text())["shapes"]
    save_file({name: made_up(name, shape) for name, shape in shapes.items()}, folder / "model.safetensors")
    new = CraftPolicy.from_pretrained(folder)
    new.config.phrasebook = phrasebook(new.config.instructions).to_json()
    new.save_pretrained(folder.with_name("new"))
    return {name: folder.with_name(name) for name in ("old", "new")}


def observation(text):
    images = {f"observation.images.{camera}": torch.full((1, 3, 64, 64), 0.4) for camera in ("image", "image2")}
    return images | {"observation.state": torch.zeros(1, 8), "action": torch.zeros(1, 10, 7), "task": [text]}


@pytest.mark.parametrize(
    "call",
    [
        lambda policy, batch: policy.sample(batch, batch["task"], None),
        lambda policy, batch: policy.predict_action_chunk(batch),
        lambda policy, batch: policy.select_action(batch),
        lambda policy, batch: policy(batch)[0],
    ],
    ids=["sample", "predict_action_chunk", "select_action", "forward"],
)
def test_wording_sways_only_a_policy_without_a_phrasebook(policies, call):
    def output(name, text):
        policy = CraftPolicy.from_pretrained(policies[name])
        torch.manual_seed(0)
        return call(policy, observation(text))

    assert torch.equal(output("new", REWORDED), output("old", TASK))
    assert not torch.equal(output("old", REWORDED), output("old", TASK))


def test_the_policy_says_once_how_it_reads_each_text(policies, caplog):
    policy = CraftPolicy.from_pretrained(policies["new"])
    with caplog.at_level(logging.INFO, "lerobot_policy_craft"):
        caplog.clear()
        for text in [TASK, REWORDED, "don't touch the red cube", ""] * 2:
            policy.sample(observation(text), [text], None)
    translated, unknown = caplog.records
    assert translated.levelno == logging.INFO
    assert translated.message == f"{REWORDED!r} is read as {TASK!r}."
    assert unknown.levelno == logging.WARNING
    assert "as it stands" in unknown.message
    assert "pick the red cube and place it on the red plate" in unknown.message
