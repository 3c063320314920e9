"""What a policy predicts in a recorded frame, under its own instruction and under others."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.data.dataset import STATE
from lerobot_craft.data.video import read_frames
from lerobot_craft.report.figures import Fan
from lerobot_policy_craft.evaluation.probe_frames import ProbeFrame
from lerobot_policy_craft.runtime.actor import Actor

_SAMPLES_FOR_A_DISTANCE = 4
SAMPLES_FOR_A_FIGURE = 30
_MOST_OPERATIONS_DRAWN = 4
_MOST_OTHER_ENTITIES_DRAWN = 5
_POSITION_GAP = 0.3  # Actions are positions if they are within this many standard deviations of the state.
_NUMBER_OF_SEEDS = 2**32


class Distances(NamedTuple):
    """How far other chunks are from the one that the policy predicts under the recorded instruction.

    Each is a root mean square, in standard deviations of the recorded actions.
    """

    current: float
    """The instruction names another entity for the current operation."""
    future: float
    """It names another entity for a later operation. NaN if there is no such instruction."""
    blank: float
    """There is no instruction."""
    noise: float
    """The instruction is the same, and the sampling noise is another."""
    error: float
    """The other chunk is the recorded one."""


class Predictor:
    """Runs a policy on the frames of one corpus."""

    def __init__(self, actor: Actor, corpus: Corpus, seed: int) -> None:
        self._actor = actor
        self._corpus = corpus
        self._seed = seed
        self._cameras = actor.cameras_in(corpus.dataset)
        spread = corpus.action.std(axis=0)
        self._scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        """(action,) turns the dataset's units into standard deviations. It is 0 where an action never varies."""
        self._actions_are_positions = self._actions_follow_the_state()

    def _actions_follow_the_state(self) -> bool:
        corpus = self._corpus
        if corpus.state.shape != corpus.action.shape:
            return False
        gaps = np.abs(corpus.state - corpus.action).mean(axis=0) * self._scale
        return bool(np.median(gaps) < _POSITION_GAP)

    def inputs(self, frame: ProbeFrame, copies: int) -> dict[str, np.ndarray]:
        """A batch for `Actor` that holds this frame `copies` times."""
        request = [(frame.recording.episode, [frame.index])]
        observation = {camera: next(read_frames(self._corpus.dataset, camera, request)) for camera in self._cameras}
        observation[STATE] = frame.recording.state[frame.index]
        return {key: np.stack([value] * copies) for key, value in observation.items()}

    def _chunks(self, frame: ProbeFrame, texts: Sequence[str], samples: int) -> np.ndarray:
        """(text, sample, step, action) in standard deviations, up to the operation's end. Texts share their noise."""
        episode = frame.recording.episode.index
        seeds = [hash((self._seed, episode, frame.index, sample)) % _NUMBER_OF_SEEDS for sample in range(samples)]
        inputs = self.inputs(frame, samples)
        chunks = []
        for text in texts:
            self._actor.reset()
            chunks.append(self._actor.chunks(inputs, [text] * samples, seeds))
        return np.stack(chunks)[:, :, : frame.frames_left] * self._scale

    def _recorded_chunk(self, frame: ProbeFrame, steps: int) -> np.ndarray:
        """(step, action) in standard deviations."""
        timeline = self._corpus.timeline
        windows, _ = timeline.chunks([frame.stretch.episode[frame.index]], steps)
        return timeline.actions[windows[0]] * self._scale

    def distances(self, frame: ProbeFrame, rng: Random) -> Distances:
        """`rng` picks one counterfactual of each kind."""
        changing, preserving = frame.counterfactuals
        texts = {"own": frame.stretch.instruction.text, "current": rng.choice(list(changing.values())), "blank": ""}
        if preserving:
            texts["future"] = rng.choice(preserving)
        chunks = dict(zip(texts, self._chunks(frame, list(texts.values()), _SAMPLES_FOR_A_DISTANCE), strict=True))
        own = chunks["own"]

        def distance_to(other: np.ndarray) -> float:
            return float(np.sqrt(np.mean((own - other) ** 2)))

        return Distances(
            current=distance_to(chunks["current"]),
            future=distance_to(chunks["future"]) if preserving else np.nan,
            blank=distance_to(chunks["blank"]),
            noise=distance_to(np.roll(own, 1, axis=0)),  # Each sample against the one before it.
            error=distance_to(self._recorded_chunk(frame, steps=own.shape[1])),
        )

    def sampled_paths(self, frames: Sequence[ProbeFrame]) -> list[Fan]:
        """The panels of the figure in the paper's D.2: one for each operation, in its frame with the most work left."""
        earliest = {}
        for frame in sorted(frames, key=lambda frame: frame.frames_left):
            earliest[frame.stretch.skill.operation] = frame
        operations = sorted(earliest)[:_MOST_OPERATIONS_DRAWN]
        return [self._panel(earliest[operation]) for operation in operations]

    def _panel(self, frame: ProbeFrame) -> Fan:
        skill = frame.stretch.skill
        others = list(frame.counterfactuals.changing.items())[:_MOST_OTHER_ENTITIES_DRAWN]
        text_by_entity = {skill.entity: frame.stretch.instruction.text} | dict(others)
        chunks = self._chunks(frame, list(text_by_entity.values()), SAMPLES_FOR_A_FIGURE)
        if self._actions_are_positions:
            offsets = chunks - frame.recording.state[frame.index] * self._scale
        else:
            offsets = chunks.cumsum(axis=2)
        paths = np.insert(offsets, 0, values=0, axis=2)  # Every path starts at the origin.
        title = f"{' '.join(skill)}: episode {frame.recording.episode.index}, frame {frame.index}"
        return Fan(title, dict(zip(text_by_entity, paths, strict=True)))
