"""What `craft-plus` makes up, against made-up robots and against the simulator's physics."""

from random import Random

import numpy as np
import pytest
import torch
from helpers import edit_column
from people import ARMS, HOLDING, LAG_S, Person
from scipy.spatial.distance import cdist

from lerobot_craft import collect, preview, train
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.angles import seamless
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.skills.parse import parse
from lerobot_policy_craft.method.plus.action_model import ActionModel
from lerobot_policy_craft.method.plus.blends import hand_masks
from lerobot_policy_craft.method.plus.targets import TargetFinder
from lerobot_policy_craft.training.plan import make_plan
from lerobot_policy_craft.training.recipe import make_recipe


def wander(rng):
    """Smooth efforts for two axes."""
    return np.sin(np.arange(2000)[:, None] / [17, 29] + rng.uniform(0, 6, 2))


def fit(state, action, free=None):
    return ActionModel.fit(state, action, np.arange(1900), free or list(range(state.shape[1])), fps=10)


def plan_of(root, **settings):
    dataset = Dataset(root)
    recipe = make_recipe("nano", False, None, {"held_out": 0} | settings, fps=dataset.fps)
    return make_plan(Corpus.read(dataset), "nano", recipe, None, False, (), "cpu")


class NoPictures:
    def __getitem__(self, numbers):
        return [torch.zeros(len(numbers), 8, 8, 3, dtype=torch.uint8)]


@pytest.mark.parametrize("seed", range(3))
def test_steps_are_linked_to_the_state_that_they_move_whatever_the_order_sign_and_noise(seed):
    rng = np.random.default_rng(seed)
    effort = wander(rng)
    moves = (effort + rng.normal(0, 0.3, effort.shape)) * [0.01, -0.2]
    places = np.cumsum(moves, axis=0) - moves
    state = np.column_stack([rng.normal(size=2000), places[:, 1] + 50, places[:, 0] + 50])
    model = fit(state, np.column_stack([effort, np.full(2000, 0.7)]))
    assert [(link.action, link.state, link.lag) for link in model.links] == [(0, 2, None), (1, 1, None)]
    assert [link.gain for link in model.links] == pytest.approx([100, -5], rel=0.05)


def test_a_position_leads_the_state_by_the_lag_and_makes_up_for_a_sag():
    leader = 30 * wander(np.random.default_rng(0))
    follower = np.column_stack([np.roll(leader[:, 0], 2), np.roll(leader[:, 1], 1) - 3])
    path = np.array([[[0, 0], [1, 10], [2, 20], [3, 25]]], float)
    assert fit(follower, leader).actions(path, np.zeros((1, 2, 2)))[0] == pytest.approx(np.array([[2, 13], [3, 23]]))


@pytest.mark.parametrize("half", [np.pi, 180])
def test_an_angle_is_commanded_as_it_was_recorded_and_the_gripper_is_left_alone(half):
    """A hand that rolls about half a turn, and a gripper that would be as steerable as the arm."""
    path = wander(np.random.default_rng(0)) * [0.1 * half, 1] + [half, 0]
    recorded = np.column_stack([(path[:, 0] + half) % (2 * half) - half, path[:, 1]])
    model = fit(recorded[:-1], recorded[1:], free=[0])
    actions = model.actions(seamless(recorded)[None, :201], np.full((1, 200, 2), 0.25))[0]
    assert actions[:, 0] == pytest.approx(recorded[1:201, 0], abs=1e-3 * half) and (actions[:, 1] == 0.25).all()


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("habits", [{"goes_home": True}, {"wait_s": 8, "pause_s": 3}, {"misses": True}])
def test_no_habit_stops_bridges_from_being_made(tmp_path, arm, habits):
    plan = train(Person(**arm, **habits).record(tmp_path / "data"), tmp_path / "run", dry_run=True)
    assert (plan["bridged"], plan["warnings"]) == ({"pick": 1, "place": 1}, [])


def test_nor_do_all_the_habits_of_the_simulated_demonstrator(demonstrations, tmp_path):
    assert min(train(demonstrations, tmp_path / "run", dry_run=True)["bridged"].values()) > 0.9


@pytest.mark.parametrize("arm", ARMS)
def test_a_bridge_keeps_to_the_recorded_paths_and_to_their_speed(tmp_path, arm):
    """The two sides meet only at home, 30 cm up. The straight way between them might run through anything."""
    person = Person(**arm, goes_home=True)
    plan = plan_of(person.record(tmp_path / "data"))
    crossings = [plan.extension.sample_crossing(own, Random(0)) for own in plan.extension.changeable["place"]]
    paths, counts = plan.extension.paths(crossings, 20 * person.fps)
    recorded = plan.corpus.state[:, :-1]
    for crossing, path, count in zip(crossings, paths[..., :-1], counts, strict=True):
        way = path[count]
        assert cdist(way, recorded).min(axis=1).max() < 0.031 * person.scale  # A tenth of the 30 cm between targets.
        assert np.linalg.norm(way[-1] - recorded[crossing.other.target]) < 0.06 * person.scale
        assert np.linalg.norm(np.diff(way, axis=0), axis=1).max() * person.fps < 0.27 * person.scale
        middle = np.abs(way @ person.to_units(np.array([0, 1, 0]))).argmin()
        assert way[middle] @ person.to_units(np.array([0, 0, 1])) / person.scale**2 > 0.22


def test_where_no_recording_links_the_targets_there_is_no_bridge_and_the_plan_says_what_to_record(tmp_path, capsys):
    root = Person().record(tmp_path / "data", homes={"red": (0, -0.15, 0.3), "blue": (0, 0.15, 0.3)})
    plan = train(root, tmp_path / "run", steps=2)
    assert (plan["bridged"], plan["losses_without_data"]) == ({"pick": 0, "place": 0}, ["bridge"])
    assert "too few to help" in capsys.readouterr().err and "from one rest pose" in plan["warnings"][0]
    assert preview(root, tmp_path / "page.html")["warnings"] == plan["warnings"]


def test_an_arm_with_a_joint_that_no_action_is_seen_to_move_gets_no_bridge(tmp_path):
    root = Person(goes_home=True).record(tmp_path / "data")
    noise = np.random.default_rng(0)
    edit_column(root, "action", lambda rows: [row.__setitem__(1, noise.normal()) for row in rows])
    plan = train(root, tmp_path / "run", dry_run=True)
    assert plan["bridged"] == {"pick": 0, "place": 0} and "in one space" in plan["warnings"][0]


def test_made_up_rows_keep_their_grip_and_go_where_their_words_say(tmp_path):
    person = Person(goes_home=True, wait_s=2)
    plan = plan_of(person.record(tmp_path / "data"), chunk_s=10)
    rng = Random(0)
    draw = plan.sampler.draw(rng)
    added = plan.extension.add(draw, NoPictures()[draw.rows], NoPictures(), rng)
    texts = [row.instructions for row in draw.rows] + [[text] for text in added.instructions]
    states = np.vstack([plan.corpus.state[[row.frame for row in draw.rows]], *added.states])
    carried = 0
    for (row, number), actions, counts in zip(*added.targets["bridge"], strict=True):
        made_up = row >= len(draw.rows)
        placing = bool(states[row, 3] > 0.3) if made_up else draw.rows[row].stretch.step == 1
        height = 0.08 if made_up and not placing else 0  # A retry goes back to above the cube.
        colour = parse(texts[row][number]).skills[placing].entity.split()[0]
        assert actions[counts][-1, :3] == pytest.approx(
            [0.1 + 0.2 * placing, -0.15 if colour == "red" else 0.15, height], abs=0.06
        )
        assert actions[counts, 3] == pytest.approx(HOLDING * placing, abs=0.02)
        assert np.linalg.norm(actions[0, :3] - states[row, :3]) < 1.2 * LAG_S * 0.27
        carried += row >= len(draw.rows)
    assert carried > 5

    placing = [row for row in draw.rows if row.stretch.step == 1]
    for own, (row, _) in zip(placing, added.targets["blend"].sources, strict=True):
        mirrored = plan.corpus.state[own.frame] * [1, -1, 1, 1]  # The other colour's, at the same progress.
        assert states[row, :3] == pytest.approx(mirrored[:3], abs=0.03)


@pytest.mark.parametrize("name", ["pick-place", "pick-place-joints", "pick-place-obstacles"])
def test_following_a_bridge_carries_the_cube_to_another_plate_and_touches_nothing(name, tmp_path):
    collect(name, tmp_path / "data", scenes=8, image_size=16)
    plan = plan_of(tmp_path / "data")
    benchmark = get_benchmark(name)
    bridges = plan.extension.geometry.bridges
    own = plan.corpus.stretches[0][1]
    for number, (_, plate) in enumerate(benchmark.demonstrated[1:], start=1):
        world = benchmark.scene("train", 0, 0)
        for move in benchmark.moves["pick"](world, "red cube"):
            world.step(world.command(move))
        others = [world.position_m(f"{colour} cube") for colour in ("green", "blue", "yellow")]
        grip = np.tile(plan.corpus.action[own.frames[3]], (1, 5, 1))
        for _ in range(40):  # As a policy would: a quarter of a second at a time, from wherever the arm is.
            bridges.state[0] = world.state()
            goal = plan.corpus.stretches[number][1].target
            paths, counts = bridges.paths([0], [goal], np.array([0.1 * bridges.spacing]), 5 + bridges.action_model.lead)
            for action in bridges.action_model.actions(paths, grip)[counts[:, 1:6]]:
                world.step(action)
                assert not world.collided()
        assert np.linalg.norm((world.position_m("red cube") - world.position_m(plate))[:2]) < 0.07
        assert np.allclose(others, [world.position_m(f"{c} cube") for c in ("green", "blue", "yellow")], atol=0.002)


def test_the_hand_is_what_stays_put_during_a_carry_and_is_not_there_otherwise():
    generator = torch.Generator().manual_seed(0)
    early, late, elsewhere = torch.randint(256, (3, 32, 8, 8, 3), generator=generator, dtype=torch.uint8)
    early[:, 6:], late[:, 6:] = 250, 250  # The held object.
    early[:, :2], late[:, :2], elsewhere[:, :2] = 90, 90, 90  # A wall.
    (mask,) = hand_masks([early], [late], [elsewhere])
    assert mask[..., 0].tolist() == [[False] * 8] * 6 + [[True] * 8] * 2


@pytest.mark.parametrize("blind", [False, True])
def test_a_counterpart_ends_where_the_other_skill_would_in_this_scene(blind):
    places = np.random.default_rng(0).integers(0, 28, (200, 2))  # No two episodes share a scene.
    texts = [parse(f"open the {colour} box") for colour in ("red", "blue")]
    spans = [range(2 * n, 2 * n + 2) for n in range(200)]
    stretches = [Stretch(span, span, span, texts[n % 2], 0, span[-1]) for n, span in enumerate(spans)]
    poses = np.array([[[0], [places[n, n % 2]]] for n in range(200)], float).reshape(-1, 1)

    def looks(starts):
        """A spot for each box, where its demonstration would end."""
        spots = 255.0 * (np.abs(places[np.array(starts) // 2, :, None] - np.arange(28)) < 3)
        return spots.reshape(len(starts), -1) * (not blind)

    blue = Skill("open", "blue box")
    finder = TargetFinder({stretches[0].skill: stretches[::2], blue: stretches[1::2]}, poses, looks)
    found = [finder.counterpart(stretch, blue, Random(0)) for stretch in stretches[::2]]
    misses = np.abs([poses[other.target, 0] for other in found] - places[::2, 1])
    bridged = np.mean([finder.surely_apart(*pair) for pair in zip(stretches[::2], found, strict=True)])
    assert (misses.mean() < 1.5, bridged > 0.8, bridged < 0.1) == (not blind, not blind, blind)


def test_a_real_frankas_actions_are_read_as_the_positions_that_they_are(outside_data):
    model = plan_of(outside_data / "franka_real").extension.geometry.bridges.action_model
    assert [(link.action, link.state, link.lag) for link in model.links] == [(n, n, 1) for n in range(6)]
