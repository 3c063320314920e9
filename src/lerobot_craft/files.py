"""Writing that never leaves half a result, and reading of the versioned JSON files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self
from uuid import uuid4

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from lerobot_craft.errors import CraftError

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
            if file.is_file():  # Or a power cut could keep the new name and lose the content.
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        if path.is_dir():
            path.rmdir()  # Refuses unless empty.
        scratch.replace(path)
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def cache_folder(kind: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "lerobot_craft")
    return Path(os.environ.get("CRAFT_CACHE", default)).expanduser() / kind


def require_unused(folder: Path) -> None:
    """Refuse an output folder that holds anything but the scraps of an interrupted start."""
    if folder.is_file():
        raise CraftError(f"{folder} is a file. Give --out a new or empty folder.")
    if folder.is_dir() and any(not p.name.startswith((_PARTIAL, ".lock")) for p in folder.iterdir()):
        raise CraftError(f"{folder} already holds other files, and is left as it is. Give --out a new or empty folder.")


class Document(BaseModel):
    """A JSON file with a format version."""

    version: Literal[1] = 1

    @classmethod
    def of(cls, **options: object) -> Self:
        """From a command's options."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            first = error.errors()[0]
            raise CraftError(f"--{first['loc'][0]} cannot be {first['input']}. {first['msg']}.") from error

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise CraftError(f"Cannot read {path}: {error}. It must be a JSON file in UTF-8.") from error
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the top level"
            mend = "Upgrade CRAFT to read it." if place == "version" else "Correct it there."
            raise CraftError(f"{path} is not valid at {place}: {first['msg']}. {mend}") from error

    def write(self, path: Path) -> None:
        with atomic(path) as scratch:
            scratch.write_text(self.model_dump_json(indent=1), encoding="utf-8")


@contextmanager
def claim(folder: Path, name: str, job: Document, advice: str = "") -> Iterator[None]:
    """Hold `folder` for `job`, recorded in the file `name`. The same job may return to it; no other may."""
    record = folder / name
    if not record.is_file():
        require_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise CraftError(f"Another process is working in {folder}. Wait for it, or give another --out.") from error
    with lock:
        if not record.is_file():
            job.write(record)
        if changes := _differences(type(job).read(record).model_dump(), job.model_dump()):
            raise CraftError(
                f"{folder} holds another run ({'; '.join(changes)}), and is left as it is. "
                f"Give another --out, or repeat that run's settings to go on with it. {advice}".rstrip()
            )
        for scrap in list(folder.glob(f"{_PARTIAL}*")):
            _remove(scrap)
        yield


def _differences(old: dict, new: dict) -> list[str]:
    changes = []
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict) and value.keys() == old[key].keys():
            changes += _differences(old[key], value)
        elif value != old.get(key):
            changes.append(f"{key} was {old.get(key)}, now {value}")
    return changes
