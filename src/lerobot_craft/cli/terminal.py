"""Writing to standard output. Markup is off and control characters are escaped, so text stays text."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout

_MOST_ROWS = 40
_MOST_GRID_COLUMNS = 8


def stdout_to_stderr() -> AbstractContextManager:
    """Keep standard output for the result alone. Some libraries print as they load."""
    return redirect_stdout(sys.stderr)


def print_json(result: object) -> None:
    print(json.dumps(result, default=lambda document: document.model_dump(mode="json")))


def print_line(text: str) -> None:
    print(_escaped(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A long table is cut short, and says so."""
    from rich import box  # Here, so that `craft --help` does not wait for Rich.
    from rich.console import Console
    from rich.table import Column, Table

    all_rows = list(rows)
    columns = [Column(_escaped(name), overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in all_rows[:_MOST_ROWS]:
        table.add_row(*map(_escaped, row))
    Console(markup=False, highlight=False, emoji=False).print(table)
    if len(all_rows) > _MOST_ROWS:
        print_line(f"... and {len(all_rows) - _MOST_ROWS} more; --json lists them.")


def print_grid(corner: str, cells: Mapping[tuple[str, ...], str]) -> None:
    """A cell for each combination: its first entity names the row, and its other entities the column.

    A grid that would be too wide is printed as a list.
    """
    row_keys = dict.fromkeys(combination[0] for combination in cells)
    column_keys = dict.fromkeys(combination[1:] for combination in cells)
    if len(column_keys) > _MOST_GRID_COLUMNS:
        print_table([corner, ""], [(" → ".join(combination), text) for combination, text in cells.items()])
        return
    rows = []
    for first in row_keys:
        texts = [cells.get((first, *others), "") for others in column_keys]
        rows.append([first, *texts])
    column_names = [", ".join(others) for others in column_keys]
    print_table([corner, *column_names], rows)


def _escaped(value: object) -> str:
    return "".join(map(_escaped_character, str(value)))


def _escaped_character(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()
