"""`craft eval` on policies that are not ours: LeRobot's own, and an openpi server on loopback."""

import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
import torch
import transformers
from helpers import edit_json
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.pi0_fast import modeling_pi0_fast
from upstream import character_tokenizer
from websockets.sync.server import serve

from lerobot_craft import CraftError, collect, evaluate, train
from lerobot_craft.sim.env import TabletopEnv
from lerobot_craft.sim.interface import get_benchmark
from lerobot_policy_craft.evaluation.players import LocalPlayer
from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule
from lerobot_policy_craft.runtime.actor import Actor

PICK_ONE = get_benchmark("pick-one")


@pytest.fixture(autouse=True)
def _short_rollouts(monkeypatch):
    monkeypatch.setattr(PICK_ONE, "max_steps", 6)


def save(folder, kind, cameras=("image", "image2"), state=8, **settings):
    inputs = {f"observation.images.{name}": PolicyFeature(FeatureType.VISUAL, (3, 32, 32)) for name in cameras}
    config = make_policy_config(
        kind,
        device="cpu",
        input_features=inputs | {"observation.state": PolicyFeature(FeatureType.STATE, (state,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (7,))},
        **settings,
    )
    values = {"mean": 0.0, "std": 1.0, "min": -1.0, "max": 1.0, "q01": -1.0, "q99": 1.0}
    shapes = {"observation.state": (state,), "action": (7,)} | dict.fromkeys(inputs, (3, 1, 1))
    stats = {key: {name: torch.full(shape, value) for name, value in values.items()} for key, shape in shapes.items()}
    for part in (get_policy_class(kind)(config), *make_pre_post_processors(config, dataset_stats=stats)):
        part.save_pretrained(folder)
    return folder


ACT = {"pretrained_backbone_weights": None, "dim_model": 32, "dim_feedforward": 32, "use_vae": False, "chunk_size": 4}


@pytest.mark.parametrize("settings", [{"n_action_steps": 3}, {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}])
def test_a_lerobot_policy_acts_as_it_does_step_by_step_in_the_environment(tmp_path, settings, monkeypatch):
    actor = Actor.load(save(tmp_path, "act", cameras=("wrist_image", "front"), **ACT, **settings))
    monkeypatch.setattr(PICK_ONE, "at_once", 3)
    roll_out(LocalPlayer(actor), rollouts := schedule(PICK_ONE, "test", 1, [4]))

    env = TabletopEnv("pick-one", image_size=32)
    seen, _ = env.reset(seed=4)
    actor.reset()
    for expected in rollouts[4].actions:
        cameras = {"front": seen["pixels"]["image"], "wrist_image": seen["pixels"]["image2"]}
        batch = {f"observation.images.{k}": torch.tensor(v).permute(2, 0, 1)[None] / 255 for k, v in cameras.items()}
        batch |= {"observation.state": torch.tensor(seen["agent_pos"])[None]}
        action = actor.postprocessor(actor.policy.select_action(actor.preprocessor(batch)))[0].numpy()
        assert action == pytest.approx(expected, abs=1e-4)
        seen = env.step(action)[0]


def test_a_policy_for_another_robot_is_refused(tmp_path):
    with pytest.raises(CraftError, match="does not take the arm's observations"):
        evaluate(save(tmp_path / "a", "act", state=6, n_action_steps=2, **ACT), "pick-one", trials=1)
    with pytest.raises(CraftError, match="2 cameras in the proportion 64 by 64"):
        evaluate(save(tmp_path / "b", "act", cameras="abc", n_action_steps=2, **ACT), "pick-one", trials=1)


def test_pi0_fast(tmp_path, monkeypatch):
    """LeRobot's model and processors, small. FAST's tokenizer is code on the Hub, so a stand-in takes its place."""
    module, vlm_class = modeling_pi0_fast, modeling_pi0_fast.PaliGemmaForConditionalGenerationWithPiGemma

    def vlm(config):
        config.text_config.vocab_size = 128
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        config.vision_config.update(sizes | {"projection_dim": 32, "image_size": 28})
        return vlm_class(config)

    monkeypatch.setattr(module, "get_gemma_config", lambda _: module.GemmaConfig(32, 1, 32, 8, 1, 4))
    monkeypatch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", vlm)
    fast = SimpleNamespace(
        save_pretrained=lambda folder: text.save_pretrained(folder), time_horizon=None, action_dim=None
    )
    monkeypatch.setattr(transformers.AutoProcessor, "from_pretrained", lambda *_, **__: fast)
    decode = lambda _, tokens, time_horizon, action_dim: np.full((len(tokens), time_horizon, action_dim), 0.5)  # noqa: E731
    monkeypatch.setattr(module.PI0FastPolicy, "decode_actions_with_fast", decode)
    text = transformers.PreTrainedTokenizerFast(
        tokenizer_object=character_tokenizer([f"<{n}>" for n in range(9)]), pad_token="<pad>", bos_token="<bos>"
    )
    text.save_pretrained(tmp_path / "text")
    names = {"text_tokenizer_name": str(tmp_path / "text"), "action_tokenizer_name": str(tmp_path / "text")}
    sizes = {"image_resolution": (28, 28), "max_decoding_steps": 4, "chunk_size": 3, "n_action_steps": 3}
    policy = save(tmp_path / "policy", "pi0_fast", **names, **sizes, validate_action_token_prefix=False)
    roll_out(LocalPlayer(Actor.load(policy)), rollouts := schedule(PICK_ONE, "test", 1, [0]))
    assert np.array([rollout.actions for rollout in rollouts]) == pytest.approx(np.full((5, 6, 7), 0.5))


def test_evaluation_draws_what_the_policy_was_trained_on(tmp_path):
    origin = collect("pick-place-press", tmp_path / "data", scenes=1, image_size=128)
    train(tmp_path / "data", tmp_path / "run", method="ft", steps=1)
    result = evaluate(tmp_path / "run" / "policy", "pick-one", trials=1)
    assert (origin.meshes, result.meshes, result.image_size, result.mujoco) == ("full", "full", 128, origin.mujoco)
    edit_json(tmp_path / "run/policy/config.json", lambda config: config["simulator"].update(renderer=2))
    with pytest.raises(CraftError, match="renderer 2"):
        evaluate(tmp_path / "run", "pick-one", trials=1)


@contextmanager
def openpi_server(reply):
    requests = []

    def unpack(item):
        return np.ndarray(item[b"shape"], item[b"dtype"], item[b"data"]) if b"__ndarray__" in item else item

    def talk(connection):
        connection.send(msgpack.packb({}))
        for message in connection:
            requests.append(msgpack.unpackb(message, object_hook=unpack) | dict(connection.request.headers))
            if isinstance(reply, str):
                connection.send(reply)
                continue
            array = {b"__ndarray__": True, b"data": reply.tobytes(), b"dtype": "<f8", b"shape": reply.shape}
            connection.send(msgpack.packb({"actions": array, "server_timing": {"infer_ms": 1.0}}))

    with serve(talk, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", requests


def test_an_openpi_server(monkeypatch):
    monkeypatch.setenv("CRAFT_OPENPI_KEY", "secret")
    with openpi_server(np.tile([0, 0, -1.0, 0, 0, 0, -1], (10, 1))) as (address, requests):
        result = evaluate(address, "pick-one", trials=1)
    assert (result.method, result.image_size, result.demonstrated.trials, len(requests)) == ("openpi", 256, 5, 10)
    first, later = requests[0], requests[5]
    assert (first["prompt"], first["authorization"]) == ("put the red cube on the tray", "Api-Key secret")
    assert first["observation/image"].shape == first["observation/wrist_image"].shape == (224, 224, 3)
    assert first["observation/state"][2] - later["observation/state"][2] == pytest.approx(5 * 0.0132, abs=0.01)


@pytest.mark.parametrize(
    ("reply", "message"), [("Traceback\nKeyError: 'base_0_rgb'\n", "base_0_rgb"), (np.zeros((10, 14)), r"\(10, 14\)")]
)
def test_a_server_for_another_robot_is_an_error(reply, message):
    with openpi_server(reply) as (address, _), pytest.raises(CraftError, match=message):
        evaluate(address, "pick-one", trials=1)


def test_a_server_that_is_not_there_is_an_error():
    with socket.socket() as unused, pytest.raises(CraftError, match="Check the address"):
        unused.bind(("127.0.0.1", 0))
        evaluate(f"ws://127.0.0.1:{unused.getsockname()[1]}", "pick-one", trials=1)
