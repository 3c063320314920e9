import mujoco
import numpy as np
import pytest

from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS
from lerobot_craft.sim.interface import get_benchmark
from lerobot_policy_craft.evaluation.rollouts import schedule
from lerobot_policy_craft.evaluation.summary import summarise

OBSTACLES = get_benchmark("pick-place-obstacles")
PICK_PLACE = get_benchmark("pick-place")


class Script:
    name = "script"
    image_size = 64


def solid_geoms(model, bodies):
    return [g for g in np.flatnonzero(model.geom_conaffinity) if model.body(model.geom_bodyid[g]).name in bodies]


@pytest.mark.parametrize("combination", OBSTACLES.demonstrated)
def test_demonstrations_keep_four_centimetres_from_the_walls(combination):
    world = OBSTACLES.scene("train", 0, 0)
    moving = solid_geoms(world.model, {*world.hand, combination[0]})
    walls = solid_geoms(world.model, {"lengthwise wall", "crosswise wall"})
    gaps_m = [
        mujoco.mj_geomDistance(world.model, world.data, part, wall, 0.1, None)
        for _ in Demonstration(OBSTACLES, world, combination, np.random.default_rng(0))
        for part in moving
        for wall in walls
    ]
    assert 0.04 < min(gaps_m) < 0.1


def test_a_carry_at_the_usual_height_hits_a_wall_unless_it_stays_in_its_compartment():
    rollouts = schedule(OBSTACLES, "test", 1, [0], max_steps=130)
    for rollout in rollouts:
        world = rollout.start()
        cube, plate = rollout.combination
        for moves in (OBSTACLES.moves["pick"](world, cube), PICK_PLACE.moves["place"](world, plate)):
            for move in moves:
                rollout.advance(world, move[None])
                if rollout.finished:
                    break
    collisions = summarise(Script, OBSTACLES, rollouts).collisions
    assert (collisions.demonstrated.successes, collisions.demonstrated.trials) == (4, 4)
    assert (collisions.undemonstrated.successes, collisions.undemonstrated.trials) == (8, 12)


def test_a_cube_that_leans_on_a_wall_is_no_collision():
    world = OBSTACLES.scene("test", 0, 0)
    world.put("red cube", world.position_m("crosswise wall") + [0.027, 0.2, -0.04])
    world.step(np.array([0, 0, 0, 0, 0, 0, -1.0]))
    assert world.model.body("crosswise wall").id in world.model.geom_bodyid[world.data.contact.geom]
    assert not world.collided()


def test_a_demonstration_that_collides_has_failed(monkeypatch):
    monkeypatch.setattr(OBSTACLES, "moves", PICK_PLACE.moves)
    world = OBSTACLES.scene("train", 0, 0)
    demonstration = Demonstration(OBSTACLES, world, OBSTACLES.demonstrated[0], np.random.default_rng(0), NO_HABITS)
    list(demonstration)
    assert world.collided() and not demonstration.succeeded


def test_without_obstacles_no_collisions_are_counted():
    assert summarise(Script, PICK_PLACE, schedule(PICK_PLACE, "test", 1, [0])).collisions is None
