"""Recording a benchmark's demonstrations as LeRobot datasets."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, product
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft import defaults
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
_SMALLEST_IMAGE_PX = 16
_LARGEST_IMAGE_PX = 1024
_DEMONSTRATOR_STREAM = 1  # Sets the demonstrator's random numbers apart from those that lay out the scenes.

type _TeleoperatedMoves = Mapping[tuple[int, int], np.ndarray]
"""A person's moves, (step, 7), by scene and by the index of the demonstrated combination."""


def collect(
    benchmark: str,
    out: str | Path,
    *,
    scenes: int | None = None,
    seed: int = defaults.SEED,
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
        scenes = min(chosen.scenes, defaults.TELEOP_SCENES) if teleop else chosen.scenes
    if image_size is None:
        image_size = defaults.TELEOP_IMAGE_SIZE if teleop else chosen.robot.image_size
    _check_sizes(chosen, scenes, image_size)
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
    teleoperated = _teleoperate(chosen, out, scenes, seed, teleop) if teleop else None
    recorder = _Recorder(chosen, origin, habits, teleoperated)
    with atomic(out) as root:
        if chosen.dataset_per_task:
            return recorder.write_each_task(root)
        return recorder.write(root, chosen.demonstrated, "Recording scenes")


def _check_sizes(benchmark: Benchmark, scenes: int, image_size: int) -> None:
    if scenes < 1:
        raise CraftError(f"Give at least 1 scene, not {scenes}.")
    if not _SMALLEST_IMAGE_PX <= image_size <= _LARGEST_IMAGE_PX or image_size % 2 == 1:
        raise CraftError(f"Give an even image size from {_SMALLEST_IMAGE_PX} to {_LARGEST_IMAGE_PX}, not {image_size}.")
    height, _ = benchmark.robot.image_shape(image_size)
    if height % 2 == 1:
        raise CraftError(f"A width of {image_size} gives an odd height, which video cannot hold. Give a multiple of 8.")


@dataclass
class _Shard:
    """The episodes of one video file."""

    scenes: range
    takes: list[Take] = field(default_factory=list)
    true_segments: list[list[Segment]] = field(default_factory=list)
    attempts: int = 0


@dataclass(frozen=True)
class _Recorder:
    benchmark: Benchmark
    settings: Origin
    habits: Habits
    teleoperated: _TeleoperatedMoves | None
    """None if the script demonstrates."""

    @property
    def _image_keys(self) -> dict[str, str]:
        return {camera: f"observation.images.{camera}" for camera in self.benchmark.robot.cameras}

    def write_each_task(self, root: Path) -> Origin:
        """A dataset in `root` for each demonstrated combination. Returns their names and totals."""
        total = self.settings.model_copy(deep=True)
        for combination in self.benchmark.demonstrated:
            name = re.sub(r"\W+", "-", " ".join(combination))
            written = self.write(root / name, [combination], f"Recording {name}")
            total.datasets.append(name)
            total.attempts += written.attempts
            total.successes += written.successes
        return total

    def write(self, root: Path, combinations: Sequence[Combination], title: str) -> Origin:
        """One dataset."""
        robot = self.benchmark.robot
        shapes = dict.fromkeys(self._image_keys.values(), robot.image_shape(self.settings.image_size))
        writer = DatasetWriter(root, robot.fps, robot.robot_type, shapes, robot.state_names, robot.action_names)
        shards = self._record_shards(writer, combinations, title)
        if not any(shard.takes for shard in shards):
            raise CraftError("No demonstration succeeded, so there is no dataset. Record more scenes.")
        writer.finish([shard.takes for shard in shards])
        if self.teleoperated is None:
            _write_true_labels(root, chain.from_iterable(shard.true_segments for shard in shards))
        origin = self.settings.model_copy(deep=True)
        origin.attempts = sum(shard.attempts for shard in shards)
        origin.successes = sum(len(shard.takes) for shard in shards)
        origin.write(root / ORIGIN_FILE)
        return origin

    def _record_shards(self, writer: DatasetWriter, combinations: Sequence[Combination], title: str) -> list[_Shard]:
        """Each thread simulates one shard's episodes, and encodes them as they come."""
        scenes = range(self.settings.scenes)
        starts = range(0, len(scenes), _SCENES_PER_SHARD)
        shards = [_Shard(scenes[start : start + _SCENES_PER_SHARD]) for start in starts]
        with ThreadPoolExecutor(cores()) as pool, progress(title, len(scenes)) as update:
            pending = [self._takes(shard, combinations) for shard in shards]
            written = pool.map(writer.write_videos, range(len(shards)), pending)
            for shard, takes in zip(shards, written, strict=True):
                shard.takes = takes
                update(shard.scenes.stop)
        return shards

    def _takes(self, shard: _Shard, combinations: Sequence[Combination]) -> Iterator[Take]:
        """The episodes that succeed. Their true segments and the number of attempts are noted in `shard`."""
        makes_up_for_failures = self.benchmark.dataset_per_task and self.teleoperated is None
        tries = _MOST_TRIES if makes_up_for_failures else 1
        for scene, combination in product(shard.scenes, combinations):
            for retry in range(tries):
                shard.attempts += 1
                unused_scene = scene + retry * self.settings.scenes
                if attempt := self._attempt(unused_scene, combination):
                    take, true_segments = attempt
                    shard.true_segments.append(true_segments)
                    yield take
                    break

    def _attempt(self, scene: int, combination: Combination) -> tuple[Take, list[Segment]] | None:
        """An episode and its true segments, or None if it fails. A person's episode has no known segments."""
        benchmark = self.benchmark
        number = benchmark.demonstrated.index(combination)
        world = benchmark.recording_scene(self.settings.seed, scene, combination)
        if self.teleoperated is not None:
            take, _ = self._film(world, combination, _replay(world, self.teleoperated[scene, number]))
            return (take, []) if combination in benchmark.achieved(world) else None
        rng = np.random.default_rng([self.settings.seed, scene, number, _DEMONSTRATOR_STREAM])
        demonstration = Demonstration(benchmark, world, combination, rng, self.habits)
        take, operations = self._film(world, combination, demonstration)
        if not demonstration.succeeded:
            return None
        task = tuple(map(Skill, benchmark.entities, combination))
        boundaries = [operations.index(index) for index in range(1, len(task))]
        return take, segments(task, boundaries, len(operations))

    def _film(
        self, world: World, combination: Combination, steps: Iterable[tuple[np.ndarray, int]]
    ) -> tuple[Take, list[int]]:
        """The take, and the index of the operation in each frame."""
        states = []
        actions = []
        operations = []
        keys = self._image_keys
        images: dict[str, list[np.ndarray]] = {key: [] for key in keys.values()}
        for action, operation in steps:
            states.append(world.state())
            actions.append(action)
            operations.append(operation)
            for camera, key in keys.items():
                images[key].append(render(world, camera, self.settings.image_size))
        take = Take(self.benchmark.instruction(combination), np.array(states), np.array(actions), images)
        return take, operations


def _teleoperate(benchmark: Benchmark, out: Path, scenes: int, seed: int, device: str) -> _TeleoperatedMoves:
    spacemouse = choose("device", device, {"keyboard": False, "spacemouse": True})
    with needs_extra("--teleop", "teleop"):
        from lerobot_craft.sim.teleoperation import teleoperate

        return teleoperate(benchmark, out, scenes, seed, spacemouse)


def _replay(world: World, moves: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Carry out a person's moves as a `Demonstration` does, all under the first operation."""
    for move in moves:
        action = world.command(move)
        yield action, 0
        world.step(action)


def _write_true_labels(root: Path, true_segments: Iterable[list[Segment]]) -> None:
    labels = [
        EpisodeLabels(episode=recording.episode.index, segments=known, source="simulator", content=recording.digest)
        for recording, known in zip(Dataset(root).recordings(), true_segments, strict=True)
    ]
    Labels(episodes=labels).write(root / TRUE_LABELS_FILE)
