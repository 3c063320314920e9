"""What `craft-plus` reads from the recordings, against made-up robots and against the simulator's physics."""

from random import Random

import numpy as np
import pytest
import torch
from helpers import PICK_AND_PLACE, write_dataset

from lerobot_craft import collect, train
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.sim.benchmark import get_benchmark
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.skills.parse import parse
from lerobot_policy_craft.method.angles import seamless
from lerobot_policy_craft.method.bridge import Bridge, bridge, cruising
from lerobot_policy_craft.method.steering import Steering
from lerobot_policy_craft.training.corpus import Corpus
from lerobot_policy_craft.training.plan import make_plan
from lerobot_policy_craft.training.recipe import make_recipe
from lerobot_policy_craft.training.scenes import Scenes
from lerobot_policy_craft.training.stretch import Stretch


def wander(rng):
    """Smooth efforts for two axes."""
    return np.sin(np.arange(2000)[:, None] / [17, 29] + rng.uniform(0, 6, 2))


def fit(state, action):
    return Steering.fit(state, action, 5, [range(len(state))], {"move": range(0, 1900, 7)})


@pytest.mark.parametrize("seed", range(3))
def test_steps_are_paired_with_the_state_that_they_move_whatever_the_order_sign_and_noise(seed):
    rng = np.random.default_rng(seed)
    effort = wander(rng)
    moves = (effort + rng.normal(0, 0.3, effort.shape)) * [0.01, -0.2]
    places = np.cumsum(moves, axis=0) - moves
    state = np.column_stack([rng.normal(size=2000), places[:, 1], places[:, 0]])
    steering = fit(state, np.column_stack([effort, np.full(2000, 0.7)]))
    assert steering.gains == pytest.approx(np.array([[0, 0, 0], [0, -5, 0], [100, 0, 0]]), rel=0.05)
    assert not steering.follows.any() and steering.offsets["move"][2] == 0.7 and steering.pace[0] == 0


def test_positions_lead_the_state_by_what_the_servo_needs():
    lead = wander(np.random.default_rng(0))
    state = np.cumsum(lead / 4, axis=0) - lead / 4 + [90, -30]
    steering = fit(state, state + lead)
    path = np.array([[[88, -30], [88.1, -30.2]]])
    assert steering.actions(path, ["move"])[0, 0] == pytest.approx([88.4, -30.8], abs=0.01)


@pytest.mark.parametrize("half", [np.pi, 180])
def test_a_bridge_turns_the_short_way_and_keeps_its_grip(half):
    """A hand that rolls about half a turn, and a gripper that would be as steerable as the arm."""
    path = wander(np.random.default_rng(0)) * [0.1 * half, 1] + [half, 0]
    recorded = np.column_stack([(path[:, 0] + half) % (2 * half) - half, path[:, 1]])
    steering = Steering.fit(recorded[:-1], recorded[1:], 5, [range(1999)], {"move": range(1900)}, grippers=[1])
    start, end = path[:, 0].argmin(), path[:, 0].argmax()
    actions, within = bridge(steering, seamless(recorded), [Bridge(0, 1, "move", start, start, end)], steps=50)
    roll, grip = actions[within].T
    assert 0.89 * half < np.abs(roll).min() and np.abs(roll).max() < 1.001 * half
    assert roll[[0, -1]] == pytest.approx([0.9 * half, -0.9 * half], rel=0.01)
    assert grip == pytest.approx(path[start, 1], abs=0.01)


def test_actions_that_explain_no_motion_give_no_steering_and_no_bridges(tmp_path):
    rng = np.random.default_rng(0)
    assert fit(rng.normal(size=(2000, 3)), wander(rng)) is None
    texts = [f"put the {colour} cube on the {colour} plate" for colour in ("red", "blue")] * 2
    data = write_dataset(tmp_path / "data", [(text, PICK_AND_PLACE) for text in texts])  # Its action is its state.
    assert train(data, tmp_path / "run", steps=2)["losses_without_data"] == ["bridge"]


def test_a_bridge_by_hand():
    """It rises 0.04 in two steps while it crosses 0.3 in three, and is then over."""
    limits = np.full(3, -9.0), np.full(3, 9.0)
    steering = Steering(
        np.zeros((2, 3)), np.eye(2, 3) * 10, {"carry": np.eye(3)[2]}, np.array([10.0, 50.0]), limits, 0, 0
    )
    state = np.array([[0, 0], [0, 0.04], [0.3, 0.04]])
    actions, within = bridge(steering, state, [Bridge(0, 1, "carry", frame=0, own=1, other=2)], steps=4)
    assert actions[0] == pytest.approx(np.array([[1, 0.2, 1], [1, 0.2, 1], [1, 0, 1], [0, 0, 1]]), abs=1e-6)
    assert within.tolist() == [[True, True, True, False]]


@pytest.mark.parametrize("name", ["pick-place", "pick-place-joints"])
def test_following_bridges_carries_the_cube_over_to_another_plate(name, tmp_path):
    collect(name, tmp_path / "data", scenes=3, image_size=16)
    corpus, benchmark = Corpus.read(Dataset(tmp_path / "data")), get_benchmark(name)
    plan = make_plan(corpus, "nano", make_recipe("nano", False, None, {}), None, False, (), "cpu")
    own = cruising(corpus.stretches[0][1].frames)
    for number, (_, plate) in enumerate(benchmark.demonstrated[1:], start=1):
        world, other = benchmark.scene("train", 0, 0), cruising(corpus.stretches[number][1].frames)
        for move in benchmark.moves["pick"](world, "red cube"):
            world.step(world.command(move))
        others = [world.position_m(f"{colour} cube") for colour in ("green", "blue", "yellow")]
        state = np.vstack([plan.raw_state, world.state()])
        actions, within = bridge(plan.steering, state, [Bridge(0, 1, "place", -1, own, other)], steps=60)
        for action in actions[within]:
            world.step(action)
        assert world.lifted() == ["red cube"]
        assert np.linalg.norm((world.grip_m - world.position_m(plate))[:2]) < 0.12
        assert np.allclose(others, [world.position_m(f"{c} cube") for c in ("green", "blue", "yellow")], atol=0.002)


class Spots:
    """Each episode opens on a red and a blue spot, each at the place where its demonstration would end."""

    def __init__(self, places, blind):
        self.places, self.blind = places, blind

    def __getitem__(self, numbers):
        images = torch.zeros(len(numbers), 32, 32, 3, dtype=torch.uint8)
        for image, number in zip(images, [] if self.blind else numbers, strict=False):
            for channel, column in zip((0, 2), self.places[number // 2], strict=True):
                image[:4, column : column + 4, channel] = 255
        return [images]


@pytest.mark.parametrize("blind", [False, True])
def test_a_counterpart_ends_where_the_other_skill_would_in_this_scene(blind):
    places = np.random.default_rng(0).integers(0, 28, (200, 2))  # No two episodes share a scene.
    texts = [parse(f"open the {colour} box") for colour in ("red", "blue")]
    stretches = [Stretch(range(2 * n, 2 * n + 2), range(2 * n, 2 * n + 2), texts[n % 2], 0) for n in range(200)]
    state = np.array([[[0], [places[n, n % 2]]] for n in range(200)], float).reshape(-1, 1)
    steering, blue = Steering(None, None, {}, np.ones(1), None, None, None), Skill("open", "blue box")
    scenes = Scenes({stretches[0].skill: stretches[::2], blue: stretches[1::2]}, state, steering, Spots(places, blind))
    found = [scenes.counterpart(stretch, blue, Random(0)) for stretch in stretches[::2]]
    misses = np.abs([state[other.frames[-1], 0] for other in found] - places[::2, 1])
    bridged = np.mean([scenes.surely_apart(*pair) for pair in zip(stretches[::2], found, strict=True)])
    assert (misses.mean() < 1, bridged > 0.8, bridged < 0.1) == (not blind, not blind, blind)
