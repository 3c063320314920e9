"""The Piper driver with the real piper-sdk, against a stand-in for the bus."""

import json
import signal
import subprocess
import sys
import time
from uuid import uuid4

import numpy as np
import piper_stand_in
import pytest
from helpers import CAMERA, write_dataset
from lerobot.robots import make_robot_from_config
from lerobot.teleoperators import make_teleoperator_from_config
from piper_stand_in import StandIn
from test_deployment import policy_server

from lerobot_craft import CraftError, train
from lerobot_policy_craft import piper
from lerobot_policy_craft.piper import NAMES, PiperConfig, PiperLeaderConfig

START = [0, 90, -90, 0, 0, 0, 30]


@pytest.fixture
def bus():
    arm = StandIn(channel := uuid4().hex)
    yield arm, {"port": channel, "bus_type": "virtual"}
    arm.running = False


def drive(robot, goal, seconds):
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        time.sleep(0.02)
        sent = robot.send_action(dict(zip(NAMES, goal, strict=True)))
    time.sleep(0.05)
    return list(sent.values())


def test_speed_and_joint_limits_are_on_by_default(bus):
    arm, port = bus
    arm.position[4] = 65_000
    with make_robot_from_config(PiperConfig(**port)) as robot:
        assert [robot.get_observation()[name] for name in NAMES] == [0, 90, -90, 0, 65, 0, 30]
        began = time.monotonic()
        sent = drive(robot, [140, 90, -90, 0, 500, 0, 900], seconds=0.5)
        assert 5 < sent[0] <= 45 * (time.monotonic() - began)
        assert arm.targets[-1] == pytest.approx([sent[0], 90, -90, 0, 70, 0, 70], abs=1e-3)
    assert arm.enabled


def test_a_blocked_arm_is_not_wound_up_and_a_hold_keeps_the_grip(bus):
    arm, port = bus
    arm.stuck = True
    with make_robot_from_config(PiperConfig(**port)) as robot:
        assert drive(robot, [140, 90, -90, 0, 0, 0, 5], seconds=0.6)[0] == 10
        with pytest.raises(CraftError, match="not a number"):
            drive(robot, [np.nan] * 7, seconds=0.01)
        time.sleep(0.1)
        assert arm.targets[-1] == [*START[:6], 5]


def test_a_silent_arm_is_an_error(bus, monkeypatch):
    arm, port = bus
    with make_teleoperator_from_config(PiperLeaderConfig(**port)) as leader:
        assert list(leader.get_action().values()) == START and not arm.enabled and not arm.targets
        arm.running = False
        time.sleep(0.7)
        with pytest.raises(ConnectionError, match="stopped sending"):
            leader.get_action()
    monkeypatch.setattr(piper, "_ANSWER_S", 0.2)
    with pytest.raises(ConnectionError, match="sends no joint positions"):
        make_robot_from_config(PiperConfig(port=uuid4().hex, bus_type="virtual")).connect()


def test_under_lerobot_rollout_it_holds_still_on_abort_and_when_the_server_drops(tmp_path):
    far = np.tile([140.0, *START[1:]], (30, 1))
    data = write_dataset(tmp_path / "data", [("turn the arm", far)], names=NAMES)
    train(data, tmp_path / "run", method="ft", steps=1, chunk_size=20, executed_steps=20)
    robot = ["--robot.type=craft_piper", "--robot.port=arm", "--robot.bus_type=virtual", "--robot.max_speed_deg_s=10"]
    robot += ["--robot.cameras={top: {type: blank, width: 24, height: 16, fps: 20}}", "--fps=20", "--play_sounds=false"]
    features = {CAMERA: [16, 24, 3], "observation.state": NAMES}
    with policy_server(tmp_path / "run/policy", tmp_path, features, NAMES) as (server, remote):
        for stop in (lambda client: client.send_signal(signal.SIGINT), lambda _: server.kill()):
            start = [
                sys.executable,
                piper_stand_in.__file__,
                "--strategy.type=base",
                "--task=turn the arm",
                "--duration=60",
            ]
            with subprocess.Popen([*start, *robot, *remote], stdout=subprocess.PIPE, text=True) as client:
                assert "moving\n" in iter(client.stdout.readline, "")
                stop(client)
                arm = json.loads(client.stdout.read().splitlines()[-1])
            joint = [target[0] for target in arm["targets"]]
            assert arm["enabled"] and 15 < joint[-1] < 60  # It stopped on the way, and did not go back.
            assert joint[-1] > max(joint) - 2
