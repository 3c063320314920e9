"""Each command's result, for a person at a terminal. The modules that define results load late, for `craft --help`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lerobot_craft.cli.terminal import print_grid, print_line, print_table

if TYPE_CHECKING:
    from lerobot_craft.commands.audit import Audit
    from lerobot_craft.data.origin import Origin
    from lerobot_craft.formats.results import Evaluation, Probe
    from lerobot_craft.formats.tables import Findings
    from lerobot_craft.skills.labels import Labels

_GIGA = 1e9
_MEGA = 1e6


def collection(origin: Origin, out: Path) -> None:
    print_line(f"{origin.successes} of {origin.attempts} demonstrations succeeded, and are in {out}.")
    if origin.datasets:
        print_line("Each task has a dataset of its own:")
        for name in origin.datasets:
            print_line(f"  {out / name}")


def audit(result: Audit) -> None:
    _audited_instructions(result)
    _audited_combinations(result)
    _skills_to_record(result)
    _audited_episodes(result)
    print_line(result.verdict)


def _audited_instructions(result: Audit) -> None:
    from lerobot_craft.skills.instruction import describe

    rows = []
    for entry in result.instructions:
        skills = describe(entry.skills) if entry.skills else f"unsure: {entry.doubt}"
        rows.append((repr(entry.text), entry.episodes, skills))
    print_table(["Instruction", "Episodes", "Skills"], rows)
    for alias, name in result.look_alikes.items():
        print_line(f"Taken to be one thing: {alias!r} and {name!r}.")


def _audited_combinations(result: Audit) -> None:
    """One grid for each sequence of operations."""
    cells = [(count.skills, str(count.episodes)) for count in result.demonstrated]
    cells += [(task, "new") for task in result.undemonstrated]
    grids: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for task, text in cells:
        operations = " → ".join(skill.operation for skill in task)
        entities = tuple(skill.entity for skill in task)
        grids[operations][entities] = text
    for operations, grid in grids.items():
        print_grid(operations, grid)
    print_line("A number counts demonstrations; `new` is a combination that training can unlock.")


def _skills_to_record(result: Audit) -> None:
    from lerobot_craft.skills.instruction import describe

    if result.scarce_skills:
        scarce = [(describe((row.skill,)), row.executions) for row in result.scarce_skills]
        print_table(["Skill with too few executions", "Has"], scarce)
    if result.to_record:
        wanted = [(describe(count.skills), count.episodes) for count in result.to_record]
        print_table(["To unlock the rest, record", "Times"], wanted)


def _audited_episodes(result: Audit) -> None:
    if result.problems:
        rows = [("" if problem.episode is None else problem.episode, problem.message) for problem in result.problems]
        print_table(["Episode", "Problem"], rows)
    if result.skip:
        episodes = ",".join(map(str, result.skip))
        print_line(f"To train without the damaged episodes, add --skip {episodes}")


def labels(result: Labels, out: Path) -> None:
    doubtful = [(episode.episode, episode.note) for episode in result.episodes if episode.needs_review]
    total = len(result.episodes)
    print_line(f"{total - len(doubtful)} of {total} episodes are settled. The labels are in {out}.")
    if doubtful:
        print_table(["Episode", "Why it needs `craft review`"], doubtful)


def preview(summary: Mapping[str, Any]) -> None:
    rows = [(operation, f"{share:.0%}") for operation, share in summary["bridged"].items()]
    print_table(["Operation", "Counterfactuals with a bridge"], rows)
    for warning in summary["warnings"]:
        print_line(warning)
    print_line(f"The page is {summary['page']}")


def training(plan: Mapping[str, Any], dry_run: bool) -> None:
    if dry_run:
        print_line("The checks passed. Nothing was loaded or written.")
    else:
        print_line(f"The policy is in {plan['policy']}")


def probe(result: Probe) -> None:
    rows = []
    for row in result.skills:
        figures = (row.score, row.current, row.future, row.blank)
        texts = ["" if figure is None else f"{figure:.2f}" for figure in figures]
        rows.append([" ".join(row.skill), row.frames, *texts])
    print_table(["Skill", "Frames", "Score", "Current entity", "Future entity", "Blank"], rows)
    print_line(
        "The last three columns: how far that change moves the actions, where 1 is as far as sampling noise does."
    )
    print_line(f"Score {result.score:.2f} of 1, on {result.episodes_note}. {result.verdict}")
    if result.page:
        print_line(f"The picture is in {result.page}")


def comparison(results: Mapping[str, Evaluation]) -> None:
    rows = [
        (name, result.demonstrated, result.undemonstrated, result.right_first_entity)
        for name, result in results.items()
    ]
    print_table(["", "Demonstrated", "Undemonstrated", "Named object first"], rows)
    print_line("In brackets: successes/trials, and the 95% interval.")


def evaluation(result: Evaluation) -> None:
    from lerobot_craft.formats.results import OUTCOMES

    comparison({result.method: result})
    cells = {}
    for cell in result.combinations:
        mark = " *" if cell.demonstrated else ""
        cells[cell.entities] = f"{cell.share:.0%}{mark}"
    print_grid("* demonstrated", cells)
    outcomes = [(OUTCOMES[outcome], count) for outcome, count in result.outcomes.items()]
    print_table(["What it did", "Rollouts"], outcomes)
    if result.collisions is not None:
        collisions = [
            ("Demonstrated", result.collisions.demonstrated),
            ("Undemonstrated", result.collisions.undemonstrated),
        ]
        print_table(["Combinations", "Rollouts that touched an obstacle"], collisions)
    if result.wordings:
        print_table(["Wording", "Success"], result.wordings.items())


def findings(result: Findings) -> None:
    """The paper's columns are left to the report, where there is room."""
    for section in result.sections:
        if not section.rows:
            continue
        is_ours = [not name.startswith("Paper") for name in section.header]
        header = list(compress(section.header, is_ours))
        rows = [list(compress(row, is_ours)) for row in section.rows]
        print_line(section.title)
        print_table(header, rows)


def gpu_checks(rows: Sequence[Mapping[str, Any]]) -> None:
    header = ["Backbone", "Preset", "Samples", "Step, s", "Chunk, s", "Peak, GiB", "Checks"]
    print_table(header, map(_gpu_check_cells, rows))
    print_line(rows[0]["hardware"])


def _gpu_check_cells(row: Mapping[str, Any]) -> list[str]:
    figures = [f"{row[key]:.3g}" if row.get(key) else "" for key in ("samples", "step_s", "chunk_s", "peak_gib")]
    verdict = "; ".join(row["failures"]) or "passed"
    return [row["backbone"], row["preset"], *figures, verdict]


def bench(rows: Sequence[Mapping[str, Any]]) -> None:
    print_table(["Name", "Size", "Speed-up", "Seconds", "GFLOP", "Peak, MB"], map(_bench_cells, rows))
    hardware = rows[0]["hardware"] if rows else ""
    print_line(f"Pairs are ours / the baseline, which --json describes. {hardware}")


def _bench_cells(row: Mapping[str, Any]) -> list[str]:
    lowest, highest = row["speedup_range"]
    return [
        row["name"],
        row["size"],
        f"{row['speedup']:.3g} ({lowest:.3g} to {highest:.3g})",
        _ours_and_baseline(row, "s", unit=1),
        _ours_and_baseline(row, "flops", unit=_GIGA),
        _ours_and_baseline(row, "peak_bytes", unit=_MEGA),
    ]


def _ours_and_baseline(row: Mapping[str, Any], key: str, unit: float) -> str:
    ours = row[f"ours_{key}"]
    baseline = row[f"baseline_{key}"]
    if ours is None or baseline is None:
        return ""
    return f"{ours / unit:.3g} / {baseline / unit:.3g}"
