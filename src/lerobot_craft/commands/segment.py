"""`craft segment`: write a label file, and keep what a person corrected in it."""

from pathlib import Path

from lerobot_craft.data.dataset import Dataset, Sources
from lerobot_craft.errors import CraftError
from lerobot_craft.segmentation.labelling import catalogue_of, label
from lerobot_craft.segmentation.renumber import fingerprints, renumbered
from lerobot_craft.skills.labels import EpisodeLabels, Labels


def segment(
    dataset: Sources,
    out: str | Path,
    *,
    skills: str | Path | None = None,
    vlm: str | None = None,
    server: str | None = None,
) -> Labels:
    """Write the label file `out`. If it exists, what a person corrected in it is kept and the rest is redone.

    `vlm` names a model: on the OpenAI-compatible `server` if one is given, otherwise run here with Transformers.
    """
    if server and not vlm:
        raise CraftError("--server needs --vlm, the name of the model that it serves.")
    data = Dataset(dataset)
    path = Path(out)
    catalogue = catalogue_of(data, skills)
    _corrected(path, data)  # Refuse a file that is not ours before any work is done.
    if vlm:
        from lerobot_craft.segmentation.vlm import VlmSegmenter

        labels = label(data, catalogue, VlmSegmenter(data, vlm, server), "vlm")
    else:
        labels = label(data, catalogue)
    kept = _corrected(path, data)
    labels.episodes = [kept.get(episode.episode, episode) for episode in labels.episodes]
    labels.write(path)
    return labels


def _corrected(path: Path, dataset: Dataset) -> dict[int, EpisodeLabels]:
    """The entries of the label file that a person wrote or changed, by their episode's present number."""
    entries = Labels.read(path).episodes if path.exists() else []
    if not any(entry.corrected for entry in entries):
        return {}
    kept = renumbered(path, entries, fingerprints(dataset.recordings()), corrected_only=True)
    return {entry.episode: entry for entry in kept}
