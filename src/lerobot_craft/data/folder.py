"""Reading one LeRobot dataset (v3 or v2.1) in place, one data file at a time.

LeRobot's own reader imports PyTorch, refuses v2.1, and answers a damaged folder with a download.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lerobot_craft.data.recording import ACTION, STATE, Episode, Recording
from lerobot_craft.errors import CraftError

INFO_FILE = Path("meta/info.json")
_MOST_CHANNELS = 4


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises into an error that names it."""
    try:
        yield
    except CraftError:
        raise
    except (OSError, ValueError, KeyError, TypeError, IndexError, AttributeError, pa.ArrowException) as error:
        fault = "is missing" if not path.exists() else f"is damaged ({type(error).__name__}: {error})"
        raise CraftError(f"{path} {fault}. Restore it from a copy, or download the dataset again.") from error


class Folder:
    """One dataset. `name` is what the user called it. Its episodes are numbered from `first_index`."""

    def __init__(self, root: Path, name: str, first_index: int = 0) -> None:
        self.root = root
        self.name = name
        self._first_index = first_index
        info_path = root / INFO_FILE
        if not info_path.is_file():
            raise CraftError(f"{root} is not a LeRobot dataset. Give the folder that holds meta/info.json.")
        with reading(info_path):
            info = json.loads(info_path.read_bytes())
            self._info = info
            self.version: str = info["codebase_version"]
            self.fps = float(info["fps"])
            self.robot_type: str | None = info.get("robot_type")
            self.features: dict[str, dict[str, Any]] = info["features"]
            if not self.version.startswith(("v2.", "v3.")):
                raise CraftError(f"{root} is in LeRobot format {self.version}. Convert it to v3.0 or v2.1.")
            if ACTION not in self.features or not self.fps > 0:
                raise CraftError(f"{info_path} needs a positive 'fps' and a feature named {ACTION!r}. Add them.")
            visual = {key: feature for key, feature in self.features.items() if feature["dtype"] in ("video", "image")}
            self.depth_cameras = [key for key, feature in visual.items() if _is_depth(feature)]
            self.cameras = {key: _height_width(feature) for key, feature in visual.items() if not _is_depth(feature)}
            self.widths = {key: self._width(key) for key in (STATE, ACTION)}
        self.episodes = sorted(self._read_episodes(), key=lambda episode: episode.index)
        if not self.episodes:
            raise CraftError(f"{root} lists no episodes. If it was being recorded, finish or finalize the recording.")

    def _width(self, key: str) -> int:
        return int(np.prod(self.features[key]["shape"])) if key in self.features else 0

    def names(self, key: str) -> list[str]:
        """The name of each dimension of a vector feature; blank where the dataset gives none."""
        names = _flattened(self.features.get(key, {}).get("names") or [])
        return names if len(names) == self.widths[key] else [""] * self.widths[key]

    def recordings(self, episodes: Iterable[Episode]) -> Iterator[Recording]:
        """These episodes, in order. Memory holds one data file at a time."""
        wanted = [STATE, ACTION, "timestamp", "task_index", "subtask_index", "language_persistent"]
        for episode, rows in self.rows(episodes, [key for key in wanted if key in self.features]):
            with reading(episode.data_file):
                state = _vectors(rows, STATE, self.widths[STATE])
                action = _vectors(rows, ACTION, self.widths[ACTION])
                times = rows["timestamp"].to_numpy()
                tasks = [self._tasks[i] for i in rows["task_index"].to_numpy().tolist()]
                recording = Recording(episode, state, action, times, tasks, self._subtasks(rows, times))
            yield recording

    def rows(self, episodes: Iterable[Episode], columns: list[str]) -> Iterator[tuple[Episode, pa.Table]]:
        """The given columns of each episode."""
        path = None
        for episode in episodes:
            with reading(episode.data_file):
                if path != episode.data_file:
                    path = episode.data_file
                    with pq.ParquetFile(path) as file:
                        table = file.read(["episode_index", "frame_index", *columns])
                    table = table.sort_by([("episode_index", "ascending"), ("frame_index", "ascending")])
                    episode_of_row = table["episode_index"].to_numpy()
                index = episode.stored_index
                start, end = np.searchsorted(episode_of_row, [index, index + 1])
                if end - start != episode.length or end == start:
                    raise ValueError(f"episode {index} has {end - start} rows, listed as {episode.length}")
            yield episode, table.slice(start, episode.length)

    def _read_episodes(self) -> Iterator[Episode]:
        videos = [key for key in self.cameras if self.features[key]["dtype"] == "video"]
        if self.version.startswith("v2."):
            return self._episodes_v2(videos)
        return self._episodes_v3(videos)

    def _episodes_v2(self, videos: list[str]) -> Iterator[Episode]:
        """Each episode has files of its own."""
        path = self.root / "meta" / "episodes.jsonl"
        with reading(path):
            for row in _json_lines(path):
                index = row["episode_index"]
                where = {"episode_index": index, "episode_chunk": index // self._info["chunks_size"]}
                clips = {key: (self._path("video_path", video_key=key, **where), 0.0) for key in videos}
                yield self._episode(index, row["length"], self._path("data_path", **where), clips)

    def _episodes_v3(self, videos: list[str]) -> Iterator[Episode]:
        """Episodes share files, and a table says where each one is."""
        for path in sorted((self.root / "meta" / "episodes").glob("*/*.parquet")):
            with reading(path), pq.ParquetFile(path) as file:
                columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                for row in file.read(columns).to_pylist():
                    clips = {key: self._clip(row, key) for key in videos}
                    data_file = self._path("data_path", **_file_of(row, "data"))
                    yield self._episode(row["episode_index"], row["length"], data_file, clips)

    def _clip(self, row: dict[str, Any], camera: str) -> tuple[Path, float]:
        """The video file of a v3 episode, and the second at which the episode starts there."""
        path = self._path("video_path", video_key=camera, **_file_of(row, f"videos/{camera}"))
        return path, row[f"videos/{camera}/from_timestamp"]

    def _episode(
        self, stored_index: int, length: int, data_file: Path, clips: dict[str, tuple[Path, float]]
    ) -> Episode:
        return Episode(self._first_index + stored_index, length, data_file, clips, self.root, stored_index)

    def _path(self, template: str, **fields: object) -> Path:
        return self.root / self._info[template].format(**fields)

    @cached_property
    def _tasks(self) -> dict[int, str]:
        if self.version.startswith("v3."):
            return self._texts("task")
        path = self.root / "meta" / "tasks.jsonl"
        with reading(path):
            return {row["task_index"]: row["task"] or "" for row in _json_lines(path)}

    @cached_property
    def _subtask_texts(self) -> dict[int, str]:
        return self._texts("subtask") if (self.root / "meta" / "subtasks.parquet").is_file() else {}

    def _texts(self, kind: str) -> dict[int, str]:
        """A table of numbered texts. Pandas stores the text as its index, with or without a name."""
        path = self.root / "meta" / f"{kind}s.parquet"
        with reading(path), pq.ParquetFile(path) as file:
            columns = file.read().to_pydict()
            texts = columns.get(kind) or columns["__index_level_0__"]
            return {index: text or "" for index, text in zip(columns[f"{kind}_index"], texts, strict=True)}

    def _subtasks(self, rows: pa.Table, times: np.ndarray) -> list[tuple[int, str]]:
        """The first frame and the text of each subtask, from either of the two ways in which LeRobot marks them."""
        if "language_persistent" in rows.column_names:
            marks = rows["language_persistent"][0].as_py() or []
            subtasks = []
            for mark in marks:
                if mark["style"] == "subtask":
                    nearest_frame = int(np.abs(times - mark["timestamp"]).argmin())
                    subtasks.append((nearest_frame, mark["content"] or ""))
            return sorted(subtasks)
        if "subtask_index" in rows.column_names and self._subtask_texts:
            numbers = rows["subtask_index"].to_numpy()
            changes = np.flatnonzero(np.diff(numbers)) + 1
            starts = [0, *changes.tolist()]
            return [(start, self._subtask_texts.get(numbers[start], "")) for start in starts]
        return []


def _flattened(names: object) -> list[str]:
    """Datasets give names as a list, a list of lists, {"motors": [...]}, or {name: position}."""
    if isinstance(names, list):
        return [name for group in names for name in _flattened(group)]
    if not isinstance(names, dict):
        return ["" if names is None else str(names)]
    if all(isinstance(position, int) for position in names.values()):
        return sorted(names, key=names.__getitem__)
    return _flattened([group if isinstance(group, list | dict) else name for name, group in names.items()])


def _file_of(row: dict[str, Any], prefix: str) -> dict[str, int]:
    return {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}


def _json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _is_depth(feature: dict[str, Any]) -> bool:
    info = feature.get("info") or feature.get("video_info") or {}
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def _height_width(feature: dict[str, Any]) -> tuple[int, int]:
    """Datasets give an image's shape with the channels first or last."""
    first, middle, last = feature["shape"]
    channels_first = first <= _MOST_CHANNELS < last
    return (middle, last) if channels_first else (first, middle)


def _vectors(rows: pa.Table, key: str, width: int) -> np.ndarray:
    """A column as a (frame, width) array."""
    if not width:
        return np.zeros((len(rows), 0), np.float32)
    column = rows[key]
    while pa.types.is_nested(column.type):
        column = pc.list_flatten(column)
    return column.to_numpy().astype(np.float32).reshape(len(rows), width)
