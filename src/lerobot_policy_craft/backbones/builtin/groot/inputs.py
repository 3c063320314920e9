"""How GR00T's VLM takes its input: the order of an image's pixels, and the positions and mask of a sequence."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lerobot_policy_craft.backbones.seam import Spec

_OPENING_GROUP = 0
_STATE_GROUP = 1
_FIRST_TURN_GROUP = 2


def qwen_patches(images: Tensor, vision_config: Any) -> Tensor:
    """From (image, 3, size, size) to (image * patch, values), as Qwen's image processor lays them out.

    Qwen reads video, so a still image is repeated as several frames. Patches that merge into one token are adjacent.
    """
    size = vision_config.patch_size
    merge = vision_config.spatial_merge_size
    squares = images.unfold(2, size, size).unfold(3, size, size)  # (image, channel, row, column, size, size)
    pixels = squares.movedim(1, 3).flatten(4)  # (image, row, column, channel, pixel)
    patches = pixels.tile(vision_config.temporal_patch_size).flatten(3)  # (image, row, column, channel * frame * pixel)
    # The rows and the columns are each split into the token's, and the patch's within that token.
    split = patches.unflatten(2, (-1, merge)).unflatten(1, (-1, merge))
    return split.transpose(2, 3).flatten(0, 4)


def sequence_layout(
    spec: Spec, opening_positions: Tensor, text_start: int, words: int, turns: int
) -> tuple[Tensor, Tensor]:
    """The positions (3, token) of a sequence, and a (token, token) mask that is True where a row may attend.

    The sequence is the opening with its images, the state queries, and then `turns` turns. A turn is an instruction
    padded to `words` tokens, and its skill queries. This is the mask of the paper's figure B.1, for two turns:

                           opening   state queries   text 1   skill queries 1   text 2   skill queries 2
        opening            causal
        state queries      all       all
        text 1             all                       causal
        skill queries 1    all                       all      all
        text 2             all                                                  causal
        skill queries 2    all                                                  all      all

    `opening_positions` is (3, opening), as Qwen gives each token a time, a row and a column. Every text starts at the
    position `text_start`. The queries have fixed positions, after the longest text allowed.
    """
    device = opening_positions.device
    opening = opening_positions.shape[1]
    first_state_query = spec.architecture["text_limit"]
    first_skill_query = first_state_query + spec.state_queries
    state_offsets = list(range(first_state_query, first_skill_query))
    turn_offsets = [*range(words), *range(first_skill_query, first_skill_query + spec.skill_queries)]
    offsets = torch.tensor(state_offsets + turn_offsets * turns, device=device)
    positions = torch.cat([opening_positions, (text_start + offsets).expand(len(opening_positions), -1)], dim=1)

    groups = [_OPENING_GROUP] * opening + [_STATE_GROUP] * spec.state_queries
    for turn in range(turns):
        groups += [_FIRST_TURN_GROUP + turn] * len(turn_offsets)
    group = torch.tensor(groups, device=device)
    in_reach = (group == _OPENING_GROUP) | (group == group[:, None])

    order = torch.arange(len(group), device=device)
    causal = order <= order[:, None]
    is_query = functional.pad(offsets >= first_state_query, (opening, 0))
    return positions, in_reach & (causal | is_query[:, None])
