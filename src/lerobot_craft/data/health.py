"""Faults in recordings that would stop or spoil a training run."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import av
import numpy as np

from lerobot_craft.data.dataset import Dataset, Recording
from lerobot_craft.formats.results import Problem


def fatal_problems(dataset: Dataset, recordings: Iterable[Recording]) -> Iterator[Problem]:
    """What no training run can get past: values that are not numbers, and missing or short videos."""
    duration_s = cache(_duration_s)
    for recording in recordings:
        episode = recording.episode
        for name, values in (("state", recording.state), ("action", recording.action)):
            if len(bad := np.argwhere(~np.isfinite(values))):
                frame, dimension = bad[0]
                message = f"The {name} is not finite at frame {frame}, dimension {dimension}."
                yield Problem(episode=episode.index, message=message)
        for path, start_s in episode.videos.values():
            if (end_s := duration_s(path)) is None:
                fault = "cannot be read" if path.exists() else "is missing"
                yield Problem(episode=episode.index, message=f"The video {path} {fault}.")
            elif (frames := round((end_s - start_s) * dataset.fps)) < episode.length:
                message = (
                    f"The video {path} is short: it holds {max(frames, 0)} of the episode's {episode.length} frames."
                )
                yield Problem(episode=episode.index, message=message)


def _duration_s(path: Path) -> float | None:
    """From the packets really there, with nothing decoded: the header of a file cut short still claims them all."""
    try:
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            packets = container.demux(stream)
            ends = (p.pts + (p.duration or 0) for p in packets if p.pts is not None and not p.is_corrupt)
            seconds = max(ends, default=0) * float(stream.time_base or 0)
    except (av.FFmpegError, IndexError):
        return None
    return seconds
