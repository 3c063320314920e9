"""Figure 4 and D.2: the instruction changes during a rollout, or over one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from pathlib import Path
from random import Random
from typing import NamedTuple

from lerobot_craft.formats.results import Rate
from lerobot_craft.formats.tables import Measure, Section
from lerobot_craft.report.figures import action_fans
from lerobot_craft.sim.interface import Benchmark, Combination, get_benchmark
from lerobot_craft.support.documents import Document
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.players import LocalPlayer
from lerobot_policy_craft.evaluation.predictor import SAMPLES_FOR_A_FIGURE, Predictor
from lerobot_policy_craft.evaluation.probe_frames import choose_frames, held_out_or_all
from lerobot_policy_craft.evaluation.rollouts import Rollout, roll_out
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.studies.folder import RunSpec, StudyFolder
from lerobot_policy_craft.studies.runner import StudyRunner
from lerobot_policy_craft.studies.setup import Setup

_BENCHMARK = "pick-place"
_OBJECT = 0  # The places of the two entities in a combination.
_TARGET = 1
_REACHING_STEPS = 10
_MOST_SCENES = 10
_FILMED_ROLLOUT = 1
_FRAMES_PER_SKILL = 3


class _Case(NamedTuple):
    title: str
    slot: int
    """Which entity of the combination changes."""
    after_lifting: bool


_CASES = (
    _Case("While picking, another target", _TARGET, after_lifting=False),
    _Case("While picking, another object", _OBJECT, after_lifting=False),
    _Case("While placing, another target", _TARGET, after_lifting=True),
)


@dataclass
class SwitchedRollout(Rollout):
    """It starts under the instruction for `before`, and is scored on `combination`."""

    before: Combination = ()
    after_lifting: bool = False
    """Whether the instruction changes once an object is lifted, or already while the arm reaches for one."""

    def instruction(self) -> str:
        has_lifted = self.first_lifted is not None
        has_reached = len(self.actions) >= _REACHING_STEPS
        has_switched = has_lifted if self.after_lifting else has_reached
        return self.benchmark.instruction(self.combination if has_switched else self.before)


class _Result(Document):
    """One run and seed. The rates are by the title of each case."""

    lifted: dict[str, Rate]
    finished: dict[str, Rate]
    videos: dict[str, str]
    """From a caption to a file, in the order of the cases. Only the first seed is filmed."""


def study(runner: StudyRunner) -> list[Section]:
    methods = runner.methods or ["ft", *runner.craft_methods]
    runs = [runner.run_spec(_BENCHMARK, method) for method in methods]
    runner.train(runs)
    folder = runner.folder
    missing = [(run, seed) for run, seed in product(runs, runner.setup.seeds) if not _path(folder, run, seed).exists()]
    runner.run_jobs([partial(_roll_out_cases, folder, run, seed) for run, seed in missing])
    return [_rollouts_section(folder, runs), _one_frame_section(folder, runs)]


def _path(folder: StudyFolder, run: RunSpec, seed: int) -> Path:
    return folder.root / run.benchmark / "switching" / f"{run.name}_seed-{seed}.json"


def _scenes(setup: Setup) -> int:
    return min(setup.trials, _MOST_SCENES)


def _schedule(benchmark: Benchmark, case: _Case, setup: Setup, seed: int) -> list[SwitchedRollout]:
    """In each scene, every demonstrated combination takes one entity from every other."""
    max_steps = setup.max_steps or benchmark.max_steps
    rollouts = []
    for scene in range(_scenes(setup)):
        for before, other in permutations(benchmark.demonstrated, 2):
            after = list(before)
            after[case.slot] = other[case.slot]
            rollout = SwitchedRollout(
                benchmark, tuple(after), "test", seed, scene, max_steps, before=before, after_lifting=case.after_lifting
            )
            rollouts.append(rollout)
    return rollouts


def _roll_out_cases(folder: StudyFolder, run: RunSpec, seed: int) -> None:
    benchmark = get_benchmark(run.benchmark)
    player = LocalPlayer(Actor.load(folder.run_path(run)), benchmark.robot)
    file = _path(folder, run, seed)
    result = _Result(lifted={}, finished={}, videos={})
    for number, case in enumerate(_CASES):
        rollouts = _schedule(benchmark, case, folder.setup, seed)
        with progress(f"{run.name}, seed {seed}: {case.title}", len(rollouts)) as update:
            roll_out(player, rollouts, update)
        result.lifted[case.title] = Rate.of(rollout.lifted_the_named_object_first for rollout in rollouts)
        result.finished[case.title] = Rate.of(rollout.success for rollout in rollouts)
        if seed == folder.setup.first_seed:
            filmed = rollouts[_FILMED_ROLLOUT]
            video = file.with_name(f"{file.stem}_{number}.mp4")
            filmed.film(video)
            result.videos[_caption(run, case, filmed)] = video.relative_to(folder.root).as_posix()
    result.write(file)


def _caption(run: RunSpec, case: _Case, rollout: SwitchedRollout) -> str:
    change = f"{rollout.before[case.slot]} becomes {rollout.combination[case.slot]}"
    verdict = "✓ Done" if rollout.success else "✗ Not done"
    return f"{run.name}. {case.title}: {change}. {verdict}"


def _rollouts_section(folder: StudyFolder, runs: Sequence[RunSpec]) -> Section:
    section = Section(
        title="A new instruction during a rollout",
        text=f"Each rollout starts under a demonstrated instruction. One entity changes after {_REACHING_STEPS} steps "
        f"of reaching, or once an object is lifted: each of 12 changes in {_scenes(folder.setup)} scenes "
        "a seed. The paper shows examples, in which CRAFT keeps or changes its skill as told, and gives no rates.",
        header=["Change", "Method", "Lifts the object now named", "Finishes the new task"],
    )
    for number, case in enumerate(_CASES):
        for run in runs:
            by_seed = [_Result.read(_path(folder, run, seed)) for seed in folder.setup.seeds]
            lifted = Measure.over([result.lifted[case.title] for result in by_seed])
            finished = Measure.over([result.finished[case.title] for result in by_seed])
            section.rows.append([case.title, run.name, lifted, finished])
            caption, video = list(by_seed[0].videos.items())[number]
            section.videos[caption] = video
    return section


def _one_frame_section(folder: StudyFolder, runs: Sequence[RunSpec]) -> Section:
    section = Section(
        title="Other instructions over one frame",
        text=f"{SAMPLES_FOR_A_FIGURE} sampled chunks for each entity named, in a held-out frame. In the paper, CRAFT's "
        "bundles part and those of plain fine-tuning overlap.",
    )
    corpus = folder.corpus(_BENCHMARK)
    held_out = held_out_or_all(corpus, folder.history(runs[0]))  # Every run holds out the same episodes.
    frames = choose_frames(corpus, held_out, _FRAMES_PER_SKILL, Random(0))
    for run in runs:
        predictor = Predictor(Actor.load(folder.run_path(run)), corpus, seed=0)
        svg = action_fans(predictor.sampled_paths(frames))
        section.figures[run.name] = folder.save_figure(f"fans-{run.name}", svg)
    return section
