"""Does a backbone learn to follow instructions? Trains each method alike, and prints a row of its test rollouts.

craft collect pick-place --out data
python scripts/learning.py data runs --backbones pi0 pi05 groot smolvla --tiny
"""

import argparse
from itertools import product
from pathlib import Path

from lerobot_craft import evaluate, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("out", type=Path)
parser.add_argument("--benchmark", default="pick-place")
parser.add_argument("--backbones", nargs="+", default=["nano"])
parser.add_argument("--methods", nargs="+", default=["ft", "craft"])
parser.add_argument("--seeds", nargs="+", type=int, default=[0])
parser.add_argument("--steps", type=int, default=3000)
parser.add_argument("--trials", type=int, default=10)
parser.add_argument("--tiny", action="store_true")
parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
args = parser.parse_args()
settings = {"steps": args.steps} | dict(setting.split("=") for setting in args.set)

for backbone, method, seed in product(args.backbones, args.methods, args.seeds):
    run = args.out / "-".join([backbone, method, *args.set, str(seed)])
    train(args.dataset, run, backbone=backbone, tiny=args.tiny, method=method, seed=seed, **settings)
    result = evaluate(run, args.benchmark, trials=args.trials, seeds=[seed])
    cells = (backbone, method, seed, result.demonstrated, result.undemonstrated, result.right_first_entity)
    print("|", " | ".join(map(str, cells)), "|", flush=True)
