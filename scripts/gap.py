"""How much of the gap to new combinations does each method close? Prints a table row for each run.

python scripts/gap.py OUT
python scripts/gap.py OUT --rows pick-place-shuffled --methods craft-plus --seeds 0 --set bridge_weight=0

A seed chooses the training and the test scenes. What is already in OUT is not made again.
"""

import argparse
import os
from pathlib import Path

from lerobot_craft import collect, evaluate, train
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.sim.interface import get_benchmark

os.environ.setdefault("CRAFT_PLUGINS", str(Path(__file__).parents[1] / "examples"))

# For each row: its benchmark, and the scenes that are demonstrated.
ROWS = {f"pick-place{kind}": (f"pick-place{kind}", 300) for kind in ("", "-press", "-moving", "-shuffled", "-joints")}
ROWS |= {"50-demonstrations": ("pick-place", 50), "from-a-base": ("pick-place", 300)}
ROWS |= {"unshared-scenes": ("pick-place-shuffled", 300)}
ROLLOUTS = 240

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
parser.add_argument("--methods", nargs="+", default=["ft", "craft", "craft-plus"])
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
args = parser.parse_args()


def dataset(benchmark: str, scenes: int) -> Path:
    if not (folder := args.out / "data" / f"{benchmark}-{scenes}").exists():
        collect(benchmark, folder, scenes=scenes)
    return folder


for row in args.rows:
    benchmark, scenes = ROWS[row]
    settings = {}
    if row == "from-a-base":  # One that has seen all 16 pairings of four other colours.
        train(dataset("pick-place-other", 75), base := args.out / "base", method="ft")
        settings |= {"base": str(base), "learning_rate": 5e-4}
    if row == "unshared-scenes":  # One episode of each scene's four, as where nobody restores the table.
        settings |= {"skip": [episode for episode in range(4 * scenes) if episode % 4 != episode // 4 % 4]}
    settings |= dict(setting.split("=") for setting in args.set)
    for method in args.methods:
        for seed in args.seeds:
            run = args.out / row / "_".join([method, *args.set, str(seed)])
            if not (file := run / "gap.json").exists():
                train(dataset(benchmark, scenes), run, method=method, seed=seed, **settings)
                trials = ROLLOUTS // len(get_benchmark(benchmark).combinations)
                evaluate(run / "policy", benchmark, trials=trials, seeds=[seed]).write(file)
            result = Evaluation.read(file)
            cells = (row, run.name, result.demonstrated, result.undemonstrated, result.right_first_entity)
            print("|", " | ".join(map(str, cells)), "|", flush=True)
