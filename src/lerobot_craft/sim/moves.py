"""Scripted skills. Each reads the world as it is now and yields the next action, so it corrects any disturbance."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from lerobot_craft.sim.scene import TABLE_Z_M
from lerobot_craft.sim.world import CLOSE, OPEN, World

_FULL_SPEED_M = 0.03  # The error at which the command saturates.
_ARRIVED_M = 0.012
_AT_POINT_M = 0.006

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
    return np.array([*offset_m / max(math.hypot(*offset_m), _FULL_SPEED_M), 0, 0, 0, gripper])


def go_to(world: World, point_m: np.ndarray, gripper: float, within_m: float = _AT_POINT_M) -> Moves:
    while math.dist(world.grip_m, point_m) > within_m:
        yield toward(world, point_m, gripper)


def share(value: float, low: float, high: float) -> float:
    """0 up to `low`, rising to 1 at `high`."""
    return min(max((value - low) / (high - low), 0), 1)


def go_home(world: World, clear_m: float) -> Moves:
    """Rise to `clear_m` above the table, and go back to where the hand started. What it holds, it keeps."""
    gripper = CLOSE if world.lifted() else world.resting_gripper
    while world.grip_m[2] < TABLE_Z_M + clear_m:
        yield hold(gripper, up=1)
    yield from go_to(world, world.home_m, gripper)


def _toward(world: World, target: str, height_m: float, gripper: float) -> tuple[np.ndarray, bool]:
    """A step down a funnel that ends `height_m` above the table over `target`, and whether the hand is there."""
    grip = world.grip_m
    offset = world.position_m(target)[:2] - grip[:2]
    distance, height = float(np.hypot(*offset)), grip[2] - TABLE_Z_M
    across = offset / max(distance, _FULL_SPEED_M)
    if gripper == CLOSE and distance > 0.05:
        across *= np.clip((height - 0.02) / 0.04, 0, 1)  # Rise clear of the other objects first.
    wanted = height_m + np.clip(2 * distance - 0.025, 0, 0.09)
    up = np.clip((wanted - height) / _FULL_SPEED_M, -1, 1)
    return np.array([*across, up, 0, 0, 0, gripper]), distance < _ARRIVED_M and height < height_m + _ARRIVED_M


def _reach(world: World, target: str, height_m: float, gripper: float) -> Moves:
    while True:
        action, arrived = _toward(world, target, height_m, gripper)
        if arrived:
            return
        yield action


def pick(world: World, name: str) -> Moves:
    height_m = world.props[name].height_m / 2
    yield from _reach(world, name, height_m, OPEN)
    for _ in range(4):
        action, _ = _toward(world, name, height_m, OPEN)
        action[6] = CLOSE
        yield action


def place(world: World, name: str) -> Moves:
    yield from _reach(world, name, world.props[name].height_m + 0.025, CLOSE)
    yield from repeat(np.array([0, 0, 0.5, 0, 0, 0, OPEN]), 7)


def press(world: World, name: str) -> Moves:
    """Bring the closed fingertips down on it, and push."""
    height_m = world.props[name].height_m
    yield from _reach(world, name, height_m + 0.01, CLOSE)
    for _ in range(3):
        yield _toward(world, name, height_m, CLOSE)[0]
