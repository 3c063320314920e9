"""How much of the gap to new combinations does each method close? Prints a table row for each run.

python scripts/gap.py OUT
python scripts/gap.py OUT --rows so101 --methods craft-plus --seeds 0 --without return-to-rest
python scripts/gap.py OUT --rows pick-place-shuffled --methods craft-plus --seeds 0 --set bridge_weight=0

A seed chooses the training and the test scenes; the recordings are the same. What is in OUT is not made again.
"""

import argparse
import math
from pathlib import Path

from lerobot_craft import collect, evaluate, train
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.sim.interface import get_benchmark

SCENES = {
    "pick-place": 50,
    "pick-place-press": 300,
    "pick-place-shuffled": 300,
    "pick-place-obstacles": 50,
    "so101": 20,
}
ROLLOUTS = 240

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--rows", nargs="+", choices=SCENES, default=list(SCENES))
parser.add_argument("--methods", nargs="+", default=["ft", "craft", "craft-plus"])
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
parser.add_argument("--without", nargs="+", default=[], metavar="HABIT")
parser.add_argument("--reworded", action="store_true", help="Evaluate on wordings that no recording has.")
parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
args = parser.parse_args()


def measure(benchmark: str, data: Path, run: Path, method: str, seed: int) -> Evaluation:
    file = run / ("gap-reworded.json" if args.reworded else "gap.json")
    if not (run / "policy").exists():
        train(data, run, method=method, seed=seed, **dict(setting.split("=") for setting in args.set))
    if not file.exists():
        trials = math.ceil(ROLLOUTS / len(get_benchmark(benchmark).combinations))
        evaluate(run / "policy", benchmark, trials=trials, seeds=[seed], reworded=args.reworded).write(file)
    return Evaluation.read(file)


for benchmark in args.rows:
    row = "-without-".join([benchmark, *args.without])
    data = args.out / "data" / row
    if not data.exists():
        collect(benchmark, data, scenes=SCENES[benchmark], without=args.without)
    for method in args.methods:
        for seed in args.seeds:
            run = args.out / row / "_".join([method, *args.set, str(seed)])
            result = measure(benchmark, data, run, method, seed)
            cells = [row, run.name, result.demonstrated, result.undemonstrated, result.right_first_entity]
            if result.collisions:
                cells += [result.collisions.demonstrated, result.collisions.undemonstrated]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
