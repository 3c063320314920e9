"""What a simulated dataset records about how it was made."""

from pathlib import Path

from lerobot_craft.support.documents import Document

ORIGIN_FILE = Path("meta/craft/origin.json")
TRUE_LABELS_FILE = Path("meta/craft/true_labels.json")
"""The demonstrator's own boundaries, for checking segmenters. Training never reads them unasked."""


class Origin(Document):
    benchmark: str
    scenes: int
    """The number of scenes for each task."""
    seed: int
    image_size: int
    """The width of a frame, in pixels."""
    meshes: str = "simple"
    demonstrator: str = "script"
    habits: list[str] = []
    """The human habits that the scripted demonstrator imitated."""
    fumbles: float
    mujoco: str
    renderer: int
    attempts: int
    successes: int
    datasets: list[str] = []
    """The subfolders that `collect` wrote, if the benchmark has a dataset for each task."""
