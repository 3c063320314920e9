import subprocess
import sys

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS
from lerobot_craft.sim.interface import all_benchmarks, get_benchmark
from lerobot_craft.sim.render import render
from lerobot_craft.sim.scene import DRAWN_GROUP
from lerobot_craft.sim.world import World

PICK_PLACE = get_benchmark("pick-place")
STILL = np.array([0, 0, 0, 0, 0, 0, -1.0])


def demonstrate(benchmark, world, combination, rng):
    return Demonstration(benchmark, world, combination, rng, NO_HABITS)


def scene(index=0):
    return PICK_PLACE.scene("validation", 0, index)


@pytest.mark.parametrize("name", all_benchmarks())
def test_the_demonstrator_does_every_combination(name):
    benchmark = get_benchmark(name)
    for index, combination in enumerate(benchmark.combinations):
        world = benchmark.scene("train", 5, index, combination)
        demonstration = Demonstration(benchmark, world, combination, np.random.default_rng(index))
        list(demonstration)
        assert demonstration.succeeded, combination


@pytest.mark.parametrize(("name", "arrangements"), [("pick-place-moving", 1), ("pick-place-shuffled", 24)])
def test_plates_roam_10_by_12_cm_beside_their_own_cubes(name, arrangements):
    benchmark, rng = get_benchmark(name), np.random.default_rng(0)
    places = np.array([list(benchmark.layout(rng, None).values()) for _ in range(500)]) - [-0.14, 0]
    cubes, plates = places[:, :4], places[:, 4:]
    assert np.ptp(np.abs(plates), axis=0) == pytest.approx(np.tile([0.10, 0.12], (4, 1)), abs=0.002)
    assert (np.sign(cubes) == np.sign(plates)).all() and len(np.unique(np.sign(plates), axis=0)) == arrangements
    assert np.linalg.norm(cubes[:, :, None] - plates[:, None], axis=-1).min() > 0.06 + 0.02 * 2**0.5
    for offset, success in ((0.028, True), (0.032, False)):
        world = benchmark.scene("test", 0, 0)
        world.put("red cube", world.position_m("blue plate") + [offset, 0, 0.025])
        world.step(STILL)
        assert benchmark.achieved(world) == [("red cube", "blue plate")] * success


def test_joint_positions_move_the_arm_as_the_pose_deltas_do():
    by_pose, by_joints = (get_benchmark(name).scene("test", 0, 0) for name in ("pick-place", "pick-place-joints"))
    for move in np.random.default_rng(0).uniform(-1, 1, (20, 7)):
        by_pose.step(move)
        by_joints.step(by_joints.command(move))
    assert by_joints.grip_m == pytest.approx(by_pose.grip_m, abs=1e-9)
    assert by_joints.state() == pytest.approx([*by_pose.data.qpos[:7], by_pose.state()[6] / 0.04], abs=1e-3)


@pytest.mark.parametrize(("name", "sizes"), [("pick-place", (16, 4, 300)), ("pick-place-press", (8, 2, 500))])
def test_every_combination_can_be_done(name, sizes):
    benchmark = get_benchmark(name)
    assert (len(benchmark.combinations), len(benchmark.demonstrated), benchmark.max_steps) == sizes
    for combination in benchmark.combinations:
        world = benchmark.scene("validation", 0, 0)
        list(demonstrate(benchmark, world, combination, np.random.default_rng(0)))
        assert benchmark.achieved(world) == [combination]


@pytest.mark.parametrize(("moved", "by"), [("red cube", (0.1, 0, 0)), ("red button", (0.04, 0, 0)), (None, (0, 0, 1))])
def test_a_press_counts_only_low_over_the_button_with_the_cube_in_place(moved, by):
    benchmark = get_benchmark("pick-place-press")
    world = benchmark.scene("validation", 0, 0)
    list(demonstrate(benchmark, world, benchmark.demonstrated[0], np.random.default_rng(0)))
    if moved:
        world.put(moved, world.position_m(moved) + by)
    for _ in range(3):
        world.step(np.array([0, 0, by[2], 0, 0, 0, 1]))
    assert not benchmark.achieved(world)


def test_full_meshes_add_detail_and_move_nothing():
    world = scene()
    for camera in World.cameras:
        simple, full = render(world, camera, 64).astype(int), render(world, camera, 256)
        shrunk = full.reshape(64, 4, 64, 4, 3).mean(axis=(1, 3))
        vivid = np.ptp(simple, axis=2) > 140
        assert vivid.sum() > 30 and np.median(np.abs(shrunk - simple)[vivid]) < 2
        assert np.abs(shrunk - simple)[14:].mean() < 20
    assert np.ptp(render(world, "image", 64)[-8:], axis=(0, 1)).max() == 0
    assert np.ptp(render(world, "image", 256)[-32:], axis=(0, 1)).min() > 10  # The table has a grain.


def test_scenes_repeat_from_their_seed_and_differ_between_splits():
    keys = [(split, seed, index) for split in ("train", "validation", "test") for seed in (0, 1) for index in range(5)]
    starts = [PICK_PLACE.scene(*key).data.qpos.tobytes() for key in keys]
    assert len(set(starts)) == len(keys)
    assert starts == [PICK_PLACE.scene(*key).data.qpos.tobytes() for key in keys]


def test_each_cube_starts_in_its_plates_quadrant_and_off_the_plate():
    for world in map(scene, range(30)):
        centre = np.mean([world.position_m(plate) for _, plate in PICK_PLACE.demonstrated], axis=0)
        for cube, plate in PICK_PLACE.demonstrated:
            a, b = (world.position_m(cube) - centre)[:2], (world.position_m(plate) - centre)[:2]
            assert (np.sign(a) == np.sign(b)).all()
            assert np.linalg.norm(a - b) > 0.06 + 0.02 * 2**0.5


@pytest.mark.parametrize(
    ("offset", "success"), [((0, 0, 0.026), True), ((0.054, 0, 0.026), False), ((0, 0, 0.2), False)]
)
def test_success_needs_contact_and_position(offset, success):
    world = scene()
    world.put("red cube", world.position_m("blue plate") + offset)
    world.step(STILL)
    assert PICK_PLACE.achieved(world) == [("red cube", "blue plate")] * success


def test_a_cube_still_held_on_its_plate_is_no_success():
    world, combination = scene(), PICK_PLACE.demonstrated[0]
    for action, step in demonstrate(PICK_PLACE, world, combination, np.random.default_rng(0)):
        if step == 1 and action[6] < 0:
            break
    for _ in range(8):
        world.step(np.array([0, 0, -0.3, 0, 0, 0, 1]))
    assert world.position_m("red cube")[2] <= 0.93  # Table, plate and half a cube: it is pressed onto the plate.
    assert not PICK_PLACE.achieved(world)
    for _ in range(5):
        world.step(STILL)
    assert PICK_PLACE.achieved(world) == [combination]


def test_state_and_action_follow_libero():
    starts = np.mean([scene(index).state() for index in range(60)], axis=0)
    assert starts == pytest.approx([-0.21, 0, 1.17, np.pi, 0, -0.09, 0.04, -0.04], abs=0.015)
    world = scene()
    for axis in range(3):
        push = STILL + np.eye(7)[axis]
        world.step(push)
        world.step(push)
        before = world.grip_m
        world.step(push)
        # A 5 cm goal, approached for 50 ms with a lag of 2 / sqrt(150) s.
        assert world.grip_m - before == pytest.approx(np.eye(3)[axis] * 0.0132, abs=0.002)
    assert world.data.time == pytest.approx(9 / 20)


def test_a_rotation_turns_the_hand_about_the_worlds_axes():
    world = scene()
    before = world.data.body("hand").xmat.reshape(3, 3).copy()
    world.step(STILL + [0, 0, 0, 0, 0, 0.4, 0])
    for _ in range(30):
        world.step(STILL)
    turn = world.data.body("hand").xmat.reshape(3, 3) @ before.T
    assert turn[:, 0] == pytest.approx([np.cos(0.2), np.sin(0.2), 0], abs=0.005)


@pytest.mark.parametrize("camera", World.cameras)
def test_the_renderer_agrees_with_mujocos_ray_casting(camera):
    world, size = scene(), 64
    for _ in range(10):
        world.step(STILL + [0.5, -0.5, -1, 0, 0, 0, 0])
    model, eye, image = world.model, world.data.camera(camera), render(world, camera, size)
    half = np.tan(np.radians(model.camera(camera).fovy[0]) / 2)
    groups, hit = (np.arange(6) == DRAWN_GROUP).astype(np.uint8), np.zeros(1, np.int32)
    hues, found = [], []
    for row, column in np.ndindex(size, size):
        geoms = set()
        for down, across in np.ndindex(2, 2):
            x, y = (np.array([column + 0.25 + across / 2, row + 0.25 + down / 2]) * 2 / size - 1) * half
            ray = eye.xmat.reshape(3, 3) @ [-x, -y, -1]  # Mirrored, as LIBERO's images are.
            mujoco.mj_ray(model, world.data, eye.xpos, ray, groups, 1, -1, hit)
            geoms.add(int(hit[0]))
        if len(geoms) == 1 and hit[0] >= 0:
            hues.append(model.geom_rgba[hit[0], :3] / model.geom_rgba[hit[0], :3].max())
            found.append(image[row, column] / image[row, column].max())
    assert len(np.unique(hues, axis=0)) >= 4
    assert (np.abs(np.array(hues) - found).max(axis=1) < 0.05).mean() > 0.998


def test_no_opengl_is_needed():
    """With `MUJOCO_GL=disable` any use of OpenGL raises, and PyTorch must not load either."""
    script = (
        "import os, sys; os.environ['MUJOCO_GL'] = 'disable'\n"
        "from lerobot_craft.sim.env import TabletopEnv\n"
        "assert TabletopEnv().reset(seed=0)[0]['pixels']['image'].std() > 10 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:.*Box observation space")
def test_the_gymnasium_environment():
    from lerobot_policy_craft.environment import GYM_ID

    env = gymnasium.make(GYM_ID, combination="red cube, blue plate")
    check_env(env, skip_render_check=True)
    env.reset(seed=3)
    assert env.task_description == "pick the red cube and place it on the blue plate"
    assert [env.step(STILL)[3] for _ in range(300)] == [False] * 299 + [True]
    env.reset(seed=3)
    env.world.put("red cube", env.world.position_m("blue plate") + [0, 0, 0.026])
    assert env.step(STILL)[1:] == (1.0, True, False, {"is_success": True})
