"""`craft gpu-check`: every check and timing that needs a GPU, on random weights and made-up frames.

It needs no network, and imports neither `datasets` nor `av`.
"""

from collections.abc import Sequence
from random import Random
from statistics import median
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.corpus.timeline import Timeline
from lerobot_craft.errors import CraftError
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.parse import parse
from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.pretrained import Pretrained
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.backbones.seam import Backbone, Observation, Spec
from lerobot_policy_craft.method.draw import Draw
from lerobot_policy_craft.method.extension import Additions, FrameSource, Outlook, Targets
from lerobot_policy_craft.method.interface import PAPER_TERMS
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.method.sampler import Sampler
from lerobot_policy_craft.speed.race import Work, seconds
from lerobot_policy_craft.training.batches import Batches
from lerobot_policy_craft.training.optimiser import Optimiser
from lerobot_policy_craft.training.recipe import Recipe

BACKBONES = ("pi0", "pi05", "groot", "smolvla")
PRESET_GIB = {"24gb": 22.5, "80gb": 78.0}
"""What such a card leaves free once CUDA has started."""
TEXTS = [f"pick the object {n} and place it on the target {n}" for n in range(4)]
_CAMERAS, _STATE, _ACTION, _FRAMES = 2, 8, 7, 100


def build(name: str, recipe: Recipe, tiny: bool, device: torch.device) -> Backbone:
    adapter = backbone_class(name)
    if not issubclass(adapter, Pretrained):
        raise CraftError(f"{name} needs no GPU. Choose from: {', '.join(BACKBONES)}.")
    source = adapter.random_source(TEXTS, tiny)
    queries = (recipe.skill_queries, recipe.state_queries)
    with device:
        backbone = adapter(
            Spec(_CAMERAS, _STATE, _ACTION, recipe.chunk_size, *queries, source.architecture), source.tokenizer
        )
        backbone.adapt(recipe.adapt)
    return backbone


def sampler(recipe: Recipe) -> Sampler:
    """Made-up recordings with the skills of the paper's Pick-Place."""
    instructions, half = list(map(parse, TEXTS)), _FRAMES // 2
    spans = [range(half), range(half, _FRAMES)]
    stretches = [
        Stretch(span, span, range(_FRAMES), instruction, step)
        for instruction in instructions * 4
        for step, span in enumerate(spans)
    ]
    return Sampler(
        stretches, Coverage(instruction.skills for instruction in instructions), get_method(recipe.method), recipe
    )


class _Noise:
    def __getitem__(self, numbers: Sequence[int]) -> list[Tensor]:
        return [torch.randint(256, (len(numbers), 224, 224, 3), dtype=torch.uint8) for _ in range(_CAMERAS)]


class _Lessons:
    """As much as a method beyond the paper's can add to a batch, so that its memory and time are counted."""

    def __init__(self, recipe: Recipe) -> None:
        self._chunk = recipe.chunk_size
        self._terms = [term for term in recipe.weights if term not in PAPER_TERMS]

    def outlook(self) -> Outlook:
        return Outlook(set(self._terms))

    def add(self, draw: Draw, pixels: Sequence[Tensor], frames: FrameSource, rng: Random) -> Additions:
        additions = Additions()
        texts = [row.instructions[0] for row in draw.rows if row.stretch.step]
        for term in self._terms if texts else ():
            states = torch.randn(len(texts), _STATE).numpy()
            sources = additions.add_rows(draw, frames[range(len(texts))], states, texts)
            actions = torch.randn(len(texts), self._chunk, _ACTION).numpy()
            additions.targets[term] = Targets(sources, actions, np.ones(actions.shape[:2], bool))
        return additions


def check(name: str, recipe: Recipe, tiny: bool, accelerator: Accelerator) -> dict[str, Any]:
    device, cuda = accelerator.device, accelerator.device.type == "cuda"
    torch.manual_seed(0)
    backbone = build(name, recipe, tiny, device).to(device).train()
    optimiser = Optimiser(backbone, recipe, accelerator, hardware.fastest_precision(device))
    timeline = Timeline.as_recorded(torch.randn(_FRAMES, _ACTION).numpy(), [range(_FRAMES)])
    states = torch.randn(_FRAMES, _STATE).numpy()
    batches = Batches(_Noise(), states, timeline, lambda _, values: torch.from_numpy(values), backbone, device)
    draws = [sampler(recipe).draw(Random(n)) for n in range(recipe.batches_per_step)]
    step = [(batches.assemble(draw, Random(n), _Lessons(recipe)), n) for n, draw in enumerate(draws)]
    if cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    step_s = _seconds(lambda: optimiser.update(recipe.steps // 2, step), repeats=2)  # It stops on a NaN.
    peak_gib = torch.cuda.max_memory_allocated() / 2**30 if cuda else None

    batch = step[0][0]
    one = Observation([images[:1] for images in batch.observation.images], batch.observation.state[:1])
    backbone.eval()
    with torch.no_grad(), optimiser.fast_arithmetic():
        chunk_s = _seconds(lambda: sample(backbone, one, TEXTS[:1], batch.noise[:1]), repeats=5)
        (state, skill), (other_state, other_skill) = (backbone.encode(one, [[text]]) for text in TEXTS[:2])
        alone = sample(backbone, one, TEXTS[:1], batch.noise[:1])
        both = Observation([images[:2] for images in batch.observation.images], batch.observation.state[:2])
        padded = sample(backbone, both, [TEXTS[0], f"{TEXTS[1]} {TEXTS[2]}"], batch.noise[:2])[:1]
    checks = {
        "the instruction leaks into the state": all(torch.equal(state[key], other_state[key]) for key in state),
        "the skill ignores the instruction": not all(torch.equal(skill[key], other_skill[key]) for key in skill),
        "padding changes the actions": bool((alone - padded).norm() <= 0.1 * alone.norm()),
    }
    return {
        "samples": recipe.batch_size * recipe.batches_per_step,
        "step_s": step_s,
        "chunk_s": chunk_s,
        "peak_gib": peak_gib,
        "failures": [fault for fault, passed in checks.items() if not passed],
    }


def _seconds(work: Work, repeats: int) -> float:
    """The median, after one run to warm up."""
    seconds(work)
    return median(seconds(work) for _ in range(repeats))
