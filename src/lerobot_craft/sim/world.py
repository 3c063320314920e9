"""One running scene, with a Franka Panda under LIBERO's conventions. Other robots are subclasses."""

import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.errors import CraftError
from lerobot_craft.sim.scene import ASSETS, TABLE_Z_M, Container, Obstacle, Prop, build_model

OPEN, CLOSE = -1.0, 1.0

_HOME_RAD = np.array([0, -0.161037, 0, -2.444597, 0, 2.226752, np.pi / 4])
_HOME_NOISE_RAD = 0.02
_ACTION_SCALE = np.array([0.05] * 3 + [0.5] * 3)  # Metres and radians that an action of 1 asks for.
_FINGER_OPEN_M = 0.04
_AT_REST_M_PER_S = 0.03
_CONJUGATE = np.array([1.0, -1, -1, -1])
_DAMPING = 1e-4 * np.eye(6)

type Layout = Mapping[str, tuple[float, float]]
"""Where each prop stands: x and y in the world frame, in metres."""


class World:
    """The arm and the props. Policies get `state()` and rendered cameras; the rest is for scripts and scoring."""

    robot_type = "panda"
    state_names: tuple[str, ...] = (*"xyz", *(f"axis_angle_{axis}" for axis in "xyz"), "left_finger", "right_finger")
    action_names: tuple[str, ...] = (*(f"delta_{axis}" for axis in (*"xyz", "roll", "pitch", "yaw")), "gripper")
    action_limit = 1.0
    fps = 20
    cameras = ("image", "image2")
    """The outside and the wrist camera, under LeRobot's names."""
    viewer = "viewer"
    """The camera that people watch through."""
    image_size = 64
    """The usual width of their pictures, in pixels."""
    height_per_width = 1.0
    mirrored = True
    """Left to right, like the LIBERO images that LeRobot serves."""
    resting_gripper = OPEN
    model_file = ASSETS / "tabletop.xml"
    simple_meshes: Path | None = None
    """The arm's, if the model file does not draw it. See `meshes.py` for the format."""
    full_meshes = ASSETS / "panda" / "full.npz"
    fingers = ("left finger", "right finger")
    hand = ("hand", *fingers)

    def __init__(self, props: tuple[Prop, ...], layout: Layout, rng: np.random.Generator) -> None:
        self.props = {prop.name: prop for prop in props}
        self.model = model = build_model(self.model_file, props)
        self.data = mujoco.MjData(model)
        self._substeps = round(1 / self.fps / model.opt.timestep)
        self._site = model.site("grip").id
        self._bodies = {model.body(i).name: i for i in range(model.nbody)}
        self._obstacles = {prop.name for prop in props if isinstance(prop, Obstacle)}
        self._rest(rng)
        for name, prop in self.props.items():
            self.put(name, (*layout[name], TABLE_Z_M + prop.height_m / 2))
        self.home_m = self.grip_m

    def _rest(self, rng: np.random.Generator) -> None:
        """Put the arm in its starting pose, and its controller with it."""
        self.data.qpos[:7] = _HOME_RAD + rng.normal(0, _HOME_NOISE_RAD, 7)
        self.data.qpos[7:9] = _FINGER_OPEN_M
        self._update_poses()
        self._goal_quat = self._hand_quat()
        self._jacobian = np.zeros((6, self.model.nv))

    @classmethod
    def image_shape(cls, width: int) -> tuple[int, int]:
        """The height and width of a camera's picture."""
        height = width * cls.height_per_width
        if height != round(height):
            raise CraftError(f"At a width of {width} these cameras are {height} pixels high. Give a multiple of 8.")
        return round(height), width

    def put(self, name: str, position_m: tuple[float, float, float] | np.ndarray) -> None:
        body = self.model.body(name)
        if self.props[name].loose:
            start = self.model.jnt_qposadr[body.jntadr[0]]
            self.data.qpos[start : start + 3] = position_m
        else:
            self.data.mocap_pos[body.mocapid[0]] = position_m
        self._update_poses()

    def step(self, action: np.ndarray) -> None:
        """Advance by one frame."""
        if np.shape(action) != (len(self.action_names),) or not np.isfinite(action).all():
            raise ValueError(f"An action is {len(self.action_names)} finite numbers; got {action!r}.")
        joints, fingers = self._targets(action)
        self.data.ctrl[: len(joints)] = joints
        self.data.ctrl[len(joints) :] = fingers
        mujoco.mj_step(self.model, self.data, self._substeps)
        self._update_poses()

    def command(self, move: np.ndarray) -> np.ndarray:
        """The action that carries out a script's or a person's move, which is always a pose delta and a gripper."""
        return move

    def _targets(self, action: np.ndarray) -> tuple[np.ndarray, float]:
        """For the joints and the fingers. `action` is a world-frame pose delta and a gripper command, in [-1, 1]."""
        model, data = self.model, self.data
        twist = np.minimum(np.maximum(action[:6], -1), 1) * _ACTION_SCALE
        quat, turn = self._hand_quat(), np.empty(4)
        angle = math.hypot(*twist[3:].tolist())
        if angle > 1e-6:  # As in LIBERO, no rotation means "keep the last goal", so the hand does not drift.
            mujoco.mju_axisAngle2Quat(turn, twist[3:] / angle, angle)
            mujoco.mju_mulQuat(self._goal_quat, turn, quat)
        mujoco.mju_mulQuat(turn, self._goal_quat, quat * _CONJUGATE)
        mujoco.mju_quat2Vel(twist[3:], turn, 1.0)

        mujoco.mj_jacSite(model, data, self._jacobian[:3], self._jacobian[3:], self._site)
        arm = self._jacobian[:, :7]
        factor, pull = arm.dot(arm.T) + _DAMPING, np.empty(6)
        mujoco.mju_cholFactor(factor, 0)  # At this size NumPy's solver is mostly overhead.
        mujoco.mju_cholSolve(pull, factor, twist)
        return data.qpos[:7] + pull.dot(arm), 0.0 if action[6] > 0 else _FINGER_OPEN_M

    def state(self) -> np.ndarray:
        """Grip position, hand orientation as axis-angle, and the two fingers (the second counts negative)."""
        quat = self._hand_quat()
        quat *= np.copysign(1, quat[1])  # Pointing down is half a turn about x: keep it near +pi, never -pi.
        axis_angle = quat[1:] / np.linalg.norm(quat[1:]) * 2 * np.arccos(np.clip(quat[0], -1, 1))
        return np.concatenate([self.grip_m, axis_angle, self.data.qpos[7:9] * (1, -1)], dtype=np.float32)

    @property
    def grip_m(self) -> np.ndarray:
        return self.data.site_xpos[self._site].copy()

    @property
    def stopping_point_m(self) -> np.ndarray:
        """Where the grip would come to rest if the moves stopped now."""
        return self.grip_m

    def position_m(self, name: str) -> np.ndarray:
        return self.data.xpos[self._bodies[name]].copy()

    def lifted(self) -> list[str]:
        """The props between both fingers, and higher than anything that they could have been pushed onto."""
        touching = self._touching()
        return [
            name
            for name, other in touching
            if other == self.fingers[0] and name in self.props and (name, self.fingers[1]) in touching
            if self.position_m(name)[2] > TABLE_Z_M + self.props[name].height_m / 2 + 0.02
        ]

    def stacked(self, tolerance_m: float) -> list[tuple[str, str]]:
        """Pairs of props where the first lies on the second, near its centre, touched by no part of the hand."""
        touching, props, pairs = self._touching(), self.props, []
        for name, support in touching:
            if name in props and support in props and props[name].loose:
                x, y, z = (self.position_m(name) - self.position_m(support)).tolist()
                near = z > props[name].height_m / 2 and math.hypot(x, y) <= tolerance_m
                if near and not self._in_hand(name):
                    pairs.append((name, support))
        return sorted(pairs)

    def contained(self) -> list[tuple[str, str]]:
        """Pairs of props where the first rests inside the second, touched by no part of the hand."""
        containers = [prop for prop in self.props.values() if isinstance(prop, Container)]
        return [
            (name, container.name)
            for name, prop in self.props.items()
            if prop.loose
            for container in containers
            if container.holds(self.position_m(name) - self.position_m(container.name))
            and self._at_rest(name)
            and not self._in_hand(name)
        ]

    def collided(self) -> bool:
        """Whether any part of the arm, or an object in the hand, touches an obstacle now."""
        return bool(self._obstacles) and any(
            other not in self.props or self._in_hand(other)
            for name, other in self._touching()
            if name in self._obstacles
        )

    def _in_hand(self, name: str) -> bool:
        touching = self._touching()
        return any((name, part) in touching for part in self.hand)

    def _at_rest(self, name: str) -> bool:
        start = self.model.body_dofadr[self._bodies[name]]
        return math.hypot(*self.data.qvel[start : start + 3]) < _AT_REST_M_PER_S

    def _touching(self) -> frozenset[tuple[str, str]]:
        return _bodies_in_contact(self.model, self.data.contact.geom.tobytes())

    def _hand_quat(self) -> np.ndarray:
        return self.data.xquat[self._bodies["hand"]].copy()

    def _update_poses(self) -> None:
        """`mj_step` leaves poses one physics step behind the joints."""
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)


class JointWorld(World):
    """The same arm as hobby arms are driven: state and action are joint positions, and how open the gripper is."""

    state_names = action_names = (*(f"joint{number}.pos" for number in range(1, 8)), "gripper.pos")
    action_limit = np.inf

    def command(self, move: np.ndarray) -> np.ndarray:
        joints, fingers_m = super()._targets(move)
        return np.append(joints, fingers_m / _FINGER_OPEN_M)

    def _targets(self, action: np.ndarray) -> tuple[np.ndarray, float]:
        return action[:7], min(max(float(action[7]), 0), 1) * _FINGER_OPEN_M

    def state(self) -> np.ndarray:
        return np.append(self.data.qpos[:7], self.data.qpos[7:9].mean() / _FINGER_OPEN_M).astype(np.float32)


@lru_cache(4096)
def _bodies_in_contact(model: mujoco.MjModel, geoms: bytes) -> frozenset[tuple[str, str]]:
    """Their names, both ways round. The same contacts last for many steps, and come again in every scene."""
    bodies = model.geom_bodyid[np.frombuffer(geoms, np.intc).reshape(-1, 2)]
    pairs = {(model.body(a).name, model.body(b).name) for a, b in bodies.tolist()}
    return frozenset(pairs | {(b, a) for a, b in pairs})
