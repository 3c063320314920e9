"""Recording a benchmark's scripted demonstrations as a LeRobot dataset."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import ORIGIN_FILE, TRUE_LABELS_FILE, Origin
from lerobot_craft.data.writer import DatasetWriter, Take
from lerobot_craft.errors import CraftError
from lerobot_craft.files import atomic, require_unused
from lerobot_craft.progress import cores, progress
from lerobot_craft.sim.benchmark import get_benchmark
from lerobot_craft.sim.demonstrator import demonstrate
from lerobot_craft.sim.render import CAMERAS, RENDERER_VERSION, render
from lerobot_craft.sim.world import ACTION_NAMES, FPS, STATE_NAMES
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.skills.labels import EpisodeLabels, Labels, Segment, segments

_SCENES_PER_SHARD = 10


def collect(
    benchmark: str, out: str | Path, *, scenes: int = 300, seed: int = 0, image_size: int = 64, fumbles: float = 0.0
) -> Origin:
    """Record every demonstrated combination from each of the same training scenes. Failed attempts are dropped.

    `fumbles` is the share of episodes with a missed or dropped grasp. `out` appears only once it is complete.
    """
    chosen, out = get_benchmark(benchmark), Path(out)
    if scenes < 1 or not 16 <= image_size <= 1024 or image_size % 2 or not 0 <= fumbles <= 1:
        raise CraftError("Give at least 1 scene, an even image size from 16 to 1024, and fumbles from 0 to 1.")
    require_unused(out)
    keys = {camera: f"observation.images.{camera}" for camera in CAMERAS}

    def takes(scene_numbers: range, truth: list[list[Segment]]) -> Iterator[Take]:
        for scene in scene_numbers:
            for number, combination in enumerate(chosen.demonstrated):
                world = chosen.scene("train", seed, scene, combination)
                rng = np.random.default_rng([seed, scene, number, 1])
                states, actions, steps = [], [], []
                images: dict[str, list[np.ndarray]] = {key: [] for key in keys.values()}
                for action, step in demonstrate(chosen, world, combination, rng, fumble=rng.random() < fumbles):
                    states.append(world.state())
                    actions.append(action)
                    steps.append(step)
                    for camera, key in keys.items():
                        images[key].append(render(world, camera, image_size))
                if combination in chosen.achieved(world):
                    task = tuple(map(Skill, chosen.entities, combination))
                    truth.append(segments(task, [steps.index(i) for i in range(1, len(task))], len(steps)))
                    yield Take(chosen.instruction(combination), np.array(states), np.array(actions), images)

    with atomic(out) as root, ThreadPoolExecutor(cores()) as pool, progress("Recording scenes", scenes) as update:
        sizes = dict.fromkeys(keys.values(), (image_size, image_size))
        writer = DatasetWriter(root, FPS, "panda", sizes, STATE_NAMES, ACTION_NAMES)
        batches = [range(scenes)[i : i + _SCENES_PER_SHARD] for i in range(0, scenes, _SCENES_PER_SHARD)]
        truths: list[list[list[Segment]]] = [[] for _ in batches]
        shards = []
        recorded = pool.map(writer.write_videos, range(len(batches)), map(takes, batches, truths))
        for batch, shard in zip(batches, recorded, strict=True):
            shards.append(shard)
            update(batch.stop)
        writer.finish(shards)

        found = zip(Dataset(root).recordings(), (episode for truth in truths for episode in truth), strict=True)
        labels = [
            EpisodeLabels(episode=r.episode.index, segments=s, source="simulator", content=r.digest) for r, s in found
        ]
        Labels(episodes=labels).write(root / TRUE_LABELS_FILE)
        origin = Origin(
            benchmark=benchmark,
            scenes=scenes,
            seed=seed,
            image_size=image_size,
            fumbles=fumbles,
            mujoco=mujoco.__version__,
            renderer=RENDERER_VERSION,
            attempts=scenes * len(chosen.demonstrated),
            successes=len(labels),
        )
        origin.write(root / ORIGIN_FILE)
    return origin
