"""Running a policy in many scenes at once."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lerobot_craft.data.video import FOR_BROWSERS, video_writer
from lerobot_craft.errors import CraftError, choose
from lerobot_craft.formats.results import Outcome
from lerobot_craft.sim.interface import SPLITS, Combination, Suite
from lerobot_craft.sim.render import VIEW_SIZE
from lerobot_craft.support.files import atomic
from lerobot_policy_craft.evaluation.players import Player

_FILMED_SHARE_OF_A_FAILURE = 160 / 300  # Of the step limit. By then a video has shown what went wrong.
_STEPS_PER_VIDEO_FRAME = 2


@dataclass
class Rollout:
    """One trial. It ends at success or at the step limit."""

    benchmark: Suite
    combination: Combination
    split: str
    seed: int
    scene: int
    max_steps: int
    actions: list[np.ndarray] = field(default_factory=list)
    success: bool = False
    first_lifted: str | None = None
    """The first object that left the table."""
    first_achieved: Combination | None = None
    """The first task whose goal held, whether or not it was the one instructed."""
    collided: bool = False
    wording: str | None = None
    """One of the benchmark's `rewordings`, in place of its own instruction."""

    def start(self) -> Any:
        """A new simulation of its scene."""
        return self.benchmark.start(self.split, self.seed, self.scene, self.combination)

    def instruction(self) -> str:
        """What the policy is told now."""
        if self.wording:
            return self.wording.format(*self.combination)
        return self.benchmark.instruction(self.combination)

    @property
    def finished(self) -> bool:
        return self.success or len(self.actions) >= self.max_steps

    def advance(self, world: Any, actions: np.ndarray) -> None:
        """Carry out (step, action) `actions`, or as many as it takes to finish, and note what they bring about."""
        has_obstacles = self.benchmark.has_obstacles
        for action in actions:
            if self.finished:
                return
            world.step(action)
            self.actions.append(action)
            if self.first_lifted is None:
                self.first_lifted = min(world.lifted(), default=None)
            if has_obstacles and world.collided():
                self.collided = True
            achieved = self.benchmark.achieved(world)
            if achieved and self.first_achieved is None:
                self.first_achieved = achieved[0]
            self.success = self.combination in achieved

    @property
    def noise_seed(self) -> int:
        """The seed of its next chunk. It depends on this trial and its progress alone, and not on the batch."""
        number = self.benchmark.combinations.index(self.combination)
        entropy = [SPLITS[self.split], self.seed, self.scene, number, len(self.actions)]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    @property
    def lifted_the_named_object_first(self) -> bool:
        return self.first_lifted == self.combination[0]

    @property
    def outcome(self) -> Outcome:
        """The classes of the paper's table A.4. A failed rollout counts as the first task that it finished."""
        if self.success:
            return "instructed"
        if self.first_achieved is None:
            return "none"
        if self.first_achieved not in self.benchmark.demonstrated:
            return "other"
        achieved_object, *achieved_targets = self.first_achieved
        instructed_object, *instructed_targets = self.combination
        if achieved_object == instructed_object:
            return "shares_object"
        if any(achieved == told for achieved, told in zip(achieved_targets, instructed_targets, strict=False)):
            return "shares_target"
        return "other"

    def film(self, path: Path) -> None:
        """Replay it into a video. A failure is cut short."""
        actions = self.actions
        if not self.success:
            actions = actions[: int(_FILMED_SHARE_OF_A_FAILURE * self.max_steps)]
        world = self.start()
        fps = self.benchmark.robot.fps // _STEPS_PER_VIDEO_FRAME
        with atomic(path) as scratch, video_writer(scratch, fps, VIEW_SIZE, VIEW_SIZE, FOR_BROWSERS) as write:
            for step, action in enumerate(actions):
                if step % _STEPS_PER_VIDEO_FRAME == 0:
                    write(self.benchmark.view(world))
                world.step(action)
            write(self.benchmark.view(world))


def schedule(
    benchmark: Suite,
    split: str,
    trials: int,
    seeds: Sequence[int],
    max_steps: int | None = None,
    combinations: Collection[Combination] | None = None,
) -> list[Rollout]:
    """One rollout for each seed, scene and combination. `combinations` defaults to all of the benchmark's."""
    choose("split", split, SPLITS)
    if trials < 1 or not seeds or min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise CraftError("Give at least 1 trial, and seeds that are 0 or more and all different.")
    return [
        Rollout(benchmark, combination, split, seed, scene, max_steps or benchmark.max_steps)
        for seed in seeds
        for scene in range(trials)
        for combination in benchmark.combinations
        if combinations is None or combination in combinations
    ]


def reword(rollouts: Sequence[Rollout]) -> None:
    """Give each a wording that no recording uses. From scene to scene, every combination goes through them in turn."""
    benchmark = rollouts[0].benchmark
    if not benchmark.rewordings:
        raise CraftError(f"{benchmark.name} has no other wordings. Evaluate it without --reworded, or use so101.")
    for rollout in rollouts:
        turn = rollout.seed + rollout.scene + benchmark.combinations.index(rollout.combination)
        rollout.wording = benchmark.rewordings[turn % len(benchmark.rewordings)]


@dataclass
class _Simulation:
    """A rollout that has begun, with its world and its latest observation."""

    rollout: Rollout
    world: Any
    observation: dict[str, np.ndarray] = field(default_factory=dict)

    def observe(self, image_size: int) -> None:
        self.observation = self.rollout.benchmark.observe(self.world, image_size)

    def advance(self, actions: np.ndarray) -> None:
        self.rollout.advance(self.world, actions)


def roll_out(player: Player, rollouts: Sequence[Rollout], on_progress: Callable[[int], None] = lambda _: None) -> None:
    """Run each rollout to its end. `on_progress` is told how many have finished.

    The policy sees one batch of scenes. Their physics and cameras run on as many threads as PyTorch has.
    """
    batch_size = rollouts[0].benchmark.at_once
    threads = min(torch.get_num_threads(), batch_size)
    waiting = iter(rollouts)
    batch: list[_Simulation] = []
    finished = 0
    with ThreadPoolExecutor(threads) as pool:
        map_scenes: Any = pool.map if threads > 1 else map
        while True:
            # A player that remembers must keep its rows until all of them have finished.
            if not player.remembers or not _unfinished(batch):
                batch = _unfinished(batch)
                newcomers = islice(waiting, batch_size - len(batch))
                batch += [_Simulation(rollout, rollout.start()) for rollout in newcomers]
                player.reset()
            running = _unfinished(batch)
            if not running:
                return
            list(map_scenes(lambda simulation: simulation.observe(player.image_size), running))
            chunks = _predict(player, batch)
            list(map_scenes(_Simulation.advance, batch, chunks))
            finished += len(running) - len(_unfinished(running))
            on_progress(finished)


def _unfinished(batch: Sequence[_Simulation]) -> list[_Simulation]:
    return [simulation for simulation in batch if not simulation.rollout.finished]


def _predict(player: Player, batch: Sequence[_Simulation]) -> np.ndarray:
    """(batch, step, action): what the policy does next in each scene."""
    observations = [simulation.observation for simulation in batch]
    stacked = {key: np.stack([observation[key] for observation in observations]) for key in observations[0]}
    instructions = [simulation.rollout.instruction() for simulation in batch]
    seeds = [simulation.rollout.noise_seed for simulation in batch]
    chunks = player.act(stacked, instructions, seeds)
    if not np.isfinite(chunks).all():
        raise CraftError("The policy gave an action that is not a number. It is damaged; train it again.")
    return chunks
