"""A person's demonstrations, each saved as its actions the moment it is kept. The simulator replays them exactly."""

from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.errors import CraftError
from lerobot_craft.sim.controls import Operator, controls
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.support.documents import Document, claim
from lerobot_craft.support.files import atomic

_FOLLOW_THROUGH = 6
"""Steps after success, in which the fingers finish opening."""


class _Takes(Document):
    benchmark: str
    seed: int
    mujoco: str


def teleoperate(
    benchmark: Benchmark, out: Path, scenes: int, seed: int, spacemouse: bool
) -> dict[tuple[int, int], np.ndarray]:
    """The actions for each scene and number of a demonstrated combination; none for one that was discarded."""
    folder, shown = out.resolve().with_name(f"{out.resolve().name}.takes"), benchmark.demonstrated
    files = {(scene, n): folder / f"{scene}-{n}.npy" for scene in range(scenes) for n in range(len(shown))}
    takes = _Takes(benchmark=benchmark.name, seed=seed, mujoco=mujoco.__version__)
    with controls(spacemouse) as operator, claim(folder, "takes.json", takes):
        for done, ((scene, number), file) in enumerate(files.items()):
            if file.exists():
                continue
            actions = _attempts(operator, benchmark, seed, scene, shown[number], f"{done + 1} of {len(files)}")
            if actions is None:
                raise CraftError(
                    f"Stopped after {done} of {len(files)} demonstrations, which are kept in {folder}. Repeat the "
                    "command to go on" + f", or with --scenes {scene} to make the dataset now" * (scene > 0) + "."
                )
            with atomic(file) as scratch:
                np.save(scratch, actions)
    return {key: np.load(file) for key, file in files.items()}


def _attempts(
    operator: Operator, benchmark: Benchmark, seed: int, scene: int, combination: Combination, place: str
) -> list[np.ndarray] | None:
    """Until one is kept or the scene is discarded. None if the person stops."""
    while True:
        world, verdict = benchmark.recording_scene(seed, scene, combination), None
        actions: list[np.ndarray] = []
        operator.gripper = world.resting_gripper
        while verdict != "retry":
            done, late = combination in benchmark.achieved(world), len(actions) >= 2 * benchmark.max_steps
            status = "Done: Enter keeps it" if done else "Too long: R retries" if late else f"Step {len(actions)}"
            operator.show(world, f"{place}: {benchmark.instruction(combination)}", status)
            action, verdict = operator.read()
            if verdict in ("quit", "discard"):
                return None if verdict == "quit" else []
            if verdict == "keep" and done:
                return actions
            # Waiting before the first move, or after the last, would teach a policy to wait.
            if not (done or late) and (actions or action[:6].any() or action[6] != world.resting_gripper):
                world.step(world.command(action))
                actions.append(action)
                if combination in benchmark.achieved(world):
                    for still in [np.array([0, 0, 0, 0, 0, 0, action[6]], np.float32)] * _FOLLOW_THROUGH:
                        world.step(world.command(still))
                        actions.append(still)
