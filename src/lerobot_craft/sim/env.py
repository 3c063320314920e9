"""A benchmark as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lerobot_craft import defaults
from lerobot_craft.errors import choose
from lerobot_craft.sim.interface import Benchmark, Combination, get_benchmark
from lerobot_craft.sim.render import view
from lerobot_craft.sim.world import World

_SEED_LIMIT = 2**31


class TabletopEnv(gymnasium.Env):
    """`reset(seed=n)` chooses the scene, and the n-th of the combinations that `combination` names."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": World.fps}

    def __init__(
        self,
        benchmark: str = defaults.BENCHMARK,
        combination: str = "all",
        split: str = defaults.EVAL_SPLIT,
        image_size: int | None = None,
        render_mode: str = "rgb_array",
    ) -> None:
        self.benchmark = get_benchmark(benchmark)
        robot = self.benchmark.robot
        self.metadata = self.metadata | {"render_fps": robot.fps}
        self.split = split
        self.image_size = robot.image_size if image_size is None else image_size
        self.render_mode = render_mode
        self._combinations = _combinations_named(combination, self.benchmark)
        self._max_episode_steps = self.benchmark.max_steps  # LeRobot reads it under this name.
        self.observation_space = _observation_space(robot, self.image_size)
        self.action_space = spaces.Box(-robot.action_limit, robot.action_limit, (len(robot.action_names),), np.float32)
        self._start(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._start(int(self.np_random.integers(_SEED_LIMIT)) if seed is None else seed)
        return self.observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        self.world.step(action)
        self._steps += 1
        success = self.combination in self.benchmark.achieved(self.world)
        truncated = self._steps >= self._max_episode_steps
        return self.observe(), float(success), success, truncated, {"is_success": success}

    def observe(self) -> dict[str, Any]:
        seen = self.benchmark.observe(self.world, self.image_size)
        pixels = {camera: seen[camera] for camera in self.world.cameras}
        return {"agent_pos": seen["state"], "pixels": pixels}

    def render(self) -> Any:
        return view(self.world)

    def _start(self, seed: int) -> None:
        self.world = self.benchmark.scene(self.split, seed, 0)
        self.combination = self._combinations[seed % len(self._combinations)]
        self.task = self.benchmark.name
        self.task_description = self.benchmark.instruction(self.combination)
        self._steps = 0


def _combinations_named(name: str, benchmark: Benchmark) -> list[Combination]:
    """`name` is that of a group, or one combination's entities with commas between them."""
    everything = benchmark.combinations
    groups = {
        "all": everything,
        "demonstrated": list(benchmark.demonstrated),
        "undemonstrated": [combination for combination in everything if combination not in benchmark.demonstrated],
    }
    for combination in everything:
        groups[",".join(combination)] = [combination]
    without_spaces = ",".join(part.strip() for part in name.split(","))
    return choose("combination", without_spaces, groups)


def _observation_space(robot: type[World], image_size: int) -> spaces.Dict:
    height, width = robot.image_shape(image_size)
    pixels = spaces.Dict({camera: spaces.Box(0, 255, (height, width, 3), np.uint8) for camera in robot.cameras})
    state = spaces.Box(-np.inf, np.inf, (len(robot.state_names),), np.float32)
    return spaces.Dict({"pixels": pixels, "agent_pos": state})
