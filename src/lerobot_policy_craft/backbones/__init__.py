"""The models that CRAFT trains, behind the seam in `seam.py`.

A backbone is one file or folder that defines `BACKBONE`, a subclass of `Backbone`. It is either in `builtin`, under the
backbone's name, or in the `backbones` folder of a plugin.
"""

import importlib
import pkgutil
from types import ModuleType

from lerobot_craft.errors import CraftError, choose, needs_extra
from lerobot_craft.support.plugins import discover
from lerobot_policy_craft.backbones import builtin
from lerobot_policy_craft.backbones.seam import Backbone

# `discover` imports every module of the package that it is given, and most built-in backbones need Transformers.
_EMPTY_PACKAGE = ModuleType("empty")
_EMPTY_PACKAGE.__path__ = []


def backbone_class(name: str) -> type[Backbone]:
    """Of the built-in backbones, this imports only the one that is asked for."""
    choose("backbone", name, dict.fromkeys(backbone_names()))
    plugins = _plugins()
    if name in plugins:
        return plugins[name]
    with needs_extra(f"The {name} backbone", "vla"):
        return importlib.import_module(f"{builtin.__name__}.{name}").BACKBONE


def backbone_names(*, only_large: bool = False) -> list[str]:
    """The built-in backbones, then those of plugins. `only_large` has to import them all."""
    names = [*_builtin_names(), *_plugins()]
    if only_large:
        return [name for name in names if backbone_class(name).is_large]
    return names


def _builtin_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(builtin.__path__)]


def _plugins() -> dict[str, type[Backbone]]:
    plugins = discover(_EMPTY_PACKAGE, "BACKBONE", "backbones")
    if taken := plugins.keys() & _builtin_names():
        raise CraftError(f"A backbone in CRAFT_PLUGINS uses the name {min(taken)!r}, which is taken. Give it another.")
    return plugins
