"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINE_EVERY_S = 20
_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    """Print a line. In distributed training only the first process prints."""
    if os.environ.get("RANK", "0") == "0":
        _console.print(message, soft_wrap=True)


def progress(title: str, total: int, start: int = 0) -> AbstractContextManager[Callable[..., None]]:
    """A context that gives the function `update(done, note="")`."""
    is_only_process = multiprocessing.parent_process() is None and "RANK" not in os.environ
    if _console.is_terminal and is_only_process:
        return _bar(title, total, start)
    return _log_lines(title, total, start)


@contextmanager
def _bar(title: str, total: int, start: int) -> Iterator[Callable[..., None]]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=_console, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=total, completed=start, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)


@contextmanager
def _log_lines(title: str, total: int, start: int) -> Iterator[Callable[..., None]]:
    began = time.monotonic()
    last_line = began

    def update(done: int, note: str = "") -> None:
        nonlocal last_line
        now = time.monotonic()
        is_due = done == total or now - last_line > _LINE_EVERY_S
        if done > start and is_due:
            last_line = now
            left = timedelta(seconds=round((now - began) * (total - done) / (done - start)))
            say(f"{title}: {done}/{total}, {left} left  {note}".rstrip())

    yield update


def cores() -> int:
    """The number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
