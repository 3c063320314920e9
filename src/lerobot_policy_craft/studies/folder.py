"""A study's folder: where each dataset, run and evaluation lies, and the jobs that make a run or an evaluation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lerobot_craft.commands.collect import collect
from lerobot_craft.commands.segment import segment
from lerobot_craft.commands.train import VALIDATION_SCENES, train
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.formats.runs import HISTORY_FILE, POLICY, RUN_FILE, History, RunRecord, kept_policy
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.support.files import atomic
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.players import LocalPlayer
from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule
from lerobot_policy_craft.evaluation.summary import summarise
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.runtime.guidance import guided
from lerobot_policy_craft.studies.setup import Setup


@dataclass(frozen=True)
class RunSpec:
    """Says which training run of a study is meant."""

    benchmark: str
    method: str
    settings: tuple[tuple[str, Any], ...] = ()
    """The fields of its recipe that differ from the study's."""

    @property
    def name(self) -> str:
        return "_".join([self.method, *(f"{name}={value}" for name, value in self.settings)])

    @property
    def is_vision_only(self) -> bool:
        return self.method == "vision-only"


@dataclass(frozen=True)
class PolicySpec:
    """Says which policy is meant: one checkpoint of a run, which for CAG-VA is guided by a vision-only run."""

    run: RunSpec
    step: int
    vision_only: RunSpec | None = None
    strength: float = 1.0


@dataclass(frozen=True)
class StudyFolder:
    """It holds all that a job needs to know, so its methods can be sent to a worker process."""

    root: Path
    setup: Setup

    def dataset_path(self, benchmark: str) -> Path:
        return self.root / benchmark / "dataset"

    def labels_path(self, benchmark: str) -> Path:
        return self.root / benchmark / "labels.json"

    def run_path(self, run: RunSpec) -> Path:
        return self.root / run.benchmark / "runs" / run.name

    def evaluation_path(self, policy: PolicySpec, split: str, seed: int) -> Path:
        guidance = f"_guidance-{policy.strength}" if policy.vision_only else ""
        name = f"step-{policy.step}{guidance}_{split}_seed-{seed}.json"
        return self.root / policy.run.benchmark / "rollouts" / policy.run.name / name

    def is_trained(self, run: RunSpec) -> bool:
        return (self.run_path(run) / POLICY).exists()

    def history(self, run: RunSpec) -> History:
        return History.read(self.run_path(run) / HISTORY_FILE)

    def corpus(self, benchmark: str) -> Corpus:
        return Corpus.read(Dataset(self.dataset_path(benchmark)), self.labels_path(benchmark))

    def save_figure(self, name: str, svg: bytes) -> str:
        """Returns the file's path inside the folder."""
        file = f"figures/{name}.svg"
        with atomic(self.root / file) as scratch:
            scratch.write_bytes(svg)
        return file

    def record_and_label(self, benchmark: str) -> None:
        """Make the benchmark's dataset and its labels, unless they are there."""
        setup = self.setup
        dataset = self.dataset_path(benchmark)
        labels = self.labels_path(benchmark)
        if not dataset.exists():
            without = [] if setup.habits else ["all"]
            collect(
                benchmark, dataset, scenes=setup.scenes, seed=setup.seed, image_size=setup.image_size, without=without
            )
        if not labels.exists():
            segment(dataset, labels)

    def train(self, run: RunSpec) -> None:
        setup = self.setup
        train(
            self.dataset_path(run.benchmark),
            self.run_path(run),
            backbone=setup.backbone,
            base=setup.base,
            tiny=setup.tiny,
            preset=setup.preset,
            labels=self.labels_path(run.benchmark),
            select=self._select(run),
            keep_checkpoints=not run.is_vision_only,
            **setup.overrides(run.benchmark, dict(run.settings, method=run.method)),
        )

    def _select(self, run: RunSpec) -> str:
        """The run's `--select`. One that was interrupted can only go on with the value that it began with."""
        record = self.run_path(run) / RUN_FILE
        if record.is_file():
            return RunRecord.read(record).select
        # A vision-only policy cannot follow an instruction, so its success says nothing of its checkpoints.
        if run.is_vision_only or self.setup.is_smoke_test:
            return "held-out"
        return f"{run.benchmark}:all" if self.setup.selects_on_undemonstrated else run.benchmark

    def evaluate(self, policy: PolicySpec, split: str, seed: int) -> None:
        """Roll the policy out, and write the result to `evaluation_path`."""
        setup = self.setup
        benchmark = get_benchmark(policy.run.benchmark)
        player = LocalPlayer(self._load(policy), benchmark.robot)
        if split == "test":
            rollouts = schedule(benchmark, split, setup.trials, [seed], setup.max_steps)
        else:  # Validation makes choices, so it must not see an undemonstrated combination.
            trials = min(setup.trials, VALIDATION_SCENES)
            rollouts = schedule(benchmark, split, trials, [seed], setup.max_steps, benchmark.demonstrated)
        file = self.evaluation_path(policy, split, seed)
        with progress(f"Rolling out {benchmark.name} {policy.run.name} {file.stem}", len(rollouts)) as update:
            roll_out(player, rollouts, update)
        summarise(player, benchmark, rollouts).write(file)

    def _load(self, policy: PolicySpec) -> Actor:
        checkpoint = kept_policy(self.run_path(policy.run), policy.step)
        if policy.vision_only:
            return guided(checkpoint, self.run_path(policy.vision_only), policy.strength)
        return Actor.load(checkpoint)
