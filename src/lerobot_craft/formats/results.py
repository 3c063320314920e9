"""The results of evaluations and probes, as stored and as printed with `--json`."""

from collections import Counter
from collections.abc import Iterable
from statistics import NormalDist
from typing import Literal

from pydantic import BaseModel, computed_field

from lerobot_craft.skills.instruction import Skill
from lerobot_craft.support.documents import Document

Outcome = Literal["instructed", "shares_object", "shares_target", "other", "none"]
OUTCOMES: dict[Outcome, str] = {
    "instructed": "Did as told",
    "shares_object": "Demonstrated task with the named object",
    "shares_target": "Demonstrated task with the named target",
    "other": "Some other task",
    "none": "Finished nothing",
}
LISTENING_SCORE = 0.5
"""A policy whose probe score is at least this follows the words."""


class Problem(BaseModel):
    """Something wrong with a dataset, or with one of its episodes."""

    episode: int | None = None
    message: str


class Rate(BaseModel):
    successes: int
    trials: int

    @classmethod
    def of(cls, results: Iterable[bool]) -> "Rate":
        counts = Counter(results)
        return cls(successes=counts[True], trials=counts.total())

    @property
    def share(self) -> float:
        return self.successes / max(self.trials, 1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        z = NormalDist().inv_cdf(0.975)
        failures = self.trials - self.successes
        centre = self.successes + z**2 / 2
        radius = z * (self.successes * failures / max(self.trials, 1) + z**2 / 4) ** 0.5
        scale = self.trials + z**2
        return max(0.0, (centre - radius) / scale), min(1.0, (centre + radius) / scale)

    def __str__(self) -> str:
        if not self.trials:
            return "no trials"
        low, high = self.interval
        return f"{self.share:.0%} ({self.successes}/{self.trials}; {low:.0%} to {high:.0%})"


class Cell(Rate):
    """The success rate of one combination."""

    entities: tuple[str, ...]
    instruction: str
    demonstrated: bool


class Video(BaseModel):
    instruction: str
    demonstrated: bool
    outcome: Outcome
    achieved: tuple[str, ...] | None
    file: str
    """The name of a file in the same folder as the result file."""


class Collisions(BaseModel):
    """Rollouts in which the arm, or an object in its hand, touched an obstacle. They are counted as `successes`."""

    demonstrated: Rate
    undemonstrated: Rate


class Evaluation(Document):
    demonstrated: Rate
    undemonstrated: Rate
    right_first_entity: Rate
    """Undemonstrated rollouts in which the first object lifted was the one named. With none, it counts all rollouts."""
    outcomes: dict[Outcome, int]
    """What those same rollouts did (paper, A.2)."""
    collisions: Collisions | None = None
    """None where the benchmark has no obstacle."""
    reworded: bool = False
    wordings: dict[str, Rate] = {}
    """If reworded, the success under each wording, over all combinations."""
    combinations: list[Cell]
    videos: list[Video] = []
    benchmark: str
    operations: list[str]
    split: str
    trials: int
    seeds: list[int]
    max_steps: int
    image_size: int
    meshes: str = "simple"
    mujoco: str
    renderer: int
    method: str


class ProbeRow(BaseModel):
    """Distances between action chunks, in units of that between two draws of sampling noise."""

    skill: Skill
    frames: int
    score: float
    current: float
    future: float | None
    blank: float
    error: float


class Probe(Document):
    score: float
    """From 0 to 1: the score of the operation in which the policy listens least."""
    operations: dict[str, float]
    skills: list[ProbeRow]
    held_out: bool
    episodes_note: str
    page: str = ""

    @property
    def listens(self) -> bool:
        return self.score >= LISTENING_SCORE

    @property
    def verdict(self) -> str:
        if self.listens:
            return "The words steer every operation."
        weakest = min(self.operations, key=lambda operation: self.operations[operation])
        return f"The words do little to steer {weakest!r}."
