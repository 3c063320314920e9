"""Versioned JSON files, and folders that belong to the job recorded in one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from lerobot_craft.errors import CraftError
from lerobot_craft.support.files import atomic, remove_scraps, require_unused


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
        remove_scraps(folder)
        yield


def _differences(old: dict, new: dict) -> list[str]:
    changes = []
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict) and value.keys() == old[key].keys():
            changes += _differences(old[key], value)
        elif value != old.get(key):
            changes.append(f"{key} was {old.get(key)}, now {value}")
    return changes
