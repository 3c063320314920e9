"""Needs the `libero` extra and its assets, which an ordinary development environment cannot hold."""

import gc
import importlib.util

import numpy as np
import pytest

from lerobot_craft import bench, reproduce

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("libero"), reason="the libero extra is not installed")
STILL = np.array([0, 0, 0, 0, 0, 0, -1.0])


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    import lerobot_policy_craft.runtime.actor  # noqa: F401 (before OpenGL)
    from lerobot_craft.sim.libero import LiberoGoal

    return LiberoGoal(tmp_path_factory.mktemp("goals"))


@pytest.mark.parametrize("number", range(5))
def test_each_new_goal_holds_once_its_object_is_in_place(suite, number):
    from lerobot_craft.sim.libero import NAMES, NEW, LiberoWorld

    combination = NEW[number]
    thing, target = (NAMES[entity] for entity in combination)
    alone = LiberoWorld(suite.goal_files[combination])  # LIBERO's own check, from the goal file.
    alone.env.reset()
    assert alone.env.language_instruction == suite.instruction(combination)
    for scene in (alone, suite.start("test", 0, 0, combination)):
        assert not suite.achieved(scene)
        inner, data = scene.env.env, scene.env.sim.data
        place, joint = inner.object_states_dict[target].get_geom_state()["pos"], inner.get_object(thing).joints[0]
        data.set_joint_qpos(joint, [*place + [0, 0, 0.03], *data.get_joint_qpos(joint)[3:]])
        for _ in range(15):
            scene.step(STILL)
        assert suite.achieved(scene) == [combination]
    assert alone.env.check_success()
    alone.env.close()


def test_a_policy_sees_what_lerobots_own_environment_shows(suite):
    from lerobot.sim.integrations import libero as upstream

    tasks = upstream._get_suite("libero_goal")
    number = [task.language for task in tasks.tasks].index("put the bowl on the stove")
    sizes = {"observation_width": 128, "observation_height": 128}
    env = upstream.LiberoEnv(tasks, number, "libero_goal", obs_type="pixels_agent_pos", episode_index=3, **sizes)
    env.reset(seed=3)
    expected = upstream.canonical_observation(env.step(STILL)[0])
    env.close()
    gc.collect()  # An OpenGL context that is freed later takes the current one's textures along.
    for _ in range(5):  # An earlier episode leaves no trace.
        suite.start("test", 0, 0, ("bowl", "on the stove")).step(-STILL)
    scene = suite.start("test", 0, 3, ("bowl", "on the stove"))
    scene.step(STILL)
    seen = suite.observe(scene, 128)
    assert seen["state"] == pytest.approx(expected["observation.state"], abs=1e-7)
    for camera in ("image", "image2"):
        assert np.abs(seen[camera] - expected[f"observation.images.{camera}"].astype(int)).max() == 0


def test_the_races_against_libero_run_and_agree_with_lerobot_eval():
    rows = bench("sim/", sizes=["small"], repeats=1)  # It raises if the two rollouts differ.
    assert [row["name"] for row in rows][::3] == ["sim/pick-place", "sim/libero-goal"]


def test_the_study(trained, tmp_path):
    sections = reproduce("libero-goal", tmp_path, smoke=True, seeds=[0], policies=[str(trained)]).sections
    assert [len(section.rows) for section in sections] == [7, 5, 6, 5, 1]
    assert sections[2].rows[-1][2:] == ["2.9", "50.9", "19.5", "2.0"]
    assert sum(row[1].successes for row in sections[3].rows) == 5
    assert len(list(tmp_path.glob("libero-goal/goals/*.bddl"))) == 5
