"""Camera frames by number: decoded once into a bounded cache on disk, or on demand where they would not fit."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from lerobot_craft.data.dataset import Dataset, Episode, reading
from lerobot_craft.data.video import Request, read_frames
from lerobot_craft.support.files import atomic, cache_folder
from lerobot_craft.support.progress import cores, progress, say

_EPISODES_AT_ONCE = 20
_DEFAULT_LIMIT_GB = "20"
_SHARE_OF_DISK = 0.5


class Frames:
    """The frames of `episodes`, numbered through them in order, and shrunk by `resize` where that saves space."""

    def __init__(
        self,
        dataset: Dataset,
        episodes: Sequence[Episode],
        cameras: Sequence[str],
        resize: Callable[[Tensor], Tensor],
        cache: Path | None = None,
        use_cache: bool = True,
    ) -> None:
        self._dataset = dataset
        self._episodes = episodes
        self._cameras = cameras
        self._resize = resize
        self._starts = np.cumsum([0, *(episode.length for episode in episodes)])
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._any_shrunk = False
        for camera in cameras:
            first = next(read_frames(dataset, camera, [(episodes[0], range(1))]))
            resized = resize(torch.zeros(1, 3, *first.shape[:2]))[0].permute(1, 2, 0)
            shrinks = resized.numel() < first.size
            self._shapes[camera] = tuple(resized.shape) if shrinks else first.shape
            self._any_shrunk |= shrinks
        self._arrays = self._open_cache(cache or cache_folder("frames")) if use_cache else []

    @property
    def cached(self) -> bool:
        return bool(self._arrays)

    def __getitem__(self, numbers: Sequence[int]) -> list[Tensor]:
        """For each camera, (number, height, width, 3) uint8."""
        if self.cached:
            return [torch.from_numpy(array.take(numbers, axis=0)) for array in self._arrays]
        with ThreadPoolExecutor(cores()) as pool:
            cameras = [pool.map(partial(self._decode_one, camera), numbers) for camera in self._cameras]
            return [torch.from_numpy(np.stack(list(frames))) for frames in cameras]

    def _decode_one(self, camera: str, number: int) -> np.ndarray:
        place = int(np.searchsorted(self._starts, number, side="right")) - 1
        (frame,) = self._decode(camera, [(self._episodes[place], [int(number - self._starts[place])])])
        return frame

    def _decode(self, camera: str, requests: Sequence[Request]) -> Iterator[np.ndarray]:
        for frame in read_frames(self._dataset, camera, requests):
            if frame.shape == self._shapes[camera]:
                yield frame
            else:
                image = torch.from_numpy(frame / np.float32(255)).permute(2, 0, 1)
                resized = self._resize(image[None])[0]
                yield (resized * 255).round().byte().permute(1, 2, 0).numpy()

    def _open_cache(self, root: Path) -> list[np.ndarray]:
        """For each camera, a (frame, height, width, 3) memory map. None at all if they do not fit."""
        root.mkdir(parents=True, exist_ok=True)
        folder = root / self._key()
        count = int(self._starts[-1])
        needed = count * sum(math.prod(shape) for shape in self._shapes.values())
        with FileLock(root / ".lock"):
            if not folder.is_dir():
                if not _make_room(root, needed):
                    say(f"The frames ({needed / 1e9:.1f} GB) do not fit the cache, so each batch decodes its own.")
                    return []
                with atomic(folder) as scratch:
                    self._fill(scratch)
            folder.touch()  # The least recently used folder is the first to go.
            return [
                np.memmap(folder / str(number), np.uint8, "r", shape=(count, *shape)).view(np.ndarray)
                for number, shape in enumerate(self._shapes.values())
            ]

    def _fill(self, folder: Path) -> None:
        """One file for each camera, of which each job writes the part for some episodes."""
        folder.mkdir()
        files = {camera: folder / str(number) for number, camera in enumerate(self._cameras)}
        for file in files.values():
            file.touch()
        groups = batched(range(len(self._episodes)), _EPISODES_AT_ONCE)
        with ThreadPoolExecutor(cores()) as pool:
            jobs = [pool.submit(self._write, files[camera], camera, group) for group in groups for camera in files]
            try:
                with progress("Decoding video", len(jobs)) as update:
                    for done, job in enumerate(jobs, start=1):
                        job.result()
                        update(done)
            finally:
                pool.shutdown(cancel_futures=True)

    def _write(self, path: Path, camera: str, places: Sequence[int]) -> None:
        """`places` are neighbours in the list of episodes."""
        requests = [(self._episodes[place], range(self._episodes[place].length)) for place in places]
        with path.open("rb+") as file:
            file.seek(int(self._starts[places[0]]) * math.prod(self._shapes[camera]))
            for frame in self._decode(camera, requests):
                file.write(frame.tobytes())

    def _key(self) -> str:
        """Changes with any file that the frames come from, and with the way that they are resized."""
        key = hashlib.sha256(repr((self._episodes, self._shapes)).encode())
        if self._any_shrunk:
            key.update(_fingerprint(self._resize))
        paths = {
            episode.videos[camera][0] if camera in episode.videos else episode.data_file
            for episode in self._episodes
            for camera in self._cameras
        }
        for path in sorted(paths):
            with reading(path):
                key.update(repr((path.resolve(), path.stat().st_size, path.stat().st_mtime_ns)).encode())
        return key.hexdigest()[:24]


def _fingerprint(resize: Callable[[Tensor], Tensor]) -> bytes:
    """What it makes of a test pattern, rounded so coarsely that another machine's arithmetic gives the same."""
    shape = (1, 3, 300, 400)
    stripes = 997
    levels = 16
    pattern = torch.linspace(0, 1, math.prod(shape)).view(shape) * stripes % 1
    return (resize(pattern) * levels).byte().numpy().tobytes()


def _make_room(root: Path, needed: int) -> bool:
    """Evict the least recently used datasets until `needed` bytes fit the limit, and half of the free disk."""
    folders = sorted((entry for entry in root.iterdir() if entry.is_dir()), key=lambda entry: entry.stat().st_mtime)
    sizes = [sum(file.stat().st_size for file in folder.iterdir()) for folder in folders]
    allowed = float(os.environ.get("CRAFT_CACHE_GB", _DEFAULT_LIMIT_GB)) * 1e9
    limit = min(allowed, _SHARE_OF_DISK * (shutil.disk_usage(root).free + sum(sizes)))
    if needed > limit:
        return False
    while sum(sizes) + needed > limit:
        shutil.rmtree(folders.pop(0), ignore_errors=True)
        sizes.pop(0)
    return True
