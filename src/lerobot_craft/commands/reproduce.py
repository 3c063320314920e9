"""`craft reproduce`: one of the paper's studies, from recording to report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError, choose
from lerobot_craft.formats.tables import Findings, Section
from lerobot_craft.report.study import write_findings
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.support.documents import claim
from lerobot_craft.support.progress import cores, say
from lerobot_craft.support.workers import workers
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.studies import (
    ablations,
    comparison,
    guidance_strength,
    libero_goal,
    representations,
    switching,
)
from lerobot_policy_craft.studies.lab import Folder, Lab
from lerobot_policy_craft.studies.setup import Setup

_MOST_WORKERS = 8


class _Study(NamedTuple):
    title: str
    run: Callable[[Lab], list[Section]]
    options: tuple[str, ...] = ()


STUDIES = {
    "main": _Study("Compositional generalisation (table 1, D.1)", comparison.study, ("benchmark", "method")),
    "objectives": _Study("Training objectives (table 2)", ablations.objectives),
    "queries": _Study("Query count and allocation (D.4)", ablations.queries, ("method",)),
    "guidance": _Study("CAG-VA's guidance strength (D.5)", guidance_strength.study, ("benchmark",)),
    "switching": _Study("Changing the instruction (figure 4, D.2)", switching.study, ("method",)),
    "representations": _Study("Skill representations (figure 5, D.3)", representations.study),
    "libero-goal": _Study("New combinations in LIBERO-Goal (appendix A)", libero_goal.study, ("policy",)),
}


def reproduce(
    study: str,
    out: str | Path,
    *,
    backbone: str = defaults.BACKBONE,
    base: str | None = None,
    tiny: bool = False,
    preset: str | None = None,
    smoke: bool = False,
    seed: int = defaults.SEED,
    scenes: int | None = None,
    trials: int | None = None,
    seeds: Sequence[int] | None = None,
    benchmarks: Sequence[str] = (),
    methods: Sequence[str] = (),
    policies: Sequence[str] = (),
    **settings: Any,
) -> Findings:
    """Studies in one `out` share their datasets, runs and rollouts, and its report shows them all.

    `settings` go to every run. Work runs in spawned processes: in a script, call this under
    `if __name__ == "__main__":`.
    """
    chosen, out = choose("study", study, STUDIES), Path(out)
    for option, given in {"benchmark": benchmarks, "method": methods, "policy": policies}.items():
        if given and option not in chosen.options:
            raise CraftError(f"The {study} study takes no --{option}. Leave it out.")
    sizes = {"scenes": scenes, "trials": trials, "seeds": seeds}
    setup = Setup.sized(backbone, base, tiny, preset, seed, smoke, sizes, settings)
    if (out / "study.json").is_file():
        setup.defaults = Setup.read(out / "study.json").defaults
    _check(setup, study, benchmarks, methods, policies)
    side_by_side = not (setup.large or torch.accelerator.is_available())
    with claim(out, "study.json", setup), workers(min(cores(), _MOST_WORKERS) if side_by_side else 1) as work:
        once = (tuple(dict.fromkeys(names)) for names in (benchmarks, methods, policies))
        sections = chosen.run(Lab(Folder(out, setup), work, *once))
        findings = Findings(study=study, title=chosen.title, protocol=setup.describe(not policies), sections=sections)
        findings.write(out / "results" / f"{study}.json")
        files = [out / "results" / f"{name}.json" for name in STUDIES]
        say(f"The report is {write_findings([Findings.read(file) for file in files if file.exists()], out)}")
    return findings


def _check(
    setup: Setup, study: str, benchmarks: Sequence[str], methods: Sequence[str], policies: Sequence[str]
) -> None:
    """Before the folder is claimed, and hours before a mistake would otherwise show."""
    for name in benchmarks:
        get_benchmark(name)
    for name in methods:
        if study != "main" or name not in (comparison.CAG, *comparison.ADAPTED):
            get_method(name)
        elif name != comparison.CAG and not setup.pretrained:
            raise CraftError(f"{name} would keep random weights fixed. Give a pretrained --base, or leave it out.")
    if study == "libero-goal":
        libero_goal.check(setup, policies)
    if not policies:
        backbone_class(setup.backbone).source(setup.base, setup.tiny, [], setup.recipe("", {}).sizes)
