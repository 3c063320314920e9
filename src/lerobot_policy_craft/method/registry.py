"""Finding a method by its name, and the code behind the terms that it lists."""

from lerobot_craft.errors import choose
from lerobot_craft.support.plugins import discover
from lerobot_policy_craft.method import builtin
from lerobot_policy_craft.method.extension import Extension, Material
from lerobot_policy_craft.method.interface import PAPER_TERMS, Method


def get_method(name: str) -> Method:
    return choose("method", name, discover(builtin, "METHOD", "methods"))


def extension_of(method: Method, material: Material) -> Extension | None:
    """The method's own. Without one, `Plus` serves any method that lists a built-in term beyond the paper's."""
    if (own := method.extension(material)) or material.terms <= set(PAPER_TERMS):
        return own
    from lerobot_policy_craft.method.plus.additions import Plus  # A deployed policy has no need of scikit-learn.

    return Plus(material)
