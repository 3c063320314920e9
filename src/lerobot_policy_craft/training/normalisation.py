"""From the dataset's units to the model's."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch
from lerobot.processor import NormalizerProcessorStep, PolicyProcessorPipeline, TransitionKey, create_transition
from torch import Tensor

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import ACTION, STATE
from lerobot_policy_craft.relative import RelativeActions

_MOST_FITTED = 20_000

type Normaliser = Callable[[str, np.ndarray], Tensor]
"""From STATE or ACTION, and values in the dataset's units, to what the model reads."""


def normaliser_of(preprocessor: PolicyProcessorPipeline) -> Normaliser:
    """The step that the deployed policy uses, so that the two cannot disagree.

    It is copied, because it moves its statistics to the device of each input, and batches are made on the CPU.
    """
    step = deepcopy(next(step for step in preprocessor.steps if isinstance(step, NormalizerProcessorStep)))

    def normalise(key: str, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(values)
        if key == ACTION:
            return step(create_transition(action=tensor))[TransitionKey.ACTION]
        return step(create_transition(observation={STATE: tensor}))[TransitionKey.OBSERVATION][STATE]

    return normalise


def fit_relative_actions(
    corpus: Corpus, stretches: Sequence[Stretch], chunk_size: int, normalise: Normaliser
) -> dict[str, list] | None:
    """As a policy's configuration stores them, or None if no action is a position of the arm."""
    frames = np.concatenate([stretch.frames for stretch in stretches])
    sample = frames[:: len(frames) // _MOST_FITTED + 1]
    window, _ = corpus.timeline.chunks(sample, chunk_size)
    state = normalise(STATE, corpus.state[sample])
    relative = RelativeActions.fit(state, normalise(ACTION, corpus.timeline.actions[window]), corpus.grippers[ACTION])
    return relative.to_json() if relative else None
