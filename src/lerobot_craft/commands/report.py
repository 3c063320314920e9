"""`craft report`: evaluated runs side by side in one self-contained page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lerobot_craft import defaults
from lerobot_craft.data.dataset import reading
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.results import OUTCOMES, Evaluation, Rate
from lerobot_craft.formats.runs import EVALUATIONS, HISTORY_FILE, RUN_FILE, History, RunRecord
from lerobot_craft.report.figures import loss_curves
from lerobot_craft.report.html import write_page

_METHODS = {"ft": "Plain fine-tuning", "craft": "CRAFT, as in the paper", "craft-plus": "CRAFT with bridges and blends"}


@dataclass(frozen=True)
class _Column:
    name: str
    about: str
    record: RunRecord
    history: History
    result: Evaluation
    videos: list[bytes]

    @property
    def headline(self) -> Rate:
        return self.result.undemonstrated if self.result.undemonstrated.trials else self.result.demonstrated


def write_report(runs: Sequence[str | Path], out: str | Path = defaults.REPORT_PAGE) -> Path:
    """Each of `runs` is a run folder, whose latest evaluation is shown, or one file from its `evaluations` folder."""
    if not runs:
        raise CraftError("Give at least one evaluated run.")
    files = [_latest(Path(run)).resolve() for run in runs]
    names = [file.parents[1].name for file in files]
    if len(set(names)) < len(names):
        names = [
            f"{number}. {file.parents[2].name}/{file.parents[1].name}" for number, file in enumerate(files, start=1)
        ]
    columns = list(map(_column, names, files))
    protocols = [
        (c.result.benchmark, c.result.split, c.result.trials, c.result.seeds, c.result.reworded) for c in columns
    ]
    if any(protocol != protocols[0] for protocol in protocols):
        raise CraftError(
            "These runs were evaluated on different scenes (benchmark, split, trials, seeds, reworded): "
            f"{protocols}. Run `craft eval` on each with the same options."
        )
    curves = loss_curves({column.name: column.history for column in columns})
    return write_page(
        "report.html", Path(out), columns=columns, first=columns[0].result, outcomes=OUTCOMES, curves=curves
    )


def _latest(run: Path) -> Path:
    if run.is_file():
        return run
    if not (run / RUN_FILE).is_file():
        raise CraftError(f"There is no run at {run}. Give the folder that `craft train --out` wrote.")
    if not (files := list((run / EVALUATIONS).glob("[!.]*.json"))):
        raise CraftError(f"{run} has not been evaluated. Run `craft eval` on it first.")
    return max(files, key=lambda file: file.stat().st_mtime)


def _column(name: str, file: Path) -> _Column:
    run, result, videos = file.parents[1], Evaluation.read(file), []
    for video in result.videos:
        with reading(path := file.with_name(Path(video.file).name)):
            videos.append(path.read_bytes())
    record, history = RunRecord.read(run / RUN_FILE), History.read(run / HISTORY_FILE)
    return _Column(name, _METHODS.get(result.method, result.method), record, history, result, videos)
