"""The one error that means "the input is wrong", as opposed to "the program is"."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches


class CraftError(ValueError):
    """Bad input. The message names the cause and the mend; the command line prints it and exits with 2."""


def choose[T](kind: str, name: str, choices: Mapping[str, T]) -> T:
    """`choices[name]`, or an error that lists the valid names."""
    if name in choices:
        return choices[name]
    near = get_close_matches(name, list(choices), n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise CraftError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


@contextmanager
def needs_extra(feature: str, extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise CraftError(f"{feature} needs {error.name}. Install CRAFT with its `{extra}` extra.") from error
