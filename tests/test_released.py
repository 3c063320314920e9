"""What each release stored still opens, and means the same. The files in `released` were written by those releases."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from released.weights import made_up
from safetensors.numpy import save_file

from lerobot_craft import CraftError, demo, train
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import ORIGIN_FILE, TRUE_LABELS_FILE, Origin
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.formats.runs import History, RunRecord
from lerobot_craft.segmentation.labelling import read_labels
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.backbones.seam import Observation
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.studies.setup import Setup

FIRST = Path(__file__).parent / "released" / "0.1.0"
SECOND = FIRST.with_name("0.2.0")
SETTINGS = {"steps": 6, "checkpoints": 3, "batch_size": 16, "samples_per_skill": 2, "precision": "fp32"}


def expected(release):
    return json.loads((release / "expected.json").read_text())


def add_weights(release, policy):
    shapes = expected(release)["shapes"]
    save_file({name: made_up(name, shape) for name, shape in shapes.items()}, policy / "model.safetensors")


def shapes_of(policy):
    """In order, because a checkpoint's tensors go by that."""
    return [(name, list(parameter.shape)) for name, parameter in policy.named_parameters()]


@pytest.fixture
def second_run(tmp_path):
    run = shutil.copytree(SECOND / "run", tmp_path / "run")
    add_weights(SECOND, run / "policy")
    return run


def test_a_policy_of_the_first_release_acts_as_it_did(tmp_path):
    folder = shutil.copytree(FIRST, tmp_path / "policy")
    add_weights(FIRST, folder)
    policy = CraftPolicy.from_pretrained(folder)
    assert shapes_of(policy) == list(expected(FIRST)["shapes"].items())

    def given(*what):
        return torch.from_numpy(made_up(*what))

    seen = Observation([given(camera, (1, 3, 64, 64)) + 0.5 for camera in "ab"], given("state", (1, 8)))
    text = "pick the red cube and place it on the blue plate"
    chunk = sample(policy.backbone, seen, [text], given("noise", (1, 10, 7)))
    assert chunk[0, 0].tolist() == pytest.approx(expected(FIRST)["first_action"], abs=1e-5)


def test_a_policy_of_the_second_release_acts_as_it_did(second_run):
    pixels = {camera: made_up(camera, (1, 16, 16, 3)) * 400 + 128 for camera in ("image", "image2")}
    inputs = {f"observation.images.{camera}": image.clip(0, 255).astype(np.uint8) for camera, image in pixels.items()}
    inputs["observation.state"] = next(Dataset(SECOND / "data").recordings()).state[:1]
    chunk = Actor.load(second_run).chunks(inputs, ["Take the red cube to the blue plate"], [0])
    assert chunk[0, 0].tolist() == pytest.approx(expected(SECOND)["first_action"], abs=1e-4)


def test_datasets_labels_and_results_open():
    origin = Origin.read(SECOND / "data" / ORIGIN_FILE)
    assert (origin.successes, list(origin.habits)) == (8, [])
    for file in (SECOND / "data" / TRUE_LABELS_FILE, SECOND / "run" / "labels.json"):
        assert [len(e.segments) for e in read_labels(file, Dataset(SECOND / "data").recordings()).episodes] == [2] * 8
    assert Evaluation.read(SECOND / "evaluation.json").undemonstrated.trials == 12
    assert History.read(SECOND / "run" / "history.json").step == 6


@pytest.mark.parametrize("release", [FIRST, SECOND])
def test_an_interrupted_run_goes_on_with_its_own_recipe_and_the_model_that_its_checkpoint_fits(
    release, tmp_path, monkeypatch
):
    stored = json.loads(Path(shutil.copy(next(release.rglob("run.json")), tmp_path)).read_text())
    if release == FIRST:  # Its dataset is not kept.
        (tmp_path / "run.json").write_text(json.dumps(stored | {"episodes": 8, "held_out": [], "select": "last"}))
        monkeypatch.setattr(Corpus, "digest", lambda _: stored["data"])
    else:
        shutil.copy(SECOND / "run" / "labels.json", tmp_path)
    with pytest.raises(CraftError, match="bridge_weight was .*, now 0.7"):
        train(SECOND / "data", tmp_path, bridge_weight=0.7, **SETTINGS)
    recipe = train(SECOND / "data", tmp_path, **SETTINGS)["recipe"]
    assert all(recipe[name] == value for name, value in stored["recipe"].items() if name in recipe)
    assert ("bridge" in History.read(tmp_path / "history.json").losses[-1]) == (release == SECOND)
    assert shapes_of(Actor.load(tmp_path).policy) == list(expected(release)["shapes"].items())


def test_a_finished_run_is_recognised_and_can_be_the_start_of_another(second_run, tmp_path):
    before = (second_run / "run.json").read_bytes()
    train(SECOND / "data", second_run, **SETTINGS)
    train(SECOND / "data", tmp_path / "longer", start_from=second_run, steps=2)
    assert (second_run / "run.json").read_bytes() == before
    assert RunRecord.read(tmp_path / "longer" / "run.json").recipe["batch_size"] == 16


def test_the_remaining_runs_of_a_demo_or_a_study_are_trained_like_its_first(tmp_path, monkeypatch):
    recipe = Setup.read(SECOND / "study.json").recipe("pick-place", {})
    assert (recipe.steps, recipe.chunk_size, recipe.executed_steps, recipe.work_only) == (2500, 10, 5, False)
    (tmp_path / "study.json").write_text(
        '{"version": 1, "backbone": "nano", "base": null, "tiny": false, "preset": null, "seed": 0}'
    )
    recipe = Setup.read(tmp_path / "study.json").recipe("pick-place", {})
    assert (recipe.steps, recipe.lookups, list(recipe.weights)) == (5000, 0, ["skill", "change", "preserve", "blend"])

    shutil.copy(SECOND / "demo.json", tmp_path)
    for made in ("dataset", "labels.json"):
        (tmp_path / made).touch()

    def stop(*_, **settings):
        raise StopIteration(settings["steps"], settings["work_only"])

    monkeypatch.setattr("lerobot_craft.commands.demo.METHODS", ["craft-plus"])
    monkeypatch.setattr("lerobot_craft.commands.train.train", stop)
    with pytest.raises(StopIteration, match=r"2500, False"):
        demo(tmp_path)
