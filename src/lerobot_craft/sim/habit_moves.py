"""What each habit does to a script's moves.

A script reads the world anew at every step. So a habit may bend its moves, or take the controls for a while, and the
script carries on from wherever the hand then is.
"""

import math
from collections.abc import Callable, Generator

import numpy as np

from lerobot_craft.sim.moves import Moves, Script, go_to, hold, lasting
from lerobot_craft.sim.scene import TABLE_Z_M
from lerobot_craft.sim.world import CLOSE, GRIPPER, OPEN, World

# A pair is a range to draw from uniformly.
_WAIT_S = (0.0, 3.0)
_PAUSE_S = (0.3, 1.5)
_PAUSES_PER_S = 0.15
_HESITATING_SHARE = 0.4

_PACE = (0.6, 1.0)  # Shares of the script's speed.
_PACE_DRIFT = 0.15  # The standard deviation of the logarithm of the pace.
_PACE_DRIFT_S = 1.0
_BOW_RAD = math.radians(30)

_NEAR_M = 0.05  # From here in, a person aims at the target itself.
_OVERSHOOTING_SHARE = 0.5
_OVERSHOOT_M = (0.01, 0.03)
_OVERSHOOT_SPREAD_RAD = math.radians(50)
_HOVER_M = 0.04  # Above the target's top.

_MISS_SHARES = {"above": 0.4, "beside": 0.4, "dropped": 0.2}
_MISS_ABOVE_M = 0.025
_MISS_BESIDE_M = 0.022  # From the target's side to the grip.
_MISS_BESIDE_HEIGHT = 0.75  # As a share of the target's height.
_SHUTTING_S = (0.4, 0.7)
_LIFTING_S = (0.2, 0.5)
_REOPENING_S = (0.4, 0.7)
_LIFTING_SPEED = 0.7
_REOPENING_SPEED = 0.3  # The hand goes on rising.


class Drift:
    """Noise of unit variance that wanders, and forgets its past in about `memory_s`."""

    def __init__(self, rng: np.random.Generator, memory_s: float, fps: int) -> None:
        self._rng = rng
        self._kept = math.exp(-1 / (memory_s * fps))
        self._value = rng.normal()

    def __call__(self) -> float:
        self._value = self._kept * self._value + math.sqrt(1 - self._kept**2) * self._rng.normal()
        return self._value


def pace(world: World, rng: np.random.Generator) -> Callable[[], float]:
    """Gives each step's share of the script's speed."""
    usual = rng.uniform(*_PACE)
    drift = Drift(rng, _PACE_DRIFT_S, world.fps)
    return lambda: min(usual * math.exp(_PACE_DRIFT * drift()), 1.0)


def wait_s(rng: np.random.Generator) -> float:
    return rng.uniform(*_WAIT_S)


def pause_s(world: World, rng: np.random.Generator, about_to_grip: bool) -> float:
    """How long to stop before this step; mostly 0. `about_to_grip` is True before a grasp or a release."""
    chance = _HESITATING_SHARE if about_to_grip else _PAUSES_PER_S / world.fps
    return rng.uniform(*_PAUSE_S) if rng.random() < chance else 0.0


def bowed(moves: Moves, rng: np.random.Generator) -> Moves:
    """Head to one side of the target at speed, and straight for it on slowing down."""
    bow_rad = rng.uniform(-_BOW_RAD, _BOW_RAD)
    for move in moves:
        speed = min(math.hypot(*move[:2]), 1)
        yield np.concatenate([_turned(move[:2], bow_rad * speed**2), move[2:]])


def overshooting(moves: Moves, world: World, name: str, rng: np.random.Generator) -> Moves:
    """Now and then, come to a point past or beside the target, and only then correct."""
    if rng.random() < _OVERSHOOTING_SHARE and name in world.props and not is_near(world, name):
        gripper = yield from _until_near(moves, world, name)
        if gripper is not None:
            ahead = _offset_m(world, name)
            direction = _turned(ahead / np.linalg.norm(ahead), rng.normal(0, _OVERSHOOT_SPREAD_RAD))
            error_m = direction * rng.uniform(*_OVERSHOOT_M)
            yield from go_to(world, _above(world, name, _HOVER_M) + [*error_m, 0], gripper)
    yield from moves


def missed_grasp(pick: Script, world: World, name: str, rng: np.random.Generator) -> Moves:
    """Shut the gripper above or beside the object, or take it and lose it; lift; and open again."""
    prop = world.props[name]
    kind = rng.choice(list(_MISS_SHARES), p=list(_MISS_SHARES.values()))
    if kind == "dropped":
        yield from pick(world, name)
    else:
        yield from _until_near(pick(world, name), world, name)
        aim_m = _above(world, name, _MISS_ABOVE_M)
        if kind == "beside":
            aim_m[0] -= prop.radius_m + _MISS_BESIDE_M
            yield from go_to(world, aim_m, OPEN)
            aim_m[2] = TABLE_Z_M + prop.height_m * _MISS_BESIDE_HEIGHT
        yield from go_to(world, aim_m, OPEN)
        yield from lasting(world, rng.uniform(*_SHUTTING_S), hold(CLOSE))
    yield from lasting(world, rng.uniform(*_LIFTING_S), hold(CLOSE, up=_LIFTING_SPEED))
    yield from lasting(world, rng.uniform(*_REOPENING_S), hold(OPEN, up=_REOPENING_SPEED))


def is_near(world: World, name: str) -> bool:
    """Whether the hand is over the prop, or nearly."""
    return name in world.props and math.hypot(*_offset_m(world, name)) < _NEAR_M


def _until_near(moves: Moves, world: World, name: str) -> Generator[np.ndarray, None, float | None]:
    """Follow `moves` until the hand is near the prop. Returns the gripper's command then, or None if they end first."""
    for move in moves:
        yield move
        if is_near(world, name):
            return move[GRIPPER]
    return None


def _offset_m(world: World, name: str) -> np.ndarray:
    return (world.position_m(name) - world.grip_m)[:2]


def _above(world: World, name: str, gap_m: float) -> np.ndarray:
    return world.position_m(name) + [0, 0, world.props[name].height_m / 2 + gap_m]


def _turned(xy: np.ndarray, angle_rad: float) -> np.ndarray:
    cos = math.cos(angle_rad)
    sin = math.sin(angle_rad)
    return np.array([cos * xy[0] - sin * xy[1], sin * xy[0] + cos * xy[1]])
