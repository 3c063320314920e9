"""SmolVLA on the real weights of SmolVLM2-256M, cut down to what a processor can train.

Prints the losses and the probe's figures for a short and a longer run. It downloads the model (1 GB).

    python scripts/real_smolvlm.py data runs
"""

import argparse
from pathlib import Path

from lerobot_craft import probe, train
from lerobot_craft.formats.runs import HISTORY_FILE, History

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("out", type=Path)
parser.add_argument("--steps", nargs="+", type=int, default=[2, 500])
args = parser.parse_args()

SIZE = {"image_size": 64, "cameras": ["image"], "vlm_layers": 4, "skill_queries": 2, "state_queries": 2}
SIZE |= {"chunk_size": 5, "executed_steps": 5, "batch_size": 16, "samples_per_skill": 2}
# Four layers pass on 1% of the instruction at first. With `frozen` or `lora` the skill loss stayed at chance.
TUNING = {"adapt": "language", "learning_rate": 2e-3, "skill_weight": 0.3, "ramp": 0.02, "final_learning_rate": 0.1}
TUNING |= {"checkpoints": 1}
for steps in args.steps:
    run = args.out / f"smolvlm-{steps}"
    base = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    train(args.dataset, run, backbone="smolvla", base=base, steps=steps, select="last", **SIZE, **TUNING)
    losses = History.read(run / HISTORY_FILE).losses[-10:]
    means = {
        term: sum(entry[term] for entry in losses) / len(losses) for term in ("flow", "skill", "change", "preserve")
    }
    result = probe(run, args.dataset, frames=3)
    moved = {op: [row.current for row in result.skills if row.skill.operation == op] for op in result.operations}
    print(steps, "steps:", *(f"{term} {value:.2f}" for term, value in means.items()), sep="  ")
    for operation, score in result.operations.items():
        print(f"  {operation}: score {score:.2f}, current entity {sum(moved[operation]) / len(moved[operation]):.2f}")
