"""Races against LIBERO as LeRobot runs it. They need the `libero` extra."""

from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.envs.configs import LiberoEnvConfig
from lerobot.envs.factory import make_env_pre_post_processors
from lerobot.scripts.lerobot_eval import rollout
from lerobot.sim.config import SimSettings
from lerobot.sim.integrations import libero as lerobot_libero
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
from lerobot_policy_craft.speed.race import MakeRace, Race

_PIXELS = {"small": 128, "large": 256}
_EXECUTED_STEPS = 10

_SUITE = "libero_goal"
_TASK = ("bowl", "on the stove")
_ROLLOUT_STEPS = {"small": 20, "large": 80}
_ROLLOUT_PIXELS = 256
_LIBERO_STATE_DIM = 8
_LIBERO_ACTION_DIM = 7
_TOLERANCE = 1e-5
"""The most by which an image or a state may differ, on average, between the two rollouts."""


def simulator_races() -> dict[str, MakeRace]:
    return {
        "pick-place": partial(stepping, meshes="simple", render_every=_EXECUTED_STEPS),
        "pick-place-full-meshes": partial(stepping, meshes="full", render_every=_EXECUTED_STEPS),
        "pick-place-every-step": partial(stepping, meshes="full", render_every=1),
        "libero-goal": libero_goal,
    }


def stepping(size: str, _scratch: Path, meshes: Detail, render_every: int) -> Race:
    """Our arm replays a demonstration, with all its contacts. LIBERO's takes the same actions in its own scene."""
    pixels = _PIXELS[size]
    benchmark = get_benchmark("pick-place")
    task = benchmark.demonstrated[0]
    demonstration = Demonstration(benchmark, benchmark.scene("test", 0, 0), task, np.random.default_rng(0), NO_HABITS)
    actions = [action for action, _ in demonstration]
    our_actions = cycle(actions)
    their_actions = cycle(actions)

    suite = lerobot_libero._get_suite(_SUITE)
    env = lerobot_libero.LiberoEnv(suite, 0, _SUITE, observation_width=pixels, observation_height=pixels)
    env.reset(seed=0)
    world = benchmark.scene("test", 0, 0)

    def ours() -> None:
        for step, action in enumerate(islice(our_actions, _EXECUTED_STEPS)):
            world.step(action)
            benchmark.achieved(world)
            if step % render_every == 0:
                for camera in World.cameras:
                    render(world, camera, pixels, meshes)

    def theirs() -> None:
        for action in islice(their_actions, _EXECUTED_STEPS):
            env.step(action)

    setting = f"{_EXECUTED_STEPS} steps, two {pixels}-pixel cameras; ours with {meshes} meshes, 1 in {render_every}"
    return Race(ours, theirs, "stock LIBERO steps, in another scene", setting, close=env.close)


class _Episode(NamedTuple):
    inputs: list[Tensor]
    """Every image and state that the policy was given."""
    success: bool


def libero_goal(size: str, scratch: Path) -> Race:
    """One episode from its reset on. The race is refused unless both sides see the same and end the same."""
    steps = _ROLLOUT_STEPS[size]
    actor = _noiseless_actor()
    policy = cast(_NoiselessPolicy, actor.policy)
    suite = LiberoGoal(scratch)
    instructions = [task.language for task in lerobot_libero._get_suite(_SUITE).tasks]
    config = LiberoEnvConfig(
        task=_SUITE,
        task_ids=[instructions.index(suite.instruction(_TASK))],
        observation_height=_ROLLOUT_PIXELS,
        observation_width=_ROLLOUT_PIXELS,
    )
    # It runs in a process of its own, because two OpenGL contexts in one process would draw into each other.
    env = LocalVectorEnv(SimSettings(**config.sim_settings()), use_async_envs=True)
    processors = (*make_env_pre_post_processors(config, policy.config), actor.preprocessor, actor.postprocessor)
    our_episodes: list[_Episode] = []

    def ours() -> None:
        policy.inputs = []
        trial = Rollout(suite, _TASK, "test", seed=0, scene=len(our_episodes), max_steps=steps)
        roll_out(LocalPlayer(actor), [trial])
        our_episodes.append(_Episode(policy.inputs, trial.success))

    def theirs() -> None:
        """The scene that our side has just played."""
        policy.inputs = []
        scene = len(our_episodes) - 1
        trial = rollout(env, policy, *processors, seeds=[scene], max_episode_steps=steps)
        _require_same(our_episodes[scene], _Episode(policy.inputs, bool(trial["success"].any())))

    setting = f"a reset and {steps} steps, chunks of {_EXECUTED_STEPS}"
    return Race(ours, theirs, "lerobot-eval's rollout", setting, close=env.close)


def _require_same(ours: _Episode, theirs: _Episode) -> None:
    pairs = zip(ours.inputs, theirs.inputs, strict=False)
    difference = max((our_input - their_input).abs().mean() for our_input, their_input in pairs)
    same_ending = len(ours.inputs) == len(theirs.inputs) and ours.success == theirs.success
    if not same_ending or difference > _TOLERANCE:
        raise CraftError(f"Our LIBERO rollout differs from LeRobot's by {difference:.2g}. Please report this.")


def _noiseless_actor() -> Actor:
    """A random nano with no sampling noise, whose actions follow from what it sees."""
    instruction = f"put the {' '.join(_TASK)}"
    image = PolicyFeature(FeatureType.VISUAL, (3, _ROLLOUT_PIXELS, _ROLLOUT_PIXELS))
    inputs = {f"observation.images.{camera}": image for camera in World.cameras}
    inputs[STATE] = PolicyFeature(FeatureType.STATE, (_LIBERO_STATE_DIM,))
    source = Nano.source(base=None, tiny=False, texts=[instruction], sizes={})
    config = CraftConfig(
        device="cpu",
        backbone=Nano.name,
        architecture=source.architecture,
        n_action_steps=_EXECUTED_STEPS,
        input_features=inputs,
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (_LIBERO_ACTION_DIM,))},
        instructions=[instruction],
    )
    torch.manual_seed(0)
    return Actor(_NoiselessPolicy(config, source).eval(), *make_craft_pre_post_processors(config, {}))


class _NoiselessPolicy(CraftPolicy):
    """It also keeps a record of its inputs."""

    inputs: list[Tensor]

    def observation(self, batch: dict[str, Any]) -> Observation:
        observation = super().observation(batch)
        self.inputs += [*observation.images, observation.state]
        return observation

    def noise(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.zeros_like(super().noise(count, generator))
