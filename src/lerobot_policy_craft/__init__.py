"""CRAFT as a LeRobot plugin. Importing it registers the `craft` policy and the simulated benchmarks."""

from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.environment import CraftEnvConfig

__all__ = ["CraftConfig", "CraftEnvConfig"]
