"""GR00T N1.7, over LeRobot's modules."""

from lerobot_policy_craft.backbones.builtin.groot.model import Groot

BACKBONE = Groot
