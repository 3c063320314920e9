"""Getting the runs and evaluations that a study asks for. Each is made once, whichever study asks and however often."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lerobot_craft.formats.results import Evaluation
from lerobot_craft.support.workers import Job
from lerobot_policy_craft.studies.folder import PolicySpec, RunSpec, StudyFolder
from lerobot_policy_craft.studies.setup import Setup


@dataclass(frozen=True)
class StudyRunner:
    """`benchmarks`, `methods` and `policies` are the user's choice for this study. Empty means the study's own."""

    folder: StudyFolder
    run_jobs: Callable[[Sequence[Job]], None]
    benchmarks: Sequence[str] = ()
    methods: Sequence[str] = ()
    policies: Sequence[str] = ()

    @property
    def setup(self) -> Setup:
        return self.folder.setup

    @property
    def craft_methods(self) -> list[str]:
        """The paper's method, and the backbone's default if that is another."""
        return list(dict.fromkeys(["craft", self.setup.shared_recipe.method]))

    def run_spec(self, benchmark: str, method: str, **settings: Any) -> RunSpec:
        """Settings that change nothing are dropped, so that equal runs are one run."""
        usual = self.setup.recipe(benchmark, {"method": method})
        changed = {name: value for name, value in settings.items() if value != getattr(usual, name)}
        return RunSpec(benchmark, method, tuple(sorted(changed.items())))

    def train(self, runs: Iterable[RunSpec]) -> None:
        untrained = [run for run in dict.fromkeys(runs) if not self.folder.is_trained(run)]
        for benchmark in dict.fromkeys(run.benchmark for run in untrained):
            self.folder.record_and_label(benchmark)
        # The studies list their slowest methods last, and workers finish soonest if those start first.
        self.run_jobs([partial(self.folder.train, run) for run in reversed(untrained)])

    def selected_checkpoint(self, run: RunSpec) -> PolicySpec:
        """The one that validation chose during training."""
        return PolicySpec(run, self.folder.history(run).best_step or 0)

    def kept_checkpoints(self, run: RunSpec) -> list[PolicySpec]:
        """All that validation chose among."""
        scored = [PolicySpec(run, step) for step in self.folder.history(run).scores]
        return scored or [self.selected_checkpoint(run)]

    def evaluate(
        self, policies: Iterable[PolicySpec], split: str = "test", seeds: Sequence[int] = ()
    ) -> dict[PolicySpec, list[Evaluation]]:
        """Each policy's result for each seed. `seeds` default to all of the study's."""
        seeds = seeds or self.setup.seeds
        files = {policy: [self.folder.evaluation_path(policy, split, seed) for seed in seeds] for policy in policies}
        jobs: list[Job] = []
        for policy in files:
            for seed, file in zip(seeds, files[policy], strict=True):
                if not file.exists():
                    jobs.append(partial(self.folder.evaluate, policy, split, seed))
        self.run_jobs(jobs)
        return {policy: list(map(Evaluation.read, files[policy])) for policy in files}

    def train_and_test(self, runs: Sequence[RunSpec]) -> list[list[Evaluation]]:
        """For each run, the results of its selected checkpoint in the test scenes of each seed."""
        self.train(runs)
        policies = [self.selected_checkpoint(run) for run in runs]
        results = self.evaluate(policies)
        return [results[policy] for policy in policies]
