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
    """Yield a function that runs jobs to their end, in `count` processes that share out the CPU cores.

    With a `count` of 1 the jobs run in this process.
    """
    earlier_children = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    threads = max(cores() // count, 1)
    with ProcessPoolExecutor(count, context, initializer=_start_worker, initargs=(threads,)) as pool:

        def run(jobs: Sequence[Job]) -> None:
            if count == 1:
                for job in jobs:
                    job()
                return
            for future in as_completed([pool.submit(job) for job in jobs]):
                future.result()

        try:
            yield run
        except BaseException:  # Every job can be resumed, so do not keep the user waiting for the rest.
            for process in set(multiprocessing.active_children()) - earlier_children:
                process.kill()
            raise


def _start_worker(threads: int) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    import torch

    torch.set_num_threads(threads)


def _exit_with_parent() -> None:
    """A worker that outlived a killed command would keep its run folder locked."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
