"""Figure 4 and D.2: the instruction changes during a rollout, or over one frame."""

from dataclasses import dataclass
from functools import partial
from itertools import permutations
from pathlib import Path
from random import Random

from lerobot_craft.formats.results import Rate
from lerobot_craft.formats.tables import Measure, Section
from lerobot_craft.report.figures import action_fans
from lerobot_craft.sim.interface import Combination, get_benchmark
from lerobot_craft.support.documents import Document
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.moments import Predictor, choose_moments, unseen
from lerobot_policy_craft.evaluation.players import LocalPlayer
from lerobot_policy_craft.evaluation.rollouts import Rollout, roll_out
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.studies.lab import Arm, Folder, Lab

_BENCHMARK = "pick-place"
_REACHING_STEPS = 10
_MOST_SCENES = 10
# The slot that changes, and whether it changes only once something is lifted.
CASES = {
    "While picking, another target": (1, False),
    "While picking, another object": (0, False),
    "While placing, another target": (1, True),
}


@dataclass
class Switched(Rollout):
    """It starts under the instruction for `before`, and is scored on `combination`."""

    before: Combination = ()
    after_lifting: bool = False

    def instruction(self) -> str:
        switched = self.first_lifted is not None if self.after_lifting else len(self.actions) >= _REACHING_STEPS
        return self.benchmark.instruction(self.combination if switched else self.before)


class _Result(Document):
    lifted: dict[str, Rate]
    finished: dict[str, Rate]
    videos: dict[str, str]


def _file(folder: Folder, arm: Arm, seed: int) -> Path:
    return folder.root / arm.benchmark / "switching" / f"{arm.name}_seed-{seed}.json"


def _switch(folder: Folder, arm: Arm, seed: int) -> None:
    benchmark, setup, file = get_benchmark(arm.benchmark), folder.setup, _file(folder, arm, seed)
    player = LocalPlayer(Actor.load(folder.run(arm)), benchmark.robot)
    result = _Result(lifted={}, finished={}, videos={})
    for number, (case, (slot, after_lifting)) in enumerate(CASES.items()):
        rollouts = [
            Switched(
                benchmark,
                (*before[:slot], other[slot], *before[slot + 1 :]),
                *("test", seed, scene, setup.max_steps or benchmark.max_steps),
                before=before,
                after_lifting=after_lifting,
            )
            for scene in range(min(setup.trials, _MOST_SCENES))
            for before, other in permutations(benchmark.demonstrated, 2)
        ]
        with progress(f"{arm.name}, seed {seed}: {case}", len(rollouts)) as update:
            roll_out(player, rollouts, update)
        result.lifted[case] = Rate.of(r.first_lifted == r.combination[0] for r in rollouts)
        result.finished[case] = Rate.of(r.success for r in rollouts)
        if seed == setup.seeds[0]:
            shown, video = rollouts[1], file.with_name(f"{file.stem}_{number}.mp4")
            shown.film(video)
            change = f"{shown.before[slot]} becomes {shown.combination[slot]}"
            caption = f"{arm.name}. {case}: {change}. {'✓ Done' if shown.success else '✗ Not done'}"
            result.videos[caption] = video.relative_to(folder.root).as_posix()
    result.write(file)


def study(lab: Lab) -> list[Section]:
    folder, seeds = lab.folder, lab.setup.seeds
    lab.train(arms := [lab.arm(_BENCHMARK, method) for method in lab.methods or ["ft", *lab.own_methods]])
    lab.work([partial(_switch, folder, a, s) for a in arms for s in seeds if not _file(folder, a, s).exists()])
    results = {arm: [_Result.read(_file(folder, arm, seed)) for seed in seeds] for arm in arms}
    rollouts = Section(
        title="A new instruction during a rollout",
        text=f"Each rollout starts under a demonstrated instruction. One entity changes after {_REACHING_STEPS} steps "
        f"of reaching, or once an object is lifted: each of 12 changes in {min(lab.setup.trials, _MOST_SCENES)} scenes "
        "a seed. The paper shows examples, in which CRAFT keeps or changes its skill as told, and gives no rates.",
        header=["Change", "Method", "Lifts the object now named", "Finishes the new task"],
    )
    for number, case in enumerate(CASES):
        for arm, found in results.items():
            lifted, finished = (Measure.over([getattr(r, key)[case] for r in found]) for key in ("lifted", "finished"))
            rollouts.rows.append([case, arm.name, lifted, finished])
            rollouts.videos |= [list(found[0].videos.items())[number]]

    corpus = lab.corpus(_BENCHMARK)
    moments = choose_moments(corpus, unseen(corpus, lab.history(arms[0])), 3, Random(0))
    fans = Section(
        title="Other instructions over one frame",
        text="Thirty sampled chunks for each entity named, in a held-out frame. In the paper, CRAFT's bundles part "
        "and those of plain fine-tuning overlap.",
    )
    for arm in arms:
        svg = action_fans(Predictor(Actor.load(folder.run(arm)), corpus, 0).fans(moments))
        fans.figures[arm.name] = lab.figure(f"fans-{arm.name}", svg)
    return [rollouts, fans]
