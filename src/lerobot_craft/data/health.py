"""The one check of whether an episode can be trained on.

`craft audit` (through `data.inspection`), the dry run and training (through `corpus.corpus`) all call `fatal_problems`,
so they give the same verdict. Faults that only deserve a warning are found by `data.inspection`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

import av
import numpy as np

from lerobot_craft.data.dataset import Dataset, Episode, Recording
from lerobot_craft.formats.results import Problem


def fatal_problems(dataset: Dataset, recordings: Iterable[Recording]) -> Iterator[Problem]:
    """What no training run can get past: values that are not numbers, and missing or short videos."""
    duration_s = cache(_duration_s)
    for recording in recordings:
        for message in (*_value_faults(recording), *_video_faults(recording.episode, dataset.fps, duration_s)):
            yield Problem(episode=recording.episode.index, message=message)


def _value_faults(recording: Recording) -> Iterator[str]:
    for name, values in (("state", recording.state), ("action", recording.action)):
        places = np.argwhere(~np.isfinite(values))
        if len(places):
            frame, dimension = places[0]
            yield f"The {name} is not finite at frame {frame}, dimension {dimension}."


def _video_faults(episode: Episode, fps: float, duration_s: Callable[[Path], float | None]) -> Iterator[str]:
    for path, start_s in episode.videos.values():
        end_s = duration_s(path)
        if end_s is None:
            fault = "cannot be read" if path.exists() else "is missing"
            yield f"The video {path} {fault}."
            continue
        frames = round((end_s - start_s) * fps)
        if frames < episode.length:
            yield f"The video {path} is short: it holds {max(frames, 0)} of the episode's {episode.length} frames."


def _duration_s(path: Path) -> float | None:
    """The length of a video, or None if it cannot be read.

    It is taken from the packets, without decoding them, because the header of a truncated file gives the full length.
    """
    try:
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            end = 0
            for packet in container.demux(stream):
                if packet.pts is not None and not packet.is_corrupt:
                    end = max(end, packet.pts + (packet.duration or 0))
            seconds = end * float(stream.time_base or 0)
    except (av.FFmpegError, IndexError):
        return None
    return seconds
