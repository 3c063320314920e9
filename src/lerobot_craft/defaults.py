"""The default of each option, for both the command line and the public functions.

`craft --help` reads this module, so it imports nothing. Training's own defaults are the fields of `Recipe`.
"""

SEED = 0
BENCHMARK = "pick-place"
BACKBONE = "nano"

DEMO_FOLDER = "craft-demo"
LABELS_FILE = "labels.json"
PREVIEW_PAGE = "preview.html"
REPORT_PAGE = "report.html"

DEMO_TRIALS = 15
"""Test scenes for each combination."""

TELEOP_SCENES = 50
TELEOP_IMAGE_SIZE = 256

REVIEW_PORT = 0
"""Any free port."""
OPEN_BROWSER = True

SELECT = "held-out"
"""How training chooses the checkpoint to keep."""

PROBE_FRAMES = 15
"""For each skill."""

EVAL_TRIALS = 50
"""Scenes for each combination and seed."""
EVAL_SEEDS = (0,)
EVAL_SPLIT = "test"

ROBOT_TRIALS = 5
"""For each combination and policy."""
ROBOT_TRIAL_S = 60

GUIDANCE_STRENGTH = 2.0

BENCH_SIZES = ("small", "large")
BENCH_REPEATS = 3
