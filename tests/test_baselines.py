"""CAG-VA, Skill Composition, nano from a base, and methods and benchmarks from a user's own files."""

from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CARRY, LEAVE, REACH, motion, write_dataset
from safetensors.torch import load_file
from test_deployment import TASK, observation
from torch.testing import assert_close

from lerobot_craft import CraftError, collect, guide, train
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import TRUE_LABELS_FILE
from lerobot_craft.formats.runs import History
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.skills.instruction import tidy
from lerobot_craft.skills.labels import Labels
from lerobot_policy_craft.backbones.builtin.nano import Nano
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.runtime.actor import Actor

ROOT = Path(__file__).parents[1]
SHORT = {"steps": 3, "checkpoints": 1, "select": "last", "precision": "fp32"}


@pytest.fixture
def texts_read(monkeypatch):
    texts, encode = [], Nano.encode

    def spy(self, seen, instructions):
        texts.extend(text for row in instructions for text in row)
        return encode(self, seen, instructions)

    monkeypatch.setattr(Nano, "encode", spy)
    return texts


def test_vision_only_never_reads_an_instruction(demonstrations, tmp_path, texts_read):
    train(demonstrations, tmp_path, method="vision-only", steps=2)
    Actor.load(tmp_path).policy.select_action(observation())
    assert set(texts_read) == {""}


@pytest.mark.parametrize("backbone", ["nano", "pi05"])
def test_cag_va_is_equation_9_at_every_integration_step(demonstrations, tmp_path, backbone):
    for method, seed in (("ft", 0), ("vision-only", 1)):
        train(demonstrations, tmp_path / method, backbone=backbone, tiny=True, method=method, seed=seed, **SHORT)
    told, untold = (Actor.load(tmp_path / method).policy for method in ("ft", "vision-only"))
    policy = Actor.load(guide(tmp_path / "ft", tmp_path / "vision-only", tmp_path / "cag", strength=3)).policy
    noise, seen, steps = policy.noise(1), told.observation(observation()), told.backbone.integration_steps
    chunk = noise
    with torch.no_grad():
        for step in range(steps):
            a, b = (
                model.predict(chunk, torch.tensor([1 - step / steps]), *model.encode(seen, [[text]]))[0]
                for model, text in ((untold.backbone, ""), (told.backbone, TASK))
            )
            chunk = chunk - (a + 3 * (b - a)) / steps
    assert_close(policy.predict_action_chunk(observation(), noise), chunk[..., :7], atol=1e-4, rtol=1e-4)
    policy.config.guidance = 1.0
    assert_close(policy.predict_action_chunk(observation(), noise), told.predict_action_chunk(observation(), noise))


def test_cag_va_needs_a_matching_pair(demonstrations, tmp_path):
    train(demonstrations, tmp_path / "ft", method="ft", **SHORT)
    train(demonstrations, tmp_path / "other", method="vision-only", skip=[0], **SHORT)
    for runs, message in ((("ft", "other"), "differ in their data"), (("other", "ft"), "not vision-only")):
        with pytest.raises(CraftError, match=message):
            guide(*(tmp_path / run for run in runs), tmp_path / "cag")
    assert not (tmp_path / "cag").exists()


def test_skill_composition_moves_on_when_the_demonstrator_did(tmp_path, texts_read):
    collect("pick-place-press", tmp_path / "data", scenes=4, image_size=16)
    train(tmp_path / "data", tmp_path / "run", method="skill-composition", **SHORT)
    things = {"pick": "cube", "place": "plate", "press": "button"}
    assert set(texts_read) == {f"{op} {colour} {thing}" for op, thing in things.items() for colour in ("red", "blue")}

    actor, recording = Actor.load(tmp_path / "run"), next(Dataset(tmp_path / "data").recordings())
    images = dict.fromkeys(actor.policy.config.image_features, np.zeros((1, 16, 16, 3), np.uint8))
    truth = Labels.read(tmp_path / "data" / TRUE_LABELS_FILE).episodes[0].segments
    for _ in range(2):
        actor.reset(), texts_read.clear()
        for state in recording.state:
            told = ["pick the red cube, place it on the blue plate and press the red button"]
            actor.chunks(images | {"observation.state": state[None]}, told, [0])
        skills, lengths = zip(*((text, len(list(same))) for text, same in groupby(texts_read)), strict=True)
        assert skills == ("pick red cube", "place blue plate", "press red button")
        assert np.cumsum(lengths) == pytest.approx([segment.end for segment in truth], abs=5)
    with pytest.raises(CraftError, match="does not split"):
        actor.chunks(images | {"observation.state": state[None]}, ["dance"], [0])


def test_skill_composition_waits_for_a_gripper_that_rests_shut(tmp_path):
    """The SO-101's recordings also wait, return to rest, and word each task in another way."""
    collect("so101", tmp_path / "data", scenes=1, image_size=16, fumbles=0)
    train(tmp_path / "data", tmp_path / "run", method="skill-composition", **SHORT)
    actor = Actor.load(tmp_path / "run")
    calibration = actor.policy.config.calibration
    for folder in (tmp_path / "data").iterdir():
        recording = next(Dataset(folder).recordings())
        pick, place = Labels.read(folder / TRUE_LABELS_FILE).episodes[0].segments
        standard = actor.policy.phrasebook.translate(recording.instruction)
        assert tidy(standard) in calibration["tasks"]
        states = actor.prepare({"observation.state": recording.state}, [standard])["observation.state"]
        prompter = get_method("skill-composition").prompter(calibration)
        prompts = [prompter([standard], state[None])[0] for state in states]
        assert [text for text, _ in groupby(prompts)] == [f"pick {pick.entity}", f"place {place.entity}"]
        assert prompts.count(prompts[0]) == pytest.approx(pick.end, abs=20)  # It grasps a moment before it lifts.


def test_skill_composition_refuses_a_skill_whose_end_the_gripper_cannot_show(tmp_path):
    press = ((15, 0.4, 0.1, 0.1, 0), (10, 0.4, 0.1, 0, 0), (10, 0.4, 0.1, 0.1, 0))
    episode = ("press the button and put the cup on the mat", motion(REACH[0], *press, REACH[1], *CARRY, *LEAVE))
    with pytest.raises(CraftError, match="cannot tell when 'press' ends"):
        train(write_dataset(tmp_path / "data", [episode]), tmp_path / "run", method="skill-composition", dry_run=True)


@pytest.mark.parametrize("adapt", ["lora", "frozen"])
def test_nano_from_a_base_of_the_example_benchmark(demonstrations, tmp_path, monkeypatch, adapt):
    monkeypatch.setenv("CRAFT_PLUGINS", str(ROOT / "examples"))
    assert collect("pick-place-other", tmp_path / "data", scenes=1, image_size=16).successes == 16
    train(tmp_path / "data", tmp_path / "base", method="ft", **SHORT)
    plan = train(demonstrations, tmp_path / "run", base=str(tmp_path / "base"), method="ft", adapt=adapt, **SHORT)
    assert plan["base"].endswith("and 4 new words")
    before, after = (load_file(tmp_path / run / "policy/model.safetensors") for run in ("base", "run"))
    after = {key.replace(".base_layer", ""): value for key, value in after.items()}
    changed = {key.split(".")[1] for key in before if not torch.equal(before[key], after[key][: len(before[key])])}
    assert changed == {"expert", "skill_queries", "state_queries", "text"}
    assert any(value.any() for key, value in after.items() if "lora_B" in key) == (adapt == "lora")
    old, new = (Actor.load(tmp_path / run).policy.backbone for run in ("base", "run"))
    word = new.tokenizer.token_to_id("purple")
    assert_close(new.text.embedding.weight[word], old.text.embedding.weight[word], atol=1e-3, rtol=0)


def test_the_example_method_trains_and_its_policy_needs_no_plugin(demonstrations, tmp_path, monkeypatch):
    monkeypatch.setenv("CRAFT_PLUGINS", str(ROOT / "examples"))
    plan = train(demonstrations, tmp_path, method="blank-margin", **SHORT)
    assert plan["losses"] == ["flow", "margin"]
    assert History.read(tmp_path / "history.json").losses[0]["margin"] == pytest.approx(0.2, abs=0.05)
    monkeypatch.delenv("CRAFT_PLUGINS")
    assert Actor.load(tmp_path).policy.select_action(observation()).shape == (1, 7)


@pytest.mark.parametrize("example", ["benchmarks/pick_place_other.py", "methods/blank_margin.py"])
def test_the_manual_shows_the_examples_as_they_are(example):
    assert (ROOT / "examples" / example).read_text() in (ROOT / "docs" / "extending.md").read_text()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "defines no BENCHMARK"),
        ("from lerobot_craft.sim.benchmarks.pick_one import *\nBENCHMARK = PickOne()", "taken"),
    ],
)
def test_a_plugin_that_cannot_be_used_is_named(tmp_path, monkeypatch, source, message):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "mine.py").write_text(source)
    monkeypatch.setenv("CRAFT_PLUGINS", str(tmp_path))
    with pytest.raises(CraftError, match=f"mine.py.*{message}"):
        get_benchmark("pick-place")
