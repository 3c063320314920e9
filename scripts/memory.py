"""Peak GPU memory of each preset, computed from the full-size models' shapes. `craft gpu-check` measures it.

Weights, gradients and Adam's two moments are counted exactly. Activations are estimated for gradient checkpointing:
each layer's fp32 input is kept, and one VLM layer, or one whole pass of the expert, is alive at a time.
"""

from itertools import product
from typing import NamedTuple

import torch
from accelerate import init_empty_weights

from lerobot_craft.commands.gpu_check import PRESET_GIB
from lerobot_policy_craft.backbones.seam import Backbone
from lerobot_policy_craft.speed.made_up import CAMERAS, made_up_batch, random_backbone
from lerobot_policy_craft.training.recipe import Recipe, make_recipe

TEXT_TOKENS = 48
FP32_BYTES = 4
BF16_BYTES = 2
GIB = 2**30
# What one layer holds for its backward pass, for each token.
MLP_TENSORS = 4
NARROW_TENSORS = 12
NARROW_BYTES = 3
"""On average, since some of those tensors are in fp32 and some in bf16."""


class Stack(NamedTuple):
    layers: int
    width: int
    mlp_width: int

    def layer_bytes(self, tokens: int) -> int:
        """What one layer holds for its backward pass."""
        return tokens * (MLP_TENSORS * BF16_BYTES * self.mlp_width + NARROW_TENSORS * NARROW_BYTES * self.width)

    def input_bytes(self, tokens: int) -> int:
        """The inputs of all the layers, which checkpointing keeps."""
        return FP32_BYTES * self.layers * tokens * self.width


class Shape(NamedTuple):
    vision: Stack
    language: Stack
    expert: Stack
    patches_per_image: int
    tokens_per_image: int
    reads_images_once: bool = False
    """Whether one pass of the language model over the images serves all their instructions."""


PI = Shape(Stack(27, 1152, 4304), Stack(18, 2048, 16384), Stack(18, 1024, 4096), 256, 256)
SHAPES = {
    "pi0": PI,
    "pi05": PI,
    "groot": Shape(Stack(24, 1024, 4096), Stack(16, 2048, 6144), Stack(32 + 12, 2048, 6144), 256, 66, True),
    "smolvla": Shape(Stack(12, 768, 3072), Stack(16, 960, 2560), Stack(16, 720, 2048), 1024, 64),
}


def weight_bytes(backbone: Backbone, recipe: Recipe, trained: int) -> int:
    """The weights, and for each trained one its gradient and any of Adam's moments that are on the GPU."""
    moments = 0 if recipe.adam_on_cpu else 2
    weights = sum(parameter.numel() * parameter.element_size() for parameter in backbone.parameters())
    return weights + (1 + moments) * FP32_BYTES * trained


def activation_bytes(backbone: Backbone, recipe: Recipe, shape: Shape) -> int:
    batch = made_up_batch(backbone, recipe, recipe.batch_size, torch.device("meta"))
    rows = len(batch.instructions)
    passes = rows + sum(map(len, batch.instructions))  # One for each state, and one for each instruction.
    image_passes = rows if shape.reads_images_once else passes
    mean_queries = (recipe.skill_queries + recipe.state_queries) // 2
    tokens = image_passes * CAMERAS * shape.tokens_per_image + passes * (TEXT_TOKENS + mean_queries)
    kept = shape.vision.input_bytes(rows * CAMERAS * shape.patches_per_image) + shape.language.input_bytes(tokens)

    vlm_layer = 2 * shape.language.layer_bytes(tokens)  # With its gradients.
    # The expert's largest pass is the skill loss's, with a positive and the negatives for each row.
    expert_tokens = (1 + recipe.negatives) * recipe.batch_size * (recipe.chunk_size + 1)
    expert_weights = BF16_BYTES * sum(parameter.numel() for parameter in backbone.expert_parameters())
    expert_pass = shape.expert.layers * shape.expert.layer_bytes(expert_tokens) + expert_weights
    return kept + max(vlm_layer, expert_pass)


print("| Backbone | Preset | Trained, billions | Weights and optimiser, GiB | Activations, GiB | Peak, GiB |")
for name, preset, method in product(SHAPES, PRESET_GIB, ("craft", "craft-plus")):
    recipe = make_recipe(name, tiny=False, preset=preset, settings={"method": method})
    with init_empty_weights():
        backbone = random_backbone(name, recipe, torch.device("cpu"))
    backbone.shrink_frozen_weights()
    trained = sum(parameter.numel() for parameter in backbone.parameters() if parameter.requires_grad)
    weights_gib = weight_bytes(backbone, recipe, trained) / GIB
    activations_gib = activation_bytes(backbone, recipe, SHAPES[name]) / GIB
    memory = f"{weights_gib:.1f} | {activations_gib:.1f} | {weights_gib + activations_gib:.1f}"
    print(f"| {name} | {preset}, {method} | {trained / 1e9:.2f} | {memory} |")
