"""The layout of a run folder, and the records in it that reports read."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from lerobot_craft.errors import CraftError
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.labels import EpisodeLabels, Labels
from lerobot_craft.support.documents import Document

RUN_FILE = "run.json"
HISTORY_FILE = "history.json"
LABELS_FILE = "labels.json"
POLICY = "policy"
CHECKPOINTS = "checkpoints"
EVALUATIONS = "evaluations"
_REMOVED_SETTINGS = ("match_scenes", "rewrite_past")


class RunRecord(Document):
    """What was asked for. A run goes on only under the same record."""

    version: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    backbone: str
    base: str | None
    tiny: bool
    started_from: str | None = None
    select: str
    recipe: dict[str, Any]
    given: list[str] = []
    """The settings in `recipe` that the command named. The others were defaults."""
    cameras: list[str]
    data: str
    """A digest of the recordings, their instructions and their labels."""
    episodes: int
    held_out: list[int]

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        stored = {name: value for name, value in self.recipe.items() if name not in _REMOVED_SETTINGS}
        self.recipe = unwritten_settings(self.version, self.backbone, self.tiny) | stored
        if self.version < 3 and self.select not in ("held-out", "last"):
            self.select += ":all"  # Checkpoints were then scored on every combination of a benchmark.
        self.version = 3
        return self


def unwritten_settings(version: int, backbone: str, tiny: bool) -> dict[str, Any]:
    """For migrating a run, a demo or a study: the settings that were in force, and that its file did not record."""
    settings: dict[str, Any] = {}
    if version < 3:
        small = backbone == "nano" or tiny
        settings |= {"work_only": False, "chunk_s": 0.5 if small else 1.0, "executed_s": 0.25 if small else 0.5}
        settings |= {"relative_actions": False, "state_noise": 0.0, "image_shift": 0.0, "near_grasp": 0.0}
        settings |= {"steps": 2500} if backbone == "nano" and not tiny else {}
    if version < 2:
        settings |= {"bridge_weight": 0.0, "shared_prefix": None}
        settings |= {"lookups": 0} if backbone == "nano" else {"lookups": None, "method": "craft"}
        if backbone == "nano" and not tiny:
            settings["steps"] = 5000
    return settings


class History(Document):
    """What happened, up to the last checkpoint."""

    dataset: str
    datasets: list[str] = []
    """Their folders. With `skipped` and `corrections`, this is what `craft train --from` needs to use them again."""
    skipped: list[str] = []
    """A digest of each recording that was left out."""
    corrections: Corrections = Corrections()
    precision: str
    hardware: str
    parameters: int
    trained_on: list[str]
    """A digest of each recording trained on, by which the probe knows the others in any dataset."""
    step: int = 0
    seconds: float = 0.0
    losses: list[dict[str, float]] = []
    """Each term's mean since the entry before, with `step`, `learning_rate` and `gradient_norm`."""
    scores: dict[int, float] = {}
    """The validation score of each candidate checkpoint; higher is better."""
    best_step: int | None = None


def stored_labels(run: Path) -> list[EpisodeLabels]:
    """Those that the run was trained with, if it has begun."""
    return Labels.read(run / LABELS_FILE).episodes if (run / LABELS_FILE).is_file() else []


def evaluation_file(run: Path, benchmark: str, split: str, trials: int, seeds: Sequence[int]) -> Path:
    name = "-".join(map(str, seeds))
    name = name if len(name) < 60 else hashlib.sha256(name.encode()).hexdigest()[:16]
    return run / EVALUATIONS / f"{benchmark}_{split}_{trials}-trials_seeds-{name}.json"


def kept_policy(run: Path, step: int) -> Path:
    """Where `--keep-checkpoints` puts each candidate."""
    return run / "kept" / f"step-{step}"


def policy_folder(run: Path) -> Path:
    """The LeRobot policy of a run, or `run` itself if it is one."""
    for folder in (run / POLICY, run):
        if (folder / "config.json").is_file():
            return folder
    if (run / RUN_FILE).is_file():
        raise CraftError(f"{run} has not finished training. Repeat its `craft train` command to go on.")
    raise CraftError(f"There is no run or LeRobot policy at {run}. Give the folder that `craft train --out` wrote.")
