"""Peak GPU memory of each preset, computed from the full-size models' shapes. `craft gpu-check` measures it.

Weights, gradients and Adam's two moments are counted exactly. Activations are estimated for gradient checkpointing:
each layer's fp32 input is kept, and one VLM layer, or one whole pass of the expert, is alive at a time.
"""

from itertools import product
from random import Random

import torch
from accelerate import init_empty_weights

from lerobot_policy_craft.speed.gpu_checks import BACKBONES, PRESET_GIB, build, sampler
from lerobot_policy_craft.training.recipe import make_recipe

CAMERAS, TEXT_TOKENS = 2, 48
# For the vision tower, the language model and the expert: layers, width, feed-forward width. Then patches and
# language-model tokens for each image.
SHAPES = {
    "pi0": ((27, 1152, 4304), (18, 2048, 16384), (18, 1024, 4096), 256, 256),
    "pi05": ((27, 1152, 4304), (18, 2048, 16384), (18, 1024, 4096), 256, 256),
    "groot": ((24, 1024, 4096), (16, 2048, 6144), (32 + 12, 2048, 6144), 256, 66),
    "smolvla": ((12, 768, 3072), (16, 960, 2560), (16, 720, 2048), 1024, 64),
}


def alive(tokens: int, width: int, inner: int) -> int:
    """Bytes that one layer holds for its backward pass: four bf16 feed-forward tensors, and a dozen narrow ones."""
    return tokens * (4 * 2 * inner + 12 * 3 * width)


print("| Backbone | Preset | Trained, billions | Weights and optimiser, GiB | Activations, GiB | Peak, GiB |")
for name in BACKBONES:
    for preset, method in product(PRESET_GIB, ("craft", "craft-plus")):
        recipe = make_recipe(name, False, preset, {"method": method})
        with init_empty_weights():
            backbone = build(name, recipe, False, torch.device("cpu"))
        backbone.shrink_frozen_weights()
        trained = sum(p.numel() for p in backbone.parameters() if p.requires_grad)
        state = (4 if recipe.adam_on_cpu else 12) * trained + sum(
            p.numel() * p.element_size() for p in backbone.parameters()
        )

        draw = max((sampler(recipe).draw(Random(seed)) for seed in range(9)), key=lambda draw: len(draw.rows))
        rows, queries = len(draw.rows), recipe.skill_queries + recipe.state_queries
        texts = sum(len(row.instructions) for row in draw.rows)
        vision, language, expert, patches, tokens = SHAPES[name]
        image_passes = rows if name == "groot" else rows + texts
        read = image_passes * CAMERAS * tokens + (rows + texts) * (TEXT_TOKENS + queries // 2)
        kept = 4 * (vision[0] * rows * CAMERAS * patches * vision[1] + language[0] * read * language[1])
        expert_pass = expert[0] * alive(
            (1 + recipe.negatives) * recipe.batch_size * (recipe.chunk_size + 1), *expert[1:]
        )
        expert_pass += 2 * sum(p.numel() for p in backbone.expert_parameters())  # Its weights again, in bf16.
        activations = kept + max(2 * alive(read, *language[1:]), expert_pass)
        figures = (trained / 1e9, state / 2**30, activations / 2**30, (state + activations) / 2**30)
        print(
            f"| {name} | {preset}, {method} | {figures[0]:.2f} |",
            " | ".join(f"{figure:.1f}" for figure in figures[1:]),
            "|",
        )
