"""Scripted skills. Each reads the world as it is now and yields the next move, so it corrects any disturbance."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from lerobot_craft.sim.scene import TABLE_Z_M
from lerobot_craft.sim.world import CLOSE, GRIPPER, OPEN, World

FULL_SPEED_M = 0.03
"""The error at which a move saturates."""
_ARRIVED_M = 0.012
_AT_POINT_M = 0.006

# The funnel that the hand comes down: its sides rise at this slope, from a flat bottom to a greatest depth.
_FUNNEL_SLOPE = 2
_FUNNEL_CUT_OFF_M = 0.025  # The height of the tip that is cut off to make the bottom.
_FUNNEL_DEPTH_M = 0.09
# A closed hand that is far from its target first rises clear of the other objects.
_RISING_FIRST_BEYOND_M = 0.05
_ONLY_RISING_BELOW_M = 0.02
_GATHERING_SPEED_OVER_M = 0.04

_GRASPING_STEPS = 4
_RELEASE_ABOVE_M = 0.025
_RELEASING_STEPS = 7
_RELEASING_SPEED = 0.5  # Upward.
_PRESS_FROM_ABOVE_M = 0.01
_PRESSING_STEPS = 3

type Moves = Iterator[np.ndarray]
"""Each is a change of the hand's position and rotation, from -1 to 1, and `OPEN` or `CLOSE`."""
type Script = Callable[[World, str], Moves]
"""The moves that do one operation to the entity named."""


def hold(gripper: float, up: float = 0.0) -> np.ndarray:
    """Stay over the same spot."""
    return np.array([0, 0, up, 0, 0, 0, gripper])


def lasting(world: World, seconds: float, move: np.ndarray) -> Moves:
    return repeat(move, round(seconds * world.fps))


def toward(world: World, point_m: np.ndarray, gripper: float) -> np.ndarray:
    """A step along the straight line to a point."""
    offset_m = point_m - world.stopping_point_m
    velocity = offset_m / max(math.hypot(*offset_m), FULL_SPEED_M)
    return np.array([*velocity, 0, 0, 0, gripper])


def go_to(world: World, point_m: np.ndarray, gripper: float, within_m: float = _AT_POINT_M) -> Moves:
    while math.dist(world.grip_m, point_m) > within_m:
        yield toward(world, point_m, gripper)


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, rising to 1 at `high`."""
    return min(max((value - low) / (high - low), 0), 1)


def go_home(world: World, clear_m: float) -> Moves:
    """Rise to `clear_m` above the table, and go back to where the hand started. What it holds, it keeps."""
    gripper = CLOSE if world.lifted() else world.resting_gripper
    while world.grip_m[2] < TABLE_Z_M + clear_m:
        yield hold(gripper, up=1)
    yield from go_to(world, world.home_m, gripper)


def _down_the_funnel(world: World, target: str, bottom_m: float, gripper: float) -> tuple[np.ndarray, bool]:
    """A step down a funnel that ends `bottom_m` above the table over `target`, and whether the hand is there."""
    grip_m = world.grip_m
    offset_m = world.position_m(target)[:2] - grip_m[:2]
    distance_m = float(np.hypot(*offset_m))
    height_m = grip_m[2] - TABLE_Z_M
    across = offset_m / max(distance_m, FULL_SPEED_M)
    if gripper == CLOSE and distance_m > _RISING_FIRST_BEYOND_M:
        across *= np.clip((height_m - _ONLY_RISING_BELOW_M) / _GATHERING_SPEED_OVER_M, 0, 1)
    funnel_m = bottom_m + np.clip(_FUNNEL_SLOPE * distance_m - _FUNNEL_CUT_OFF_M, 0, _FUNNEL_DEPTH_M)
    up = np.clip((funnel_m - height_m) / FULL_SPEED_M, -1, 1)
    arrived = distance_m < _ARRIVED_M and height_m < bottom_m + _ARRIVED_M
    return np.array([*across, up, 0, 0, 0, gripper]), arrived


def _reach(world: World, target: str, height_m: float, gripper: float) -> Moves:
    while True:
        move, arrived = _down_the_funnel(world, target, height_m, gripper)
        if arrived:
            return
        yield move


def pick(world: World, name: str) -> Moves:
    """Come down with open fingers, and keep aiming while they close."""
    height_m = world.props[name].height_m / 2
    yield from _reach(world, name, height_m, OPEN)
    for _ in range(_GRASPING_STEPS):
        move, _arrived = _down_the_funnel(world, name, height_m, OPEN)
        move[GRIPPER] = CLOSE
        yield move


def place(world: World, name: str) -> Moves:
    """Come down over it, then open and rise."""
    yield from _reach(world, name, world.props[name].height_m + _RELEASE_ABOVE_M, CLOSE)
    yield from repeat(hold(OPEN, up=_RELEASING_SPEED), _RELEASING_STEPS)


def press(world: World, name: str) -> Moves:
    """Bring the closed fingertips down on it, and push."""
    height_m = world.props[name].height_m
    yield from _reach(world, name, height_m + _PRESS_FROM_ABOVE_M, CLOSE)
    for _ in range(_PRESSING_STEPS):
        move, _arrived = _down_the_funnel(world, name, height_m, CLOSE)
        yield move
