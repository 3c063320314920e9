"""Camera frames by number: decoded once into a bounded cache on disk, or on demand where they would not fit."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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


class Frames:
    """The frames of `episodes`, numbered through them in order, shrunk by `resize` where that saves space."""

    def __init__(
        self,
        dataset: Dataset,
        episodes: Sequence[Episode],
        cameras: Sequence[str],
        resize: Callable[[Tensor], Tensor],
        cache: Path | None = None,
        use_cache: bool = True,
    ) -> None:
        self._dataset, self._episodes, self._cameras, self._resize = dataset, episodes, cameras, resize
        self._starts = np.cumsum([0, *(episode.length for episode in episodes)])
        self._shapes, self._shrinks = {}, False
        for camera in cameras:
            first = next(read_frames(dataset, camera, [(episodes[0], range(1))]))
            resized = resize(torch.zeros(1, 3, *first.shape[:2]))[0].permute(1, 2, 0)
            self._shapes[camera] = tuple(resized.shape) if resized.numel() < first.size else first.shape
            self._shrinks |= resized.numel() < first.size
        self._cached = self._open_cache(cache or cache_folder("frames")) if use_cache else []

    @property
    def cached(self) -> bool:
        return bool(self._cached)

    def __getitem__(self, numbers: Sequence[int]) -> list[Tensor]:
        """For each camera, (number, height, width, 3) uint8."""
        if self._cached:
            return [torch.from_numpy(array.take(numbers, axis=0)) for array in self._cached]
        owners = np.searchsorted(self._starts, numbers, side="right") - 1
        offsets = (np.asarray(numbers) - self._starts[owners]).tolist()
        requests = [(self._episodes[owner], range(at, at + 1)) for owner, at in zip(owners, offsets, strict=True)]
        with ThreadPoolExecutor(cores()) as pool:
            jobs = [[pool.submit(list, self._decode(camera, [r])) for r in requests] for camera in self._cameras]
            return [torch.from_numpy(np.stack([job.result()[0] for job in camera])) for camera in jobs]

    def _decode(self, camera: str, requests: Sequence[Request]) -> Iterator[np.ndarray]:
        for frame in read_frames(self._dataset, camera, requests):
            if frame.shape == self._shapes[camera]:
                yield frame
            else:
                image = self._resize(torch.from_numpy(frame / np.float32(255)).permute(2, 0, 1)[None])
                yield (image[0] * 255).round().byte().permute(1, 2, 0).numpy()

    def _open_cache(self, root: Path) -> list[np.ndarray]:
        root.mkdir(parents=True, exist_ok=True)
        folder = root / self._key()
        needed = int(self._starts[-1]) * sum(int(np.prod(shape)) for shape in self._shapes.values())
        with FileLock(root / ".lock"):
            if not folder.is_dir():
                if not _make_room(root, needed):
                    say(f"The frames ({needed / 1e9:.1f} GB) do not fit the cache, so each batch decodes its own.")
                    return []
                with atomic(folder) as scratch:
                    self._fill(scratch)
            folder.touch()
            return [
                np.memmap(folder / str(number), np.uint8, "r", shape=(self._starts[-1], *shape)).view(np.ndarray)
                for number, shape in enumerate(self._shapes.values())
            ]

    def _fill(self, folder: Path) -> None:
        def write(job: tuple[int, tuple[int, ...]]) -> None:
            number, owners = job
            camera = self._cameras[number]
            requests = [(self._episodes[owner], range(self._episodes[owner].length)) for owner in owners]
            with (folder / str(number)).open("rb+") as file:
                file.seek(int(self._starts[owners[0]] * np.prod(self._shapes[camera])))
                for frame in self._decode(camera, requests):
                    file.write(frame.tobytes())

        folder.mkdir()
        groups = list(batched(range(len(self._episodes)), _EPISODES_AT_ONCE))
        jobs = [(number, owners) for owners in groups for number in range(len(self._cameras))]
        for number in range(len(self._cameras)):
            (folder / str(number)).touch()
        with ThreadPoolExecutor(cores()) as pool, progress("Decoding video", len(jobs)) as update:
            for done, _ in enumerate(pool.map(write, jobs), start=1):
                update(done)

    def _key(self) -> str:
        """Changes with any file that the frames come from, and with the way they are resized."""
        probe = self._resize(torch.linspace(0, 1, 3 * 300 * 400).view(1, 3, 300, 400) * 997 % 1)
        key = hashlib.sha256(repr((self._episodes, self._shapes)).encode())
        key.update((probe * 16).byte().numpy().tobytes() if self._shrinks else b"")
        for path in sorted(
            {e.videos.get(camera, [e.data_file])[0] for e in self._episodes for camera in self._cameras}
        ):
            with reading(path):
                key.update(repr((path.resolve(), path.stat().st_size, path.stat().st_mtime_ns)).encode())
        return key.hexdigest()[:24]


def _make_room(root: Path, needed: int) -> bool:
    """Evict the least recently used datasets until `needed` bytes fit the limit and half the free disk."""
    entries = sorted((entry for entry in root.iterdir() if entry.is_dir()), key=lambda entry: entry.stat().st_mtime)
    sizes = [sum(file.stat().st_size for file in entry.iterdir()) for entry in entries]
    limit = min(float(os.environ.get("CRAFT_CACHE_GB", "20")) * 1e9, (shutil.disk_usage(root).free + sum(sizes)) / 2)
    if needed > limit:
        return False
    while sum(sizes) + needed > limit:
        shutil.rmtree(entries.pop(0), ignore_errors=True)
        sizes.pop(0)
    return True
