"""Appendix A: policies in real LIBERO, on its ten goal tasks, five new combinations and no instruction at all."""

import hashlib
import importlib
from collections.abc import Sequence
from contextlib import ExitStack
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
from lerobot_policy_craft.studies.lab import Lab
from lerobot_policy_craft.studies.setup import Setup

_EXECUTED_STEPS = 5
_STORED_STARTS = 50
_UNTOLD: Combination = ()


@dataclass
class _Untold(Rollout):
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


type Results = dict[Combination, list[list[_Trial]]]
"""For each task, the trials of each seed."""


def check(setup: Setup, policies: Sequence[str]) -> None:
    with needs_extra("libero-goal", "libero"):
        importlib.import_module("libero")
    if setup.trials > _STORED_STARTS:
        raise CraftError(f"LIBERO stores {_STORED_STARTS} starts for each task. Give no more --trials than that.")
    for policy in policies:
        if not is_server(policy):
            locate_policy(policy)


def study(lab: Lab) -> list[Section]:
    from lerobot_craft.sim import libero

    policies, note = {name: name for name in lab.policies}, ""
    if not policies:
        lab.train([arm := lab.arm("pick-place", "ft")])
        policies = {f"{lab.setup.backbone} on pick-place": str(lab.folder.run(arm))}
        note = " No --policy was given, so this one has never seen LIBERO: it only shows that the study runs."
    suite, filmed = libero.LiberoGoal(lab.folder.root / "libero-goal" / "goals"), (libero.NEW[1], _UNTOLD)
    results = {name: _measure(lab, suite, name, policy, filmed) for name, policy in policies.items()}

    def rate(found: Results, tasks: Sequence[Combination], outcome: Outcome = "instructed") -> Measure:
        seeds = zip(*(found[task] for task in tasks), strict=True)
        return Measure.over([Rate.of(t.outcome == outcome for trials in seed for t in trials) for seed in seeds])

    header, sections = [*results, *paper.header(paper.LIBERO_MODELS)], []
    groups = {"Demonstrated pick-and-place": libero.DEMONSTRATED, "Other tasks": libero.OTHER, "New": libero.NEW}
    for title, tasks in groups.items():
        section = Section(title=title, header=["Task", *header])
        published = [paper.TABLES_A2_A3[suite.instruction(task)] for task in tasks]
        for task, figures in zip(tasks, published, strict=True):
            section.rows.append(
                [suite.instruction(task), *(rate(r, [task]) for r in results.values()), *map(str, figures)]
            )
        means = (f"{sum(column) / len(tasks):.1f}" for column in zip(*published, strict=True))
        section.rows.append(["Mean", *(rate(found, tasks) for found in results.values()), *means])
        sections.append(section)
    sections[0].text = f"From LIBERO's stored starts, with {_EXECUTED_STEPS} actions of each chunk carried out.{note}"

    outcomes = Section(title="What the new combinations' rollouts did", header=["Outcome", *header])
    for outcome, text in OUTCOMES.items():
        ours = [rate(found, libero.NEW, outcome) for found in results.values()]
        outcomes.rows.append([text, *ours, *map(str, paper.TABLE_A4[outcome])])
    untold = Section(
        title="With no instruction",
        text="The task that each rollout finished first. The paper shows two examples, and gives no rates.",
        header=["Finished", *results],
    )
    finished = {trial.achieved for found in results.values() for seed in found[_UNTOLD] for trial in seed}
    for done in [*sorted(filter(None, finished)), None]:
        shares = ([Rate.of(t.achieved == done for t in seed) for seed in found[_UNTOLD]] for found in results.values())
        untold.rows.append([suite.instruction(done) if done else "nothing", *map(Measure.over, shares)])
    for section, task in zip((outcomes, untold), filmed, strict=True):
        for name in results:
            video = _file(lab, name, task, lab.setup.seeds[0]).with_suffix(".mp4").relative_to(lab.folder.root)
            section.videos[f"{name}: “{suite.instruction(task) if task else ''}”"] = video.as_posix()
    return [*sections, outcomes, untold]


def _file(lab: Lab, name: str, task: Combination, seed: int) -> Path:
    folder = lab.folder.root / "libero-goal" / hashlib.sha256(name.encode()).hexdigest()[:12]
    return folder / f"{' '.join(task).replace(' ', '-') or 'untold'}_seed-{seed}.json"


def _measure(lab: Lab, suite: Suite, name: str, policy: str, filmed: Sequence[Combination]) -> Results:
    setup, tasks = lab.setup, [*suite.combinations, _UNTOLD]
    files = {(task, seed): _file(lab, name, task, seed) for seed in setup.seeds for task in tasks}
    missing = [key for key, file in files.items() if not file.exists()]
    with ExitStack() as stack, progress(f"Rolling out {name}", len(files), len(files) - len(missing)) as update:
        player = None
        for done, (task, seed) in enumerate(missing, start=len(files) - len(missing) + 1):
            player = player or stack.enter_context(open_player(policy, suite.robot, _EXECUTED_STEPS))
            kind, steps = Rollout if task else _Untold, setup.max_steps or suite.max_steps
            rollouts = [kind(suite, task or tasks[0], "test", seed, scene, steps) for scene in range(setup.trials)]
            roll_out(player, rollouts)
            if task in filmed and seed == setup.seeds[0]:
                rollouts[0].film(files[task, seed].with_suffix(".mp4"))
            _Result(trials=[_Trial(outcome=r.outcome, achieved=r.first_achieved) for r in rollouts]).write(
                files[task, seed]
            )
            update(done)
    return {task: [_Result.read(files[task, seed]).trials for seed in setup.seeds] for task in tasks}
