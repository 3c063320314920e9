"""What version 0.1.0 stored still opens, and means the same. The files in `released` were written by that version."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from released.weights import made_up
from safetensors.numpy import save_file

from lerobot_craft import CraftError, showcase, train
from lerobot_craft.runs import History, RunRecord
from lerobot_policy_craft.backbones.seam import Observation
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.studies.setup import Setup
from lerobot_policy_craft.training.corpus import Corpus

STORED = Path(__file__).parent / "released" / "0.1.0"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_a_policy_acts_as_it_did(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "policy")
    save_file({name: made_up(name, shape) for name, shape in EXPECTED["shapes"].items()}, folder / "model.safetensors")
    policy = CraftPolicy.from_pretrained(folder)
    assert [name for name, _ in policy.named_parameters()] == list(EXPECTED["shapes"])  # Checkpoints go by this order.

    def given(*what):
        return torch.from_numpy(made_up(*what))

    seen = Observation([given(camera, (1, 3, 64, 64)) + 0.5 for camera in "ab"], given("state", (1, 8)))
    chunk = policy.backbone.sample(
        seen, ["pick the red cube and place it on the blue plate"], given("noise", (1, 10, 7))
    )
    assert chunk[0, 0].tolist() == pytest.approx(EXPECTED["first_action"], abs=1e-5)


def test_an_interrupted_run_goes_on_under_the_same_command_and_learns_as_it_did(demonstrations, tmp_path, monkeypatch):
    shutil.copy(STORED / "run.json", tmp_path)
    monkeypatch.setattr(Corpus, "digest", lambda _: RunRecord.read(STORED / "run.json").data)  # Physics may round anew.
    settings = {"steps": 6, "checkpoints": 3, "batch_size": 16, "samples_per_skill": 2, "precision": "fp32"}
    with pytest.raises(CraftError, match="bridge_weight was 0.0, now 0.5"):
        train(demonstrations, tmp_path, bridge_weight=0.5, **settings)
    train(demonstrations, tmp_path, **settings)
    assert History.read(tmp_path / "history.json").losses[-1] == pytest.approx(EXPECTED["losses"], rel=0.01)


def test_the_remaining_runs_of_a_demo_or_a_study_are_trained_like_its_first(tmp_path, monkeypatch):
    (tmp_path / "study.json").write_text(
        '{"version": 1, "backbone": "nano", "base": null, "tiny": false, "preset": null, "seed": 0}'
    )
    recipe = Setup.read(tmp_path / "study.json").recipe("pick-place", {})
    assert (recipe.steps, recipe.lookups, list(recipe.weights)) == (5000, 0, ["skill", "change", "preserve", "blend"])

    (tmp_path / "demo.json").write_text(
        '{"version": 1, "benchmark": "pick-place", "seed": 0, "scenes": 300, "steps": null, "trials": 15}'
    )
    for made in ("dataset", "labels.json"):
        (tmp_path / made).touch()

    def stop(*_, **settings):
        raise StopIteration(settings["steps"], settings["lookups"], settings["bridge_weight"])

    monkeypatch.setattr(showcase, "METHODS", ["craft-plus"])
    monkeypatch.setattr("lerobot_policy_craft.train.train", stop)
    with pytest.raises(StopIteration, match=r"5000, 0, 0"):
        showcase.demo(tmp_path)
