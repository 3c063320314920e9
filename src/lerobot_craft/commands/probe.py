"""`craft probe`: does a policy listen? Answered from recorded frames, with no robot and no simulator."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from random import Random

import numpy as np

from lerobot_craft import defaults
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.data.dataset import Dataset, Recording, Sources
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.results import Probe, ProbeRow
from lerobot_craft.formats.runs import HISTORY_FILE, History, stored_labels
from lerobot_craft.report.figures import action_fans
from lerobot_craft.report.html import require_replaceable, write_page
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.moments import Predictor, choose_moments, unseen
from lerobot_policy_craft.runtime.actor import Actor


def probe(
    run: str | Path,
    dataset: Sources,
    *,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    skills: str | Path | None = None,
    episodes: Collection[int] = (),
    frames: int = defaults.PROBE_FRAMES,
    seed: int = defaults.SEED,
) -> Probe:
    """`episodes` default to those that the run did not train on. The page goes to `out`, or into the run."""
    run, rng = Path(run), Random(seed)
    if frames < 1:
        raise CraftError("Give at least 1 frame for each skill.")
    history = next((History.read(f / HISTORY_FILE) for f in (run, run.parent) if (f / HISTORY_FILE).is_file()), None)
    page = Path(out) if out else run / "probe.html" if (run / HISTORY_FILE).is_file() else Path("probe.html")
    require_replaceable(page)
    corrections = history.corrections if history and not skills else skills
    corpus = Corpus.read(Dataset(dataset), labels, corrections, skip=None, known=stored_labels(run) if history else ())
    recordings, held_out, note = _episodes(corpus, episodes, history)
    moments = choose_moments(corpus, recordings, frames, rng)
    predictor = Predictor(Actor.load(run), corpus, seed)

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
    fans = action_fans(predictor.fans(moments))
    write_page("probe.html", page, name=run.resolve().name, result=result, fans=fans)
    return result


def _episodes(corpus: Corpus, wanted: Collection[int], history: History | None) -> tuple[list[Recording], bool, str]:
    trained = set(history.trained_on) if history else set()
    if unknown := set(wanted) - corpus.stretches.keys():
        raise CraftError(f"The dataset has no usable episode {min(unknown)}. Take it out of --episodes.")
    chosen = [r for r in corpus.recordings if r.episode.index in wanted] or unseen(corpus, history)
    if any(recording.digest in trained for recording in chosen):
        return chosen, False, f"{len(chosen)} episodes, some or all of which it TRAINED on"
    if history or wanted:
        return chosen, True, f"{len(chosen)} held-out episodes"
    return chosen, False, f"{len(chosen)} episodes that it may have trained on (name held-out ones with --episodes)"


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
