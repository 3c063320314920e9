"""Pydantic's validation errors as `CraftError`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pydantic import ValidationError

from lerobot_craft.errors import CraftError


class Fault(NamedTuple):
    """The first thing that pydantic found wrong."""

    keys: tuple[str, ...]
    """The way to the wrong value, outermost key first. It is empty if a check of the whole model failed."""
    value: object
    reason: str


@contextmanager
def validating(message: Callable[[Fault], str]) -> Iterator[None]:
    """Turn a `ValidationError` in the block into a `CraftError`, whose text `message` writes from the first fault."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        fault = Fault(
            keys=tuple(str(key) for key in first["loc"]),
            value=first["input"],
            reason=first["msg"].removeprefix("Value error, "),
        )
        raise CraftError(message(fault)) from error
