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

_FILMED_SHARE = 160 / 300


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
    first_achieved: Combination | None = None
    collided: bool = False
    wording: str | None = None
    """One of the benchmark's `rewordings`, in place of its own instruction."""

    def start(self) -> Any:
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
        has_obstacles = self.benchmark.has_obstacles
        for action in actions:
            if self.finished:
                return
            world.step(action)
            self.actions.append(action)
            self.first_lifted = self.first_lifted or min(world.lifted(), default=None)
            if has_obstacles and world.collided():
                self.collided = True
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
            if any(a == b for a, b in zip(done[1:], self.combination[1:], strict=False)):
                return "shares_target"
        return "other"

    def film(self, path: Path) -> None:
        """Replay it at every second step. A failure is cut short."""
        world, view = self.start(), self.benchmark.view
        fps = self.benchmark.robot.fps // 2
        with atomic(path) as scratch, video_writer(scratch, fps, VIEW_SIZE, VIEW_SIZE, FOR_BROWSERS) as write:
            for step, action in enumerate(
                self.actions[: None if self.success else int(_FILMED_SHARE * self.max_steps)]
            ):
                if step % 2 == 0:
                    write(view(world))
                world.step(action)
            write(view(world))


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


def roll_out(player: Player, rollouts: Sequence[Rollout], on_progress: Callable[[int], None] = lambda _: None) -> None:
    """Run each rollout to its end. The policy sees one batch; physics and cameras share out PyTorch's threads."""
    benchmark, waiting, done = rollouts[0].benchmark, iter(rollouts), 0
    threads = min(torch.get_num_threads(), benchmark.at_once)
    batch: list[_Seat] = []
    with ThreadPoolExecutor(threads) as pool:
        each: Any = pool.map if threads > 1 else map
        while True:
            if not player.remembers or all(seat.rollout.finished for seat in batch):
                batch = [seat for seat in batch if not seat.rollout.finished]
                batch += [_Seat(r, r.start()) for r in islice(waiting, benchmark.at_once - len(batch))]
                player.reset()
            if not (running := [seat for seat in batch if not seat.rollout.finished]):
                return
            list(each(lambda seat: seat.look(player.image_size), running))
            chunks = player.act(
                {key: np.stack([seat.seen[key] for seat in batch]) for key in batch[0].seen},
                [seat.rollout.instruction() for seat in batch],
                [seat.rollout.noise_seed for seat in batch],
            )
            if not np.isfinite(chunks).all():
                raise CraftError("The policy gave an action that is not a number. It is damaged; train it again.")
            list(each(lambda seat, chunk: seat.rollout.advance(seat.world, chunk), batch, chunks))
            on_progress(done := done + sum(seat.rollout.finished for seat in running))


@dataclass
class _Seat:
    rollout: Rollout
    world: Any
    seen: dict[str, np.ndarray] = field(default_factory=dict)

    def look(self, image_size: int) -> None:
        self.seen = self.rollout.benchmark.observe(self.world, image_size)
