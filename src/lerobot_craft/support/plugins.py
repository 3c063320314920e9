"""Finding benchmarks and methods: one file each, in the package or in a folder that `CRAFT_PLUGINS` names."""

import importlib
import os
import pkgutil
import runpy
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from lerobot_craft.errors import CraftError


def discover(package: ModuleType, attribute: str, subfolder: str) -> dict[str, Any]:
    """The `attribute` of each module in `package` and of each file in the user's `subfolder`, keyed by its `name`."""
    return _discover(package, attribute, subfolder, os.environ.get("CRAFT_PLUGINS"))


@cache
def _discover(package: ModuleType, attribute: str, subfolder: str, folder: str | None) -> dict[str, Any]:
    found = {}
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        item = getattr(importlib.import_module(module.name), attribute)
        found[item.name] = item
    if not folder:
        return found
    if not Path(folder).is_dir():
        raise CraftError(f"CRAFT_PLUGINS names {folder}, which is no folder. Correct it, or unset it.")
    for file in sorted(Path(folder, subfolder).glob("[!_.]*.py")):
        item = runpy.run_path(str(file)).get(attribute)
        if item is None:
            raise CraftError(f"{file} defines no {attribute}. Define it, or start the file's name with an underscore.")
        if found.setdefault(item.name, item) is not item:
            raise CraftError(f"{file} uses the name {item.name!r}, which is taken. Give it another.")
    return found
