"""Any policy as something that drives a simulated arm."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np

from lerobot_craft.data.dataset import STATE
from lerobot_craft.errors import CraftError, needs_extra
from lerobot_craft.sim.render import RENDERER_VERSION
from lerobot_craft.sim.world import World
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.runtime.cameras import match_cameras


class Player(Protocol):
    name: str
    image_size: int
    """The width of the pictures that it wants."""
    remembers: bool
    """If so, each row of a batch must stay one episode from `reset` on."""

    def reset(self) -> None: ...

    def act(self, seen: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]) -> np.ndarray:
        """The (batch, step, action) to carry out before looking again. `seen` has `state` and the robot's cameras."""


class LocalPlayer:
    """A LeRobot policy, shown images of the size that it was trained on."""

    def __init__(self, actor: Actor, robot: type[World] = World, most_steps: int | None = None) -> None:
        self._actor, policy, config = actor, actor.policy, actor.policy.config
        self.name: str = getattr(config, "method", policy.name)
        self._keys, self.image_size = fit(config, actor.renamed, robot)
        blank = dict.fromkeys(self._keys, np.zeros((1, *robot.image_shape(self.image_size), 3), np.uint8))
        try:
            actor.prepare({STATE: np.zeros((1, len(robot.state_names)), np.float32)} | blank, ["check"])
        except (RuntimeError, ValueError, KeyError) as error:
            raise CraftError(f"This policy does not take the arm's observations: {error} {_MEND}") from error
        try:
            policy.chunk_inference_spec()
            self._stepwise = False
        except ValueError:  # It needs a history of observations, or has its own way of using chunks.
            self._stepwise = True
        self._steps = min(filter(None, (getattr(config, "n_action_steps", None), most_steps)), default=None)
        self.remembers = self._stepwise or (isinstance(policy, CraftPolicy) and policy.remembers)

    def reset(self) -> None:
        self._actor.reset()

    def act(self, seen: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]) -> np.ndarray:
        inputs = {STATE: seen["state"]} | {key: seen[camera] for key, camera in self._keys.items()}
        if self._stepwise:
            return self._actor.step(inputs, instructions, seeds[0])[:, None]
        return self._actor.chunks(inputs, instructions, seeds)[:, : self._steps]


_MEND = "Train on that benchmark's dataset from `craft collect`, or test this policy with `craft probe`."


def fit(config: CraftConfig, renamed: Mapping[str, str], robot: type[World]) -> tuple[dict[str, str], int]:
    """The simulator's camera for each that the policy wants, and their width. Refuses another robot's policy."""
    shapes = {key: tuple(ft.shape) for key, ft in config.image_features.items() if "empty_camera" not in key}
    shapes = {old: shapes[new] for old, new in renamed.items() if new in shapes} or shapes
    size = next(iter(shapes.values()), (robot.image_size,))[-1]
    state = config.robot_state_feature if isinstance(config, CraftConfig) else None  # Others pad theirs.
    if (
        len(shapes) > len(robot.cameras)
        or any(shape != (3, size * robot.height_per_width, size) for shape in shapes.values())
        or config.action_feature.shape[0] != len(robot.action_names)
        or (state and state.shape[0] != len(robot.state_names))
    ):
        wanted = {key: ft.shape for key, ft in {**config.input_features, **config.output_features}.items()}
        height, width = robot.image_shape(robot.image_size)
        raise CraftError(
            f"This policy has {wanted}, and the benchmark has {len(robot.cameras)} cameras in the proportion {width} "
            f"by {height}, a state of {len(robot.state_names)} and an action of {len(robot.action_names)}. {_MEND}"
        )
    if (drawn := getattr(config, "simulator", {}).get("renderer", RENDERER_VERSION)) != RENDERER_VERSION:
        raise CraftError(f"This policy learned from images of renderer {drawn}. Upgrade CRAFT to evaluate it.")
    offered = {f"observation.images.{camera}": camera for camera in robot.cameras}
    return {key: offered[ours] for ours, key in match_cameras(list(offered), list(shapes)).items() if key}, size


def is_server(policy: str | Path) -> bool:
    return str(policy).startswith(("ws://", "wss://"))


@contextmanager
def open_player(policy: str | Path, robot: type[World], most_steps: int | None = None) -> Iterator[Player]:
    """`policy` is a run, a LeRobot policy by folder or Hub id, or the ws:// address of an openpi server."""
    if not is_server(policy):
        yield LocalPlayer(Actor.load(policy), robot, most_steps)
        return
    with needs_extra("An openpi server", "openpi"):
        from lerobot_policy_craft.evaluation.openpi import OpenpiPlayer
    with closing(OpenpiPlayer(str(policy), robot)) as player:
        yield player
