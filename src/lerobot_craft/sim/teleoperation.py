"""A person's demonstrations, each saved as its moves the moment it is kept. The simulator replays them exactly."""

from itertools import product
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.errors import CraftError
from lerobot_craft.sim.controls import Controls, Verdict, open_controls
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.sim.moves import hold
from lerobot_craft.sim.world import GRIPPER, POSE, World
from lerobot_craft.support.documents import Document, claim
from lerobot_craft.support.files import atomic

_FOLLOW_THROUGH_STEPS = 6
"""Steps after success, in which the fingers finish opening."""
_PATIENCE = 2
"""A person may take this many times the steps that a policy is allowed."""


class _ReplaySettings(Document):
    """What must stay the same for saved moves to replay exactly."""

    benchmark: str
    seed: int
    mujoco: str


def teleoperate(
    benchmark: Benchmark, out: Path, scenes: int, seed: int, spacemouse: bool
) -> dict[tuple[int, int], np.ndarray]:
    """The moves, (step, 7), by scene and by the index of the demonstrated combination. A discarded one has none."""
    dataset = out.resolve()
    folder = dataset.with_name(f"{dataset.name}.takes")
    episodes = product(range(scenes), range(len(benchmark.demonstrated)))
    files = {(scene, number): folder / f"{scene}-{number}.npy" for scene, number in episodes}
    settings = _ReplaySettings(benchmark=benchmark.name, seed=seed, mujoco=mujoco.__version__)
    with open_controls(spacemouse) as controls, claim(folder, "takes.json", settings):
        for done, (scene, number) in enumerate(files):
            file = files[scene, number]
            if file.exists():
                continue
            combination = benchmark.demonstrated[number]
            title = f"{done + 1} of {len(files)}: {benchmark.instruction(combination)}"
            moves = _record_episode(controls, benchmark, seed, scene, combination, title)
            if moves is None:
                alternative = f", or with --scenes {scene} to make the dataset now" if scene > 0 else ""
                raise CraftError(
                    f"Stopped after {done} of {len(files)} demonstrations, which are kept in {folder}. "
                    f"Repeat the command to go on{alternative}."
                )
            with atomic(file) as scratch:
                np.save(scratch, moves)
    return {episode: np.load(file) for episode, file in files.items()}


def _record_episode(
    controls: Controls, benchmark: Benchmark, seed: int, scene: int, combination: Combination, title: str
) -> list[np.ndarray] | None:
    """The moves of the attempt that the person keeps. It is empty if they discard the scene, and None if they stop."""
    while True:
        world = benchmark.recording_scene(seed, scene, combination)
        verdict, moves = _attempt(controls, benchmark, world, combination, title)
        if verdict == "keep":
            return moves
        if verdict == "discard":
            return []
        if verdict == "quit":
            return None


def _attempt(
    controls: Controls, benchmark: Benchmark, world: World, combination: Combination, title: str
) -> tuple[Verdict, list[np.ndarray]]:
    """Follow the person's moves until they give a verdict. Only a success can be kept."""
    controls.gripper = world.resting_gripper
    moves: list[np.ndarray] = []

    def carry_out(move: np.ndarray) -> None:
        world.step(world.command(move))
        moves.append(move)

    while True:
        done = combination in benchmark.achieved(world)
        too_long = len(moves) >= _PATIENCE * benchmark.max_steps
        controls.show(world, title, _status(done, too_long, len(moves)))
        move, verdict = controls.read()
        if verdict is not None and (verdict != "keep" or done):
            return verdict, moves

        # Waiting before the first move, or after the last, would teach a policy to wait.
        has_begun = bool(moves) or move[POSE].any() or move[GRIPPER] != world.resting_gripper
        if done or too_long or not has_begun:
            continue
        carry_out(move)
        if combination in benchmark.achieved(world):
            for _ in range(_FOLLOW_THROUGH_STEPS):
                carry_out(hold(move[GRIPPER]).astype(np.float32))


def _status(done: bool, too_long: bool, steps: int) -> str:
    if done:
        return "Done: Enter keeps it"
    if too_long:
        return "Too long: R retries"
    return f"Step {steps}"
