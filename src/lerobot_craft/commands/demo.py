"""`craft demo`: record, train three policies, roll them out and report."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lerobot_craft import defaults
from lerobot_craft.commands.collect import collect
from lerobot_craft.commands.report import write_report
from lerobot_craft.commands.segment import segment
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.formats.runs import POLICY, evaluation_file, unwritten_settings
from lerobot_craft.sim.habits import Habits
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.support.documents import Document, claim
from lerobot_craft.support.files import atomic
from lerobot_craft.support.progress import say
from lerobot_craft.support.workers import workers

METHODS = ("ft", "craft", "craft-plus")


class _Job(Document):
    """What `demo.json` records."""

    version: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    benchmark: str
    seed: int = Field(ge=0)
    scenes: int = Field(ge=2)
    without: list[str] = []
    """The habits that the demonstrator does not have."""
    steps: int | None = Field(ge=1)
    trials: int = Field(ge=1)
    settings: dict[str, Any] = {}
    """For every run, over today's defaults."""

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.version < 3:
            self.settings = unwritten_settings(self.version, "nano", tiny=False)
            self.without = ["all"]
            self.version = 3
        return self


def demo(
    out: str | Path = defaults.DEMO_FOLDER,
    *,
    benchmark: str = defaults.BENCHMARK,
    seed: int = defaults.SEED,
    scenes: int | None = None,
    without: Sequence[str] = (),
    steps: int | None = None,
    trials: int = defaults.DEMO_TRIALS,
) -> dict[str, Evaluation]:
    """Every stage leaves its result in `out`, so the same call goes on from wherever the last one stopped.

    Training runs in spawned processes: in a script, call this under `if __name__ == "__main__":`.
    """
    out = Path(out)
    get_benchmark(benchmark)
    Habits.without(without)
    begun = _Job.read(out / "demo.json") if (out / "demo.json").is_file() else None
    if scenes is None:
        scenes = begun.scenes if begun else _usual_scenes(benchmark)
    if begun and not without:
        without = begun.without
    job = _Job.of(benchmark=benchmark, seed=seed, scenes=scenes, without=sorted(without), steps=steps, trials=trials)
    if begun:
        job.settings = begun.settings
    elif benchmark == "pick-place":
        # So short a run is still improving when it ends.
        job.settings = {"steps": defaults.DEMO_PICK_PLACE_STEPS, "select": "last"}
    with claim(out, "demo.json", job):
        if not (out / "dataset").exists():
            collect(benchmark, out / "dataset", scenes=scenes, seed=seed, without=without)
        if not (out / "labels.json").exists():
            segment(out / "dataset", out / "labels.json")
        runs = {method: out / "runs" / method for method in METHODS}
        files = {method: evaluation_file(run, benchmark, "test", trials, [seed]) for method, run in runs.items()}
        unfinished = [method for method in METHODS if not files[method].exists()]
        with workers(len(METHODS)) as run_jobs:  # Even on two cores, three at once end sooner than two and then one.
            run_jobs([partial(_train_and_evaluate, out, job, method) for method in unfinished])
        results = {method: Evaluation.read(file) for method, file in files.items()}
        documents = {method: result.model_dump(mode="json") for method, result in results.items()}
        with atomic(out / "results.json") as scratch:
            scratch.write_text(json.dumps(documents, indent=1))
        write_report(list(files.values()), out / "report.html")
    say(f"The report is {out / 'report.html'}")
    return results


def _train_and_evaluate(out: Path, job: _Job, method: str) -> None:
    from lerobot_craft.commands.evaluate import evaluate
    from lerobot_craft.commands.train import train

    run = out / "runs" / method
    if not (run / POLICY).exists():
        settings = job.settings | job.model_dump(include={"seed", "steps"}, exclude_none=True)
        train(out / "dataset", run, labels=out / "labels.json", method=method, **settings)
    evaluate(run, job.benchmark, trials=job.trials, seeds=[job.seed])


def _usual_scenes(benchmark: str) -> int:
    return defaults.DEMO_PICK_PLACE_SCENES if benchmark == "pick-place" else get_benchmark(benchmark).scenes
