"""Table 2 and D.4: CRAFT with terms left out, and with other numbers of queries."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lerobot_craft.formats.tables import Section
from lerobot_craft.report.figures import curves
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.folder import RunSpec
from lerobot_policy_craft.studies.rates import RATE_HEADERS, Rates
from lerobot_policy_craft.studies.runner import StudyRunner

_BENCHMARK = "pick-place"


class _Sweep(NamedTuple):
    title: str
    quarters: Sequence[tuple[int, int]]
    """The numbers of skill and state queries, in quarters of the backbone's usual total. The paper's total is 64."""
    papers_finding: str


_SWEEPS = (
    _Sweep("Count", [(1, 1), (2, 2), (4, 4)], "The paper finds the middle count best on undemonstrated combinations."),
    _Sweep("Allocation", [(1, 3), (2, 2), (3, 1)], "The paper finds the first far worse, and the other two alike."),
)


def objectives(runner: StudyRunner) -> list[Section]:
    results = runner.train_and_test([_run_with_terms(runner, terms) for terms in paper.TABLE_2])
    section = Section(
        title=_BENCHMARK,
        text="Every row has the queries and the flow-matching loss. The paper's columns are demonstrated / "
        "undemonstrated.",
        header=["Added terms", *RATE_HEADERS, *paper.header(paper.TABLE_2_MODELS)],
    )
    for (terms, published), by_seed in zip(paper.TABLE_2.items(), results, strict=True):
        papers_cells = [paper.pair(*figures) for figures in published]
        section.rows.append([", ".join(terms) or "none", *Rates.over(by_seed), *papers_cells])
    return [section]


def _run_with_terms(runner: StudyRunner, terms: Collection[str]) -> RunSpec:
    """CRAFT with these terms alone added to the flow-matching loss."""
    always_has_queries = not backbone_class(runner.setup.backbone).has_original_interface
    if not terms and always_has_queries:
        return runner.run_spec(_BENCHMARK, "ft")  # It is the same run, and other studies need it too.
    switched_off = {f"{term}_weight": 0 for term in get_method("craft").terms if term not in terms}
    return runner.run_spec(_BENCHMARK, "craft", **switched_off)


def queries(runner: StudyRunner) -> list[Section]:
    """The paper's two sweeps, scaled to the backbone's usual number of queries."""
    recipe = runner.setup.recipe(_BENCHMARK, {})
    quarter = max((recipe.skill_queries + recipe.state_queries) // 4, 1)
    methods = runner.methods or [recipe.method]
    counts = {sweep.title: [(skill * quarter, state * quarter) for skill, state in sweep.quarters] for sweep in _SWEEPS}

    runs = {}
    for method in methods:
        for sweep in _SWEEPS:
            for skill, state in counts[sweep.title]:
                run = runner.run_spec(_BENCHMARK, method, skill_queries=skill, state_queries=state)
                runs[method, (skill, state)] = run
    results = runner.train_and_test(list(runs.values()))
    rates = {key: Rates.over(by_seed) for key, by_seed in zip(runs, results, strict=True)}

    sections = []
    for sweep in _SWEEPS:
        by_method = {method: [rates[method, count] for count in counts[sweep.title]] for method in methods}
        labels = [f"{skill} / {state}" for skill, state in counts[sweep.title]]
        sections.append(_sweep_section(runner, sweep, labels, by_method))
    return sections


def _sweep_section(
    runner: StudyRunner, sweep: _Sweep, labels: Sequence[str], by_method: Mapping[str, Sequence[Rates]]
) -> Section:
    """`by_method` has each method's rates at each of the `labels`."""
    section = Section(
        title=sweep.title,
        text=f"{sweep.papers_finding} Its text gives no figures.",
        header=["Method", "Skill / state", *RATE_HEADERS],
    )
    lines = {}
    for method, points in by_method.items():
        for label, rates in zip(labels, points, strict=True):
            section.rows.append([method, label, *rates])
        lines[f"{method}, demonstrated"] = [rates.demonstrated.share for rates in points]
        lines[f"{method}, undemonstrated"] = [rates.undemonstrated.share for rates in points]
    svg = curves(labels, lines, "Skill / state queries")
    section.figures["Ours"] = runner.folder.save_figure(f"queries-{sweep.title.lower()}", svg)
    return section
