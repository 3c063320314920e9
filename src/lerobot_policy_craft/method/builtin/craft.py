"""The paper's method."""

from lerobot_policy_craft.method.interface import Method


class Craft(Method):
    name = "craft"
    terms = ("skill", "change", "preserve")


METHOD = Craft()
