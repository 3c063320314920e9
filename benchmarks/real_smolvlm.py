"""SmolVLA on the real weights of SmolVLM2-256M, cut down to what a processor can train.

Prints the losses and the probe's figures for a short and a longer run. It downloads the model (1 GB).

    python benchmarks/real_smolvlm.py data runs
"""

import argparse
from pathlib import Path

from lerobot_craft import probe, train
from lerobot_craft.runs import HISTORY_FILE, History

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("out", type=Path)
parser.add_argument("--steps", nargs="+", type=int, default=[1, 400])
args = parser.parse_args()

SIZE = {
    "image_size": 64,
    "vlm_layers": 4,
    "skill_queries": 4,
    "state_queries": 4,
    "chunk_size": 10,
    "executed_steps": 5,
}
# With the VLM frozen, so few layers pass on too little of the instruction, and the skill loss stays at chance.
TUNING = {"batch_size": 16, "samples_per_skill": 2, "learning_rate": 1e-3, "adapt": "lora", "skill_weight": 0.3}
TUNING |= {"cameras": ["image"], "checkpoints": 2, "final_learning_rate": 0.2}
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
