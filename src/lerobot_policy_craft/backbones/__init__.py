"""One adapter for each model, behind the seam in `seam.py`."""

import importlib

from lerobot_craft.errors import CraftError, choose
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
    try:
        return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    except ModuleNotFoundError as error:
        raise CraftError(f"The {name} backbone needs {error.name}. Install CRAFT with its `vla` extra.") from error
