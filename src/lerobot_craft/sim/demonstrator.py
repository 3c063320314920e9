"""The scripted demonstrator: a benchmark's moves, carried out with a person's habits."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from lerobot_craft.sim import habit_moves
from lerobot_craft.sim.habits import ALL_HABITS, Habits
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.sim.moves import Moves, toward
from lerobot_craft.sim.scene import TABLE_Z_M
from lerobot_craft.sim.world import GRIPPER, POSE, POSITION, World

_PATIENCE = 4  # A demonstrator gives up after this many times the steps that a policy is allowed.
_TREMOR = np.array([0.2, 0.2, 0.1])  # Fresh noise at each step, as a share of full speed along x, y and z.
_TREMOR_KEPT = 0.8  # From one step to the next.
_RESTING_TREMOR = 0.03  # The noise of a hand that means to keep still.
_STEADIEST = 0.15  # The share of the tremor that is left close to the table.
_STEADY_BELOW_M = 0.02
_STEADYING_M = 0.06


class Demonstration:
    """One episode. Iterating carries it out in `world`.

    It yields each action and the index of its operation, while `world` still shows the moment before that action.
    The first wait belongs to the first operation, and the way home to the last.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        world: World,
        combination: Combination,
        rng: np.random.Generator,
        habits: Habits = ALL_HABITS,
    ) -> None:
        self.succeeded = False
        """Whether the goal held when the last operation ended, with no collision. Going home cannot undo a press."""
        self._benchmark = benchmark
        self._world = world
        self._combination = combination
        self._rng = rng
        self._streams = habits.streams(rng)
        self._fumbles = rng.random() < habits.fumbles
        self._uneven_pace = habit_moves.pace(world, self._streams["uneven-speed"]) if "uneven-speed" in habits else None
        self._gripper = world.resting_gripper
        self._tremor = np.zeros(3)

    def __iter__(self) -> Iterator[tuple[np.ndarray, int]]:
        for count, recorded in enumerate(self._episode()):
            if count == _PATIENCE * self._benchmark.max_steps or self._world.collided():
                self.succeeded = False
                return
            yield recorded
        self.succeeded = self.succeeded and not self._world.collided()

    def _episode(self) -> Iterator[tuple[np.ndarray, int]]:
        for action in self._wait():
            yield action, 0
        for index, (operation, entity) in enumerate(zip(self._benchmark.entities, self._combination, strict=True)):
            for action in self._carry_out(self._moves(operation, entity), entity):
                yield action, index
        self.succeeded = self._combination in self._benchmark.achieved(self._world)
        for action in chain(self._go_home(), self._wait()):
            yield action, len(self._combination) - 1

    def _moves(self, operation: str, entity: str) -> Moves:
        script = self._benchmark.moves[operation]
        if self._fumbles and operation == "pick" and entity in self._world.props:
            yield from habit_moves.missed_grasp(script, self._world, entity, self._streams["missed-grasps"])
        moves = script(self._world, entity)
        if rng := self._streams.get("overshoot"):
            moves = habit_moves.overshooting(moves, self._world, entity, rng)
        yield from moves

    def _go_home(self) -> Iterator[np.ndarray]:
        if "return-to-rest" in self._streams:
            yield from self._carry_out(self._benchmark.go_home(self._world), None)

    def _wait(self) -> Iterator[np.ndarray]:
        if rng := self._streams.get("waits"):
            yield from self._keep_still(habit_moves.wait_s(rng), rng)

    def _carry_out(self, moves: Moves, entity: str | None) -> Iterator[np.ndarray]:
        if rng := self._streams.get("bowed-paths"):
            moves = habit_moves.bowed(moves, rng)
        for move in moves:
            yield from self._pause_before(move, entity)
            self._gripper = move[GRIPPER]
            pace = self._uneven_pace() if self._uneven_pace else 1.0
            paced = np.append(move[POSE] * pace, move[GRIPPER])
            self._tremor = _TREMOR_KEPT * self._tremor + self._rng.normal(0, _TREMOR)
            yield from self._step(paced, self._tremor * self._unsteadiness() * pace)

    def _pause_before(self, move: np.ndarray, entity: str | None) -> Iterator[np.ndarray]:
        if rng := self._streams.get("pauses"):
            works_the_gripper = move[GRIPPER] != self._gripper
            about_to_grip = works_the_gripper and entity is not None and habit_moves.is_near(self._world, entity)
            yield from self._keep_still(habit_moves.pause_s(self._world, rng, about_to_grip), rng)

    def _unsteadiness(self) -> float:
        """A hand takes more care near the table."""
        height_m = self._world.grip_m[2] - TABLE_Z_M
        return min(max((height_m - _STEADY_BELOW_M) / _STEADYING_M, _STEADIEST), 1)

    def _keep_still(self, seconds: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
        place_m = self._world.stopping_point_m
        for _ in range(math.floor(seconds * self._world.fps)):
            move = toward(self._world, place_m, self._gripper)
            tremor = rng.normal(0, _RESTING_TREMOR, 3)
            yield from self._step(move, tremor)

    def _step(self, move: np.ndarray, tremor: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the action to record, then step.

        Without `recorded-tremor` that is the action that was meant. The recording then visits states off the ideal
        path and holds the correction of each, which helps a policy and which no person can give.
        """
        world = self._world
        shaken = move.astype(float)
        shaken[POSITION] = np.clip(move[POSITION] + tremor, -1, 1)
        executed = world.command(shaken)
        yield executed if "recorded-tremor" in self._streams else world.command(move)
        world.step(executed)
