"""Scripted skills. Each reads the world as it is now and yields the next action, so it corrects any disturbance."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from lerobot_craft.sim.scene import TABLE_Z_M
from lerobot_craft.sim.world import CLOSE, OPEN, World

_FULL_SPEED_M = 0.03  # The error at which the command saturates.
_ARRIVED_M = 0.012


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


def _reach(world: World, target: str, height_m: float, gripper: float) -> Iterator[np.ndarray]:
    while True:
        action, arrived = _toward(world, target, height_m, gripper)
        if arrived:
            return
        yield action


def pick(world: World, name: str) -> Iterator[np.ndarray]:
    height_m = world.props[name].height_m / 2
    yield from _reach(world, name, height_m, OPEN)
    for _ in range(4):
        action, _ = _toward(world, name, height_m, OPEN)
        action[6] = CLOSE
        yield action


def fumble(world: World, name: str, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """A failed pick: close on the air above the object, or lift it a little and lose it."""
    if rng.random() < 0.5:
        yield from _reach(world, name, world.props[name].height_m + 0.025, OPEN)
        yield from repeat(np.array([0, 0, 0, 0, 0, 0, CLOSE]), int(rng.integers(6, 10)))
    else:
        yield from pick(world, name)
    yield from repeat(np.array([0, 0, 0.7, 0, 0, 0, CLOSE]), int(rng.integers(2, 8)))
    yield from repeat(np.array([0, 0, 0.3, 0, 0, 0, OPEN]), int(rng.integers(6, 10)))


def place(world: World, name: str) -> Iterator[np.ndarray]:
    yield from _reach(world, name, world.props[name].height_m + 0.025, CLOSE)
    yield from repeat(np.array([0, 0, 0.5, 0, 0, 0, OPEN]), 7)


def press(world: World, name: str) -> Iterator[np.ndarray]:
    """Bring the closed fingertips down on it, and push."""
    height_m = world.props[name].height_m
    yield from _reach(world, name, height_m + 0.01, CLOSE)
    for _ in range(3):
        yield _toward(world, name, height_m, CLOSE)[0]
