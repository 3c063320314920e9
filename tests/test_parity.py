"""With queries off, each adapter is LeRobot's model: loaded from its checkpoint, against its own code."""

import pytest
import torch
from models import LARGE_BACKBONES, observe
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from upstream import CAMERAS, make_upstream

from lerobot_craft import CraftError
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.backbones.seam import Spec
from lerobot_policy_craft.method.losses import Batch, losses
from lerobot_policy_craft.runtime.actor import Actor

large_backbones = pytest.mark.parametrize("name", LARGE_BACKBONES)


def load(name, base, queries=(0, 0)):
    adapter = backbone_class(name)
    source = adapter.source(str(base), False, [], {})
    backbone = adapter(Spec(2, 5, 3, 4, *queries, source.architecture), source.tokenizer)
    backbone.load_base(str(base))
    backbone.adapt("full")
    return backbone


@large_backbones
def test_loss_gradients_and_sampled_actions_are_upstreams(name, tmp_path, monkeypatch):
    policy, preprocess = make_upstream(name, tmp_path, monkeypatch)
    backbone = load(name, tmp_path / "base").train()
    # LeRobot lets GR00T's padding into its self-attention, so there the lengths must be equal.
    texts = ["Pick the red_cube.", "Pick the big_bowl!" if name == "groot" else "Open it"]
    seen, actions = observe(2, (48, 64)), torch.rand(2, 4, 3) * 2 - 1
    valid = torch.arange(4) < torch.tensor([[4], [2]])
    noise, time = torch.randn(2, 4, backbone.action_width), torch.tensor([0.3, 0.8])
    images = {camera: images + 1e-6 for camera, images in zip(CAMERAS, seen.images, strict=True)}  # GR00T rounds down.
    raw = images | {"observation.state": seen.state, "task": texts}

    model = policy._groot_model if name == "groot" else policy.model
    if name == "groot":
        monkeypatch.setattr("lerobot.policies.groot.groot_n1_7.sample_noise", lambda *_, **__: noise)
    else:
        monkeypatch.setattr(model, "sample_noise", lambda *_: noise)
    monkeypatch.setattr(model.action_head if name == "groot" else model, "sample_time", lambda *_, **__: time)
    expected, _ = policy.train()(preprocess(raw | {"action": actions, "action_is_pad": ~valid}))
    found = losses(backbone, Batch(seen, [[text] for text in texts], actions, valid, valid, noise, time))["flow"]
    assert_close(found, expected, rtol=1e-4, atol=0)

    (found + expected).backward()
    theirs, compared = dict(model.named_parameters()), 0
    for key, parameter in backbone.model.named_parameters():
        if theirs[key].grad is not None and theirs[key].grad.any():
            gradient = theirs[key].grad[10] if key.endswith((".W", ".b")) else theirs[key].grad
            assert (parameter.grad - gradient).norm() <= 2e-4 * gradient.norm() + 1e-6, key
            compared += 1
    assert compared > 0.8 * len(list(backbone.model.parameters()))

    chunk = policy.eval().predict_action_chunk(preprocess(raw), noise=noise)
    with torch.no_grad():
        sampled = sample(backbone.eval(), seen, texts, noise)
    assert_close(sampled, chunk.clamp(-1, 1) if name == "groot" else chunk, rtol=1e-3, atol=1e-3)


@large_backbones
def test_flow_times_follow_upstreams_distribution(name, tmp_path, monkeypatch):
    policy, _ = make_upstream(name, tmp_path, monkeypatch)
    if name == "groot":
        theirs = policy._groot_model.action_head.sample_time(50_000, "cpu", torch.float32)
    else:
        theirs = policy.model.sample_time(50_000, "cpu")
    levels = torch.linspace(0.05, 0.95, 10)
    ours = load(name, tmp_path / "base").flow_time(torch.rand(50_000))
    assert_close(ours.quantile(levels), theirs.quantile(levels), atol=0.01, rtol=0)


@large_backbones
def test_loading_is_strict(name, tmp_path, monkeypatch):
    make_upstream(name, tmp_path, monkeypatch)
    base = tmp_path / "base"
    backbone = load(name, base, queries=(64, 64))
    offsets = backbone.skill_queries - backbone.embedding.weight.mean(dim=0)
    assert offsets.square().mean().sqrt().item() == pytest.approx(0.02, rel=0.05)  # From the loaded embeddings.

    tensors = load_file(base / "model.safetensors")
    key = next(key for key in tensors if "action_" in key and key.endswith(".weight"))
    for fault, changed in {
        "1 missing": {k: v for k, v in tensors.items() if k != key},
        "1 left over": tensors | {"model.extra.weight": torch.ones(1)},
        "1 misshapen": tensors | {key: tensors[key][1:]},
    }.items():
        save_file(changed, base / "model.safetensors")
        with pytest.raises(CraftError, match=fault):
            load(name, base)
    (base / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(CraftError, match="Cannot load weights"):
        load(name, base)
    (base / "model.safetensors").unlink()
    with pytest.raises(CraftError, match="holds no model.safetensors"):
        load(name, base)
    with pytest.raises(CraftError, match="holds a model of type"):
        load("pi0" if name != "pi0" else "groot", base)


def test_pi_checkpoints_converted_from_openpi_load(tmp_path, monkeypatch):
    """They lack the `model.` prefix, nest the vision tower, and keep the embedding under the output layer's name."""
    policy, _ = make_upstream("pi05", tmp_path, monkeypatch)
    file = tmp_path / "base" / "model.safetensors"
    tensors = {key: value for key, value in load_file(file).items() if "paligemma.lm_head" not in key}
    old = {
        key.removeprefix("model.")
        .replace("vision_tower.", "vision_tower.vision_model.")
        .replace("model.language_model.embed_tokens", "lm_head")
        .replace("time_mlp", "action_time_mlp"): value
        for key, value in tensors.items()
    }
    save_file(old, file)
    ours = load("pi05", file.parent).model.state_dict()
    assert_close(ours, {key: policy.model.state_dict()[key] for key in ours})


def test_nvidias_own_layout_loads(tmp_path, monkeypatch):
    make_upstream("groot", tmp_path, monkeypatch)
    raw = tmp_path / "parts" / "raw"
    stored = load_file(raw / "model.safetensors")["action_head.action_decoder.layer1.W"]
    assert torch.equal(load("groot", raw).head.action_decoder.layer1.W, stored[10])


def test_a_foreign_policy_that_lerobot_leaves_random_is_refused(tmp_path, monkeypatch):
    make_upstream("pi0", tmp_path, monkeypatch)
    assert Actor.load(tmp_path / "base").policy.name == "pi0"
    file = tmp_path / "base" / "model.safetensors"
    save_file({key: value for key, value in load_file(file).items() if "action_out_proj" not in key}, file)
    with pytest.raises(CraftError, match="not loaded"):
        Actor.load(tmp_path / "base")
