"""Races against LIBERO as LeRobot runs it. They need the `libero` extra."""

from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.envs.configs import LiberoEnvConfig
from lerobot.envs.factory import make_env_pre_post_processors
from lerobot.scripts.lerobot_eval import rollout
from lerobot.sim.config import SimSettings
from lerobot.sim.integrations import libero as stock
from lerobot.sim.local_vector_env import LocalVectorEnv
from torch import Tensor

from lerobot_craft.data.dataset import ACTION, STATE
from lerobot_craft.errors import CraftError
from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.libero import LiberoGoal
from lerobot_craft.sim.render import Detail, render
from lerobot_craft.sim.world import World
from lerobot_policy_craft.backbones.builtin.nano import Nano
from lerobot_policy_craft.backbones.seam import Observation
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.evaluation.players import LocalPlayer
from lerobot_policy_craft.evaluation.rollouts import Rollout, roll_out
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.processor_craft import make_craft_pre_post_processors
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.speed.race import Race

_PIXELS = {"small": 128, "large": 256}
_TASK = ("bowl", "on the stove")
_EXECUTED_STEPS = 10
_STEPS = {"small": 20, "large": 80}


def stepping(size: str, meshes: Detail, look_every: int) -> Race:
    """Our arm replays a demonstration, contacts and all. Theirs does the same actions in its own kitchen."""
    benchmark, pixels = get_benchmark("pick-place"), _PIXELS[size]
    task, world = benchmark.demonstrated[0], benchmark.scene("test", 0, 0)
    script = [action for action, _ in Demonstration(benchmark, world, task, np.random.default_rng(0), NO_HABITS)]
    suite = stock._get_suite("libero_goal")
    env = stock.LiberoEnv(suite, 0, "libero_goal", observation_width=pixels, observation_height=pixels)
    env.reset(seed=0)
    world, mine, others = benchmark.scene("test", 0, 0), cycle(script), cycle(script)

    def ours() -> None:
        for step, action in enumerate(islice(mine, _EXECUTED_STEPS)):
            world.step(action)
            benchmark.achieved(world)
            for camera in World.cameras if step % look_every == 0 else ():
                render(world, camera, pixels, meshes)

    def theirs() -> None:
        for action in islice(others, _EXECUTED_STEPS):
            env.step(action)

    setting = f"{_EXECUTED_STEPS} steps, two {pixels}-pixel cameras; ours with {meshes} meshes, 1 in {look_every}"
    return Race(ours, theirs, "stock LIBERO steps, in another scene", setting, close=env.close)


def libero_goal(size: str, scratch: Path) -> Race:
    """One episode from its reset on. The race is refused unless both sides see the same and end the same."""
    actor, steps, suite = _steady_policy(256), _STEPS[size], LiberoGoal(scratch)
    number = [task.language for task in stock._get_suite("libero_goal").tasks].index(suite.instruction(_TASK))
    config = LiberoEnvConfig(task="libero_goal", task_ids=[number], observation_height=256, observation_width=256)
    # In a process of its own, as two OpenGL contexts in one would draw into each other.
    env = LocalVectorEnv(SimSettings(**config.sim_settings()), use_async_envs=True)
    processors = (*make_env_pre_post_processors(config, actor.policy.config), actor.preprocessor, actor.postprocessor)
    policy = cast(_Steady, actor.policy)
    mine: list[tuple[list[Tensor], bool]] = []

    def ours() -> None:
        policy.looks = []
        roll_out(LocalPlayer(actor), [trial := Rollout(suite, _TASK, "test", 0, len(mine), steps)])
        mine.append((policy.looks, trial.success))

    def theirs() -> None:
        policy.looks = []
        trial = rollout(env, policy, *processors, seeds=[len(mine) - 1], max_episode_steps=steps)
        _require_same(mine[-1], (policy.looks, bool(trial["success"].any())))

    setting = f"a reset and {steps} steps, chunks of {_EXECUTED_STEPS}"
    return Race(ours, theirs, "lerobot-eval's rollout", setting, close=env.close)


def _require_same(ours: tuple[list[Tensor], bool], theirs: tuple[list[Tensor], bool]) -> None:
    differences = [(a - b).abs().mean() for a, b in zip(ours[0], theirs[0], strict=False)]
    if (len(ours[0]), ours[1]) != (len(theirs[0]), theirs[1]) or max(differences) > 1e-5:
        raise CraftError(f"Our LIBERO rollout differs from LeRobot's by {max(differences):.2g}. Please report this.")


def _steady_policy(pixels: int) -> Actor:
    """A random nano with no sampling noise: its actions follow from what it sees."""
    inputs = {
        f"observation.images.{camera}": PolicyFeature(FeatureType.VISUAL, (3, pixels, pixels))
        for camera in World.cameras
    }
    source = Nano.source(None, False, ["put the {} {}".format(*_TASK)], {})
    config = CraftConfig(
        device="cpu",
        architecture=source.architecture,
        n_action_steps=_EXECUTED_STEPS,
        input_features=inputs | {STATE: PolicyFeature(FeatureType.STATE, (8,))},
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (7,))},
        instructions=["put the {} {}".format(*_TASK)],
    )
    torch.manual_seed(0)
    return Actor(_Steady(config, source).eval(), *make_craft_pre_post_processors(config, {}))


class _Steady(CraftPolicy):
    looks: list[Tensor]

    def observation(self, batch: dict[str, Any]) -> Observation:
        seen = super().observation(batch)
        self.looks += [*seen.images, seen.state]
        return seen

    def noise(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return 0 * super().noise(count, generator)
