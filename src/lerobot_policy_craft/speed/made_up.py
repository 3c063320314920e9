"""Random models and made-up batches, with the real token counts and the proportions of the paper's Pick-Place."""

import string
from itertools import product

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.builtin.groot.sources import SPECIAL_TOKENS
from lerobot_policy_craft.backbones.pretrained import Pretrained
from lerobot_policy_craft.backbones.seam import Backbone, Observation, Spec
from lerobot_policy_craft.backbones.words import PAD
from lerobot_policy_craft.method.batch import Batch, Lesson
from lerobot_policy_craft.method.interface import PAPER_TERMS
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.speed.cuts import UNCUT, Cut, cut_architecture
from lerobot_policy_craft.training.recipe import Recipe

CAMERAS = 2
STATE_DIM = 8
ACTION_DIM = 7
_CAMERA_PX = 256
_COLOURS = ("red", "green", "blue", "yellow")
TEXTS = [f"pick the {cube} cube and place it on the {plate} plate" for cube, plate in product(_COLOURS, _COLOURS)]
_TEXT_STRIDE = len(_COLOURS) + 1
"""From one row's instruction to the next row's, so that both colours differ."""

# Which of a row's instructions is which. The first is the demonstrated one.
_CHANGED = 1
_PRESERVED = 2


def random_backbone(
    name: str, recipe: Recipe, device: torch.device, *, tiny: bool = False, cut: Cut = UNCUT
) -> Backbone:
    """A model with seeded random weights, adapted as `recipe` says. A built-in one needs no download."""
    backbone_type = backbone_class(name)
    if issubclass(backbone_type, Pretrained) and not tiny:
        source = backbone_type.random_source(TEXTS, tiny=False).resized(recipe.sizes)
        tokenizer = _realistic_tokenizer()
    else:
        source = backbone_type.source(None, tiny, TEXTS, recipe.sizes)
        tokenizer = source.tokenizer
    spec = Spec(
        cameras=CAMERAS,
        state_dim=STATE_DIM,
        action_dim=ACTION_DIM,
        chunk_size=recipe.chunk_size,
        skill_queries=recipe.skill_queries,
        state_queries=recipe.state_queries,
        architecture=cut_architecture(name, source.architecture, cut),
    )
    torch.manual_seed(0)
    with device:
        backbone = backbone_type(spec, tokenizer)
        backbone.adapt(recipe.adapt)
    # LeRobot makes some parts on the CPU, whatever the default device is.
    return backbone if device.type == "cpu" else backbone.to(device)


def made_up_batch(backbone: Backbone, recipe: Recipe, count: int, device: torch.device) -> Batch:
    """`count` random demonstrated rows, with as many examples of each of the recipe's terms as Pick-Place gives.

    Each row has a positive, negatives and a counterfactual that changes its skill. A counterfactual that preserves the
    skill must change another operation, so in a task of two it exists for only half the rows, unless the method also
    rewrites the past. A term beyond the paper's adds a row for every second demonstrated one.
    """
    rows = range(count)
    preserved_rows = rows if get_method(recipe.method).rewrites_past else rows[::2]
    instructions = [_texts(row, last=_PRESERVED if row in preserved_rows else _CHANGED) for row in rows]
    comparison_length = 2 + recipe.negatives  # With the anchor and its positive.
    comparisons = [_rows_from(row, comparison_length, count) for row in rows]
    changing = [(row, _CHANGED, (row + 1) % count) for row in rows]
    preserving = [(row, _PRESERVED, row) for row in preserved_rows]

    chunk_size = backbone.spec.chunk_size
    image_size = backbone.resize(torch.zeros(1, 3, _CAMERA_PX, _CAMERA_PX)).shape[-2:]
    with device:
        lessons = []
        for term in recipe.weights:
            new_rows = range(len(instructions), len(instructions) + count // 2)
            if term not in PAPER_TERMS and new_rows:
                instructions += [_texts(row, last=0) for row in new_rows]
                lessons.append(_lesson(term, new_rows, chunk_size))
        total = len(instructions)
        # The channels come last in memory, as they do in decoded frames.
        images = [torch.rand(total, *image_size, 3).permute(0, 3, 1, 2) for _ in range(CAMERAS)]
        every_step = torch.ones(count, chunk_size, dtype=torch.bool)
        return Batch(
            observation=Observation(images, _normalised(total, STATE_DIM)),
            instructions=instructions,
            actions=_normalised(count, chunk_size, ACTION_DIM),
            valid=every_step,
            within=every_step,
            noise=torch.randn(total, chunk_size, backbone.action_width),
            time=backbone.flow_time(torch.rand(total)),
            comparisons=comparisons if "skill" in recipe.weights else (),
            changing=changing if "change" in recipe.weights else (),
            preserving=preserving if "preserve" in recipe.weights else (),
            lessons=lessons,
        )


def _texts(row: int, last: int) -> list[str]:
    """A row's instructions, up to the one whose number is `last`."""
    return [TEXTS[(_TEXT_STRIDE * row + number) % len(TEXTS)] for number in range(last + 1)]


def _rows_from(first: int, length: int, count: int) -> list[int]:
    """Consecutive rows, which wrap around in a batch of `count`."""
    return [(first + offset) % count for offset in range(length)]


def _lesson(term: str, rows: range, chunk_size: int) -> Lesson:
    every_step = torch.ones(len(rows), chunk_size, dtype=torch.bool)
    return Lesson(term, [(row, 0) for row in rows], _normalised(len(rows), chunk_size, ACTION_DIM), every_step)


def _normalised(*shape: int) -> torch.Tensor:
    """Uniform in [-1, 1)."""
    return torch.rand(shape) * 2 - 1


def _realistic_tokenizer() -> Tokenizer:
    """Counts about as the real ones do: a token for each word, mark and digit, and for the space before a number.

    Of the words, it tells only the colours apart.
    """
    any_word = "<word>"
    vocabulary = [PAD, any_word, *SPECIAL_TOKENS, *string.digits, *(f" {colour}" for colour in _COLOURS)]
    ids = {token: number for number, token in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=any_word))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?[A-Za-z]+|[\s\S]"), "isolated")
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return tokenizer
