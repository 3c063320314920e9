"""What the method assumes of every backbone, with queries on."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from models import ALL_BACKBONES, LARGE_BACKBONES, TEXTS, make_backbone, observe
from test_method import make_batch
from torch.testing import assert_close

from lerobot_craft import CraftError, train
from lerobot_craft.formats.runs import HISTORY_FILE, History
from lerobot_policy_craft.backbones import backbone_class, backbone_names
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.backbones.seam import Observation, Spec, take
from lerobot_policy_craft.method.losses import losses
from lerobot_policy_craft.runtime.actor import Actor

EXAMPLES = Path(__file__).parents[1] / "examples"
CLOSE = {"atol": 2e-4, "rtol": 2e-4}
every_backbone = pytest.mark.parametrize("name", ALL_BACKBONES)
large_backbones = pytest.mark.parametrize("name", LARGE_BACKBONES)


def first(observation):
    return Observation([images[:1] for images in observation.images], observation.state[:1])


def differ(a, b):
    return any((a[key].float() - b[key].float()).abs().max() > 1e-3 for key in a)


@every_backbone
@torch.no_grad()
def test_no_instruction_reaches_the_state_representation(name):
    backbone, seen = make_backbone(name).eval(), observe(1)
    state, skill = backbone.encode(seen, [TEXTS[:1]])
    for texts in ([TEXTS[1]], [TEXTS[3]], [""], TEXTS[::-1]):
        other_state, other_skill = backbone.encode(seen, [texts])
        assert_close(other_state, state, **CLOSE)
        assert differ(skill, take(other_skill, torch.tensor([0])))
    assert differ(state, backbone.encode(replace(seen, images=observe(1).images), [TEXTS[:1]])[0])


@every_backbone
def test_neither_query_group_sees_the_other(name):
    backbone = make_backbone(name).eval()
    for number, other in enumerate((backbone.skill_queries, backbone.state_queries)):
        tensors = [t for t in backbone.encode(observe(2), [TEXTS[:2], TEXTS[2:]])[number].values() if t.requires_grad]
        own = backbone.state_queries if other is backbone.skill_queries else backbone.skill_queries
        mine, theirs = torch.autograd.grad(sum(t.sin().sum() for t in tensors), [own, other], materialize_grads=True)
        assert mine.abs().sum(dim=1).all() and not theirs.any()


@every_backbone
def test_queries_attend_both_ways_within_their_group(name):
    backbone = make_backbone(name).eval()
    skill = backbone.encode(observe(1), [TEXTS[:1]])[1]
    key = next(iter(skill))
    of_first_query = {"memory": lambda t: t[..., 0, :], "tokens": lambda t: t[:, 0], "queries": lambda t: t[:, :64]}[
        key
    ]
    (gradient,) = torch.autograd.grad(of_first_query(skill[key]).sin().sum(), backbone.skill_queries)
    assert gradient[-1].any()


@every_backbone
def test_queries_start_at_the_mean_embedding(name):
    adapter = backbone_class(name)
    source = adapter.source(None, True, TEXTS, {})
    backbone = adapter(Spec(2, 5, 3, 4, 40, 40, source.architecture), source.tokenizer)
    embedding = backbone.text.embedding if name == "nano" else backbone.embedding
    noise = torch.cat([backbone.skill_queries, backbone.state_queries]) - embedding.weight.mean(dim=0)
    assert noise.square().mean().sqrt().item() == pytest.approx(0.02, rel=0.05)
    if hasattr(backbone, "embedding_scale") and name != "smolvla":  # Gemma scales inside its embedding module.
        assert_close(embedding(torch.tensor([3])), embedding.weight[3:4] * backbone.embedding_scale)


@every_backbone
@torch.no_grad()
def test_after_a_swap_the_expert_has_the_recipients_robot_state(name):
    backbone, recipient, donor = make_backbone(name).eval(), observe(1), observe(1)
    noisy, time = torch.randn(1, 4, backbone.action_width), torch.tensor([0.6])

    def swapped(recipient, donor):
        state, skill = backbone.encode(recipient, [TEXTS[:1]])[0], backbone.encode(donor, [TEXTS[3:]])[1]
        return backbone.predict(noisy, time, state, skill)

    moved = swapped(replace(recipient, state=-recipient.state), donor)
    assert (moved - swapped(recipient, donor)).abs().max() > 1e-3
    if name != "nano":  # Its skill queries see the robot's state, to tell which operation is under way.
        assert_close(swapped(recipient, replace(donor, state=-donor.state)), swapped(recipient, donor), **CLOSE)


@pytest.mark.parametrize(
    ("name", "queries"), [*((n, (3, 2)) for n in ALL_BACKBONES), *((n, (0, 0)) for n in LARGE_BACKBONES)]
)
@torch.no_grad()
def test_the_same_result_alone_or_padded_in_a_batch(name, queries):
    backbone, seen = make_backbone(name, queries).eval(), observe(2)
    noise = torch.randn(2, 4, backbone.action_width)
    assert_close(
        sample(backbone, seen, TEXTS[2:], noise)[:1], sample(backbone, first(seen), TEXTS[2:3], noise[:1]), **CLOSE
    )


def test_checkpointing_is_given_a_tensor_so_that_a_gpus_dropout_is_repeated(monkeypatch):
    backbone, given = make_backbone("groot").train(), []
    backbone.use_checkpointing()
    spy = lambda run, *inputs, **_: given.append(inputs) or run(*inputs)  # noqa: E731
    monkeypatch.setattr("lerobot_policy_craft.backbones.seam.checkpoint", spy)
    losses(backbone, make_batch(backbone))
    assert given and all(any(map(torch.is_tensor, inputs)) for inputs in given)


@large_backbones
def test_the_same_losses_and_gradients_with_gradient_checkpointing(name):
    results = []
    for checkpointing in (False, True):
        backbone = make_backbone(name, dropout=0.2).train()
        if checkpointing:
            backbone.use_checkpointing()
        batch, saved = make_batch(backbone), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, saved=saved: saved.append(t.numel()) or t, lambda t: t):
            terms = losses(backbone, batch)
        sum(terms.values()).backward()
        results.append((terms, {n: p.grad for n, p in backbone.named_parameters() if p.grad is not None}, sum(saved)))
    assert_close(results[0][:2], results[1][:2], **CLOSE)
    assert results[1][2] < results[0][2] / 3


@every_backbone
def test_training_and_inference_paths_agree(name):
    backbone, seen = make_backbone(name).train(), observe(2)
    chunk = noise = torch.randn(2, 4, backbone.action_width)
    state, skill = backbone.encode(seen, [TEXTS[:2], TEXTS[3:]])
    steps, forward = backbone.integration_steps, backbone.flow.value == "noise_at_zero"
    for step in range(steps):
        time = torch.full((2,), step / steps if forward else 1 - step / steps)
        velocity = backbone.predict(chunk, time, state, take(skill, torch.tensor([0, 2])))[0]
        chunk = chunk + (velocity if forward else -velocity) / steps
    expected = chunk[..., :3].clamp(-1, 1) if name == "groot" else chunk[..., :3]
    assert_close(sample(backbone.eval(), seen, TEXTS[::3], noise), expected, **CLOSE)


def test_compared_predictions_share_their_dropout():
    backbone = make_backbone("groot", dropout=0.3).train()
    state, skill = backbone.encode(observe(4), [TEXTS[:1]] * 4)
    inputs = (torch.randn(4, 4, backbone.action_width), torch.rand(4), state, take(skill, torch.arange(4).repeat(3)))
    once, again = backbone.predict(*inputs), backbone.predict(*inputs)
    assert torch.equal(once[0], once[1]) and torch.equal(once[0], once[2])
    assert not torch.allclose(once, again)


@pytest.mark.parametrize("adapt", ["full", "language", "lora", "frozen"])
@large_backbones
def test_adaptation_modes_train_what_the_paper_says(name, adapt):
    backbone = make_backbone(name, adapt=adapt).train()
    sum(losses(backbone, make_batch(backbone)).values()).backward()
    assert not [n for n, p in backbone.named_parameters() if p.requires_grad and p.grad is None]
    assert all(p.requires_grad for p in (*backbone.expert_parameters(), backbone.skill_queries, backbone.state_queries))
    vlm = {n: p for n, p in backbone.vlm.named_parameters() if p.requires_grad}
    assert {"lora_" in n for n in vlm} == {"lora": {True}, "frozen": set()}.get(adapt, {False})
    assert any("vis" in n for n in vlm) == (adapt in ("full", "lora"))
    if adapt == "lora":
        scales = {module.scaling["default"] for module in backbone.vlm.modules() if hasattr(module, "lora_A")}
        assert scales == {2 if name == "groot" else 1}
        assert {len(p) for n, p in vlm.items() if "lora_A" in n} == {16}


@large_backbones
def test_an_instruction_is_never_cut(name):
    backbone, text = make_backbone(name).eval(), "pick " * 250
    with pytest.raises(CraftError, match="text_limit"):
        backbone.check(backbone.spec, backbone.tokenizer, [text])
    with pytest.raises(CraftError, match="tokens"):
        backbone.encode(observe(1), [[text]])
    with pytest.raises(CraftError, match="1 to 32 action dimensions"):
        backbone.check(replace(backbone.spec, action_dim=33), backbone.tokenizer, TEXTS)


@every_backbone
def test_any_camera_size_and_resizing_twice_changes_nothing(name):
    backbone, seen = make_backbone(name).eval(), observe(1, (90, 160))
    small = replace(seen, images=[backbone.resize(images) for images in seen.images])
    assert_close(backbone.encode(seen, [TEXTS]), backbone.encode(small, [TEXTS]))


def test_each_built_in_backbone_has_the_name_of_its_file():
    assert {backbone_class(name).name for name in backbone_names()} == set(backbone_names()) == set(ALL_BACKBONES)
    assert set(backbone_names(only_large=True)) == set(LARGE_BACKBONES)


def test_without_transformers_nano_and_plugins_load_and_the_others_name_the_extra(monkeypatch):
    monkeypatch.setenv("CRAFT_PLUGINS", str(EXAMPLES))
    script = (
        "import sys; sys.modules.update(transformers=None, peft=None, diffusers=None)\n"
        "from lerobot_policy_craft.backbones import backbone_class\n"
        "for name in ('nano', 'film', 'pi05'): print(backbone_class(name).name)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["nano", "film"], result.stderr
    assert "The pi05 backbone needs transformers" in result.stderr and "`vla` extra" in result.stderr


def test_a_plugins_backbone_trains_with_craft_plus_saves_and_loads(demonstrations, tmp_path, monkeypatch):
    monkeypatch.setenv("CRAFT_PLUGINS", str(EXAMPLES))
    train(demonstrations, tmp_path, backbone="film", method="craft-plus", steps=30, checkpoints=1, select="last")
    history = History.read(tmp_path / HISTORY_FILE).losses
    assert {"flow", "skill", "change", "preserve", "blend", "bridge"} <= {term for entry in history for term in entry}
    assert history[-1]["flow"] < history[0]["flow"]

    policy = Actor.load(tmp_path).policy
    seen = {f"observation.images.{camera}": torch.rand(1, 3, 64, 64) for camera in ("image", "image2")}
    seen["observation.state"] = torch.zeros(1, 8)
    noise = policy.noise(1)
    red, green = (
        policy.predict_action_chunk(seen | {"task": f"pick the {cube} cube and place it on the red plate"}, noise)
        for cube in ("red", "green")
    )
    assert red.shape == (1, policy.config.chunk_size, 7) and red.isfinite().all() and not torch.equal(red, green)

    monkeypatch.delenv("CRAFT_PLUGINS")
    with pytest.raises(CraftError, match="Unknown backbone 'film'"):
        Actor.load(tmp_path)


def test_a_plugin_cannot_take_a_built_in_name(tmp_path, monkeypatch):
    (tmp_path / "backbones").mkdir()
    (tmp_path / "backbones" / "mine.py").write_text("from lerobot_policy_craft.backbones.builtin.nano import BACKBONE")
    monkeypatch.setenv("CRAFT_PLUGINS", str(tmp_path))
    with pytest.raises(CraftError, match="'nano', which is taken"):
        backbone_class("nano")
