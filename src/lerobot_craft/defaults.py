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

DEMO_PICK_PLACE_SCENES = 50
"""The paper's number. Other benchmarks get what `craft collect` records."""
DEMO_PICK_PLACE_STEPS = 1500
"""Enough for that benchmark. The others get as many as `craft train` takes."""
DEMO_TRIALS = 15
"""Test scenes for each combination."""

SCENES = 300
SO101_SCENES = 20
TELEOP_SCENES = 50
IMAGE_SIZE = 64
SO101_IMAGE_SIZE = 96
TELEOP_IMAGE_SIZE = 256
FUMBLES = 0.1
"""The share of scripted episodes with a missed grasp."""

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

STUDY_TRIALS = 50
"""Test scenes for each combination and seed."""
STUDY_SEEDS = (0, 1, 2)

BENCH_SIZES = ("small", "large")
BENCH_REPEATS = 3
