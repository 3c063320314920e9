"""The race to read shuffled batches of frames."""

import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset
from torch import Tensor
from torch.utils.data import DataLoader

from lerobot_craft.data.dataset import ACTION, STATE, Dataset
from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.world import World
from lerobot_policy_craft.speed.race import MakeRace, Race
from lerobot_policy_craft.training.batches import to_images
from lerobot_policy_craft.training.frame_cache import Frames

_PIXELS = {"small": 64, "large": 256}
_BATCH_SIZE = 32
_BATCHES = 4
_REPO_ID = "craft/bench"
_KEYS = {camera: f"observation.images.{camera}" for camera in World.cameras}


def data_races() -> dict[str, MakeRace]:
    return {"frames": frames}


def frames(size: str, scratch: Path) -> Race:
    """Both sides work in the calling thread. Each returns its last batch: (batch, 3, height, width) for each camera."""
    root = scratch / "dataset"
    _record(root, _PIXELS[size])
    lerobot_dataset = LeRobotDataset(_REPO_ID, root)
    loader = DataLoader(lerobot_dataset, _BATCH_SIZE, shuffle=True)
    count = len(lerobot_dataset)

    dataset = Dataset(root)
    began = time.perf_counter()
    cache = Frames(dataset, dataset.episodes, list(_KEYS.values()), lambda images: images, scratch / "cache")
    caching_s = time.perf_counter() - began
    rng = np.random.default_rng(0)

    def ours() -> list[Tensor]:
        for _ in range(_BATCHES):
            numbers = rng.permutation(count)[:_BATCH_SIZE].tolist()
            images = [to_images(pixels, torch.device("cpu")) for pixels in cache[numbers]]
        return images

    def theirs() -> list[Tensor]:
        for batch in islice(loader, _BATCHES):
            images = [batch[key] for key in _KEYS.values()]
        return images

    work = f"{_PIXELS[size]} pixels, {_BATCHES} batches of {_BATCH_SIZE}"
    setting = f"{work}; {caching_s:.1f} s once to cache {count} frames"
    return Race(ours, theirs, "shuffled LeRobotDataset batches from video", setting)


def _record(root: Path, pixels: int) -> None:
    """Record a few episodes with LeRobot's own writer, whose default encoding is made for reading at random."""
    benchmark = get_benchmark("pick-place")
    features: dict[str, dict] = {
        key: {"dtype": "video", "shape": (pixels, pixels, 3), "names": ["height", "width", "channels"]}
        for key in _KEYS.values()
    }
    for key, names in ((STATE, benchmark.robot.state_names), (ACTION, benchmark.robot.action_names)):
        features[key] = {"dtype": "float32", "shape": (len(names),), "names": list(names)}
    dataset = LeRobotDataset.create(_REPO_ID, World.fps, features, root=root)
    for scene, combination in enumerate(benchmark.demonstrated):
        world = benchmark.scene("train", 0, scene, combination)
        for action, _ in Demonstration(benchmark, world, combination, np.random.default_rng(scene), NO_HABITS):
            observation = benchmark.observe(world, pixels)
            frame = {
                STATE: observation["state"],
                ACTION: action.astype(np.float32),
                "task": benchmark.instruction(combination),
            }
            dataset.add_frame(frame | {key: observation[camera] for camera, key in _KEYS.items()})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
