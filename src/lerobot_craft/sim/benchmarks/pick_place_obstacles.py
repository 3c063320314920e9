"""Pick-Place with two walls that cross, so that each plate has a compartment of its own.

Each cube starts in the compartment next to its plate's, so every demonstration carries it over a wall.
"""

import numpy as np

from lerobot_craft.sim import moves
from lerobot_craft.sim.benchmarks.pick_place import CUBES, PLATES, PickPlace
from lerobot_craft.sim.interface import Combination
from lerobot_craft.sim.moves import Moves
from lerobot_craft.sim.scene import TABLE_Z_M, Wall
from lerobot_craft.sim.world import CLOSE, OPEN, Layout, World

WALL_HEIGHT_M = 0.12
_GREY = (0.35, 0.37, 0.4)
WALLS = (
    Wall("lengthwise wall", "box", 0.25, WALL_HEIGHT_M, _GREY, loose=False, half_width_m=0.008),
    Wall("crosswise wall", "box", 0.008, WALL_HEIGHT_M, _GREY, loose=False, half_width_m=0.38),
)
CROSSING_M = np.array([-0.19, 0.0])
_COMPARTMENTS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])  # In order round the crossing.

# From the crossing. The hand is 21 cm wide along y and 6 cm along x.
_CUBE_REGION_M = ([0.16, 0.19], [0.2, 0.22])
_PLATE_M = np.array([0.18, 0.32])
_TOWARD_ARM_M = np.array([-0.04, 0])  # All of them, so that the outside camera sees those behind the crosswise wall.
_ROOM_TO_DESCEND_M = np.array([0.1, 0.17])

# Heights of the grip above the table.
_OVER_WALLS_M = 0.22
_CLEAR_M = 0.2
_RISEN_M = 0.15  # Below this, the hand only rises.


def _cross(world: World, name: str, gripper: float) -> Moves:
    """Rise, and pass over the walls until there is room to come down in the prop's compartment."""
    while True:
        target_m = world.position_m(name)
        from_walls_m = (world.grip_m[:2] - CROSSING_M) * np.sign(target_m[:2] - CROSSING_M)
        if (from_walls_m > _ROOM_TO_DESCEND_M).all():
            return
        move = moves.toward(world, np.append(target_m[:2], world.grip_m[2]), gripper)
        move[:2] *= moves.ramp(world.grip_m[2] - TABLE_Z_M, _RISEN_M, _CLEAR_M)
        rising = moves.toward(world, np.append(world.grip_m[:2], TABLE_Z_M + _OVER_WALLS_M), gripper)
        move[2] = rising[2]
        yield move


def pick(world: World, name: str) -> Moves:
    yield from _cross(world, name, OPEN)
    yield from moves.pick(world, name)


def place(world: World, name: str) -> Moves:
    yield from _cross(world, name, CLOSE)
    yield from moves.place(world, name)


class _WatchedFromAfar(World):
    viewer = "image"  # The usual view is too close to show the plates.


class PickPlaceObstacles(PickPlace):
    name = "pick-place-obstacles"
    robot = _WatchedFromAfar
    max_steps = 400
    props = (*CUBES, *PLATES, *WALLS)
    moves = {"pick": pick, "place": place}

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        centre_m = CROSSING_M + _TOWARD_ARM_M
        next_compartments = np.roll(_COMPARTMENTS, 1, axis=0)
        cubes = centre_m + next_compartments * rng.uniform(*_CUBE_REGION_M, _COMPARTMENTS.shape)
        plates = centre_m + _COMPARTMENTS * _PLATE_M
        places = [*cubes, *plates, CROSSING_M, CROSSING_M]
        return {prop.name: (x, y) for prop, (x, y) in zip(self.props, places, strict=True)}

    def go_home(self, world: World) -> Moves:
        return moves.go_home(world, _CLEAR_M)


BENCHMARK = PickPlaceObstacles()
