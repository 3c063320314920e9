"""Recorded frames in which an instruction could be another, and what a policy predicts in them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import STATE, Recording
from lerobot_craft.data.video import read_frames
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import History
from lerobot_craft.report.figures import Fan
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.runtime.actor import Actor

_DRAWS = 4
_FAN_DRAWS = 30
_MOST_SKILLS = 40


@dataclass(frozen=True)
class Moment:
    recording: Recording
    stretch: Stretch
    frame: int
    """Counted from the episode's start."""
    left: int
    """Frames until its operation ends."""
    current: dict[str, str]
    """For each other entity that the current operation could take, the instruction that names it."""
    future: list[str]


def unseen(corpus: Corpus, history: History | None) -> list[Recording]:
    """The recordings that a run did not train on, or all if there are none such."""
    trained = set(history.trained_on) if history else set()
    return [recording for recording in corpus.recordings if recording.digest not in trained] or corpus.recordings


def choose_moments(
    corpus: Corpus, recordings: Sequence[Recording], frames: int, rng: Random, share: float = 0.5
) -> list[Moment]:
    """`frames` for each skill, from the first `share` of an execution: later, there is no choice left to make."""
    found: dict[Skill, list] = defaultdict(list)
    for recording in recordings:
        stretches = corpus.stretches[recording.episode.index]
        for stretch in stretches:
            if (step := stretch.step) is None:
                continue
            instruction, coverage = stretch.instruction, corpus.coverage
            swaps = {
                e: coverage.swapped(instruction.skills, step, e) for e in coverage.choices(instruction.skills, step)
            }
            current = {
                entity: instruction.reworded(task)
                for entity, task in swaps.items()
                if task and entity != stretch.skill.entity and instruction.mentions.get(stretch.skill.entity)
                if all(skill.entity != stretch.skill.entity for skill in instruction.skills[:step])
            }
            if current:
                future = coverage.counterfactuals(instruction, step, stretch.skill.entity)
                found[stretch.skill].append((recording, stretch, stretch.episode.start, current, future))
    if not found:
        raise CraftError("No episode has a labelled skill whose entity could be another. Run `craft audit` to see why.")
    moments = []
    for skill in sorted(rng.sample(list(found), min(len(found), _MOST_SKILLS))):
        for recording, stretch, start, current, future in rng.choices(found[skill], k=frames):
            on_the_way = [frame for frame in stretch.frames if frame <= stretch.target] or stretch.frames
            place = rng.randrange(math.ceil(share * len(on_the_way)))
            moments.append(
                Moment(recording, stretch, stretch.frames[place] - start, len(stretch.frames) - place, current, future)
            )
    return moments


class Predictor:
    def __init__(self, actor: Actor, corpus: Corpus, seed: int) -> None:
        self._actor, self._dataset, self._seed = actor, corpus.dataset, seed
        self._cameras = actor.cameras_in(corpus.dataset)
        self._timeline = corpus.timeline
        spread = corpus.action.std(axis=0)
        self._scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        self._absolute = corpus.state.shape == corpus.action.shape and bool(
            np.median(np.abs(corpus.state - corpus.action).mean(axis=0) * self._scale) < 0.3
        )

    def inputs(self, moment: Moment, copies: int) -> dict[str, np.ndarray]:
        request = [(moment.recording.episode, [moment.frame])]
        seen = {camera: next(read_frames(self._dataset, camera, request)) for camera in self._cameras}
        seen[STATE] = moment.recording.state[moment.frame]
        return {key: np.stack([value] * copies) for key, value in seen.items()}

    def _chunks(self, moment: Moment, texts: Sequence[str], draws: int) -> np.ndarray:
        """(text, draw, step, action) in standard deviations, within the operation. Texts share their noise."""
        seeds = [hash((self._seed, moment.recording.episode.index, moment.frame, n)) % 2**32 for n in range(draws)]
        inputs, chunks = self.inputs(moment, draws), []
        for text in texts:
            self._actor.reset()
            chunks.append(self._actor.chunks(inputs, [text] * draws, seeds))
        return np.stack(chunks)[:, :, : moment.left] * self._scale

    def respond(self, moment: Moment, rng: Random) -> list[float]:
        """Root-mean-square distances: current entity changed, future one changed, blank, new noise, the recording."""
        texts = [moment.stretch.instruction.text, rng.choice(list(moment.current.values())), ""]
        own, current, blank, *future = self._chunks(
            moment, texts + rng.sample(moment.future, bool(moment.future)), _DRAWS
        )
        window, _ = self._timeline.chunks([moment.stretch.episode[moment.frame]], own.shape[1])
        recorded = self._timeline.actions[window[0]] * self._scale
        others = (current, future[0] if future else np.nan, blank, np.roll(own, 1, axis=0), recorded)
        return [float(np.sqrt(np.mean((own - other) ** 2))) for other in others]

    def fans(self, moments: Sequence[Moment]) -> list[Fan]:
        """For each of up to four operations, in the moment that has the most of it still ahead."""
        earliest = {moment.stretch.skill.operation: moment for moment in sorted(moments, key=lambda m: m.left)}
        return [self._fan(earliest[operation]) for operation in sorted(earliest)[:4]]

    def _fan(self, moment: Moment) -> Fan:
        skill = moment.stretch.skill
        texts = {skill.entity: moment.stretch.instruction.text} | dict(list(moment.current.items())[:5])
        chunks = self._chunks(moment, list(texts.values()), _FAN_DRAWS)
        start = moment.recording.state[moment.frame] * self._scale if self._absolute else 0
        paths = np.insert(chunks - start if self._absolute else chunks.cumsum(axis=2), 0, 0, axis=2)
        title = f"{' '.join(skill)}: episode {moment.recording.episode.index}, frame {moment.frame}"
        return Fan(title, dict(zip(texts, paths, strict=True)))
