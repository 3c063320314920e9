"""Writing a LeRobot v3 dataset in shards that can be recorded side by side.

LeRobot's own writer joins each new episode onto the whole video so far, so its time grows with the square of the
number of episodes. The tests read what this one writes with LeRobot's reader.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lerobot_craft.data.dataset import ACTION, STATE
from lerobot_craft.data.statistics import statistics
from lerobot_craft.data.video import LOSSLESS, video_writer

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FILES_PER_CHUNK = 1000
_COUNTERS = ("frame_index", "episode_index", "index", "task_index")
_PIXELS_SAMPLED = 200  # From each episode and camera, for the statistics.

type _Columns = dict[str, np.ndarray]
"""A (frame, ...) array for each feature. For a camera it is a (pixel, 3) sample, from 0 to 1."""


@dataclass(frozen=True)
class Take:
    """One recorded episode. `images` holds each camera's frames, or after writing a sample of their pixels."""

    instruction: str
    state: np.ndarray
    action: np.ndarray
    images: Mapping[str, Sequence[np.ndarray] | np.ndarray]


@dataclass(frozen=True)
class DatasetWriter:
    """Call `write_videos` for each shard, in any process, and then `finish` once."""

    root: Path
    fps: int
    robot_type: str
    cameras: Mapping[str, tuple[int, int]]
    state_names: Sequence[str]
    action_names: Sequence[str]

    def write_videos(self, shard: int, takes: Iterable[Take]) -> list[Take]:
        """Encode one shard's frames. Returns the takes without them, for `finish`."""
        kept = []
        rng = np.random.default_rng(shard)
        with ExitStack() as stack:
            writers = {}
            for key, size in self.cameras.items():
                path = self.root / _VIDEO_PATH.format(video_key=key, **_file_indices(shard))
                writers[key] = stack.enter_context(video_writer(path, self.fps, *size, LOSSLESS))
            for take in takes:
                samples = {}
                for key, frames in take.images.items():
                    for frame in frames:
                        writers[key](frame)
                    samples[key] = rng.choice(np.reshape(frames, (-1, 3)), _PIXELS_SAMPLED)
                kept.append(Take(take.instruction, take.state, take.action, samples))
        return kept

    def finish(self, shards: Sequence[Sequence[Take]]) -> None:
        """Write the tables and the metadata."""
        tasks: dict[str, int] = {}
        episode_rows: list[dict[str, Any]] = []
        episodes: list[_Columns] = []
        total_frames = 0
        for shard, takes in enumerate(shards):
            if not takes:
                continue
            first_episode = len(episodes)
            first_frame = total_frames
            for take in takes:
                index = len(episodes)
                task = tasks.setdefault(take.instruction, len(tasks))
                columns = self._columns(take, index, task, total_frames)
                episodes.append(columns)
                start_in_video = total_frames - first_frame
                episode_rows.append(self._episode_row(index, take, shard, total_frames, start_in_video, columns))
                total_frames += len(take.action)
            self._write_frames(shard, _joined(episodes[first_episode:]))

        self._write_table(pa.Table.from_pylist(episode_rows), "meta/episodes/chunk-000/file-000.parquet")
        task_table = pd.DataFrame({"task_index": list(tasks.values())}, index=pd.Index(list(tasks), name="task"))
        task_table.to_parquet(self.root / "meta/tasks.parquet")
        self._write_json(self._statistics(_joined(episodes)), "meta/stats.json")
        self._write_json(self._info(len(episodes), total_frames, len(tasks)), "meta/info.json")

    def _columns(self, take: Take, episode: int, task: int, start: int) -> _Columns:
        """`start` is the number of frames in the dataset before this episode."""
        frames = np.arange(len(take.action))
        return {
            STATE: take.state.astype(np.float32),
            ACTION: take.action.astype(np.float32),
            "timestamp": (frames / self.fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, episode),
            "index": start + frames,
            "task_index": np.full_like(frames, task),
            **{camera: np.divide(pixels, 255) for camera, pixels in take.images.items()},
        }

    def _episode_row(
        self, index: int, take: Take, shard: int, start: int, start_in_video: int, columns: _Columns
    ) -> dict[str, Any]:
        length = len(take.action)
        clip = _file_indices(shard) | {
            "from_timestamp": start_in_video / self.fps,
            "to_timestamp": (start_in_video + length) / self.fps,
        }
        groups = {
            "data": _file_indices(shard),
            **{f"videos/{key}": clip for key in self.cameras},
            **{f"stats/{key}": value for key, value in self._statistics(columns).items()},
            "meta/episodes": _file_indices(0),
        }
        row = {
            "episode_index": index,
            "tasks": [take.instruction],
            "length": length,
            "dataset_from_index": start,
            "dataset_to_index": start + length,
        }
        for group, values in groups.items():
            row |= {f"{group}/{name}": value for name, value in values.items()}
        return row

    def _statistics(self, columns: _Columns) -> dict[str, dict[str, list]]:
        result = {}
        for key, values in columns.items():
            shape = (3, 1, 1) if key in self.cameras else (-1,)  # LeRobot has one figure for each colour channel.
            found = statistics(values.reshape(len(values), *shape))
            result[key] = {name: figures.tolist() for name, figures in found.items()}
        return result

    def _info(self, episodes: int, frames: int, tasks: int) -> dict[str, Any]:
        video = {"video.codec": "h264", "video.pix_fmt": "gbrp", "video.fps": self.fps, "video.channels": 3}
        features: dict[str, Any] = {
            key: {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {
                    "video.height": height,
                    "video.width": width,
                    **video,
                    "has_audio": False,
                    "is_depth_map": False,
                },
            }
            for key, (height, width) in self.cameras.items()
        }
        for key, names in ((STATE, self.state_names), (ACTION, self.action_names)):
            features[key] = {"dtype": "float32", "shape": [len(names)], "names": list(names)}
        for key in ("timestamp", *_COUNTERS):
            features[key] = {"dtype": "int64" if key in _COUNTERS else "float32", "shape": [1], "names": None}
        return {
            "codebase_version": "v3.0",
            "robot_type": self.robot_type,
            "fps": self.fps,
            "total_episodes": episodes,
            "total_frames": frames,
            "total_tasks": tasks,
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "splits": {"train": f"0:{episodes}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": features,
        }

    def _write_frames(self, shard: int, columns: _Columns) -> None:
        table = pa.table({key: _arrow(values) for key, values in columns.items() if key not in self.cameras})
        self._write_table(table, _DATA_PATH.format(**_file_indices(shard)))

    def _write_json(self, content: dict[str, Any], name: str) -> None:
        (self.root / name).write_text(json.dumps(content, indent=4))

    def _write_table(self, table: pa.Table, name: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, self.root / name)


def _file_indices(shard: int) -> dict[str, Any]:
    return {"chunk_index": shard // _FILES_PER_CHUNK, "file_index": shard % _FILES_PER_CHUNK}


def _joined(episodes: Sequence[_Columns]) -> _Columns:
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}


def _arrow(values: np.ndarray) -> pa.Array:
    """LeRobot stores a feature with one dimension as a scalar, and any other as a list."""
    if values.ndim == 1 or values.shape[1] == 1:
        return pa.array(values.ravel())
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
