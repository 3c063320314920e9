"""The paper's method, and blended scenes."""

from lerobot_policy_craft.method.interface import Method


class CraftPlus(Method):
    name = "craft-plus"
    terms = ("skill", "change", "preserve", "blend")


METHOD = CraftPlus()
