"""One module for each benchmark, which it names `BENCHMARK`. The module has the benchmark's name, with underscores."""

import pkgutil


def builtin_names() -> list[str]:
    """Read from the file names, so that `craft --help` need not import the simulator."""
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]
