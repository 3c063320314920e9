"""The checks and timings of `craft gpu-check`, on random weights and made-up batches.

It needs no network, and imports neither `datasets` nor `av`.
"""

from statistics import median
from typing import Any

import torch
from accelerate import Accelerator

from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.backbones.seam import Backbone, Observation, Representation
from lerobot_policy_craft.method.batch import Batch
from lerobot_policy_craft.speed.made_up import TEXTS, made_up_batch, random_backbone
from lerobot_policy_craft.speed.race import Work, seconds
from lerobot_policy_craft.training.optimiser import Optimiser
from lerobot_policy_craft.training.recipe import Recipe

_TIMED_STEPS = 2
_TIMED_CHUNKS = 5
_PADDING_TOLERANCE = 0.1
"""As a share of the chunk's norm. In bf16, a batch of another shape is rounded differently."""


def check(name: str, recipe: Recipe, tiny: bool, accelerator: Accelerator) -> dict[str, Any]:
    """The figures and `failures` of one row of the report. A step that is not finite raises an error."""
    device = accelerator.device
    on_gpu = device.type == "cuda"
    backbone = random_backbone(name, recipe, device, tiny=tiny).train()
    optimiser = Optimiser(backbone, recipe, accelerator, hardware.fastest_precision(device))
    batches = [made_up_batch(backbone, recipe, recipe.batch_size, device) for _ in range(recipe.batches_per_step)]
    seeded_batches = [(batch, seed) for seed, batch in enumerate(batches)]
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    step_after_the_ramp = recipe.steps // 2
    step_s = _median_seconds(lambda: optimiser.update(step_after_the_ramp, seeded_batches), _TIMED_STEPS)
    peak_gib = torch.cuda.max_memory_allocated() / 2**30 if on_gpu else None

    backbone.eval()
    with torch.no_grad(), optimiser.fast_arithmetic():
        chunk_s = _median_seconds(lambda: _chunks(backbone, batches[0], [TEXTS[0]]), _TIMED_CHUNKS)
        failures = _failures(backbone, batches[0])
    return {
        "samples": recipe.batch_size * recipe.batches_per_step,
        "step_s": step_s,
        "chunk_s": chunk_s,
        "peak_gib": peak_gib,
        "failures": failures,
    }


def _failures(backbone: Backbone, batch: Batch) -> list[str]:
    """Those of the method's assumptions that do not hold on this device, in this precision."""
    observation = _first_observations(batch, 1)
    state, skill = backbone.encode(observation, [[TEXTS[0]]])
    other_state, other_skill = backbone.encode(observation, [[TEXTS[1]]])
    (alone,) = _chunks(backbone, batch, [TEXTS[0]])
    longer_text = f"{TEXTS[1]} {TEXTS[2]}"
    padded, _ = _chunks(backbone, batch, [TEXTS[0], longer_text])
    passed = {
        "the instruction leaks into the state": _equal(state, other_state),
        "the skill ignores the instruction": not _equal(skill, other_skill),
        "padding changes the actions": bool((alone - padded).norm() <= _PADDING_TOLERANCE * alone.norm()),
    }
    return [failure for failure in passed if not passed[failure]]


def _chunks(backbone: Backbone, batch: Batch, texts: list[str]) -> torch.Tensor:
    """(text, chunk, action_dim): the batch's first rows, each under one of `texts`."""
    return sample(backbone, _first_observations(batch, len(texts)), texts, batch.noise[: len(texts)])


def _first_observations(batch: Batch, count: int) -> Observation:
    return Observation([images[:count] for images in batch.observation.images], batch.observation.state[:count])


def _equal(first: Representation, second: Representation) -> bool:
    return all(torch.equal(first[key], second[key]) for key in first)


def _median_seconds(work: Work, repeats: int) -> float:
    seconds(work)  # To warm up.
    return median(seconds(work) for _ in range(repeats))
