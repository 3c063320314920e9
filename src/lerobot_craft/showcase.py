"""`craft demo`: record, train three policies, roll them out and report."""

import json
from functools import partial
from pathlib import Path

from pydantic import Field

from lerobot_craft.collection import collect
from lerobot_craft.files import Training, atomic, claim
from lerobot_craft.progress import say
from lerobot_craft.report.page import write_report
from lerobot_craft.results import Evaluation
from lerobot_craft.runs import POLICY, defaults_of, evaluation_file
from lerobot_craft.segmentation.segment import segment
from lerobot_craft.sim.benchmark import get_benchmark
from lerobot_craft.workers import workers

METHODS = ("ft", "craft", "craft-plus")


class _Job(Training):
    benchmark: str
    seed: int = Field(ge=0)
    scenes: int = Field(ge=2)
    steps: int | None = Field(ge=1)
    trials: int = Field(ge=1)


def demo(
    out: str | Path = "craft-demo",
    *,
    benchmark: str = "pick-place",
    seed: int = 0,
    scenes: int = 300,
    steps: int | None = None,
    trials: int = 15,
) -> dict[str, Evaluation]:
    """Every stage leaves its result in `out`, so the same call goes on from wherever the last one stopped.

    Training runs in spawned processes: in a script, call this under `if __name__ == "__main__":`.
    """
    out = Path(out)
    get_benchmark(benchmark)
    job = _Job.of(benchmark=benchmark, seed=seed, scenes=scenes, steps=steps, trials=trials)
    job.version = _Job.version_at(out / "demo.json")
    with claim(out, "demo.json", job):
        if not (out / "dataset").exists():
            collect(benchmark, out / "dataset", scenes=scenes, seed=seed)
        if not (out / "labels.json").exists():
            segment(out / "dataset", out / "labels.json")
        runs = {method: out / "runs" / method for method in METHODS}
        files = {method: evaluation_file(run, benchmark, "test", trials, [seed]) for method, run in runs.items()}
        with workers(len(METHODS)) as run:  # Even on two cores: three jobs at once end sooner than two and then one.
            run([partial(_train_and_evaluate, out, job, m) for m in METHODS if not files[m].exists()])
        results = {method: Evaluation.read(file) for method, file in files.items()}
        with atomic(out / "results.json") as scratch:
            scratch.write_text(
                json.dumps({m: result.model_dump(mode="json") for m, result in results.items()}, indent=1)
            )
        write_report(list(files.values()), out / "report.html")
    say(f"The report is {out / 'report.html'}")
    return results


def _train_and_evaluate(out: Path, job: _Job, method: str) -> None:
    from lerobot_policy_craft.evaluation.evaluate import evaluate
    from lerobot_policy_craft.train import train

    run = out / "runs" / method
    if not (run / POLICY).exists():
        settings = defaults_of(job.version, "nano", tiny=False) | job.model_dump(
            include={"seed", "steps"}, exclude_none=True
        )
        train(out / "dataset", run, labels=out / "labels.json", method=method, **settings)
    evaluate(run, job.benchmark, trials=job.trials, seeds=[job.seed])
