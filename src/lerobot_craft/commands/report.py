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
    """One evaluated run, as the page shows it."""

    name: str
    about: str
    record: RunRecord
    history: History
    result: Evaluation
    videos: list[bytes]

    @property
    def headline(self) -> Rate:
        """The success on undemonstrated combinations, or on demonstrated ones if there are no others."""
        return self.result.undemonstrated if self.result.undemonstrated.trials else self.result.demonstrated


def write_report(runs: Sequence[str | Path], out: str | Path = defaults.REPORT_PAGE) -> Path:
    """Each of `runs` is a run folder, whose latest evaluation is shown, or one file from its `evaluations` folder."""
    if not runs:
        raise CraftError("Give at least one evaluated run.")
    files = [_evaluation_file(Path(run)).resolve() for run in runs]
    columns = list(map(_column, _names(files), files))
    _require_same_scenes([column.result for column in columns])
    curves = loss_curves({column.name: column.history for column in columns})
    return write_page(
        "report.html", Path(out), columns=columns, first=columns[0].result, outcomes=OUTCOMES, curves=curves
    )


def _run_of(evaluation_file: Path) -> Path:
    return evaluation_file.parent.parent


def _names(files: Sequence[Path]) -> list[str]:
    """The name of each run's folder. If two are the same, all get a number and their parent folder."""
    runs = [_run_of(file) for file in files]
    names = [run.name for run in runs]
    if len(set(names)) == len(names):
        return names
    return [f"{number}. {run.parent.name}/{run.name}" for number, run in enumerate(runs, start=1)]


def _require_same_scenes(results: Sequence[Evaluation]) -> None:
    protocols = [(result.benchmark, result.split, result.trials, result.seeds, result.reworded) for result in results]
    if any(protocol != protocols[0] for protocol in protocols):
        raise CraftError(
            "These runs were evaluated on different scenes (benchmark, split, trials, seeds, reworded): "
            f"{protocols}. Run `craft eval` on each with the same options."
        )


def _evaluation_file(run: Path) -> Path:
    """The latest evaluation of a run, or `run` itself if it is a file."""
    if run.is_file():
        return run
    if not (run / RUN_FILE).is_file():
        raise CraftError(f"There is no run at {run}. Give the folder that `craft train --out` wrote.")
    files = list((run / EVALUATIONS).glob("[!.]*.json"))
    if not files:
        raise CraftError(f"{run} has not been evaluated. Run `craft eval` on it first.")
    return max(files, key=lambda file: file.stat().st_mtime)


def _column(name: str, file: Path) -> _Column:
    result = Evaluation.read(file)
    videos = []
    for video in result.videos:
        path = file.with_name(Path(video.file).name)
        with reading(path):
            videos.append(path.read_bytes())
    record = RunRecord.read(_run_of(file) / RUN_FILE)
    history = History.read(_run_of(file) / HISTORY_FILE)
    return _Column(name, _METHODS.get(result.method, result.method), record, history, result, videos)
