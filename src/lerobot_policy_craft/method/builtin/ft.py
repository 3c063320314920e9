"""Plain fine-tuning: the flow-matching loss alone."""

from lerobot_policy_craft.method.interface import Method


class FineTuning(Method):
    name = "ft"


METHOD = FineTuning()
