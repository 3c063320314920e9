"""A benchmark as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lerobot_craft.errors import choose
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.render import view
from lerobot_craft.sim.world import World


class TabletopEnv(gymnasium.Env):
    """`reset(seed=n)` chooses the scene, and the n-th of the combinations that `combination` names."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": World.fps}

    def __init__(
        self,
        benchmark: str = "pick-place",
        combination: str = "all",
        split: str = "test",
        image_size: int | None = None,
        render_mode: str = "rgb_array",
    ) -> None:
        self.benchmark = chosen = get_benchmark(benchmark)
        self.metadata = self.metadata | {"render_fps": chosen.robot.fps}
        self.split = split
        self.image_size = chosen.robot.image_size if image_size is None else image_size
        self.render_mode = render_mode
        groups = {
            "all": chosen.combinations,
            "demonstrated": list(chosen.demonstrated),
            "undemonstrated": [c for c in chosen.combinations if c not in chosen.demonstrated],
            **{",".join(c): [c] for c in chosen.combinations},
        }
        self._combinations = choose("combination", ",".join(part.strip() for part in combination.split(",")), groups)
        self._max_episode_steps = chosen.max_steps
        shape = (*chosen.robot.image_shape(self.image_size), 3)
        pixels = {camera: spaces.Box(0, 255, shape, np.uint8) for camera in chosen.robot.cameras}
        state = spaces.Box(-np.inf, np.inf, (len(chosen.robot.state_names),), np.float32)
        self.observation_space = spaces.Dict({"pixels": spaces.Dict(dict(pixels)), "agent_pos": state})
        limit = chosen.robot.action_limit
        self.action_space = spaces.Box(-limit, limit, (len(chosen.robot.action_names),), np.float32)
        self._start(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._start(int(self.np_random.integers(2**31)) if seed is None else seed)
        return self.observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        self.world.step(action)
        self._steps += 1
        success = self.combination in self.benchmark.achieved(self.world)
        return self.observe(), float(success), success, self._steps >= self._max_episode_steps, {"is_success": success}

    def observe(self) -> dict[str, Any]:
        pixels = self.benchmark.observe(self.world, self.image_size)
        return {"agent_pos": pixels.pop("state"), "pixels": pixels}

    def render(self) -> Any:
        return view(self.world)

    def _start(self, seed: int) -> None:
        self.world = self.benchmark.scene(self.split, seed, 0)
        self.combination = self._combinations[seed % len(self._combinations)]
        self.task = self.benchmark.name
        self.task_description = self.benchmark.instruction(self.combination)
        self._steps = 0
