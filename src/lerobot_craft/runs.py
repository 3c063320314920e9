"""The layout of a run folder, and the records in it that reports read."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from lerobot_craft.errors import CraftError
from lerobot_craft.files import Document, Training

RUN_FILE = "run.json"
HISTORY_FILE = "history.json"
LABELS_FILE = "labels.json"
POLICY = "policy"
CHECKPOINTS = "checkpoints"
EVALUATIONS = "evaluations"


class RunRecord(Training):
    """What was asked for. A run goes on only under the same record."""

    backbone: str
    base: str | None
    tiny: bool
    select: str
    recipe: dict[str, Any]
    cameras: list[str]
    data: str
    """A digest of the recordings, their instructions and their labels."""
    episodes: int
    held_out: list[int]

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.version == 1:
            added = {"lookups": None, "shared_prefix": None} | defaults_of(1, self.backbone, self.tiny)
            self.recipe = added | self.recipe
        return self


def defaults_of(version: int, backbone: str, tiny: bool) -> dict[str, Any]:
    """The settings under which a folder of this version trains as it did when it was begun."""
    if version > 1:
        return {}
    settings = {"bridge_weight": 0.0, "match_scenes": False, "rewrite_past": False}
    if backbone != "nano":
        return settings | {"method": "craft"}
    return settings | {"lookups": 0} | ({} if tiny else {"steps": 5000})


class History(Document):
    """What happened, up to the last checkpoint."""

    dataset: str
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
