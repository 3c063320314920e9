"""The paper's method, with bridges and blended scenes."""

from lerobot_policy_craft.method.interface import Method


class CraftPlus(Method):
    name = "craft-plus"
    terms = ("skill", "change", "preserve", "blend", "bridge")
    rewrites_past = True


METHOD = CraftPlus()
