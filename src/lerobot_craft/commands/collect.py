"""Recording a benchmark's demonstrations as LeRobot datasets."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import ORIGIN_FILE, TRUE_LABELS_FILE, Origin
from lerobot_craft.data.writer import DatasetWriter, Take
from lerobot_craft.errors import CraftError, choose, needs_extra
from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS, Habits
from lerobot_craft.sim.interface import Benchmark, Combination, get_benchmark
from lerobot_craft.sim.render import RENDERER_VERSION, meshes_at, render
from lerobot_craft.sim.world import World
from lerobot_craft.skills.instruction import Skill
from lerobot_craft.skills.labels import EpisodeLabels, Labels, Segment, segments
from lerobot_craft.support.files import atomic, require_unused
from lerobot_craft.support.progress import cores, progress

_SCENES_PER_SHARD = 10
_MOST_TRIES = 5  # At one episode, where failures are made up for.
_TELEOP_SCENES = 50
_TELEOP_IMAGE_SIZE = 256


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
    """Record every demonstrated combination in `scenes` training scenes. `out` appears only once it is complete.

    Most benchmarks make one dataset, in which the combinations share their scenes and failed attempts are dropped.
    `so101` makes one in `out` for each task; there no scene is used twice, and a failure is made up for in a new one.

    The script has all of a person's `HABITS` but those in `without`, which may be "all". `fumbles` is the share of
    episodes with a missed grasp. `image_size` is the pictures' width. With `teleop`, a person records instead.
    """
    chosen = get_benchmark(benchmark)
    out = Path(out)
    if scenes is None:
        scenes = min(chosen.scenes, _TELEOP_SCENES) if teleop else chosen.scenes
    if image_size is None:
        image_size = _TELEOP_IMAGE_SIZE if teleop else chosen.robot.image_size
    if scenes < 1 or not 16 <= image_size <= 1024 or image_size % 2:
        raise CraftError("Give at least 1 scene, and an even image size from 16 to 1024.")
    if chosen.robot.image_shape(image_size)[0] % 2:
        raise CraftError(f"A width of {image_size} gives an odd height, which video cannot hold. Give a multiple of 8.")
    habits = Habits.without(without, fumbles)
    if teleop and (fumbles or without):
        raise CraftError("--fumbles and --without are for the scripted demonstrator. Leave them out with --teleop.")
    require_unused(out)
    chosen.scene("train", seed, 0)  # Refuses a bad seed before any work.

    if teleop:
        habits = NO_HABITS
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
        attempts=0,
        successes=0,
    )
    by_hand = _teleoperate(chosen, out, scenes, seed, teleop) if teleop else None
    recorder = _Recorder(chosen, origin, habits, by_hand)
    with atomic(out) as root:
        if not chosen.dataset_per_task:
            return recorder.write(root, chosen.demonstrated, "Recording scenes")
        for combination in chosen.demonstrated:
            name = re.sub(r"\W+", "-", " ".join(combination))
            written = recorder.write(root / name, [combination], f"Recording {name}")
            origin.datasets.append(name)
            origin.attempts += written.attempts
            origin.successes += written.successes
    return origin


@dataclass
class _Shard:
    """The episodes of one video file."""

    scenes: range
    takes: list[Take] = field(default_factory=list)
    truth: list[list[Segment]] = field(default_factory=list)
    attempts: int = 0


@dataclass(frozen=True)
class _Recorder:
    benchmark: Benchmark
    settings: Origin
    habits: Habits
    by_hand: Mapping[tuple[int, int], np.ndarray] | None
    """A person's moves, for each scene and number of a combination."""

    @property
    def _keys(self) -> dict[str, str]:
        return {camera: f"observation.images.{camera}" for camera in self.benchmark.robot.cameras}

    def write(self, root: Path, combinations: Sequence[Combination], title: str) -> Origin:
        """One dataset."""
        robot = self.benchmark.robot
        scenes = range(self.settings.scenes)
        shapes = dict.fromkeys(self._keys.values(), robot.image_shape(self.settings.image_size))
        writer = DatasetWriter(root, robot.fps, robot.robot_type, shapes, robot.state_names, robot.action_names)
        shards = [_Shard(scenes[start : start + _SCENES_PER_SHARD]) for start in scenes[::_SCENES_PER_SHARD]]
        with ThreadPoolExecutor(cores()) as pool, progress(title, len(scenes)) as update:
            takes = [self._takes(shard, combinations) for shard in shards]
            for shard, written in zip(shards, pool.map(writer.write_videos, range(len(shards)), takes), strict=True):
                shard.takes = written
                update(shard.scenes.stop)
        if not any(shard.takes for shard in shards):
            raise CraftError("No demonstration succeeded, so there is no dataset. Record more scenes.")
        writer.finish([shard.takes for shard in shards])
        if self.by_hand is None:
            _write_truth(root, [episode for shard in shards for episode in shard.truth])
        origin = self.settings.model_copy(update={"datasets": []})
        origin.attempts = sum(shard.attempts for shard in shards)
        origin.successes = sum(len(shard.takes) for shard in shards)
        origin.write(root / ORIGIN_FILE)
        return origin

    def _takes(self, shard: _Shard, combinations: Sequence[Combination]) -> Iterator[Take]:
        tries = _MOST_TRIES if self.benchmark.dataset_per_task and self.by_hand is None else 1
        for scene, combination in product(shard.scenes, combinations):
            for retry in range(tries):
                shard.attempts += 1
                if attempt := self._attempt(scene + retry * self.settings.scenes, combination):
                    take, truth = attempt
                    shard.truth.append(truth)
                    yield take
                    break

    def _attempt(self, scene: int, combination: Combination) -> tuple[Take, list[Segment]] | None:
        """An episode and its true skills, which are unknown for a person's. None if it fails."""
        benchmark = self.benchmark
        number = benchmark.demonstrated.index(combination)
        world = benchmark.recording_scene(self.settings.seed, scene, combination)
        if self.by_hand is not None:
            take, _ = self._film(world, combination, _replay(world, self.by_hand[scene, number]))
            return (take, []) if combination in benchmark.achieved(world) else None
        rng = np.random.default_rng([self.settings.seed, scene, number, 1])
        demonstration = Demonstration(benchmark, world, combination, rng, self.habits)
        take, operations = self._film(world, combination, demonstration)
        if not demonstration.succeeded:
            return None
        task = tuple(map(Skill, benchmark.entities, combination))
        return take, segments(task, [operations.index(index) for index in range(1, len(task))], len(operations))

    def _film(
        self, world: World, combination: Combination, steps: Iterable[tuple[np.ndarray, int]]
    ) -> tuple[Take, list[int]]:
        """The take, and the index of the operation in each frame."""
        states = []
        actions = []
        operations = []
        keys = self._keys
        images: dict[str, list[np.ndarray]] = {key: [] for key in keys.values()}
        for action, operation in steps:
            states.append(world.state())
            actions.append(action)
            operations.append(operation)
            for camera, key in keys.items():
                images[key].append(render(world, camera, self.settings.image_size))
        return Take(self.benchmark.instruction(combination), np.array(states), np.array(actions), images), operations


def _teleoperate(
    benchmark: Benchmark, out: Path, scenes: int, seed: int, device: str
) -> dict[tuple[int, int], np.ndarray]:
    spacemouse = choose("device", device, {"keyboard": False, "spacemouse": True})
    with needs_extra("--teleop", "teleop"):
        from lerobot_craft.sim.teleoperation import teleoperate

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
