"""The race to read shuffled batches of frames."""

from itertools import islice
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset
from torch.utils.data import DataLoader

from lerobot_craft.data.dataset import ACTION, STATE, Dataset
from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.world import World
from lerobot_policy_craft.speed.race import Race, seconds
from lerobot_policy_craft.training.batches import to_images
from lerobot_policy_craft.training.frame_cache import Frames

_PIXELS = {"small": 64, "large": 256}
_BATCH, _BATCHES = 32, 4
_KEYS = {camera: f"observation.images.{camera}" for camera in World.cameras}


def frames(size: str, scratch: Path) -> Race:
    """Both sides work in the calling thread, and give two cameras' images as floats."""
    root, cache, rng, made = scratch / "dataset", scratch / "cache", np.random.default_rng(0), []
    _record(root, _PIXELS[size])
    dataset, loader = Dataset(root), DataLoader(LeRobotDataset("craft/bench", root), _BATCH, shuffle=True)
    once = seconds(lambda: made.append(Frames(dataset, dataset.episodes, list(_KEYS.values()), lambda x: x, cache)))
    count = len(loader.dataset)  # type: ignore[arg-type]

    def ours() -> None:
        for _ in range(_BATCHES):
            for pixels in made[0][rng.permutation(count)[:_BATCH].tolist()]:
                to_images(pixels, torch.device("cpu"))

    def theirs() -> None:
        for _ in islice(loader, _BATCHES):
            pass

    setting = f"{_PIXELS[size]} pixels, {_BATCHES} batches of {_BATCH}; {once:.1f} s once to cache {count} frames"
    return Race(ours, theirs, "shuffled LeRobotDataset batches from video", setting)


def _record(root: Path, pixels: int) -> None:
    """With LeRobot's own writer, whose default encoding is made for reading at random."""
    benchmark = get_benchmark("pick-place")
    features: dict[str, dict] = {
        key: {"dtype": "video", "shape": (pixels, pixels, 3), "names": ["height", "width", "channels"]}
        for key in _KEYS.values()
    }
    for key, names in ((STATE, benchmark.robot.state_names), (ACTION, benchmark.robot.action_names)):
        features[key] = {"dtype": "float32", "shape": (len(names),), "names": list(names)}
    dataset = LeRobotDataset.create("craft/bench", World.fps, features, root=root)
    for scene, combination in enumerate(benchmark.demonstrated):
        world = benchmark.scene("train", 0, scene, combination)
        for action, _ in Demonstration(benchmark, world, combination, np.random.default_rng(scene), NO_HABITS):
            seen = benchmark.observe(world, pixels)
            frame = {
                STATE: seen["state"],
                ACTION: action.astype(np.float32),
                "task": benchmark.instruction(combination),
            }
            dataset.add_frame(frame | {key: seen[camera] for camera, key in _KEYS.items()})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
