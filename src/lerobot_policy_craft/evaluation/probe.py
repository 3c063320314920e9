"""`craft probe`: does a policy listen? Answered from recorded frames, with no robot and no simulator."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording
from lerobot_craft.data.video import read_frames
from lerobot_craft.errors import CraftError
from lerobot_craft.progress import progress
from lerobot_craft.report.figures import Fan, action_fans
from lerobot_craft.report.html import require_replaceable, write_page
from lerobot_craft.results import Probe, ProbeRow
from lerobot_craft.runs import HISTORY_FILE, History
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.actor import Actor
from lerobot_policy_craft.training.corpus import Corpus
from lerobot_policy_craft.training.sampler import Stretch

_DRAWS = 4
_FAN_DRAWS = 30
_MOST_SKILLS = 40


@dataclass(frozen=True)
class _Moment:
    recording: Recording
    stretch: Stretch
    frame: int
    """Counted from the episode's start."""
    left: int
    """Frames until its operation ends."""
    current: dict[str, str]
    """For each other entity that the current operation could take, the instruction that names it."""
    future: list[str]


def probe(
    run: str | Path,
    dataset: str | Path,
    *,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    skills: str | Path | None = None,
    episodes: Collection[int] = (),
    frames: int = 15,
    seed: int = 0,
) -> Probe:
    """`episodes` default to those that the run did not train on. The page goes to `out`, or into the run."""
    run, rng = Path(run), Random(seed)
    if frames < 1:
        raise CraftError("Give at least 1 frame for each skill.")
    history = next((History.read(f / HISTORY_FILE) for f in (run, run.parent) if (f / HISTORY_FILE).is_file()), None)
    page = Path(out) if out else run / "probe.html" if (run / HISTORY_FILE).is_file() else Path("probe.html")
    require_replaceable(page)
    corpus = Corpus.read(Dataset(dataset), labels, skills, skip=None)
    recordings, held_out, note = _episodes(corpus, episodes, history)
    moments = _moments(corpus, recordings, frames, rng)
    predictor = _Predictor(Actor.load(run), corpus, seed)

    responses = defaultdict(list)
    with progress("Probing", len(moments)) as update:
        for done, moment in enumerate(moments, start=1):
            responses[moment.stretch.skill].append(predictor.respond(moment, rng))
            update(done)
    rows = [_row(skill, np.array(found)) for skill, found in responses.items()]
    by_operation = defaultdict(list)
    for row in rows:
        by_operation[row.skill.operation].append(row.score)
    scores = {operation: float(np.mean(found)) for operation, found in by_operation.items()}
    result = Probe(score=min(scores.values()), operations=scores, skills=rows, held_out=held_out, episodes_note=note)
    result.page = str(page)
    firsts = {moment.stretch.skill.operation: moment for moment in sorted(moments, key=lambda moment: moment.left)}
    fans = action_fans([predictor.fan(moment) for moment in list(firsts.values())[:4]])
    write_page("probe.html", page, name=run.resolve().name, result=result, fans=fans)
    return result


def _episodes(corpus: Corpus, wanted: Collection[int], history: History | None) -> tuple[list[Recording], bool, str]:
    trained = set(history.trained_on) if history else set()
    if unknown := set(wanted) - corpus.stretches.keys():
        raise CraftError(f"The dataset has no usable episode {min(unknown)}. Take it out of --episodes.")
    unseen = [recording for recording in corpus.recordings if recording.digest not in trained]
    chosen = [r for r in corpus.recordings if r.episode.index in wanted] or unseen or corpus.recordings
    if any(recording.digest in trained for recording in chosen):
        return chosen, False, f"{len(chosen)} episodes, some or all of which it TRAINED on"
    if history or wanted:
        return chosen, True, f"{len(chosen)} held-out episodes"
    return chosen, False, f"{len(chosen)} episodes that it may have trained on (name held-out ones with --episodes)"


def _moments(corpus: Corpus, recordings: Sequence[Recording], frames: int, rng: Random) -> list[_Moment]:
    """Frames from the first half of each execution, where there is still a choice to make."""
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
                found[stretch.skill].append((recording, stretch, stretches[0].frames.start, current, future))
    if not found:
        raise CraftError("No episode has a labelled skill whose entity could be another. Run `craft audit` to see why.")
    moments = []
    for skill in sorted(rng.sample(list(found), min(len(found), _MOST_SKILLS))):
        for recording, stretch, start, current, future in rng.choices(found[skill], k=frames):
            frame = rng.choice(stretch.frames[: (len(stretch.frames) + 1) // 2])
            moments.append(_Moment(recording, stretch, frame - start, stretch.frames.stop - frame, current, future))
    return moments


class _Predictor:
    def __init__(self, actor: Actor, corpus: Corpus, seed: int) -> None:
        self._actor, self._dataset, self._seed = actor, corpus.dataset, seed
        self._cameras = actor.cameras_in(corpus.dataset)
        columns = corpus.columns()
        spread = columns[ACTION].std(axis=0)
        self._scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        self._absolute = columns[STATE].shape == columns[ACTION].shape and bool(
            np.median(np.abs(columns[STATE] - columns[ACTION]).mean(axis=0) * self._scale) < 0.3
        )

    def _chunks(self, moment: _Moment, texts: Sequence[str], draws: int) -> np.ndarray:
        """(text, draw, step, action) in standard deviations, within the operation. Texts share their noise."""
        request = [(moment.recording.episode, [moment.frame])]
        seen = {camera: next(read_frames(self._dataset, camera, request)) for camera in self._cameras}
        seen[STATE] = moment.recording.state[moment.frame]
        seeds = [hash((self._seed, moment.recording.episode.index, moment.frame, n)) % 2**32 for n in range(draws)]
        inputs = {key: np.stack([value] * draws) for key, value in seen.items()}
        chunks = [self._actor.chunks(inputs, [text] * draws, seeds) for text in texts]
        return np.stack(chunks)[:, :, : moment.left] * self._scale

    def respond(self, moment: _Moment, rng: Random) -> list[float]:
        """Root-mean-square distances: current entity changed, future one changed, blank, new noise, the recording."""
        texts = [moment.stretch.instruction.text, rng.choice(list(moment.current.values())), ""]
        own, current, blank, *future = self._chunks(
            moment, texts + rng.sample(moment.future, bool(moment.future)), _DRAWS
        )
        recorded = moment.recording.action[moment.frame :][: own.shape[1]] * self._scale
        others = (current, future[0] if future else np.nan, blank, np.roll(own, 1, axis=0), recorded)
        return [float(np.sqrt(np.mean((own - other) ** 2))) for other in others]

    def fan(self, moment: _Moment) -> Fan:
        skill = moment.stretch.skill
        texts = {skill.entity: moment.stretch.instruction.text} | dict(list(moment.current.items())[:5])
        chunks = self._chunks(moment, list(texts.values()), _FAN_DRAWS)
        start = moment.recording.state[moment.frame] * self._scale if self._absolute else 0
        paths = np.insert(chunks - start if self._absolute else chunks.cumsum(axis=2), 0, 0, axis=2)
        title = f"{' '.join(skill)}: episode {moment.recording.episode.index}, frame {moment.frame}"
        return Fan(title, dict(zip(texts, paths, strict=True)))


def _row(skill: Skill, distances: np.ndarray) -> ProbeRow:
    """The score is the share of all variation that comes from the words that should matter."""
    current, future, blank, noise, error = distances.mean(axis=0)
    noise = max(noise, 1e-6)
    return ProbeRow(
        skill=skill,
        frames=len(distances),
        score=current**2 / (current**2 + np.nan_to_num(future) ** 2 + noise**2 + error**2),
        current=current / noise,
        future=None if np.isnan(future) else future / noise,
        blank=blank / noise,
        error=error / noise,
    )
