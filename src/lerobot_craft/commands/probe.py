"""`craft probe`: does a policy listen? Answered from recorded frames, with no robot and no simulator."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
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
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.support.progress import progress
from lerobot_policy_craft.evaluation.predictor import Distances, Predictor
from lerobot_policy_craft.evaluation.probe_frames import ProbeFrame, choose_frames, held_out_or_all
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor

_PAGE = "probe.html"
_LEAST_NOISE = 1e-6  # Distances are divided by the noise, and a policy that does not sample has none.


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
    """Measure how far a policy's actions move when the instruction changes, in `frames` frames of each skill.

    `episodes` default to those that the run did not train on. The page goes to `out`, or into the run.
    """
    policy = Path(run)
    if frames < 1:
        raise CraftError("Give at least 1 frame for each skill.")
    run_folder = _run_folder(policy)
    history = History.read(run_folder / HISTORY_FILE) if run_folder else None
    page = Path(out) if out else _default_page(policy)
    require_replaceable(page)

    corrections = history.corrections if history and not skills else skills
    known_labels = stored_labels(run_folder) if run_folder else []
    corpus = Corpus.read(Dataset(dataset), labels, corrections, skip=None, known=known_labels)
    recordings = _choose_recordings(corpus, episodes, history)
    actor = Actor.load(policy)
    corpus, coverage = _among_the_trained_tasks(corpus, actor)
    rng = Random(seed)
    probe_frames = choose_frames(corpus, recordings, frames, rng, coverage=coverage)
    predictor = Predictor(actor, corpus, seed)

    rows = _measure(predictor, probe_frames, rng)
    scores = _scores_by_operation(rows)
    held_out, note = _describe_recordings(recordings, history, named_by_user=bool(episodes))
    result = Probe(
        score=min(scores.values()),
        operations=scores,
        skills=rows,
        held_out=held_out,
        episodes_note=note,
        page=str(page),
    )
    figure = action_fans(predictor.sampled_paths(probe_frames))
    write_page("probe.html", page, name=policy.resolve().name, result=result, fans=figure)
    return result


def _run_folder(policy: Path) -> Path | None:
    """`policy` may be a run, the policy folder inside one, or a policy that has no run."""
    for folder in (policy, policy.parent):
        if (folder / HISTORY_FILE).is_file():
            return folder
    return None


def _default_page(policy: Path) -> Path:
    is_a_run = (policy / HISTORY_FILE).is_file()
    return policy / _PAGE if is_a_run else Path(_PAGE)


def _among_the_trained_tasks(corpus: Corpus, actor: Actor) -> tuple[Corpus, Coverage]:
    """The corpus, and the combinations from which its counterfactuals come.

    If it holds only tasks that the policy trained on, they are all of those, with entities named as in training.
    Otherwise a dataset of a single task would have no other entity to name.
    """
    policy = actor.policy
    if not isinstance(policy, CraftPolicy):
        return corpus, corpus.coverage
    texts = policy.config.instructions
    catalogue = Catalogue([*corpus.catalogue.instructions, *texts], corpus.catalogue.corrections)
    trained = policy.phrasebook.instructions if policy.phrasebook else [catalogue.resolve(text) for text in texts]
    trained_tasks = {instruction.skills for instruction in trained}
    renamed = replace(corpus, catalogue=catalogue)
    if not trained_tasks.issuperset(renamed.coverage.demonstrated):
        return corpus, corpus.coverage  # These may be other scenes, which lack the trained entities.
    return renamed, catalogue.coverage([*renamed.instructions, *trained])


def _choose_recordings(corpus: Corpus, episodes: Collection[int], history: History | None) -> list[Recording]:
    if unknown := set(episodes) - corpus.stretches.keys():
        raise CraftError(f"The dataset has no usable episode {min(unknown)}. Take it out of --episodes.")
    if episodes:
        return [recording for recording in corpus.recordings if recording.episode.index in episodes]
    return held_out_or_all(corpus, history)


def _describe_recordings(
    recordings: Sequence[Recording], history: History | None, named_by_user: bool
) -> tuple[bool, str]:
    """Whether they are held out, and a phrase that says so. For a policy with no history, the user's word counts."""
    count = len(recordings)
    trained_on = set(history.trained_on) if history else set()
    if any(recording.digest in trained_on for recording in recordings):
        return False, f"{count} episodes, some or all of which it TRAINED on"
    if history or named_by_user:
        return True, f"{count} held-out episodes"
    return False, f"{count} episodes that it may have trained on (name held-out ones with --episodes)"


def _measure(predictor: Predictor, frames: Sequence[ProbeFrame], rng: Random) -> list[ProbeRow]:
    """One row for each skill."""
    by_skill = defaultdict(list)
    with progress("Probing", len(frames)) as update:
        for done, frame in enumerate(frames, start=1):
            by_skill[frame.stretch.skill].append(predictor.distances(frame, rng))
            update(done)
    return [_row(skill, distances) for skill, distances in by_skill.items()]


def _row(skill: Skill, distances: Sequence[Distances]) -> ProbeRow:
    """The score is the share of all variation that comes from the words that should matter."""
    mean = Distances(*np.mean(distances, axis=0))
    noise = max(mean.noise, _LEAST_NOISE)
    has_future = not np.isnan(mean.future)
    future = mean.future if has_future else 0.0
    all_variation = mean.current**2 + future**2 + noise**2 + mean.error**2
    return ProbeRow(
        skill=skill,
        frames=len(distances),
        score=mean.current**2 / all_variation,
        current=mean.current / noise,
        future=future / noise if has_future else None,
        blank=mean.blank / noise,
        error=mean.error / noise,
    )


def _scores_by_operation(rows: Sequence[ProbeRow]) -> dict[str, float]:
    by_operation = defaultdict(list)
    for row in rows:
        by_operation[row.skill.operation].append(row.score)
    return {operation: float(np.mean(scores)) for operation, scores in by_operation.items()}
