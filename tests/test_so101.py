"""The SO-101 benchmark, against MuJoCo's own kinematics and rays, and LeRobot's own follower and reader."""

from contextlib import nullcontext
from itertools import chain, islice

import mujoco
import numpy as np
import pytest
from lerobot.datasets import LeRobotDataset
from lerobot.robots.sim_robot import SimRobot, SimRobotConfig
from lerobot.robots.so_follower import SO101Follower

from lerobot_craft import CraftError, collect
from lerobot_craft.commands import collect as collect_command
from lerobot_craft.commands.evaluate import evaluate
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import ORIGIN_FILE, Origin
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.moves import go_to, hold, lasting
from lerobot_craft.sim.render import render
from lerobot_craft.sim.so101 import leader
from lerobot_craft.sim.world import CLOSE, OPEN
from lerobot_policy_craft.environment import CraftEnvConfig

SO101 = get_benchmark("so101")
NAMES = [f"{j}.pos" for j in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    out = tmp_path_factory.mktemp("so101")
    return [out / name for name in collect("so101", out, scenes=2, image_size=32, fumbles=0).datasets]


@pytest.fixture(scope="module")
def recordings(folders):
    return [recording for folder in folders for recording in Dataset(folder).recordings()]


def drive(world, *moves):
    for move in islice(chain(*moves), SO101.max_steps):
        world.step(world.command(move))


def test_each_task_is_a_dataset_that_lerobot_reads(folders):
    tasks = []
    for folder in folders:
        dataset = LeRobotDataset("local/so101", folder)
        assert (dataset.fps, dataset.num_episodes, dataset.meta.robot_type) == (30, 2, SO101Follower.name)
        assert dataset.features["action"]["names"] == dataset.features["observation.state"]["names"] == NAMES
        frame = dataset[0]
        assert frame["observation.images.front"].shape == frame["observation.images.wrist"].shape == (3, 24, 32)
        assert Origin.read(folder / ORIGIN_FILE).successes == 2
        tasks.append(frame["task"])
    assert [task.split()[0] for task in tasks] == ["Grab", "put", "Pick"]


def test_no_scene_is_used_twice(recordings):
    assert len({recording.state[0].tobytes() for recording in recordings}) == 6


def test_a_failure_is_made_up_for_in_a_new_scene(tmp_path, monkeypatch):
    starts = []

    class FailsEveryOtherTime:
        def __init__(self, benchmark, world, *_):
            starts.append(world.data.qpos.tobytes())
            self.succeeded = len(starts) % 2 == 0

        def __iter__(self):
            return iter([(np.zeros(6), 0), (np.zeros(6), 1)])

    monkeypatch.setattr(collect_command, "Demonstration", FailsEveryOtherTime)
    origin = collect("so101", tmp_path, scenes=2, image_size=16)
    assert (origin.successes, origin.attempts, len(set(starts))) == (6, 12, 12)


def test_the_follower_lags_a_tenth_of_a_second(recordings):
    for r in recordings:
        errors = [np.abs(r.state[lag:, :5] - r.action[:-lag, :5]).mean() for lag in range(1, 10)]
        assert np.argmin(errors) + 1 in (3, 4)


def test_the_arm_rests_folded_and_shut_and_stalls_on_the_object(recordings):
    for r in recordings:
        for _, lift, elbow, _, _, gripper in r.state[[0, -1]]:
            assert lift < -80 and elbow > 80 and gripper < 6
        shut = r.action[:, 5] < 3
        assert (shut & (r.state[:, 5] > 13)).sum() > 45
        assert r.state[:, 5].max() > 35
        assert np.abs(np.diff(r.action, axis=0)).max() < 8  # Degrees in a frame: the leader never jumps.


def test_the_leaders_kinematics_are_mujocos():
    world = SO101.scene("test", 0, 0)
    gripper = world.data.body("gripper")
    for point_m in np.random.default_rng(0).uniform([0.17, -0.15, 0.91], [0.36, 0.15, 1.0], (20, 3)):
        world.data.qpos[:5] = leader.joints_rad(point_m)
        mujoco.mj_kinematics(world.model, world.data)
        assert gripper.xpos + gripper.xmat.reshape(3, 3) @ [0, 0, -0.094] == pytest.approx(point_m, abs=3e-4)
        assert leader.fingertips_m(world.data.qpos) == pytest.approx(point_m)


@pytest.mark.parametrize("name", SO101.entities["pick"])
@pytest.mark.parametrize("miss_m", [(0.01, 0), (-0.01, 0), (0, 0.01), (0, -0.01)])
def test_a_miss_of_a_centimetre_still_grasps(name, miss_m):
    world = SO101.scene("test", 0, 0)
    aim_m = world.position_m(name) + [*miss_m, 0.003]
    waypoints_m = (world.grip_m + [0, 0, 0.07], aim_m + [0, 0, 0.06], aim_m)
    drive(world, *(go_to(world, point_m, OPEN, 0.003) for point_m in waypoints_m), lasting(world, 0.7, hold(CLOSE)))
    drive(world, lasting(world, 0.4, hold(CLOSE, up=1)), lasting(world, 2, hold(CLOSE)))
    assert world.lifted() == [name]


@pytest.mark.parametrize(
    ("offset_m", "inside"),
    [((0.02, 0, 0), True), ((0.07, 0, 0), False), ((0.048, 0, 0.03), False), ((0, 0, 0.1), False)],
)
def test_success_is_resting_inside_the_walls(offset_m, inside):
    world = SO101.scene("test", 0, 0)
    world.put("red cube", world.position_m("bowl") + offset_m)
    drive(world, lasting(world, 0.1, hold(CLOSE)))
    assert SO101.achieved(world) == [("red cube", "bowl")] * inside


def test_an_object_still_held_in_its_container_is_no_success():
    world = SO101.scene("test", 0, 0)
    drive(world, SO101.moves["pick"](world, "red cube"), lasting(world, 0.5, hold(CLOSE, up=1)))
    box_m = world.position_m("box")
    drive(world, go_to(world, box_m + [0, 0, 0.07], CLOSE), go_to(world, box_m + [0, 0, 0.005], CLOSE))
    drive(world, lasting(world, 0.5, hold(CLOSE)))
    assert world.props["box"].holds(world.position_m("red cube") - box_m)
    assert not SO101.achieved(world)


def test_the_front_camera_is_a_pinhole_and_not_mirrored():
    world = SO101.scene("test", 0, 0)
    image = render(world, "front", 96).astype(int)
    eye = world.data.camera("front")
    focal_px = 36 / np.tan(np.radians(world.model.camera("front").fovy[0]) / 2)
    for channel, name in enumerate(SO101.entities["pick"]):  # Red, green and blue.
        right, up, back = (world.position_m(name) - eye.xpos) @ eye.xmat.reshape(3, 3)
        coloured = image[..., channel] > 2 * np.delete(image, channel, axis=2).max(axis=2)
        expected = (35.5 + focal_px * up / back, 47.5 - focal_px * right / back)
        assert np.argwhere(coloured).mean(axis=0) == pytest.approx(expected, abs=1)


def test_a_width_with_no_even_height_is_refused(tmp_path):
    for width in (18, 20):
        with pytest.raises(CraftError, match="multiple of 8"):
            collect("so101", tmp_path, image_size=width)


class KeepsStill:
    name = "still"
    image_size = 16
    remembers = False

    def __init__(self):
        self.heard = set()

    def reset(self):
        pass

    def act(self, seen, instructions, seeds):
        assert seen["front"].shape[1:] == seen["wrist"].shape[1:] == (12, 16, 3)
        self.heard.update(instructions)
        return seen["state"][:, None]


def test_reworded_evaluation_uses_new_wordings_and_its_own_file(tmp_path, monkeypatch):
    (tmp_path / "run.json").touch()
    monkeypatch.setattr(SO101, "max_steps", 2)
    plain = KeepsStill()
    reworded = KeepsStill()
    for player in (plain, reworded):
        monkeypatch.setattr(
            "lerobot_craft.commands.evaluate.open_player", lambda *_, player=player: nullcontext(player)
        )
        evaluate(tmp_path, "so101", trials=8, reworded=player is reworded)
    assert "Grab the red cube and put it in the basket" in plain.heard
    assert (len(plain.heard), len(reworded.heard), len(plain.heard & reworded.heard)) == (9, 72, 0)
    first, second = map(Evaluation.read, sorted(tmp_path.glob("evaluations/*.json")))
    assert (first.reworded, second.reworded) == (False, True)
    assert [rate.trials for rate in second.wordings.values()] == [9] * 8
    assert {video.instruction for video in second.videos} <= reworded.heard
    with pytest.raises(CraftError, match="no other wordings"):
        evaluate(tmp_path, "pick-place", reworded=True)


def test_it_is_lerobots_sim_robot_with_no_rate_or_size_given():
    config = CraftEnvConfig(task="so101")
    robot = SimRobot(SimRobotConfig(env=config))
    assert (config.fps, robot.robot_type, robot.descriptor.control_mode) == (30, "so_follower", "position")
    assert robot.observation_features == dict.fromkeys(NAMES, float) | dict.fromkeys(("front", "wrist"), (72, 96, 3))
    robot.connect()
    start = robot.get_observation()
    for _ in range(15):
        robot.send_action({name: start[name] for name in NAMES} | {"gripper.pos": 50.0})
    assert robot.get_observation()["gripper.pos"] == pytest.approx(50, abs=1)
    robot.disconnect()
    with pytest.raises(CraftError, match="runs at 30"):
        CraftEnvConfig(task="so101", fps=20)
