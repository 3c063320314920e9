"""Writing that never leaves half a result."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from lerobot_craft.errors import CraftError

LOCK_FILE = ".lock"
_PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path, for a file or a folder, that becomes `path` only if the block finishes."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_PARTIAL}{uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        for file in [scratch, *scratch.rglob("*")]:
            if file.is_file():  # Without a sync, a power cut could keep the new name and lose the content.
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        if path.is_dir():
            path.rmdir()  # This fails unless the folder is empty.
        scratch.replace(path)
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial_writes(folder: Path) -> None:
    """Delete what interrupted calls of `atomic` left in `folder`."""
    for path in list(folder.glob(f"{_PARTIAL}*")):
        _remove(path)


def cache_folder(kind: str) -> Path:
    """Where files of this kind are cached: under `CRAFT_CACHE`, or else under the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "lerobot_craft")
    return Path(os.environ.get("CRAFT_CACHE", default)).expanduser() / kind


def require_unused(folder: Path) -> None:
    """Refuse an output folder that holds anything but what an interrupted start left behind."""
    if folder.is_file():
        raise CraftError(f"{folder} is a file. Give --out a new or empty folder.")
    if folder.is_dir() and any(not path.name.startswith((_PARTIAL, LOCK_FILE)) for path in folder.iterdir()):
        raise CraftError(f"{folder} already holds other files, and is left as it is. Give --out a new or empty folder.")
