"""How well does the probe's score predict rollouts? Probes and rolls out every run given.

python scripts/probe_validity.py data runs/*
"""

import argparse
from pathlib import Path

from scipy.stats import spearmanr

from lerobot_craft import evaluate, probe
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.formats.runs import EVALUATIONS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("runs", nargs="+", type=Path)
parser.add_argument("--trials", type=int, default=5, help="for a run that has not been evaluated yet")
args = parser.parse_args()

rows = []
for run in args.runs:
    stored = sorted((run / EVALUATIONS).glob("pick-place_test_*.json"))
    rollouts = Evaluation.read(stored[-1]) if stored else evaluate(run, trials=args.trials)
    result = probe(run, args.dataset, frames=8)
    rows.append(
        (result.score, result.operations["pick"], rollouts.undemonstrated.share, rollouts.right_first_entity.share)
    )
    print(
        f"| {run} |",
        " | ".join(f"{value:.2f}" for value in rows[-1]),
        f"| {rollouts.undemonstrated.trials} |",
        flush=True,
    )
score, pick, success, right_first = zip(*rows, strict=True)
print(f"Score against undemonstrated success: Spearman {spearmanr(score, success).statistic:.2f}")
print(f"Score for picking against lifting the named cube first: Spearman {spearmanr(pick, right_first).statistic:.2f}")
