"""Following the entries of a label file to their recordings, whatever numbers those have now."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lerobot_craft.data.dataset import Recording
from lerobot_craft.errors import CraftError
from lerobot_craft.skills.labels import EpisodeLabels


class Fingerprint(NamedTuple):
    digest: str
    length: int


def fingerprints(recordings: Iterable[Recording]) -> dict[int, Fingerprint]:
    """What identifies each recording, by its present number."""
    return {
        recording.episode.index: Fingerprint(recording.digest, recording.episode.length) for recording in recordings
    }


def renumbered(
    path: Path, entries: Sequence[EpisodeLabels], episodes: Mapping[int, Fingerprint], *, corrected_only: bool = False
) -> list[EpisodeLabels]:
    """The entries of the file `path`, or only those that a person corrected, checked and numbered like `episodes`."""
    numbers = _follow(entries, episodes)
    moved = any(old != new for old, new in numbers.items())
    result = []
    for entry in entries:
        if corrected_only and not entry.corrected:
            continue
        if entry.content is None and moved:
            raise CraftError(
                f"{path} was made with the episodes in another order, and its episode {entry.episode} has no `content` "
                "to follow. Run `craft segment` on it once with the datasets in that order, which adds it."
            )
        number = entry.episode if entry.content is None else numbers.get(entry.episode)
        if number is None:
            raise CraftError(
                f"{path} describes another recording as episode {entry.episode}: its dataset has changed, or is not "
                "given. Give every dataset that the file was made from, or run `craft segment` with a new --out."
            )
        if number not in episodes:
            raise CraftError(f"{path} labels episode {number}, which the dataset lacks. Remove that entry.")
        digest, length = episodes[number]
        if entry.segments and entry.segments[-1].end != length:
            raise CraftError(
                f"In {path}, episode {entry.episode} ends at frame {entry.segments[-1].end}. "
                f"It has {length} frames, so end its last segment there."
            )
        result.append(entry.model_copy(update={"episode": number, "content": digest}))
    return sorted(result, key=lambda entry: entry.episode)


def _follow(entries: Sequence[EpisodeLabels], episodes: Mapping[int, Fingerprint]) -> dict[int, int]:
    """The present number of each entry whose recording is there, by its number in the file."""
    listed = defaultdict(list)
    for entry in entries:
        listed[entry.content].append(entry.episode)
    present = defaultdict(list)
    for number, fingerprint in episodes.items():
        present[fingerprint.digest].append(number)

    numbers: dict[int, int] = {}
    for digest, new in present.items():
        old = listed[digest]
        # Identical recordings are paired in order. If some have come or gone, those that can keep their numbers do.
        staying = set(old) & set(new) if len(old) != len(new) else set()
        numbers.update((number, number) for number in staying)
        numbers.update(zip(sorted(set(old) - staying), sorted(set(new) - staying), strict=False))
    return numbers
