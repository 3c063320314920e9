"""Times whole commands, as a user runs them, on a small dataset and on one ten times its size.

python scripts/commands.py OUT
"""

import os
import subprocess
import sys
import time
from pathlib import Path

SCENES = (30, 300)
SCENES_PER_TRIAL = 30
COMMANDS = [
    "collect pick-place --scenes {scenes} --out {out}/data",
    "audit {out}/data",
    "segment {out}/data --out {out}/labels.json",
    "train {out}/data --out {out}/run --dry-run",
    "train {out}/data --out {out}/run --steps {scenes}",
    "probe {out}/run {out}/data",
    "eval {out}/run --trials {trials}",
    "report {out}/run --out {out}/report.html",
    "--help",
]


def measure(command: str, scenes: int, out: Path) -> str:
    """The command's time and peak memory, as a cell of the table."""
    words = [word.format(scenes=scenes, trials=scenes // SCENES_PER_TRIAL, out=out) for word in command.split()]
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "lerobot_craft", *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        return "failed"
    peak_mb = usage.ru_maxrss / 1000
    return f"{time.monotonic() - began:.1f} s, {peak_mb:.0f} MB"


out = Path(sys.argv[1])
os.environ["CRAFT_CACHE"] = str(out / "cache")
for command in COMMANDS:
    cells = [measure(command, scenes, out / str(scenes)) for scenes in SCENES]
    print("|", " | ".join([command, *cells]), "|", flush=True)
