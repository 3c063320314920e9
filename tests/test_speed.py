"""Every short cut gives the numbers of the long way round. Nothing here is timed against a limit."""

import json
import time
from dataclasses import replace

import pytest
import torch
from helpers import run
from lerobot.datasets import LeRobotDataset
from models import ALL_BACKBONES, LARGE_BACKBONES, TEXTS, make_backbone, observe, shake
from test_method import make_batch
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

from lerobot_craft import CraftError, bench, train
from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.backbones.seam import Observation
from lerobot_policy_craft.method.losses import losses
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.speed.cuts import Cut
from lerobot_policy_craft.speed.data_races import frames
from lerobot_policy_craft.speed.literal import literal_losses
from lerobot_policy_craft.speed.made_up import made_up_batch, random_backbone
from lerobot_policy_craft.speed.model_races import against_literal
from lerobot_policy_craft.speed.race import Race
from lerobot_policy_craft.speed.stock import stock
from lerobot_policy_craft.training.recipe import make_recipe

CPU = torch.device("cpu")
SHARING = ["pi0", "pi05", "smolvla"]


@pytest.mark.parametrize(
    ("name", "sizes"), [*((name, {}) for name in ALL_BACKBONES), *((name, {"shared_prefix": True}) for name in SHARING)]
)
def test_the_losses_and_gradients_are_those_of_the_literal_step(name, sizes):
    backbone, results = make_backbone(name, **sizes).train(), []
    batch = make_batch(backbone)
    shown = Observation([images[:6] for images in batch.observation.images], batch.observation.state[:6])
    batch = replace(batch, observation=shown, instructions=batch.instructions[:6], lessons=())
    batch = replace(batch, noise=batch.noise[:6], time=batch.time[:6])
    for objective in (losses, literal_losses):
        backbone.zero_grad()
        terms = objective(backbone, batch)
        sum(terms.values()).backward()
        results.append((terms, {key: p.grad for key, p in backbone.named_parameters() if p.requires_grad}))
    assert_close(results[0][0], results[1][0], rtol=1e-4, atol=1e-5)
    for key, gradient in results[1][1].items():
        assert (results[0][1][key] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-5, key


def test_a_shared_prefix_is_another_model_and_is_saved_as_such(demonstrations, tmp_path):
    small = {"backbone": "pi05", "tiny": True, "steps": 1, "batch_size": 4, "samples_per_skill": 2, "select": "last"}
    train(demonstrations, tmp_path / "run", shared_prefix=True, **small)
    assert Actor.load(tmp_path / "run").policy.backbone.spec.architecture["shared_prefix"]
    papers, shared, seen = make_backbone("pi05"), make_backbone("pi05", shared_prefix=True), observe(1)
    assert not torch.allclose(*(model.encode(seen, [TEXTS[:1]])[1]["memory"] for model in (papers, shared)), atol=1e-3)


@pytest.mark.parametrize("name", LARGE_BACKBONES)
@torch.no_grad()
def test_lerobots_side_of_a_race_runs_the_same_weights_on_the_same_inputs(name):
    plain = make_recipe(name, False, None, {}).model_copy(update={"skill_queries": 0, "state_queries": 0})
    backbone = shake(random_backbone(name, plain, CPU, cut=Cut(8 if name in ("groot", "smolvla") else 16, 3))).eval()
    batch = made_up_batch(backbone, plain, 1, CPU)
    theirs = stock(backbone, batch)
    theirs.model.eval()
    ours = sample(backbone, batch.observation, batch.instructions[0][:1], batch.noise)
    assert_close(ours, theirs.chunk().clamp(-1, 1) if name == "groot" else theirs.chunk(), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["nano", "smolvla"])
@torch.no_grad()
def test_the_experts_step_compiles_whole_and_once_to_the_same_actions(name, monkeypatch):
    """With a stand-in for the code generator, which takes a minute."""
    backbone, counter, compile = make_backbone(name).eval(), CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda field, mode: compile(field, backend=counter, fullgraph=True))
    for text in TEXTS[2:]:
        inputs, chunks = (observe(1), [text], torch.randn(1, 4, backbone.action_width)), []
        for compiled in (False, True):
            chunks.append(sample(backbone, *inputs, compiled=compiled))
        assert_close(*chunks)
    assert counter.frame_count == 1


def test_attention_in_bf16_is_the_fp32_result_to_its_rounding():
    inputs = torch.randn(3, 2, 4, 50, 16, generator=torch.Generator().manual_seed(0))
    exact = torch.nn.functional.scaled_dot_product_attention(*inputs)
    with hardware.arithmetic(CPU, bf16=True):
        quick = torch.nn.functional.scaled_dot_product_attention(*inputs)
    assert 0 < (quick - exact).norm() / exact.norm() < 3 * 2**-8
    assert not torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()


def test_a_race_takes_turns_and_reports_medians_flops_and_memory(monkeypatch):
    calls, clock, costs = [], [0.0], {"ours": iter([9, 9, 1, 2, 6]), "theirs": iter([9, 9, 4, 10, 12])}

    def work(side, rows):
        calls.append(side)
        clock[0] += next(costs[side])
        return torch.ones(rows, 2) @ torch.ones(2, 5000)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    row = Race(lambda: work("ours", 1), lambda: work("theirs", 5000), "slow", "", count_flops=True).run(repeats=3)
    assert calls[4:] == ["ours", "theirs"] * 3
    assert (row["ours_s"], row["baseline_s"], row["speedup"], row["speedup_range"]) == (2, 10, 5, [2, 5])
    assert (row["ours_flops"], row["baseline_flops"]) == (2 * 2 * 5000, 2 * 2 * 5000**2)
    assert row["baseline_peak_bytes"] == pytest.approx(4 * 5000**2, rel=0.2)


def test_the_command_prints_one_document():
    (row,) = json.loads(run("craft", "bench", "--only", "data/", "--size", "small", "--repeats", 1, "--json").stdout)
    assert (row["name"], row["size"], row["ours_flops"]) == ("data/frames", "small", None)
    assert "LeRobotDataset" in row["baseline"] and row["ours_s"] > 0


def test_both_sides_of_the_data_race_deliver_the_datasets_frames(tmp_path):
    race = frames("small", tmp_path)
    dataset = LeRobotDataset("craft/bench", tmp_path / "dataset")
    recorded = torch.stack([dataset[number]["observation.images.image2"] for number in range(len(dataset))])
    for side in (race.ours, race.theirs):
        _, wrist_images = side()
        assert wrist_images.shape == (32, 3, 64, 64)
        distances, nearest = torch.cdist(wrist_images.flatten(1), recorded.flatten(1), p=1).min(dim=1)
        assert distances.max() / recorded[0].numel() < 1 / 255
        assert nearest.max() - nearest.min() > len(dataset) / 2  # Shuffled across the episodes.


def test_both_sides_of_a_training_race_compute_the_same_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "fastest_precision", lambda _: "fp32")
    losses_found = [getattr(against_literal("nano", "small", tmp_path), side)() for side in ("ours", "theirs")]
    assert_close(*losses_found, rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ALL_BACKBONES)
@torch.no_grad()
def test_a_training_step_encodes_each_image_once_however_many_instructions_it_has(name):
    backbone, sizes = make_backbone(name).train(), []
    backbone.vision.register_forward_hook(
        lambda module, inputs, output: sizes.append(getattr(output, "last_hidden_state", output).numel())
    )
    batch = make_batch(backbone)
    backbone.encode(observe(1), [TEXTS[:1]])
    for_one_observation = sum(sizes)
    sizes.clear()
    losses(backbone, batch)
    assert sum(sizes) == len(batch.instructions) * for_one_observation > 0


@pytest.mark.parametrize(("only", "advice"), [("walk", "train/, infer/, data/, sim/"), ("infer/nano", "infer/pi05")])
def test_an_unknown_race_is_refused_with_the_known_ones(only, advice):
    with pytest.raises(CraftError, match=advice):
        bench(only)
