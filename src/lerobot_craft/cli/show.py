"""Results for a person at a terminal. Markup is off and control characters are escaped, so text stays text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    from lerobot_craft.commands.audit import Audit
    from lerobot_craft.data.origin import Origin
    from lerobot_craft.formats.results import Evaluation, Probe
    from lerobot_craft.formats.tables import Findings
    from lerobot_craft.skills.labels import Labels

_MOST_ROWS = 40
_MOST_GRID_COLUMNS = 8
_console = Console(markup=False, highlight=False, emoji=False)


def _plain(value: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _line(text: str) -> None:
    _console.print(_plain(text), soft_wrap=True)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table, rows = Table(*(Column(_plain(name), overflow="fold") for name in header), box=box.SIMPLE_HEAD), list(rows)
    for row in rows[:_MOST_ROWS]:
        table.add_row(*map(_plain, row))
    _console.print(table)
    if len(rows) > _MOST_ROWS:
        _line(f"... and {len(rows) - _MOST_ROWS} more; --json lists them.")


def _grid(corner: str, cells: Mapping[tuple[str, ...], str]) -> None:
    """First entities down, the rest across."""
    firsts, rests = dict.fromkeys(key[0] for key in cells), dict.fromkeys(key[1:] for key in cells)
    if len(rests) > _MOST_GRID_COLUMNS:
        _table([corner, ""], ((" → ".join(key), text) for key, text in cells.items()))
        return
    rows = ([first, *(cells.get((first, *rest), "") for rest in rests)] for first in firsts)
    _table([corner, *(", ".join(rest) for rest in rests)], rows)


def comparison(results: Mapping[str, Evaluation]) -> None:
    rows = ((name, r.demonstrated, r.undemonstrated, r.right_first_entity) for name, r in results.items())
    _table(["", "Demonstrated", "Undemonstrated", "Named object first"], rows)
    _line("In brackets: successes/trials, and the 95% interval.")


def evaluation(result: Evaluation) -> None:
    from lerobot_craft.formats.results import OUTCOMES

    comparison({result.method: result})
    cells = {cell.entities: f"{cell.share:.0%}{' *' * cell.demonstrated}" for cell in result.combinations}
    _grid("* demonstrated", cells)
    _table(["What it did", "Rollouts"], ((OUTCOMES[outcome], count) for outcome, count in result.outcomes.items()))


def collection(origin: Origin, out: Path) -> None:
    _line(f"{origin.successes} of {origin.attempts} demonstrations succeeded, and are in {out}.")


def labels(found: Labels, out: Path) -> None:
    doubtful = [(episode.episode, episode.note) for episode in found.episodes if episode.needs_review]
    _line(
        f"{len(found.episodes) - len(doubtful)} of {len(found.episodes)} episodes are settled. The labels are in {out}."
    )
    if doubtful:
        _table(["Episode", "Why it needs `craft review`"], doubtful)


def trained(plan: Mapping[str, Any], dry_run: bool) -> None:
    _line("The checks passed. Nothing was loaded or written." if dry_run else f"The policy is in {plan['policy']}")


def preview(summary: Mapping[str, Any]) -> None:
    _table(["Operation", "Counterfactuals with a bridge"], ((op, f"{s:.0%}") for op, s in summary["bridged"].items()))
    for warning in summary["warnings"]:
        _line(warning)
    _line(f"The page is {summary['page']}")


def audit(result: Audit) -> None:
    from lerobot_craft.skills.instruction import describe

    rows = (
        (repr(i.text), i.episodes, describe(i.skills) if i.skills else f"unsure: {i.doubt}")
        for i in result.instructions
    )
    _table(["Instruction", "Episodes", "Skills"], rows)
    for alias, name in result.look_alikes.items():
        _line(f"Taken to be one thing: {alias!r} and {name!r}.")
    grids: dict[str, dict[tuple[str, ...], str]] = {}
    for task, text in [
        *((c.skills, str(c.episodes)) for c in result.demonstrated),
        *((t, "new") for t in result.undemonstrated),
    ]:
        grids.setdefault(" → ".join(op for op, _ in task), {})[tuple(entity for _, entity in task)] = text
    for corner, cells in grids.items():
        _grid(corner, cells)
    _line("A number counts demonstrations; `new` is a combination that training can unlock.")
    if result.scarce_skills:
        _table(
            ["Skill with too few executions", "Has"],
            ((describe((s.skill,)), s.executions) for s in result.scarce_skills),
        )
    if result.to_record:
        _table(["To unlock the rest, record", "Times"], ((describe(c.skills), c.episodes) for c in result.to_record))
    if result.problems:
        _table(["Episode", "Problem"], (("" if p.episode is None else p.episode, p.message) for p in result.problems))
    if result.skip:
        _line(f"To train without the damaged episodes, add --skip {','.join(map(str, result.skip))}")
    _line(result.verdict)


def probe(result: Probe) -> None:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    header = ["Skill", "Frames", "Score", "Current entity", "Future entity", "Blank"]
    rows = ([" ".join(r.skill), r.frames, *map(number, (r.score, r.current, r.future, r.blank))] for r in result.skills)
    _table(header, rows)
    _line("The last three columns: how far that change moves the actions, where 1 is as far as sampling noise does.")
    _line(f"Score {result.score:.2f} of 1, on {result.episodes_note}. {result.verdict}")
    if result.page:
        _line(f"The picture is in {result.page}")


def gpu_checks(rows: Sequence[Mapping[str, Any]]) -> None:
    def cells(row: Mapping[str, Any]) -> list[str]:
        figures = [f"{row[key]:.3g}" if row.get(key) else "" for key in ("samples", "step_s", "chunk_s", "peak_gib")]
        return [row["backbone"], row["preset"], *figures, "; ".join(row["failures"]) or "passed"]

    _table(["Backbone", "Preset", "Samples", "Step, s", "Chunk, s", "Peak, GiB", "Checks"], map(cells, rows))
    _line(rows[0]["hardware"])


def findings(found: Findings | None) -> None:
    """The paper's columns are left to the report, where there is room."""
    for section in (section for section in found.sections if section.rows) if found else ():
        ours = [not name.startswith("Paper") for name in section.header]
        _line(section.title)
        _table(list(compress(section.header, ours)), (list(compress(row, ours)) for row in section.rows))


def bench(rows: Sequence[Mapping[str, Any]]) -> None:
    def pair(row: Mapping[str, Any], key: str, unit: float) -> str:
        values = [row[f"{side}_{key}"] for side in ("ours", "baseline")]
        return "" if None in values else " / ".join(f"{value / unit:.3g}" for value in values)

    def cells(row: Mapping[str, Any]) -> list[str]:
        speedup = "{:.3g} ({:.3g} to {:.3g})".format(row["speedup"], *row["speedup_range"])
        return [
            row["name"],
            row["size"],
            speedup,
            pair(row, "s", 1),
            pair(row, "flops", 1e9),
            pair(row, "peak_bytes", 1e6),
        ]

    _table(["Name", "Size", "Speed-up", "Seconds", "GFLOP", "Peak, MB"], map(cells, rows))
    _line(f"Pairs are ours / the baseline, which --json describes. {rows[0]['hardware'] if rows else ''}")
