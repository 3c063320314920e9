"""Versioned JSON files, and folders that belong to the job recorded in one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from lerobot_craft.errors import CraftError
from lerobot_craft.support.files import LOCK_FILE, atomic, remove_partial_writes, require_unused
from lerobot_craft.support.validation import Fault, validating


class Document(BaseModel):
    """A JSON file with a format version."""

    version: Literal[1] = 1

    @classmethod
    def of(cls, **options: object) -> Self:
        """Make one from a command's options. An error names the option that is wrong."""
        with validating(lambda fault: f"--{fault.keys[0]} cannot be {fault.value}. {fault.reason}."):
            return cls.model_validate(options)

    @classmethod
    def read(cls, path: Path) -> Self:
        def message(fault: Fault) -> str:
            place = ".".join(fault.keys) or "the top level"
            mend = "Upgrade CRAFT to read it." if place == "version" else "Correct it there."
            return f"{path} is not valid at {place}: {fault.reason}. {mend}"

        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise CraftError(f"Cannot read {path}: {error}. It must be a JSON file in UTF-8.") from error
        with validating(message):
            return cls.model_validate_json(text)

    def write(self, path: Path) -> None:
        with atomic(path) as scratch:
            scratch.write_text(self.model_dump_json(indent=1), encoding="utf-8")


@contextmanager
def claim(folder: Path, name: str, job: Document, advice: str = "") -> Iterator[None]:
    """Lock `folder` for `job`, which is recorded in its file `name`. Only the same job may use the folder again."""
    record = folder / name
    if not record.is_file():
        require_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise CraftError(f"Another process is working in {folder}. Wait for it, or give another --out.") from error
    with lock:
        if not record.is_file():
            job.write(record)
        recorded = type(job).read(record)
        if changes := _differences(recorded.model_dump(), job.model_dump()):
            raise CraftError(
                f"{folder} holds another run ({'; '.join(changes)}), and is left as it is. "
                f"Give another --out, or repeat that run's settings to go on with it. {advice}".rstrip()
            )
        remove_partial_writes(folder)
        yield


def _differences(old: dict, new: dict) -> list[str]:
    """A phrase for each setting that differs. Nested settings with the same keys are compared one by one."""
    changes = []
    for key, now in new.items():
        before = old.get(key)
        if isinstance(now, dict) and isinstance(before, dict) and now.keys() == before.keys():
            changes += _differences(before, now)
        elif now != before:
            changes.append(f"{key} was {before}, now {now}")
    return changes
