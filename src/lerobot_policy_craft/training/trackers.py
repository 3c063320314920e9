"""Optional copies of the log in TensorBoard or Weights & Biases."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from accelerate.tracking import TensorBoardTracker, WandBTracker

from lerobot_craft.errors import CraftError, choose


def _tensorboard(run: Path) -> TensorBoardTracker:
    return TensorBoardTracker("tensorboard", run)


def _wandb(run: Path) -> WandBTracker:
    """The id follows from the folder, so a run that goes on adds to the same log."""
    run_id = hashlib.sha256(bytes(run.resolve())).hexdigest()[:16]
    return WandBTracker("craft", name=run.name, dir=run, resume="allow", id=run_id)


_TRACKERS: dict[str, Callable[[Path], Any]] = {"tensorboard": _tensorboard, "wandb": _wandb}


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        choose("logger", name, _TRACKERS)
        if not find_spec(name):
            raise CraftError(f"--log {name} needs the {name} package. Install CRAFT with its `{name}` extra.")


@contextmanager
def tracking(names: Sequence[str], run: Path) -> Iterator[Callable[[dict[str, float], int], None]]:
    trackers = [_TRACKERS[name](run) for name in names]
    for tracker in trackers:
        tracker.start()

    def log(values: dict[str, float], step: int) -> None:
        for tracker in trackers:
            tracker.log(values, step=step)

    try:
        yield log
    finally:
        for tracker in trackers:
            tracker.finish()
