"""The page of `craft reproduce` and of `craft trials`."""

from collections.abc import Sequence
from pathlib import Path

from lerobot_craft.formats.tables import Findings
from lerobot_craft.report.html import write_page


def write_findings(studies: Sequence[Findings], folder: Path) -> Path:
    """Write `report.html` in `folder`, with the figures and videos of that folder inside it."""
    files = {}
    for study in studies:
        for section in study.sections:
            for name in (*section.figures.values(), *section.videos.values()):
                files[name] = (folder / name).read_bytes()
    return write_page("study.html", folder / "report.html", studies=studies, files=files)
