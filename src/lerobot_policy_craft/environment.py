"""The benchmarks under LeRobot's `--env.type=craft`."""

from dataclasses import dataclass
from typing import Any

import gymnasium
from lerobot.envs import EnvConfig

GYM_ID = "lerobot_policy_craft/Tabletop-v0"

# No wrappers: LeRobot reads `task_description` with getattr, which any wrapper would hide.
gymnasium.register(GYM_ID, "lerobot_craft.sim.env:TabletopEnv", order_enforce=False, disable_env_checker=True)


@EnvConfig.register_subclass("craft")
@dataclass
class CraftEnvConfig(EnvConfig):
    task: str | None = "pick-place"
    """The benchmark."""
    combination: str = "all"
    """Entities separated by commas, or `demonstrated`, `undemonstrated` or `all`, which the seed cycles through."""
    split: str = "test"
    image_size: int = 64
    fps: int = 20

    def sim_settings(self) -> dict[str, Any]:
        """With names for the state and the action, the same environment serves as LeRobot's `sim` robot."""
        from lerobot_craft.sim.benchmark import get_benchmark

        robot = get_benchmark(str(self.task)).robot
        return super().sim_settings() | {"state_names": robot.state_names, "action_names": robot.action_names}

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
