"""Checkpoints in LeRobot's own commands, on loopback, with the simulated Panda as the robot."""

import json
import logging
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
import torch
from helpers import command, run
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from models import ALL_BACKBONES
from safetensors.torch import load_file, save_file

from lerobot_craft import CraftError, train
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.sim.world import World
from lerobot_policy_craft.runtime.actor import Actor

TASK = "pick the red cube and place it on the blue plate"
SEMANTICS = "craft-delta-v1"
ROBOT = ["--robot.type=sim", "--robot.env.type=craft", "--fps=20", f"--task={TASK}", "--play_sounds=false"]


@pytest.fixture(scope="module")
def policies(demonstrations, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    for name in ALL_BACKBONES:
        sizes = {"chunk_size": 20, "executed_steps": 10}
        train(demonstrations, folder / name, backbone=name, tiny=True, steps=2, select="last", **sizes)
    return {name: folder / name / "policy" for name in ALL_BACKBONES}


def observation(task=TASK):
    images = {f"observation.images.{camera}": torch.full((1, 3, 64, 64), 0.4) for camera in ("image", "image2")}
    return images | {"observation.state": torch.zeros(1, 8), "task": [task]}


@pytest.mark.parametrize("name", ["nano", "pi05"])
def test_lerobot_eval(policies, name, tmp_path):
    environment = [
        "--env.type=craft",
        "--env.combination=red cube,blue plate",
        "--eval.n_episodes=2",
        "--eval.batch_size=2",
    ]
    run(
        "lerobot-eval",
        f"--policy.path={policies[name]}",
        *environment,
        "--eval.max_episode_steps=60",
        f"--output_dir={tmp_path}",
    )
    assert json.loads((tmp_path / "eval_info.json").read_text())["overall"]["n_episodes"] == 2
    assert list(json.loads((tmp_path / "task_descriptions.json").read_text()).values()) == [TASK]


def recorded_rollout(tmp_path, *options):
    """The number of different actions that the robot was sent in five seconds."""
    record = [
        "--dataset.repo_id=local/rollout_test",
        f"--dataset.root={tmp_path / 'rollout'}",
        "--dataset.push_to_hub=false",
    ]
    record += [
        f"--dataset.single_task={TASK}",
        "--dataset.fps=20",
        "--dataset.num_episodes=1",
        "--dataset.episode_time_s=5",
        "--dataset.video=false",
        "--dataset.streaming_encoding=false",
    ]
    run("lerobot-rollout", "--strategy.type=episodic", *ROBOT, *record, *options)
    return len(
        {action.tobytes() for recording in Dataset(tmp_path / "rollout").recordings() for action in recording.action}
    )


@pytest.mark.parametrize(("name", "inference"), [("smolvla", "sync"), ("groot", "rtc")])
def test_lerobot_rollout(policies, name, inference, tmp_path):
    rtc = ["--inference.queue_threshold=12", "--inference.rtc.execution_horizon=8"] if inference == "rtc" else []
    assert (
        recorded_rollout(
            tmp_path, f"--policy.path={policies[name]}", "--device=cpu", f"--inference.type={inference}", *rtc
        )
        > 40
    )


@contextmanager
def policy_server(policy, folder, features, action_names, mode="chunk"):
    """Yields the process, and the options with which `lerobot-rollout` reaches it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def feature(name, names):
        if name.startswith("observation.images"):
            return {"name": name, "shape": names, "dtype": "uint8", "kind": "rgb", "semantics": SEMANTICS}
        return {"name": name, "shape": [len(names)], "dtype": "float32", "names": list(names), "semantics": SEMANTICS}

    config = {
        "deployment": "test",
        "semantics": SEMANTICS,
        "model": {"repo_or_path": str(policy), "device": "cpu"},
        "execution": {"action_fps": 20, "supported_modes": [mode], "rtc": {"enabled": True, "execution_horizon": 8}},
        "zenoh": {"listen_endpoints": [f"tcp/127.0.0.1:{port}"]},
        "features": [feature(*item) for item in features.items()],
        "action_feature": feature("action", action_names),
    }
    (folder / "server.json").write_text(json.dumps(config))
    log = folder / "server.log"
    start = command("lerobot-policy-server", f"--config_path={folder / 'server.json'}")
    with log.open("w") as file, subprocess.Popen(start, stderr=file) as server:
        try:
            while "Deployment warmed" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            remote = {
                "type": "remote",
                "endpoint": f"tcp/127.0.0.1:{port}",
                "deployment": "test",
                "semantics": SEMANTICS,
            }
            yield (
                server,
                [
                    f"--inference.{key}={value}"
                    for key, value in (remote | {"mode": mode, "refill_seconds": 0.3}).items()
                ],
            )
        finally:
            server.kill()


def test_lerobot_policy_server_with_real_time_chunking(policies, tmp_path):
    features = {f"observation.images.{camera}": [64, 64, 3] for camera in ("image", "image2")} | {
        "observation.state": World.state_names
    }
    with policy_server(policies["pi0"], tmp_path, features, World.action_names, "rtc_guided") as (_, remote):
        assert recorded_rollout(tmp_path, *remote) > 40


@pytest.mark.parametrize("name", ALL_BACKBONES)
def test_real_time_chunking_pulls_a_chunk_toward_the_last_one(policies, name):
    policy = Actor.load(policies[name]).policy
    policy.config.rtc_config = RTCConfig(enabled=True, execution_horizon=8)
    policy.init_rtc_processor()
    noise, left_over = policy.noise(1, torch.Generator().manual_seed(0)), torch.full((1, 8, 7), 0.5)
    free = policy.predict_action_chunk(observation(), noise)
    guided = policy.predict_action_chunk(observation(), noise, inference_delay=3, prev_chunk_left_over=left_over)
    assert (guided[:, :3] - 0.5).norm() < 0.6 * (free[:, :3] - 0.5).norm()


def test_a_new_instruction_takes_effect_at_once(policies):
    policy, other = Actor.load(policies["nano"]).policy, observation(TASK.replace("red", "green"))
    noise = policy.noise(1)
    first, second = (policy.predict_action_chunk(batch, noise) for batch in (observation(), other))
    served = [policy.select_action(batch, noise) for batch in (observation(), observation(), other)]
    assert torch.equal(torch.stack(served), torch.stack([first[:, 0], first[:, 1], second[:, 0]]))
    assert not torch.equal(first[:, 0], second[:, 0])


def test_a_missing_instruction_is_an_error_and_an_unknown_skill_a_warning(policies, caplog):
    policy = Actor.load(policies["nano"]).policy
    for task in (None, [""], " ", []):
        with pytest.raises(CraftError, match="needs an instruction"):
            policy.select_action(observation() | {"task": task})
    with caplog.at_level(logging.WARNING, "lerobot_policy_craft"):
        caplog.clear()
        for text in (TASK, TASK.replace("blue", "pink"), TASK.replace("blue", "pink"), "dance"):
            policy.predict_action_chunk(observation(text))
    assert [re.sub(".*demonstrated", "", message) for message in caplog.messages] == [": place pink plate.", "."]


def test_a_checkpoint_that_lacks_a_tensor_does_not_load(policies, tmp_path):
    file = shutil.copytree(policies["nano"], tmp_path / "policy") / "model.safetensors"
    save_file({key: value for key, value in load_file(file).items() if "skill_queries" not in key}, file)
    with pytest.raises(CraftError, match="skill_queries"):
        Actor.load(file.parent)


def test_a_simulator_set_to_another_image_size_is_an_error(policies):
    larger = {key: torch.zeros(1, 3, 256, 256) for key in observation() if "images" in key}
    with pytest.raises(CraftError, match="--env.image_size=64"):
        Actor.load(policies["nano"]).policy.select_action(observation() | larger)
