"""`craft reproduce`: one of the paper's studies, from recording to report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError, choose
from lerobot_craft.formats.tables import Findings, Section
from lerobot_craft.report.study import write_findings
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.support.documents import claim
from lerobot_craft.support.progress import cores, say
from lerobot_craft.support.workers import workers
from lerobot_policy_craft import hardware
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
from lerobot_policy_craft.studies.folder import StudyFolder
from lerobot_policy_craft.studies.runner import StudyRunner
from lerobot_policy_craft.studies.setup import SETUP_FILE, Setup

_MOST_WORKERS = 8


class _Study(NamedTuple):
    title: str
    run: Callable[[StudyRunner], list[Section]]
    options: tuple[str, ...] = ()
    """Which of --benchmark, --method and --policy it takes."""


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
    chosen = choose("study", study, STUDIES)
    root = Path(out)
    for option, given in {"benchmark": benchmarks, "method": methods, "policy": policies}.items():
        if given and option not in chosen.options:
            raise CraftError(f"The {study} study takes no --{option}. Leave it out.")
    sizes = {"scenes": scenes, "trials": trials, "seeds": seeds}
    setup = Setup.sized(backbone, base, tiny, preset, seed, smoke, sizes, settings)
    if (root / SETUP_FILE).is_file():
        setup = setup.continuing(Setup.read(root / SETUP_FILE))
    _check(setup, study, benchmarks, methods, policies)

    with claim(root, SETUP_FILE, setup), workers(_worker_count(setup)) as run_jobs:
        folder = StudyFolder(root, setup)
        runner = StudyRunner(folder, run_jobs, _distinct(benchmarks), _distinct(methods), _distinct(policies))
        sections = chosen.run(runner)
        protocol = setup.describe(trains=not policies)
        findings = Findings(study=study, title=chosen.title, protocol=protocol, sections=sections)
        findings.write(_results_path(root, study))
        say(f"The report is {_write_report(root)}")
    return findings


def _distinct(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _worker_count(setup: Setup) -> int:
    """Small models on a CPU run side by side. A large model, or any on a GPU, has the machine to itself."""
    if setup.large or hardware.choose_device().type != "cpu":
        return 1
    return min(cores(), _MOST_WORKERS)


def _results_path(root: Path, study: str) -> Path:
    return root / "results" / f"{study}.json"


def _write_report(root: Path) -> Path:
    """One page for every study that the folder has finished."""
    files = [_results_path(root, study) for study in STUDIES]
    return write_findings([Findings.read(file) for file in files if file.exists()], root)


def _check(
    setup: Setup, study: str, benchmarks: Sequence[str], methods: Sequence[str], policies: Sequence[str]
) -> None:
    """Refuse a mistake before the folder is claimed, and hours before it would otherwise show."""
    for name in benchmarks:
        get_benchmark(name)
    for name in methods:
        _check_method(setup, study, name)
    if study == "libero-goal":
        libero_goal.check(setup, policies)
    if not policies:  # The study will train, so its base model must exist.
        backbone_class(setup.backbone).source(setup.base, setup.tiny, [], setup.shared_recipe.sizes)


def _check_method(setup: Setup, study: str, name: str) -> None:
    """The main study also takes the names of baselines that are not training methods."""
    if study == "main" and name == comparison.CAG_VA:
        return
    if study == "main" and name in comparison.PARTIAL_FINE_TUNING:
        if not setup.pretrained:
            raise CraftError(f"{name} would keep random weights fixed. Give a pretrained --base, or leave it out.")
        return
    get_method(name)
