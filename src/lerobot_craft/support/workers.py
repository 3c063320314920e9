"""Running jobs side by side, in processes that do not outlive this one."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager

from lerobot_craft.support.progress import cores

type Job = Callable[[], object]


@contextmanager
def workers(count: int) -> Iterator[Callable[[Sequence[Job]], None]]:
    """Yields a function that runs jobs to their end. The processes share out the cores; a single one is this one."""
    others = set(multiprocessing.active_children())
    context, threads = multiprocessing.get_context("spawn"), max(cores() // count, 1)
    with ProcessPoolExecutor(count, context, initializer=_start, initargs=(threads,)) as pool:

        def run(jobs: Sequence[Job]) -> None:
            if count == 1:
                for job in jobs:
                    job()
                return
            for future in as_completed([pool.submit(job) for job in jobs]):
                future.result()

        try:
            yield run
        except BaseException:  # Every job can be taken up again, so do not keep the user waiting for the rest.
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


def _start(threads: int) -> None:
    """A worker that outlived a killed command would keep its run folder locked."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    import torch

    torch.set_num_threads(threads)
