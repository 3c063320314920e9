"""One adapter for each model, behind the seam in `seam.py`."""

import importlib

from lerobot_craft.errors import choose, needs_extra
from lerobot_policy_craft.backbones.seam import Backbone

_ADAPTERS = {
    "nano": "nano:Nano",
    "pi0": "pi:Pi0",
    "pi05": "pi:Pi05",
    "groot": "groot:Groot",
    "smolvla": "smolvla:SmolVla",
}


def backbone_class(name: str) -> type[Backbone]:
    module, _, attribute = choose("backbone", name, _ADAPTERS).partition(":")
    with needs_extra(f"The {name} backbone", "vla"):
        return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
