"""How well does the probe's score predict rollouts? Probes and rolls out every run given.

python scripts/probe_validity.py data runs/*
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from scipy.stats import spearmanr

from lerobot_craft import evaluate, probe
from lerobot_craft.formats.results import Evaluation
from lerobot_craft.formats.runs import EVALUATIONS

FRAMES_PER_SKILL = 8


class Row(NamedTuple):
    score: float
    pick_score: float
    undemonstrated_success: float
    named_cube_first: float


def rollouts_of(run: Path, trials: int) -> Evaluation:
    """A stored evaluation of the run, or else a new one."""
    stored = sorted((run / EVALUATIONS).glob("pick-place_test_*.json"))
    return Evaluation.read(stored[-1]) if stored else evaluate(run, trials=trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--trials", type=int, default=5, help="for a run that has not been evaluated yet")
    args = parser.parse_args()

    rows = []
    for run in args.runs:
        rollouts = rollouts_of(run, args.trials)
        probed = probe(run, args.dataset, frames=FRAMES_PER_SKILL)
        row = Row(
            score=probed.score,
            pick_score=probed.operations["pick"],
            undemonstrated_success=rollouts.undemonstrated.share,
            named_cube_first=rollouts.right_first_entity.share,
        )
        rows.append(row)
        figures = " | ".join(f"{value:.2f}" for value in row)
        print(f"| {run} | {figures} | {rollouts.undemonstrated.trials} |", flush=True)

    overall = spearmanr([row.score for row in rows], [row.undemonstrated_success for row in rows])
    picking = spearmanr([row.pick_score for row in rows], [row.named_cube_first for row in rows])
    print(f"Score against undemonstrated success: Spearman {overall.statistic:.2f}")
    print(f"Score for picking against lifting the named cube first: Spearman {picking.statistic:.2f}")


if __name__ == "__main__":
    main()
