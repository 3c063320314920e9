"""Running a policy in many scenes at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig

from lerobot_craft.data.dataset import STATE
from lerobot_craft.errors import CraftError, choose
from lerobot_craft.results import Outcome
from lerobot_craft.sim.benchmark import SPLITS, Benchmark, Combination
from lerobot_craft.sim.render import CAMERAS, render
from lerobot_craft.sim.world import ACTION_NAMES, STATE_NAMES, World
from lerobot_policy_craft.actor import Actor

_BATCH = 64
_CAMERA_KEYS = {f"observation.images.{camera}": camera for camera in CAMERAS}


@dataclass
class Rollout:
    """One trial. It ends at success or at the benchmark's step limit."""

    benchmark: Benchmark
    combination: Combination
    split: str
    seed: int
    scene: int
    actions: list[np.ndarray] = field(default_factory=list)
    success: bool = False
    first_lifted: str | None = None
    first_achieved: Combination | None = None

    def start(self) -> World:
        return self.benchmark.scene(self.split, self.seed, self.scene)

    @property
    def finished(self) -> bool:
        return self.success or len(self.actions) >= self.benchmark.max_steps

    def advance(self, world: World, actions: np.ndarray) -> None:
        for action in actions:
            if self.finished:
                return
            world.step(action)
            self.actions.append(action)
            self.first_lifted = self.first_lifted or min(world.lifted(), default=None)
            achieved = self.benchmark.achieved(world)
            self.first_achieved = self.first_achieved or next(iter(achieved), None)
            self.success = self.combination in achieved

    @property
    def noise_seed(self) -> int:
        number = self.benchmark.combinations.index(self.combination)
        entropy = [SPLITS[self.split], self.seed, self.scene, number, len(self.actions)]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    @property
    def outcome(self) -> Outcome:
        """The classes of the paper's table A.4. A failed rollout counts as the first task that it finished."""
        done = self.first_achieved
        if self.success or done is None:
            return "instructed" if self.success else "none"
        if done in self.benchmark.demonstrated:
            if done[0] == self.combination[0]:
                return "shares_object"
            if any(a == b for a, b in zip(done[1:], self.combination[1:], strict=True)):
                return "shares_target"
        return "other"


def schedule(benchmark: Benchmark, split: str, trials: int, seeds: Sequence[int]) -> list[Rollout]:
    choose("split", split, SPLITS)
    if trials < 1 or not seeds or min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise CraftError("Give at least 1 trial, and seeds that are 0 or more and all different.")
    return [
        Rollout(benchmark, combination, split, seed, scene)
        for seed in seeds
        for scene in range(trials)
        for combination in benchmark.combinations
    ]


def image_size(config: PreTrainedConfig) -> int:
    """The size of the images that the policy was trained on. Refuses a policy made for another robot."""
    shapes = {key: tuple(ft.shape) for key, ft in {**config.input_features, **config.output_features}.items()}
    size = next((shapes[key][-1] for key in _CAMERA_KEYS if key in shapes), 64)
    offered = {STATE: (len(STATE_NAMES),), "action": (len(ACTION_NAMES),)} | dict.fromkeys(
        _CAMERA_KEYS, (3, size, size)
    )
    if wrong := [f"{key} {shape}" for key, shape in shapes.items() if offered.get(key) != shape]:
        raise CraftError(
            f"This policy needs {', '.join(wrong)}, and the simulator has {offered}. "
            "Train on a dataset from `craft collect`, or test this policy with `craft probe`."
        )
    return size


def roll_out(actor: Actor, rollouts: Sequence[Rollout], on_progress: Callable[[int], None] = lambda _: None) -> None:
    """Run each rollout to its end. The policy sees one batch; physics and cameras share out PyTorch's threads."""
    size, threads = image_size(actor.policy.config), torch.get_num_threads()
    cameras = {key: camera for key, camera in _CAMERA_KEYS.items() if key in actor.policy.config.input_features}
    waiting, done = iter(rollouts), 0
    active: list[tuple[Rollout, World]] = []

    def observe(world: World) -> dict[str, np.ndarray]:
        return {STATE: world.state()} | {key: render(world, camera, size) for key, camera in cameras.items()}

    with ThreadPoolExecutor(threads) as pool:
        while active := active + [(rollout, rollout.start()) for rollout in islice(waiting, _BATCH - len(active))]:
            running, worlds = zip(*active, strict=True)
            seen = list(pool.map(observe, worlds))
            chunks = actor.chunks(
                {key: np.stack([observation[key] for observation in seen]) for key in seen[0]},
                [rollout.benchmark.instruction(rollout.combination) for rollout in running],
                [rollout.noise_seed for rollout in running],
            )
            if not np.isfinite(chunks).all():
                raise CraftError(
                    "The policy gave an action that is not a number. Its weights are damaged; train again."
                )
            list(pool.map(Rollout.advance, running, worlds, chunks[:, : actor.policy.config.n_action_steps]))
            active = [(rollout, world) for rollout, world in active if not rollout.finished]
            on_progress(done := done + len(running) - len(active))
