"""Recording a benchmark's demonstrations as a LeRobot dataset."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import ORIGIN_FILE, TRUE_LABELS_FILE, Origin
from lerobot_craft.data.writer import DatasetWriter, Take
from lerobot_craft.errors import CraftError, choose, needs_extra
from lerobot_craft.files import atomic, require_unused
from lerobot_craft.progress import cores, progress
from lerobot_craft.sim.benchmark import Benchmark, get_benchmark
from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS, Habits
from lerobot_craft.sim.render import CAMERAS, RENDERER_VERSION, meshes_at, render
from lerobot_craft.sim.world import FPS, World
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.skills.labels import EpisodeLabels, Labels, Segment, segments

_SCENES_PER_SHARD = 10


def collect(
    benchmark: str,
    out: str | Path,
    *,
    scenes: int | None = None,
    seed: int = 0,
    image_size: int | None = None,
    without: Iterable[str] = (),
    fumbles: float | None = None,
    teleop: str | None = None,
) -> Origin:
    """Record every demonstrated combination from each of the same training scenes. Failed attempts are dropped.

    `fumbles` is the share of episodes with a missed or dropped grasp. `out` appears only once it is complete.
    A script records 300 scenes at 64 pixels; with `teleop`, a person records the paper's 50, at 256.
    """
    chosen, out = get_benchmark(benchmark), Path(out)
    scenes = (50 if teleop else 300) if scenes is None else scenes
    image_size = (256 if teleop else 64) if image_size is None else image_size
    if scenes < 1 or not 16 <= image_size <= 1024 or image_size % 2:
        raise CraftError("Give at least 1 scene, and an even image size from 16 to 1024.")
    habits = NO_HABITS if teleop else Habits.without(without, fumbles)
    require_unused(out)
    chosen.scene("train", seed, 0)
    by_hand = _teleoperate(chosen, out, scenes, seed, teleop, fumbles) if teleop else {}
    keys = {camera: f"observation.images.{camera}" for camera in CAMERAS}

    def takes(scene_numbers: range, truth: list[list[Segment]]) -> Iterator[Take]:
        for scene in scene_numbers:
            for number, combination in enumerate(chosen.demonstrated):
                world = chosen.scene("train", seed, scene, combination)
                rng = np.random.default_rng([seed, scene, number, 1])
                states, actions, steps = [], [], []
                images: dict[str, list[np.ndarray]] = {key: [] for key in keys.values()}
                script = Demonstration(chosen, world, combination, rng, habits)
                for action, step in _replay(world, by_hand[scene, number]) if teleop else script:
                    states.append(world.state())
                    actions.append(action)
                    steps.append(step)
                    for camera, key in keys.items():
                        images[key].append(render(world, camera, image_size))
                if combination in chosen.achieved(world) if teleop else script.succeeded:
                    task = tuple(map(Skill, chosen.entities, combination))
                    if not teleop:
                        truth.append(segments(task, [steps.index(i) for i in range(1, len(task))], len(steps)))
                    yield Take(chosen.instruction(combination), np.array(states), np.array(actions), images)

    with atomic(out) as root, ThreadPoolExecutor(cores()) as pool, progress("Recording scenes", scenes) as update:
        sizes = dict.fromkeys(keys.values(), (image_size, image_size))
        writer = DatasetWriter(root, FPS, "panda", sizes, chosen.robot.state_names, chosen.robot.action_names)
        batches = [range(scenes)[i : i + _SCENES_PER_SHARD] for i in range(0, scenes, _SCENES_PER_SHARD)]
        truths: list[list[list[Segment]]] = [[] for _ in batches]
        shards = []
        recorded = pool.map(writer.write_videos, range(len(batches)), map(takes, batches, truths))
        for batch, shard in zip(batches, recorded, strict=True):
            shards.append(shard)
            update(batch.stop)
        if not any(shards):
            raise CraftError("No demonstration succeeded, so there is no dataset. Record more scenes.")
        writer.finish(shards)

        if not teleop:
            _write_truth(root, [episode for truth in truths for episode in truth])
        origin = Origin(
            benchmark=benchmark,
            scenes=scenes,
            seed=seed,
            image_size=image_size,
            meshes=meshes_at(image_size),
            demonstrator=teleop or "script",
            habits=list(habits.names),
            fumbles=habits.fumbles,
            mujoco=mujoco.__version__,
            renderer=RENDERER_VERSION,
            attempts=scenes * len(chosen.demonstrated),
            successes=sum(map(len, shards)),
        )
        origin.write(root / ORIGIN_FILE)
    return origin


def _teleoperate(
    benchmark: Benchmark, out: Path, scenes: int, seed: int, device: str, fumbles: float | None
) -> dict[tuple[int, int], np.ndarray]:
    spacemouse = choose("device", device, {"keyboard": False, "spacemouse": True})
    if fumbles:
        raise CraftError("--fumbles is for the scripted demonstrator. Leave it out with --teleop.")
    with needs_extra("--teleop", "teleop"):
        from lerobot_craft.teleoperation import teleoperate

        return teleoperate(benchmark, out, scenes, seed, spacemouse)


def _replay(world: World, moves: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    for action in map(world.command, moves):
        yield action, 0
        world.step(action)


def _write_truth(root: Path, truth: list[list[Segment]]) -> None:
    found = zip(Dataset(root).recordings(), truth, strict=True)
    labels = [
        EpisodeLabels(episode=r.episode.index, segments=s, source="simulator", content=r.digest) for r, s in found
    ]
    Labels(episodes=labels).write(root / TRUE_LABELS_FILE)
