"""Players: the one interface through which a rollout runs a policy, be it local or behind a server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
from lerobot.configs import PreTrainedConfig
from lerobot.policies.pretrained import PreTrainedPolicy

from lerobot_craft.data.dataset import STATE
from lerobot_craft.errors import CraftError, needs_extra
from lerobot_craft.sim.render import RENDERER_VERSION
from lerobot_craft.sim.world import World
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.runtime.cameras import match_cameras
from lerobot_policy_craft.runtime.compatibility import require_same_robot

_MEND = "Train on that benchmark's dataset from `craft collect`, or test this policy with `craft probe`."


class Player(Protocol):
    """A policy, as a rollout sees it."""

    name: str
    image_size: int
    """The width of the images that it takes."""
    remembers: bool
    """Whether it keeps state through an episode. If so, each row of a batch must stay one episode from `reset` on."""

    def reset(self) -> None: ...

    def act(
        self, observation: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]
    ) -> np.ndarray:
        """(batch, step, action): the actions to carry out before the next observation.

        `observation` has a (batch, state) `state`, and (batch, height, width, 3) images under the robot's camera names.
        """


class LocalPlayer:
    """A LeRobot policy in this process. It is shown images of the size that it was trained on."""

    def __init__(self, actor: Actor, robot: type[World] = World, most_steps: int | None = None) -> None:
        """`most_steps` limits how many actions of each chunk are carried out."""
        policy = actor.policy
        self._actor = actor
        self.name: str = getattr(policy.config, "method", policy.name)
        self._cameras, self.image_size = fit(policy.config, actor.renamed, robot)
        self._require_accepted_observation(robot)

        limits = [getattr(policy.config, "n_action_steps", None), most_steps]
        self._executed_steps = min((limit for limit in limits if limit), default=None)
        self._acts_step_by_step = not _predicts_whole_chunks(policy)
        self.remembers = self._acts_step_by_step or (isinstance(policy, CraftPolicy) and policy.remembers)

    def _require_accepted_observation(self, robot: type[World]) -> None:
        """Send a blank observation through the preprocessor, whose statistics may be those of another robot."""
        state = np.zeros((1, len(robot.state_names)), np.float32)
        image = np.zeros((1, *robot.image_shape(self.image_size), 3), np.uint8)
        try:
            self._actor.prepare({STATE: state} | dict.fromkeys(self._cameras, image), ["check"])
        except (RuntimeError, ValueError, KeyError) as error:
            raise CraftError(f"This policy does not take the arm's observations: {error} {_MEND}") from error

    def reset(self) -> None:
        self._actor.reset()

    def act(
        self, observation: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]
    ) -> np.ndarray:
        images = {key: observation[camera] for key, camera in self._cameras.items()}
        inputs = {STATE: observation["state"]} | images
        if self._acts_step_by_step:
            return self._actor.step(inputs, instructions, seeds[0])[:, None]
        return self._actor.chunks(inputs, instructions, seeds)[:, : self._executed_steps]


def _predicts_whole_chunks(policy: PreTrainedPolicy) -> bool:
    """False if it needs a history of observations, or has its own way of using its chunks."""
    try:
        policy.chunk_inference_spec()
    except ValueError:
        return False
    return True


def fit(config: PreTrainedConfig, renamed: Mapping[str, str], robot: type[World]) -> tuple[dict[str, str], int]:
    """Fit a policy to a simulated robot, or refuse it if it was trained for another.

    Returns the robot's camera for each image key of the policy, and the width at which to draw them.
    `renamed` is as in `Actor.renamed`.
    """
    shapes = _image_shapes(config, renamed)
    widths = [shape[-1] for shape in shapes.values()]
    width = widths[0] if widths else robot.image_size
    drawn_shape = (3, width * robot.height_per_width, width)
    usual_height, usual_width = robot.image_shape(robot.image_size)
    require_same_robot(
        config,
        cameras_match=len(shapes) <= len(robot.cameras) and all(shape == drawn_shape for shape in shapes.values()),
        state_width=len(robot.state_names),
        action_width=len(robot.action_names),
        offered=f"the benchmark has {len(robot.cameras)} cameras in the proportion {usual_width} by {usual_height}, "
        f"a state of {len(robot.state_names)} and an action of {len(robot.action_names)}",
        mend=_MEND,
    )
    renderer = getattr(config, "simulator", {}).get("renderer", RENDERER_VERSION)
    if renderer != RENDERER_VERSION:
        raise CraftError(f"This policy learned from images of renderer {renderer}. Upgrade CRAFT to evaluate it.")

    cameras = {f"observation.images.{camera}": camera for camera in robot.cameras}
    matched = match_cameras(list(cameras), slots=list(shapes))
    return {slot: cameras[key] for key, slot in matched.items() if slot}, width


def _image_shapes(config: PreTrainedConfig, renamed: Mapping[str, str]) -> dict[str, tuple[int, ...]]:
    """The (3, height, width) of each image that the policy must be given, by the key that its preprocessor expects."""
    shapes = {key: tuple(feature.shape) for key, feature in config.image_features.items() if "empty_camera" not in key}
    before_renaming = {old: shapes[new] for old, new in renamed.items() if new in shapes}
    return before_renaming or shapes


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
