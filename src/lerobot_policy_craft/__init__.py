"""CRAFT as a LeRobot plugin. Importing it registers the `craft` policy, the simulated benchmarks and the Piper arm."""

from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.draccus_repair import repair_draccus
from lerobot_policy_craft.environment import CraftEnvConfig
from lerobot_policy_craft.piper import PiperConfig, PiperLeaderConfig

__all__ = ["CraftConfig", "CraftEnvConfig", "PiperConfig", "PiperLeaderConfig"]

repair_draccus()
