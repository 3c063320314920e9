import errno
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from helpers import PICK_AND_PLACE, command, edit_column, run, snapshot, write_dataset
from huggingface_hub import HfApi
from models import LARGE_BACKBONES, make_backbone
from people import Person
from safetensors.torch import load_file
from test_method import make_batch
from torch.testing import assert_close
from upstream import make_upstream

from lerobot_craft import CraftError, train
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.formats.runs import History, RunRecord
from lerobot_policy_craft.hardware import fastest_precision
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.runtime.cameras import match_cameras
from lerobot_policy_craft.training.frame_cache import Frames
from lerobot_policy_craft.training.loop import Trainer
from lerobot_policy_craft.training.optimiser import Optimiser
from lerobot_policy_craft.training.recipe import Recipe

SMALL = {"steps": 6, "checkpoints": 3, "batch_size": 8, "samples_per_skill": 2}


def weights(folder):
    return load_file(folder / "policy" / "model.safetensors")


def history(folder):
    return History.read(folder / "history.json")


def test_a_run_learns_and_logs_every_term(trained):
    losses = history(trained).losses
    assert losses[0].keys() >= {
        "flow",
        "skill",
        "change",
        "preserve",
        "blend",
        "bridge",
        "learning_rate",
        "gradient_norm",
    }
    assert np.mean([entry["flow"] for entry in losses[-10:]]) < 0.7 * losses[0]["flow"]
    assert {path.name for path in trained.iterdir()} >= {"policy", "labels.json"} and not (
        trained / "checkpoints"
    ).exists()


def test_no_run_is_overwritten(trained, demonstrations):
    before = snapshot(trained)
    with pytest.raises(CraftError, match="steps was 60, now 61"):
        train(demonstrations, trained, steps=61, checkpoints=2)
    with pytest.raises(CraftError, match="steps was 60, now .*--from"):
        train(demonstrations, trained, checkpoints=2)
    with pytest.raises(CraftError, match="data was"):
        train(demonstrations, trained, steps=60, checkpoints=2, skip=[3])
    with pytest.raises(CraftError, match="already holds other files"):
        train(demonstrations, trained / "policy")
    train(demonstrations, trained, steps=60, checkpoints=2)
    assert snapshot(trained) == before


def test_a_killed_run_resumes_to_the_same_bits(demonstrations, tmp_path):
    options = ["train", demonstrations, "--steps", 60, "--batch-size", 16, "--set", "checkpoints=20", "--out"]
    run("craft", *options, tmp_path / "whole")
    with subprocess.Popen(command("craft", *options, tmp_path / "broken"), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list((tmp_path / "broken").glob("checkpoints/best-*")):
            time.sleep(0.005)
        process.kill()
    assert "Going on from step" in run("craft", *options, tmp_path / "broken").stderr
    assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert history(tmp_path / "broken").losses == history(tmp_path / "whole").losses


def test_a_disk_that_fills_at_any_write_loses_nothing(demonstrations, tmp_path, monkeypatch):
    """Every write ends in a rename, so each rename in turn is made to fail."""
    train(demonstrations, tmp_path / "whole", **SMALL)
    rename, countdown = Path.replace, [0]

    def full(path, target):
        countdown[0] -= 1
        if countdown[0] == 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", full)
    for write in range(3, 11):
        countdown[0] = write
        with pytest.raises(CraftError, match="No space left.*Free some disk space"):
            train(demonstrations, tmp_path / str(write), **SMALL)
        train(demonstrations, tmp_path / str(write), **SMALL)
        assert_close(weights(tmp_path / str(write)), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_two_processes_train_as_one_that_accumulates(demonstrations, tmp_path):
    settings = SMALL | {"batches_per_step": 4, "precision": "fp32", "gradient_checkpointing": True}
    train(demonstrations, tmp_path / "one", **settings)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "-m", "lerobot_craft"]
    options = [f"--set={name}={value}" for name, value in settings.items()]
    run("torchrun", *launch, "train", demonstrations, "--out", tmp_path / "two", *options)
    norms = [[entry["gradient_norm"] for entry in history(tmp_path / name).losses] for name in ("one", "two")]
    assert norms[0] == pytest.approx(norms[1], rel=1e-3)
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), rtol=0, atol=2e-4)


@pytest.mark.parametrize("on_cpu", [False, True])
def test_the_moving_average_by_hand(on_cpu):
    backbone, recipe = (
        make_backbone("nano"),
        Recipe(method="craft-plus", steps=1000, ema=0.9, ema_on_cpu=on_cpu, warmup=0, learning_rate=0.01),
    )
    optimiser, batch = Optimiser(backbone, recipe, Accelerator(cpu=True), "fp32"), make_batch(backbone)
    start = expected = backbone.skill_queries.detach().clone()
    for step in range(10):
        optimiser.update(step, [(batch, 0)])
        live = backbone.skill_queries.detach().clone()
        expected = 0.9 * expected + 0.1 * live
    with optimiser.averaged():
        assert_close(backbone.skill_queries, start * 0.9**10 + live * (1 - 0.9**10) if on_cpu else expected)
    assert torch.equal(backbone.skill_queries, live) and backbone.training


def test_a_loss_that_is_not_finite_stops_the_run(demonstrations, tmp_path):
    with pytest.raises(CraftError, match="step .*the flow loss.*learning_rate"):
        train(demonstrations, tmp_path / "run", learning_rate=1e30, **SMALL)
    assert not (tmp_path / "run" / "policy").exists()


def test_the_best_checkpoint_is_kept_and_held_out_episodes_are_never_trained_on(demonstrations, tmp_path, monkeypatch):
    scores, kept, read, fetch = iter([0.1, 0.9, 0.5, 0.2]), [], set(), Frames.__getitem__

    def score(trainer, actor):
        kept.append(actor.policy.backbone.skill_queries.detach().clone())
        return next(scores)

    monkeypatch.setattr(Trainer, "held_out_score", score)
    monkeypatch.setattr(Frames, "__getitem__", lambda self, numbers: read.update(numbers) or fetch(self, numbers))
    train(demonstrations, tmp_path / "run", steps=12, checkpoints=6, held_out=0.25)
    assert history(tmp_path / "run").best_step == 8
    assert torch.equal(weights(tmp_path / "run")["backbone.skill_queries"], kept[1])
    owners = np.repeat(range(48), [episode.length for episode in Dataset(demonstrations).episodes])
    held_out = RunRecord.read(tmp_path / "run" / "run.json").held_out
    assert len(held_out) == 12 and set(owners[list(read)]) == set(range(48)) - set(held_out)


@pytest.mark.parametrize(("select", "combinations"), [("pick-place", 4), ("pick-place:all", 16)])
def test_selection_by_rollouts_uses_validation_scenes_and_no_new_combination_unasked(
    demonstrations, tmp_path, monkeypatch, select, combinations
):
    tried = []
    monkeypatch.setattr("lerobot_policy_craft.evaluation.rollouts.roll_out", lambda _, trials: tried.extend(trials))
    train(demonstrations, tmp_path / "run", select=select, **SMALL)
    assert ({trial.split for trial in tried}, list(history(tmp_path / "run").scores)) == ({"validation"}, [4, 6])
    assert len({trial.combination for trial in tried}) == combinations


def test_nothing_that_the_simulator_wrote_beside_the_recordings_reaches_the_weights(dataset_copy, tmp_path):
    train(dataset_copy, tmp_path / "with", **SMALL)
    shutil.rmtree(dataset_copy / "meta" / "craft")
    train(dataset_copy, tmp_path / "without", **SMALL)
    assert_close(weights(tmp_path / "without"), weights(tmp_path / "with"), rtol=0, atol=0)


@pytest.mark.parametrize("method", ["craft-plus", "skill-composition"])
def test_held_out_episodes_feed_no_statistic_and_nothing_that_is_fitted(tmp_path, method):
    root = Person(goes_home=True, joints=True).record(tmp_path / "data")
    settings = SMALL | {"held_out": 0.25, "select": "last", "method": method}
    train(root, tmp_path / "before", **settings)
    held_out = RunRecord.read(tmp_path / "before" / "run.json").held_out
    owners = np.repeat(range(8), [episode.length for episode in Dataset(root).episodes])

    def stretch(rows):
        for number in np.flatnonzero(np.isin(owners, held_out)):
            rows[number] = [1.3 * value for value in rows[number]]

    for column in ("observation.state", "action"):
        edit_column(root, column, stretch)
    train(root, tmp_path / "after", **settings)
    before, after = (tmp_path / name / "policy" for name in ("before", "after"))
    for file in before.glob("*.safetensors"):
        assert_close(load_file(after / file.name), load_file(file), rtol=0, atol=0)
    assert Actor.load(after).policy.config.calibration == Actor.load(before).policy.config.calibration


def test_a_dry_run_loads_no_weights_and_a_real_one_keeps_the_frozen_ones(demonstrations, tmp_path, monkeypatch):
    policy, _ = make_upstream("smolvla", tmp_path, monkeypatch)
    options = {"backbone": "smolvla", "base": str(tmp_path / "base"), "adapt": "frozen", "precision": "fp32", **SMALL}
    with pytest.raises(CraftError, match="text_limit=5"):  # A token for each character.
        train(demonstrations, tmp_path / "run", dry_run=True, **options)
    file = (tmp_path / "base" / "model.safetensors").rename(tmp_path / "away")
    plan = train(demonstrations, tmp_path / "run", dry_run=True, text_limit=60, **options)
    assert (plan["method"], plan["losses"]) == (
        "craft-plus",
        ["flow", "skill", "change", "preserve", "blend", "bridge"],
    )
    assert list(plan["cameras"].values()) == ["observation.images.a", "observation.images.b"]
    assert not (tmp_path / "run").exists()

    file.rename(tmp_path / "base" / "model.safetensors")
    train(demonstrations, tmp_path / "run", text_limit=60, **options)
    shutil.rmtree(tmp_path / "base"), shutil.rmtree(tmp_path / "parts")
    loaded = Actor.load(tmp_path / "run").policy
    assert loaded.config.camera_slots == plan["cameras"]
    assert_close(loaded.backbone.vlm.model.state_dict(), policy.model.vlm_with_expert.vlm.model.state_dict())


@pytest.mark.parametrize(("method", "adapt"), [("ft", "lora"), ("craft-plus", "full")])
@pytest.mark.parametrize("name", LARGE_BACKBONES)
def test_a_saved_policy_needs_nothing_else_and_acts_as_it_did(
    name, method, adapt, demonstrations, tmp_path, monkeypatch
):
    make_upstream(name, tmp_path, monkeypatch)
    inputs = {f"observation.images.{camera}": np.full((1, 64, 64, 3), 90, np.uint8) for camera in ("image", "image2")}
    inputs["observation.state"] = next(Dataset(demonstrations).recordings()).state[:1]
    acted, save = [], Actor.save

    def act(actor):
        return actor.chunks(inputs, ["pick the red cube and place it on the blue plate"], [0])

    monkeypatch.setattr(Actor, "save", lambda actor, folder: acted.append(act(actor)) or save(actor, folder))
    settings = SMALL | {"steps": 2, "text_limit": 120, "precision": "fp32", "select": "last", "learning_rate": 1e-3}
    train(
        demonstrations,
        tmp_path / "run",
        backbone=name,
        base=str(tmp_path / "base"),
        method=method,
        adapt=adapt,
        **settings,
    )
    shutil.rmtree(tmp_path / "base"), shutil.rmtree(tmp_path / "parts")
    actor = Actor.load((tmp_path / "run" / "policy").rename(tmp_path / "moved"))
    assert (actor.policy.config.skill_queries == 0) == (method == "ft")
    assert act(actor) == pytest.approx(acted[0], abs=1e-5)


def test_cameras_are_matched_by_mount_and_none_is_dropped():
    slots = ["base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"]
    assert list(match_cameras(["right_wrist", "top"], slots).items()) == [("top", slots[0]), ("right_wrist", slots[2])]
    assert list(match_cameras(["wrist", "top", "side"], ["camera1"])) == ["top", "side", "wrist"]
    assert match_cameras(["x.top", "x.side"], slots, ["side"]) == {"x.side": slots[0]}


def test_statistics_come_from_the_frames_and_never_divide_by_nothing(tmp_path):
    state = np.column_stack([np.arange(201), np.full(201, 3.0), np.arange(201) == 7])
    root = write_dataset(tmp_path / "data", [("open the box", state)], names="abc")
    (root / "meta/stats.json").unlink()
    corpus = Corpus.read(Dataset(root), work_only=False)
    stats = corpus.statistics(corpus.stretches[0])["observation.state"]
    assert (stats["q01"].tolist(), stats["q99"].tolist(), stats["std"][1]) == ([2, 2, 0], [198, 4, 1], 1)
    assert not (root / "meta/stats.json").exists()


def test_data_that_feeds_no_craft_loss_is_refused(tmp_path):
    root = write_dataset(tmp_path / "data", [("put the cup on the mat", PICK_AND_PLACE)] * 3)
    with pytest.raises(CraftError, match="no examples for the losses.*--method ft"):
        train(root, tmp_path / "run", **SMALL)
    assert train(root, tmp_path / "run", method="ft", **SMALL)["losses"] == ["flow"]


def test_damaged_episodes_are_named_and_can_be_left_out(dataset_copy, tmp_path):
    edit_column(dataset_copy, "observation.state", lambda rows: rows[0].__setitem__(0, np.inf))
    with pytest.raises(CraftError, match="Episode 0.*--skip 0"):
        train(dataset_copy, tmp_path / "run", **SMALL)
    assert train(dataset_copy, tmp_path / "run", skip=[0], **SMALL)["episodes"] == 47


def test_real_untidy_recordings_train_as_they_are(outside_data, tmp_path):
    plan = train(outside_data / "franka_real", tmp_path / "run", steps=5)
    assert (plan["episodes"], plan["with_skill_labels"], plan["losses_without_data"]) == (16, 9, [])
    assert "7 of 16 episodes" in plan["warnings"][0] and "too few to help" in plan["warnings"][1]


def test_logging_and_upload_on_request(demonstrations, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    hub = create_autospec(HfApi, instance=True)
    hub.create_repo.return_value.repo_id, hub.file_exists.return_value = "me/policy", False
    monkeypatch.setattr("lerobot_policy_craft.runtime.hub.HfApi", lambda: hub)
    train(demonstrations, tmp_path / "private", **SMALL)
    assert not hub.mock_calls
    assert json.loads((tmp_path / "private/policy/config.json").read_text())["push_to_hub"] is False

    for name, value in {"HF_TOKEN": "made-up", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(name, value)
    out = tmp_path / "run"
    train(demonstrations, out, log=["tensorboard", "wandb"], push_to_hub="me/policy", **SMALL)
    logged = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("change")
    assert [event.value for event in logged] == pytest.approx([entry["change"] for entry in history(out).losses])
    assert b"preserve" in next(out.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert (
        hub.create_repo.call_args.kwargs["private"]
        and hub.upload_folder.call_args.kwargs["folder_path"] == out / "policy"
    )
    card = hub.upload_file.call_args.kwargs["path_or_fileobj"].decode()
    assert "library_name: lerobot" in card and str(tmp_path) not in card
    hub.file_exists.return_value = True
    with pytest.raises(CraftError, match="already holds a model"):
        train(demonstrations, out, push_to_hub="me/policy", **SMALL)


def test_adam_in_main_memory_changes_no_weight_even_across_a_stop(demonstrations, tmp_path, monkeypatch):
    train(demonstrations, tmp_path / "usual", **SMALL)
    update = Optimiser.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Optimiser, "update", lambda self, step, batches: 1 / (step - 3) and update(self, step, batches))
        train(demonstrations, tmp_path / "moved", adam_on_cpu=True, **SMALL)
    train(demonstrations, tmp_path / "moved", adam_on_cpu=True, **SMALL)
    assert_close(weights(tmp_path / "moved"), weights(tmp_path / "usual"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kernels", "instructions", "precision"),
    [("AVX512", True, "bf16"), ("AVX512", False, "fp32"), ("AVX2", True, "fp32")],
)
def test_the_processor_alone_decides_the_precision(monkeypatch, kernels, instructions, precision):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: kernels)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    assert fastest_precision(torch.device("cpu")) == precision
