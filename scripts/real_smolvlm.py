"""SmolVLA on the real weights of SmolVLM2-256M, cut down to what a CPU can train.

Prints the losses and the probe's figures for a short and a longer run. It downloads the model (1 GB).

    python scripts/real_smolvlm.py data runs
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from lerobot_craft import probe, train
from lerobot_craft.formats.runs import HISTORY_FILE, History

BASE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SETTINGS: dict[str, Any] = {
    "image_size": 64,
    "cameras": ["image"],
    "vlm_layers": 4,
    "skill_queries": 2,
    "state_queries": 2,
    "chunk_size": 5,
    "executed_steps": 5,
    "batch_size": 16,
    "samples_per_skill": 2,
    # Four layers pass on 1% of the instruction at first. With `frozen` or `lora` the skill loss stays at chance.
    "adapt": "language",
    "learning_rate": 2e-3,
    "skill_weight": 0.3,
    "ramp": 0.02,
    "final_learning_rate": 0.1,
    "checkpoints": 1,
}
AVERAGED_ENTRIES = 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("out", type=Path)
parser.add_argument("--steps", nargs="+", type=int, default=[2, 500])
args = parser.parse_args()

for steps in args.steps:
    run = args.out / f"smolvlm-{steps}"
    train(args.dataset, run, backbone="smolvla", base=BASE, steps=steps, select="last", **SETTINGS)
    last_entries = History.read(run / HISTORY_FILE).losses[-AVERAGED_ENTRIES:]
    means = {term: fmean(entry[term] for entry in last_entries) for term in ("flow", "skill", "change", "preserve")}
    result = probe(run, args.dataset, frames=3)
    print(steps, "steps:", *(f"{term} {mean:.2f}" for term, mean in means.items()), sep="  ")
    for operation, score in result.operations.items():
        current = fmean(row.current for row in result.skills if row.skill.operation == operation)
        print(f"  {operation}: score {score:.2f}, current entity {current:.2f}")
