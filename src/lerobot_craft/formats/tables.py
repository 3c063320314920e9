"""What a study found, as stored: tables, figures and videos."""

from collections.abc import Sequence
from statistics import mean, stdev

from pydantic import BaseModel

from lerobot_craft.formats.results import Cell, Rate
from lerobot_craft.support.documents import Document


class Measure(Rate):
    """A rate over several evaluation seeds."""

    by_seed: list[float]

    @classmethod
    def over(cls, rates: Sequence[Rate]) -> "Measure":
        successes = sum(rate.successes for rate in rates)
        trials = sum(rate.trials for rate in rates)
        return cls(successes=successes, trials=trials, by_seed=[rate.share for rate in rates])

    def __str__(self) -> str:
        """As the paper gives them: the mean and standard deviation over seeds, in per cent."""
        spread = f" ± {100 * stdev(self.by_seed):.1f}" if len(self.by_seed) > 1 else ""
        return f"{100 * mean(self.by_seed):.1f}{spread}"


class Section(BaseModel):
    title: str
    text: str = ""
    header: list[str] = []
    """A column of the paper's figures has a name that starts with "Paper"."""
    rows: list[list[str | Measure]] = []
    heat_maps: dict[str, list[Cell]] = {}
    figures: dict[str, str] = {}
    """From a caption to an SVG file in the study's folder."""
    videos: dict[str, str] = {}


class Findings(Document):
    study: str
    title: str
    protocol: str
    sections: list[Section]
