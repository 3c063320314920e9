"""What a simulated dataset records about how it was made."""

from pathlib import Path

from lerobot_craft.support.documents import Document

ORIGIN_FILE = Path("meta/craft/origin.json")
TRUE_LABELS_FILE = Path("meta/craft/true_labels.json")
"""The demonstrator's own boundaries, for checking segmenters. Training never reads them unasked."""


class Origin(Document):
    benchmark: str
    scenes: int
    """For each task."""
    seed: int
    image_size: int
    """The width."""
    meshes: str = "simple"
    demonstrator: str = "script"
    habits: list[str] = []
    """Those of a person that the script had."""
    fumbles: float
    mujoco: str
    renderer: int
    attempts: int
    successes: int
    datasets: list[str] = []
    """In what `collect` returns for a benchmark with a dataset for each task: their folders, inside the one given."""
