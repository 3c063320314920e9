"""One or more LeRobot datasets, read in place as if they were one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby
from typing import Any, Self

import pyarrow as pa

from lerobot_craft.data.folder import Folder, reading
from lerobot_craft.data.mismatch import mismatches
from lerobot_craft.data.recording import ACTION, STATE, Episode, Recording
from lerobot_craft.data.sources import Sources, open_folders
from lerobot_craft.errors import CraftError

__all__ = ["ACTION", "ON_THE_ARM", "STATE", "Dataset", "Episode", "Recording", "Sources", "reading"]

ON_THE_ARM = re.compile(r"wrist|hand|gripper|image2|ego", re.IGNORECASE)
"""Names of cameras that move with the hand."""


class Dataset:
    """Episodes are numbered on through the datasets in the order given. All must share a robot, rate and cameras."""

    def __init__(self, sources: Sources) -> None:
        self._join(open_folders(sources))

    @classmethod
    def of(cls, folders: Sequence[Folder]) -> Self:
        """Join datasets that are open already. Their episodes keep their numbers."""
        dataset = cls.__new__(cls)
        dataset._join(folders)
        return dataset

    def _join(self, folders: Sequence[Folder]) -> None:
        self.folders = list(folders)
        for pair in combinations(self.folders, 2):
            if faults := list(mismatches(*pair)):
                raise CraftError(" ".join(faults))
        first = self.folders[0]
        self.roots = [folder.root for folder in self.folders]
        self.fps = first.fps
        self.widths = first.widths
        """The number of dimensions of the state and of the action."""
        self.cameras = first.cameras
        """The height and width of each colour camera. Frames of the later datasets are scaled to these."""
        self.depth_cameras = list(dict.fromkeys(key for folder in self.folders for key in folder.depth_cameras))
        self.features: dict[str, dict[str, Any]] = {
            key: feature
            for key, feature in first.features.items()
            if all(key in folder.features for folder in self.folders)
        }
        """The features that every dataset has, as the first describes them."""
        self.episodes = [episode for folder in self.folders for episode in folder.episodes]
        self._episodes = {episode.index: episode for episode in self.episodes}
        self._folders = {folder.root: folder for folder in self.folders}

    def names(self, key: str) -> list[str]:
        """The name of each dimension of a vector feature; blank where no dataset gives one."""
        for folder in self.folders:
            if any(names := folder.names(key)):
                return names
        return self.folders[0].names(key)

    def describe(self, episode_index: int) -> str:
        """Such as "episode 43 (episode 3 of so101/ball)", or just "episode 3" of a single dataset."""
        episode = self.episode(episode_index)
        if len(self.folders) == 1 and episode.index == episode.stored_index:
            return f"episode {episode.index}"
        return f"episode {episode.index} (episode {episode.stored_index} of {self.folder_of(episode).name})"

    def episode(self, index: int) -> Episode:
        return self._episodes[index]

    def folder_of(self, episode: Episode) -> Folder:
        return self._folders[episode.root]

    def recordings(self, episodes: Iterable[Episode] | None = None) -> Iterator[Recording]:
        """These episodes, or all, in order. Memory holds one data file at a time."""
        wanted = self.episodes if episodes is None else episodes
        for folder, own in groupby(wanted, key=self.folder_of):
            yield from folder.recordings(own)

    def rows(self, episodes: Iterable[Episode], columns: list[str]) -> Iterator[tuple[Episode, pa.Table]]:
        """The given columns of each episode."""
        for folder, own in groupby(episodes, key=self.folder_of):
            yield from folder.rows(own, columns)
