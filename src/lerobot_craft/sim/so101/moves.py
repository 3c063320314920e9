"""The SO-101 demonstrator's skills. Like the Panda's, each reads the world anew at every step."""

import math
from collections.abc import Callable

import numpy as np

from lerobot_craft.sim.moves import FULL_SPEED_M, Moves, go_to, hold, lasting, ramp
from lerobot_craft.sim.scene import TABLE_Z_M
from lerobot_craft.sim.world import CLOSE, GRIPPER, OPEN, World

# Heights of the grip above the table.
_TRAVEL_M = 0.095
_CLEAR_M = 0.07  # Above this, a held object passes over the containers' walls.
_LIFTED_M = 0.04  # Below this, the hand only rises.
_OPENING_M = 0.05
_GRASP_M = 0.016
_RELEASE_ABOVE_RIM_M = 0.008

_DESCENDING_WITHIN_M = 0.05  # Across the table, from the target.
_RISING_FIRST_BEYOND_M = 0.025
_BY_HOME_M = 0.015
_OVER_M = 0.008
_ARRIVED_M = 0.004
_AT_HEIGHT_M = 0.004
_FOLDED_WITHIN_M = 0.0015
_SHUTTING_S = 0.7
_LETTING_GO_S = 0.6
_BACKING_OFF_S = 0.5
_BACKING_OFF_SPEED = 0.4


def pick(world: World, name: str) -> Moves:
    """Unfold, open wide on the way out, come down with the object in the middle of the gap, and squeeze."""

    def aim_m() -> np.ndarray:
        return np.append(world.position_m(name)[:2], TABLE_Z_M + _GRASP_M)

    for move in _arc(world, aim_m, OPEN):
        unfolding = _height_m(world) < _OPENING_M and math.dist(world.grip_m[:2], world.home_m[:2]) < _BY_HOME_M
        if unfolding:
            move[GRIPPER] = CLOSE
        yield move
    yield from lasting(world, _SHUTTING_S, hold(CLOSE))


def place(world: World, name: str) -> Moves:
    """Lift, carry above the walls, and let go over the middle of the container."""

    def aim_m() -> np.ndarray:
        return world.position_m(name) + [0, 0, world.props[name].height_m / 2 + _RELEASE_ABOVE_RIM_M]

    yield from _arc(world, aim_m, CLOSE)
    yield from lasting(world, _LETTING_GO_S, hold(OPEN))
    yield from lasting(world, _BACKING_OFF_S, hold(OPEN, up=_BACKING_OFF_SPEED))


def go_home(world: World) -> Moves:
    """Rise clear, shut the gripper on the way back, and fold."""
    while _height_m(world) < _CLEAR_M:
        yield hold(OPEN, up=1)
    yield from _arc(world, lambda: world.home_m, CLOSE)
    yield from go_to(world, world.home_m, CLOSE, _FOLDED_WITHIN_M)


def _arc(world: World, aim_m: Callable[[], np.ndarray], gripper: float) -> Moves:
    """Up, across, and down onto a point, with rounded corners."""
    while True:
        target_m = aim_m()
        offset_m = target_m - world.stopping_point_m
        distance_m = math.hypot(*offset_m[:2])
        if distance_m < _ARRIVED_M and abs(target_m[2] - world.grip_m[2]) < _AT_HEIGHT_M:
            return
        across = offset_m[:2] / max(distance_m, FULL_SPEED_M)
        if distance_m > _RISING_FIRST_BEYOND_M:
            across *= ramp(_height_m(world), _LIFTED_M, _CLEAR_M)
        aloft = ramp(distance_m, _OVER_M, _DESCENDING_WITHIN_M)
        rise_m = offset_m[2] + aloft * (TABLE_Z_M + _TRAVEL_M - target_m[2])
        up = min(max(rise_m / FULL_SPEED_M, -1), 1)
        yield np.array([*across, up, 0, 0, 0, gripper])


def _height_m(world: World) -> float:
    return world.grip_m[2] - TABLE_Z_M
