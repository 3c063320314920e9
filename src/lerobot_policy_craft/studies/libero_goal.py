"""Appendix A: policies in real LIBERO, on its ten goal tasks, five new combinations and no instruction at all."""

import hashlib
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from lerobot_craft.errors import CraftError, needs_extra
from lerobot_craft.formats.results import OUTCOMES, Outcome, Rate
from lerobot_craft.formats.tables import Measure, Section
from lerobot_craft.sim.interface import Combination, Suite
from lerobot_craft.support.documents import Document
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.players import is_server, open_player
from lerobot_policy_craft.evaluation.rollouts import Rollout, roll_out
from lerobot_policy_craft.runtime.actor import locate_policy
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.folder import StudyFolder
from lerobot_policy_craft.studies.runner import StudyRunner
from lerobot_policy_craft.studies.setup import Setup

_EXECUTED_STEPS = 5
_STORED_STARTS = 50
_NO_TASK: Combination = ()
_FILMED_NEW_TASK = 1
_DIGEST_LENGTH = 12


@dataclass
class _UninstructedRollout(Rollout):
    """The policy is told nothing, and the rollout ends as soon as any task is done."""

    def instruction(self) -> str:
        return ""

    @property
    def finished(self) -> bool:
        return self.first_achieved is not None or super().finished


class _Trial(BaseModel):
    outcome: Outcome
    achieved: Combination | None


class _Result(Document):
    """One policy, task and seed."""

    trials: list[_Trial]


type TrialsByTask = dict[Combination, list[list[_Trial]]]
"""For each task, the trials of each seed."""

type Results = Mapping[str, TrialsByTask]
"""By the name of each policy."""


def check(setup: Setup, policies: Sequence[str]) -> None:
    """Refuse what the study could not finish, before it begins."""
    with needs_extra("libero-goal", "libero"):
        importlib.import_module("libero")
    if setup.trials > _STORED_STARTS:
        raise CraftError(f"LIBERO stores {_STORED_STARTS} starts for each task. Give no more --trials than that.")
    for policy in policies:
        if not is_server(policy):
            locate_policy(policy)


def study(runner: StudyRunner) -> list[Section]:
    from lerobot_craft.sim import libero

    folder = runner.folder
    policies = {name: name for name in runner.policies} or _train_stand_in(runner)
    suite = libero.LiberoGoal(folder.root / "libero-goal" / "goals")
    filmed_task = libero.NEW[_FILMED_NEW_TASK]
    results = {}
    for name, policy in policies.items():
        _roll_out_missing(folder, suite, name, policy, filmed=(filmed_task, _NO_TASK))
        results[name] = _read_trials(folder, suite, name)

    groups = {"Demonstrated pick-and-place": libero.DEMONSTRATED, "Other tasks": libero.OTHER, "New": libero.NEW}
    success_tables = [_success_table(title, suite, tasks, results) for title, tasks in groups.items()]
    protocol = f"From LIBERO's stored starts, with {_EXECUTED_STEPS} actions of each chunk carried out."
    if not runner.policies:
        protocol += " No --policy was given, so this one has never seen LIBERO: it only shows that the study runs."
    success_tables[0].text = protocol

    outcomes = _outcomes_table(libero.NEW, results)
    uninstructed = _uninstructed_table(suite, results)
    for name in policies:
        outcomes.videos[f"{name}: “{suite.instruction(filmed_task)}”"] = _video(folder, name, filmed_task)
        uninstructed.videos[f"{name}: “”"] = _video(folder, name, _NO_TASK)
    return [*success_tables, outcomes, uninstructed]


def _train_stand_in(runner: StudyRunner) -> dict[str, str]:
    """The name and the folder of a policy for a user who gave none."""
    run = runner.run_spec("pick-place", "ft")
    runner.train([run])
    return {f"{runner.setup.backbone} on pick-place": str(runner.folder.run_path(run))}


def _path(folder: StudyFolder, name: str, task: Combination, seed: int) -> Path:
    """A policy's name may be a path or an address, so its folder is named by a digest."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
    task_name = " ".join(task).replace(" ", "-") or "untold"
    return folder.root / "libero-goal" / digest / f"{task_name}_seed-{seed}.json"


def _video(folder: StudyFolder, name: str, task: Combination) -> str:
    """Its path inside the folder."""
    video = _path(folder, name, task, folder.setup.first_seed).with_suffix(".mp4")
    return video.relative_to(folder.root).as_posix()


def _tasks(suite: Suite) -> list[Combination]:
    return [*suite.combinations, _NO_TASK]


def _schedule(suite: Suite, task: Combination, seed: int, setup: Setup) -> list[Rollout]:
    max_steps = setup.max_steps or suite.max_steps
    scenes = range(setup.trials)
    if task == _NO_TASK:
        any_task = suite.combinations[0]  # A scene can only be started for a task.
        return [_UninstructedRollout(suite, any_task, "test", seed, scene, max_steps) for scene in scenes]
    return [Rollout(suite, task, "test", seed, scene, max_steps) for scene in scenes]


def _roll_out_missing(folder: StudyFolder, suite: Suite, name: str, policy: str, filmed: Sequence[Combination]) -> None:
    """Write a result for each task and seed that has none yet."""
    setup = folder.setup
    wanted = [(task, seed) for seed in setup.seeds for task in _tasks(suite)]
    missing = [(task, seed) for task, seed in wanted if not _path(folder, name, task, seed).exists()]
    if not missing:
        return
    done_before = len(wanted) - len(missing)
    with (
        open_player(policy, suite.robot, _EXECUTED_STEPS) as player,
        progress(f"Rolling out {name}", len(wanted), done_before) as update,
    ):
        for done, (task, seed) in enumerate(missing, start=done_before + 1):
            rollouts = _schedule(suite, task, seed, setup)
            roll_out(player, rollouts)
            if task in filmed and seed == setup.first_seed:
                rollouts[0].film(folder.root / _video(folder, name, task))
            trials = [_Trial(outcome=rollout.outcome, achieved=rollout.first_achieved) for rollout in rollouts]
            _Result(trials=trials).write(_path(folder, name, task, seed))
            update(done)


def _read_trials(folder: StudyFolder, suite: Suite, name: str) -> TrialsByTask:
    trials = {}
    for task in _tasks(suite):
        trials[task] = [_Result.read(_path(folder, name, task, seed)).trials for seed in folder.setup.seeds]
    return trials


def _outcome_rates(results: Results, tasks: Sequence[Combination], outcome: Outcome = "instructed") -> list[Measure]:
    """For each policy, how often a trial of one of these tasks had this outcome."""
    rates = []
    for by_task in results.values():
        by_seed = []
        for trials_of_each_task in zip(*(by_task[task] for task in tasks), strict=True):
            trials = [trial for trials_of_a_task in trials_of_each_task for trial in trials_of_a_task]
            by_seed.append(Rate.of(trial.outcome == outcome for trial in trials))
        rates.append(Measure.over(by_seed))
    return rates


def _success_table(title: str, suite: Suite, tasks: Sequence[Combination], results: Results) -> Section:
    section = Section(title=title, header=["Task", *results, *paper.header(paper.LIBERO_MODELS)])
    published = [paper.TABLES_A2_A3[suite.instruction(task)] for task in tasks]
    for task, figures in zip(tasks, published, strict=True):
        section.rows.append([suite.instruction(task), *_outcome_rates(results, [task]), *map(str, figures)])
    published_means = [f"{sum(column) / len(column):.1f}" for column in zip(*published, strict=True)]
    section.rows.append(["Mean", *_outcome_rates(results, tasks), *published_means])
    return section


def _outcomes_table(new_tasks: Sequence[Combination], results: Results) -> Section:
    section = Section(
        title="What the new combinations' rollouts did",
        header=["Outcome", *results, *paper.header(paper.LIBERO_MODELS)],
    )
    for outcome, text in OUTCOMES.items():
        section.rows.append([text, *_outcome_rates(results, new_tasks, outcome), *map(str, paper.TABLE_A4[outcome])])
    return section


def _uninstructed_table(suite: Suite, results: Results) -> Section:
    section = Section(
        title="With no instruction",
        text="The task that each rollout finished first. The paper shows two examples, and gives no rates.",
        header=["Finished", *results],
    )
    by_policy = [by_task[_NO_TASK] for by_task in results.values()]
    achieved: set[Combination] = set()
    for by_seed in by_policy:
        for trials in by_seed:
            achieved.update(trial.achieved for trial in trials if trial.achieved)
    for task in [*sorted(achieved), None]:
        label = suite.instruction(task) if task else "nothing"
        section.rows.append([label, *(_achieved_rate(by_seed, task) for by_seed in by_policy)])
    return section


def _achieved_rate(by_seed: Sequence[Sequence[_Trial]], task: Combination | None) -> Measure:
    rates = []
    for trials in by_seed:
        rates.append(Rate.of(trial.achieved == task for trial in trials))
    return Measure.over(rates)
