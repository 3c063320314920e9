"""The benchmarks under LeRobot's `--env.type=craft`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium
from lerobot.envs import EnvConfig

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError

if TYPE_CHECKING:
    from lerobot_craft.sim.world import World

GYM_ID = "lerobot_policy_craft/Tabletop-v0"

# No wrappers: LeRobot reads `task_description` with getattr, which any wrapper would hide.
gymnasium.register(GYM_ID, "lerobot_craft.sim.env:TabletopEnv", order_enforce=False, disable_env_checker=True)


@EnvConfig.register_subclass("craft")
@dataclass
class CraftEnvConfig(EnvConfig):
    task: str | None = defaults.BENCHMARK
    """The benchmark."""
    combination: str = "all"
    """Entities separated by commas, or `demonstrated`, `undemonstrated` or `all`, which the seed cycles through."""
    split: str = defaults.EVAL_SPLIT
    image_size: int | None = None
    """The pictures' width. By default, that at which `craft collect` records the benchmark."""
    fps: int = 0
    """0 stands for the benchmark's own rate, which is the only one that it runs at."""

    def __post_init__(self) -> None:
        rate = self._robot().fps
        if self.fps not in (0, rate):
            raise CraftError(f"{self.task} runs at {rate} frames a second, not {self.fps}. Leave out --env.fps.")
        self.fps = rate

    def _robot(self) -> "type[World]":
        from lerobot_craft.sim.interface import get_benchmark  # Late, as every LeRobot command imports this module.

        return get_benchmark(str(self.task)).robot

    def sim_settings(self) -> dict[str, Any]:
        """With names for the state and the action, the same environment serves as LeRobot's `sim` robot."""
        robot = self._robot()
        settings = super().sim_settings() | {"state_names": robot.state_names, "action_names": robot.action_names}
        if robot.action_names == robot.state_names:  # The actions are joint positions, where LeRobot assumes deltas.
            settings |= {"control_mode": "position", "semantics": "craft-position-v1", "robot_type": robot.robot_type}
        return settings

    @property
    def package_name(self) -> str:
        return "lerobot_policy_craft"

    @property
    def gym_id(self) -> str:
        return GYM_ID

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        return {
            "benchmark": self.task,
            "combination": self.combination,
            "split": self.split,
            "image_size": self.image_size,
        }
