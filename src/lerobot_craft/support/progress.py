"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINE_EVERY_S = 20
_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        _console.print(message, soft_wrap=True)


@contextmanager
def progress(title: str, total: int, start: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`."""
    if _console.is_terminal and multiprocessing.parent_process() is None and "RANK" not in os.environ:
        note_column = TextColumn("left  {task.fields[note]}", markup=False)
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
        with Progress(*columns, TimeRemainingColumn(), note_column, console=_console, refresh_per_second=2) as bar:
            task = bar.add_task(title, total=total, completed=start, note="")
            yield lambda done, note="": bar.update(task, completed=done, note=note)
        return

    began = last = time.monotonic()

    def update(done: int, note: str = "") -> None:
        nonlocal last
        now = time.monotonic()
        if done > start and (done == total or now - last > _LINE_EVERY_S):
            last = now
            left = timedelta(seconds=round((now - began) * (total - done) / (done - start)))
            say(f"{title}: {done}/{total}, {left} left  {note}".rstrip())

    yield update


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
