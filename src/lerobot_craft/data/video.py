"""Camera frames out of a dataset, and frames into a video file."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from lerobot_craft.data.dataset import Dataset, Episode, reading
from lerobot_craft.errors import CraftError


class Encoding(NamedTuple):
    codec: str
    pixel_format: str
    options: dict[str, str]
    """FFmpeg's: "qp" and "crf" set the quality, and "g" is the number of frames between key frames."""


LOSSLESS = Encoding("libx264rgb", "rgb24", {"qp": "0", "preset": "ultrafast", "g": "10"})
"""A policy trained on these frames meets the very same pixels in the simulator."""
FOR_BROWSERS = Encoding("libx264", "yuv420p", {"crf": "23", "preset": "veryfast"})
FOR_SCRUBBING = Encoding("libx264", "yuv420p", {"crf": "20", "preset": "ultrafast", "g": "5"})

_SEEK_BEYOND_S = 1  # A frame that is further ahead is reached sooner by seeking than by decoding up to it.


@contextmanager
def video_writer(
    path: Path, fps: int, height: int, width: int, encoding: Encoding
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends one (height, width, 3) uint8 frame."""
    codec, pixel_format, options = encoding
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(codec, fps, {**options, "threads": "1"})
        assert isinstance(stream, av.VideoStream)
        stream.height = height
        stream.width = width
        stream.pix_fmt = pixel_format
        yield lambda image: container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())  # Flush the encoder.


type Request = tuple[Episode, Sequence[int]]
"""Some frames of one episode, in rising order."""


def read_frames(dataset: Dataset, camera: str, requests: Sequence[Request]) -> Iterator[np.ndarray]:
    """Each requested frame in turn, as (height, width, 3) uint8. Neighbouring requests share an open file."""
    height, width = dataset.cameras[camera]
    for folder, own in groupby(requests, key=lambda request: dataset.folder_of(request[0])):
        read = _from_images if folder.features[camera]["dtype"] == "image" else _from_videos
        for frame in read(dataset, camera, list(own)):
            if folder.cameras[camera] == (height, width):
                yield frame
            else:
                yield np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR))


def _from_images(dataset: Dataset, camera: str, requests: Sequence[Request]) -> Iterator[np.ndarray]:
    tables = dataset.rows([episode for episode, _ in requests], [camera])
    for (episode, rows), (_, frames) in zip(tables, requests, strict=True):
        for frame in frames:
            with reading(episode.data_file):
                encoded = rows[camera][frame]["bytes"].as_py()
                image = Image.open(io.BytesIO(encoded)).convert("RGB")
            yield np.asarray(image)


def _from_videos(dataset: Dataset, camera: str, requests: Sequence[Request]) -> Iterator[np.ndarray]:
    def file_of(request: Request) -> Path:
        episode, _ = request
        path, _ = episode.videos[camera]
        return path

    for path, group in groupby(requests, key=file_of):
        with reading(path), av.open(str(path)) as container:
            container.streams.video[0].thread_count = 1  # Callers decode several files side by side.
            for episode, frames in group:
                yield from _decode(container, dataset, camera, episode, frames)


def _decode(
    container: av.container.InputContainer, dataset: Dataset, camera: str, episode: Episode, frames: Sequence[int]
) -> Iterator[np.ndarray]:
    fps = dataset.fps
    path, start_s = episode.videos[camera]
    stream = container.streams.video[0]
    decoded: Iterator[av.VideoFrame] = iter(())
    position = -np.inf
    for wanted in frames:
        if wanted - position > _SEEK_BEYOND_S * fps:
            time_s = start_s + wanted / fps
            container.seek(round(time_s / float(stream.time_base or 1)), stream=stream)
            decoded = container.decode(stream)
        for frame in decoded:
            position = round((frame.time - start_s) * fps)
            if position >= wanted:
                break
        if position != wanted:
            raise CraftError(
                f"{path} lacks frame {wanted} of {dataset.describe(episode.index)}. "
                f"Restore the video, or leave the episode out with --skip {episode.index}."
            )
        yield frame.to_ndarray(format="rgb24")
