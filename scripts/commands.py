"""Times whole commands, as a user runs them, on a small dataset and on one ten times its size.

python scripts/commands.py OUT
"""

import os
import subprocess
import sys
import time
from pathlib import Path

out = Path(sys.argv[1])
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
os.environ["CRAFT_CACHE"] = str(out / "cache")

for command in COMMANDS:
    cells = []
    for scenes in (30, 300):
        words = [word.format(scenes=scenes, trials=scenes // 30, out=out / str(scenes)) for word in command.split()]
        began, quiet = time.monotonic(), subprocess.DEVNULL
        process = subprocess.Popen([sys.executable, "-m", "lerobot_craft", *words], stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(process.pid, 0)
        cells.append("failed" if status else f"{time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1000:.0f} MB")
    print("|", " | ".join([command, *cells]), "|", flush=True)
