"""Datasets, runs and evaluations in a study's folder. Each is made once, whichever study asks and however often."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lerobot_craft.commands.collect import collect
from lerobot_craft.commands.segment import segment
from lerobot_craft.commands.train import VALIDATION_SCENES, train
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.formats.runs import HISTORY_FILE, POLICY, History, kept_policy
from lerobot_craft.formats.tables import Measure
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.support.files import atomic
from lerobot_craft.support.progress import progress
from lerobot_craft.support.workers import Job
from lerobot_policy_craft.evaluation.players import LocalPlayer
from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule
from lerobot_policy_craft.evaluation.summary import summarise
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.runtime.guidance import guided
from lerobot_policy_craft.studies.setup import Setup


@dataclass(frozen=True)
class Arm:
    """One training run."""

    benchmark: str
    method: str
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return "_".join([self.method, *(f"{name}={value}" for name, value in self.settings)])


@dataclass(frozen=True)
class Candidate:
    """One policy: a run's checkpoint, perhaps guided by a vision-only run."""

    arm: Arm
    step: int
    guide: Arm | None = None
    strength: float = 1.0


@dataclass(frozen=True)
class Folder:
    """What a worker needs to know."""

    root: Path
    setup: Setup

    def dataset(self, benchmark: str) -> Path:
        return self.root / benchmark / "dataset"

    def labels(self, benchmark: str) -> Path:
        return self.root / benchmark / "labels.json"

    def run(self, arm: Arm) -> Path:
        return self.root / arm.benchmark / "runs" / arm.name

    def evaluation(self, policy: Candidate, split: str, seed: int) -> Path:
        name = f"step-{policy.step}{f'_guidance-{policy.strength}' * bool(policy.guide)}_{split}_seed-{seed}.json"
        return self.root / policy.arm.benchmark / "rollouts" / policy.arm.name / name

    def train(self, arm: Arm) -> None:
        setup, blind = self.setup, arm.method == "vision-only"  # Success under instructions says nothing of that one.
        train(
            self.dataset(arm.benchmark),
            self.run(arm),
            labels=self.labels(arm.benchmark),
            select="held-out" if blind or setup.max_steps else arm.benchmark,
            keep_checkpoints=not blind,
            **setup.model_dump(include={"backbone", "base", "tiny", "preset"}),
            **setup.overrides(arm.benchmark, dict(arm.settings, method=arm.method)),
        )

    def evaluate(self, policy: Candidate, split: str, seed: int) -> None:
        setup, benchmark, kept = self.setup, get_benchmark(policy.arm.benchmark), self.run(policy.arm)
        kept = kept_policy(kept, policy.step)
        actor = guided(kept, self.run(policy.guide), policy.strength) if policy.guide else Actor.load(kept)
        player = LocalPlayer(actor, benchmark.robot)
        trials = setup.trials if split == "test" else min(setup.trials, VALIDATION_SCENES)
        rollouts, file = (
            schedule(benchmark, split, trials, [seed], setup.max_steps),
            self.evaluation(policy, split, seed),
        )
        with progress(f"Rolling out {benchmark.name} {policy.arm.name} {file.stem}", len(rollouts)) as update:
            roll_out(player, rollouts, update)
        summarise(player, benchmark, rollouts).write(file)


@dataclass(frozen=True)
class Lab:
    folder: Folder
    work: Callable[[Sequence[Job]], None]
    benchmarks: Sequence[str] = ()
    """This and the next two are the user's choice for one study; empty means the study's own."""
    methods: Sequence[str] = ()
    policies: Sequence[str] = ()

    @property
    def setup(self) -> Setup:
        return self.folder.setup

    def arm(self, benchmark: str, method: str, **settings: Any) -> Arm:
        """Settings that change nothing are dropped, so that equal runs are one run."""
        usual = self.setup.recipe(benchmark, {"method": method})
        return Arm(benchmark, method, tuple(sorted(s for s in settings.items() if s[1] != getattr(usual, s[0]))))

    @property
    def own_methods(self) -> list[str]:
        """The paper's method, and the backbone's default if that is another."""
        return list(dict.fromkeys(["craft", self.setup.recipe("", {}).method]))

    def train(self, arms: Iterable[Arm]) -> None:
        folder, setup = self.folder, self.setup
        waiting = [arm for arm in dict.fromkeys(arms) if not (folder.run(arm) / POLICY).exists()]
        for benchmark in dict.fromkeys(arm.benchmark for arm in waiting):
            if not (dataset := folder.dataset(benchmark)).exists():
                collect(benchmark, dataset, scenes=setup.scenes, seed=setup.seed, image_size=setup.image_size)
            if not folder.labels(benchmark).exists():
                segment(dataset, folder.labels(benchmark))
        self.work([partial(folder.train, arm) for arm in reversed(waiting)])  # The slowest methods are listed last.

    def chosen(self, arm: Arm) -> Candidate:
        return Candidate(arm, self.history(arm).best_step or 0)

    def candidates(self, arm: Arm) -> list[Candidate]:
        return [Candidate(arm, step) for step in self.history(arm).scores or [self.chosen(arm).step]]

    def history(self, arm: Arm) -> History:
        return History.read(self.folder.run(arm) / HISTORY_FILE)

    def evaluate(
        self, policies: Iterable[Candidate], split: str = "test", seeds: Sequence[int] = ()
    ) -> dict[Candidate, list[Evaluation]]:
        """Each policy's result for each seed."""
        files = {p: {s: self.folder.evaluation(p, split, s) for s in seeds or self.setup.seeds} for p in policies}
        missing = [(policy, seed) for policy in files for seed, file in files[policy].items() if not file.exists()]
        self.work([partial(self.folder.evaluate, policy, split, seed) for policy, seed in missing])
        return {policy: list(map(Evaluation.read, files[policy].values())) for policy in files}

    def test(self, arms: Sequence[Arm]) -> list[list[Evaluation]]:
        """Train each, and roll out the checkpoint that validation chose."""
        self.train(arms)
        results = self.evaluate(map(self.chosen, arms))
        return [results[self.chosen(arm)] for arm in arms]

    def corpus(self, benchmark: str) -> Corpus:
        return Corpus.read(Dataset(self.folder.dataset(benchmark)), self.folder.labels(benchmark))

    def figure(self, name: str, svg: bytes) -> str:
        with atomic(self.folder.root / (file := f"figures/{name}.svg")) as scratch:
            scratch.write_bytes(svg)
        return file


RATES = ["Demonstrated", "Undemonstrated", "Named object first"]


def rates(results: Sequence[Evaluation]) -> list[Measure]:
    """Those that `RATES` names."""
    keys = ("demonstrated", "undemonstrated", "right_first_entity")
    return [Measure.over([getattr(result, key) for result in results]) for key in keys]
