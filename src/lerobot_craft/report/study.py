"""The page of `craft reproduce` and of `craft trials`."""

from collections.abc import Sequence
from pathlib import Path

from lerobot_craft.formats.tables import Findings
from lerobot_craft.report.html import write_page


def write_findings(studies: Sequence[Findings], folder: Path) -> Path:
    names = [name for study in studies for s in study.sections for name in (*s.figures.values(), *s.videos.values())]
    files = {name: (folder / name).read_bytes() for name in names}
    return write_page("study.html", folder / "report.html", studies=studies, files=files)
