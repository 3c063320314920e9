"""A run's files while it trains. Each appears whole or not at all, and the one before stays until it has."""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError

from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import CHECKPOINTS, HISTORY_FILE, POLICY, History, kept_policy
from lerobot_craft.support.files import atomic
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.training.optimiser import Optimiser


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._folder = run / CHECKPOINTS
        self._state = self._folder / "state.pt"

    def history(self) -> History | None:
        """The history at the last checkpoint, if there is one."""
        return History.model_validate_json(self._load()["history"]) if self._state.exists() else None

    def restore(self, optimiser: Optimiser) -> None:
        optimiser.load_state_dict(self._load())

    def _load(self) -> dict:
        try:
            return torch.load(self._state, map_location="cpu", weights_only=True, mmap=True)
        except (OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise CraftError(f"{self._state} is damaged. Restore it, or delete it to train from the start.") from error

    def save_best(self, actor: Actor, step: int) -> None:
        self._save_policy(actor, self._best(step))

    def keep(self, actor: Actor, step: int) -> None:
        self._save_policy(actor, kept_policy(self._run, step))

    def _save_policy(self, actor: Actor, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # Left by a run killed before it recorded this step.
        with self._writing(), atomic(folder) as scratch:
            actor.save(scratch)

    def save(self, optimiser: Optimiser, history: History) -> None:
        with self._writing():
            with atomic(self._state) as scratch:
                torch.save(optimiser.state_dict() | {"history": history.model_dump_json()}, scratch)
            history.write(self._run / HISTORY_FILE)
        for entry in self._folder.iterdir():
            if entry in (self._state, self._best(history.best_step)):
                continue
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()

    def finish(self, history: History) -> None:
        with self._writing():
            history.write(self._run / HISTORY_FILE)
        self._best(history.best_step).rename(self._run / POLICY)
        shutil.rmtree(self._folder)

    def _best(self, step: int | None) -> Path:
        return self._folder / f"best-{step}"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, SafetensorError) as error:  # PyTorch reports a full disk as a RuntimeError.
            raise CraftError(
                f"A checkpoint could not be written in {self._run}: {error}. The one before it is whole. "
                "Free some disk space and repeat the command to go on."
            ) from error
