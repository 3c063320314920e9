"""One running scene, with a Franka Panda under LIBERO's conventions. Other robots are subclasses."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError
from lerobot_craft.sim.scene import ASSETS, TABLE_Z_M, Container, Obstacle, Prop, build_model

# A move has seven numbers: a change of the hand's position, one of its rotation, and `OPEN` or `CLOSE`.
POSITION = slice(0, 3)
ROTATION = slice(3, 6)
POSE = slice(0, 6)
GRIPPER = 6
OPEN = -1.0
CLOSE = 1.0

# Where the Panda's joints are in MuJoCo's `qpos`.
_ARM_JOINTS = slice(0, 7)
_FINGER_JOINTS = slice(7, 9)

_PANDA_STATE = ("x", "y", "z", "axis_angle_x", "axis_angle_y", "axis_angle_z", "left_finger", "right_finger")
_PANDA_ACTION = ("delta_x", "delta_y", "delta_z", "delta_roll", "delta_pitch", "delta_yaw", "gripper")
_HOME_RAD = np.array([0, -0.161037, 0, -2.444597, 0, 2.226752, np.pi / 4])
_HOME_NOISE_RAD = 0.02
_ACTION_SCALE = np.array([0.05] * 3 + [0.5] * 3)  # Metres and radians that an action of 1 asks for.
_FINGER_OPEN_M = 0.04
_AT_REST_M_PER_S = 0.03
_LIFTED_M = 0.02  # Higher than anything that a prop could be pushed onto.
_NO_ROTATION_RAD = 1e-6
_CONJUGATE = np.array([1.0, -1, -1, -1])
_DAMPING = 1e-4 * np.eye(6)

type Layout = Mapping[str, tuple[float, float]]
"""Where each prop stands: x and y in the world frame, in metres."""


class World:
    """The arm and the props. Policies get `state()` and rendered cameras; the rest is for scripts and scoring."""

    robot_type = "panda"
    state_names: tuple[str, ...] = _PANDA_STATE
    action_names: tuple[str, ...] = _PANDA_ACTION
    action_limit = 1.0
    fps = 20
    cameras = ("image", "image2")
    """The outside and the wrist camera, under LeRobot's names."""
    viewer = "viewer"
    """The camera that people watch through."""
    image_size = defaults.IMAGE_SIZE
    """The usual width of a camera's picture, in pixels."""
    height_per_width = 1.0
    mirrored = True
    """Left to right, like the LIBERO images that LeRobot serves."""
    resting_gripper = OPEN
    model_file = ASSETS / "tabletop.xml"
    simple_meshes: Path | None = None
    """The arm's meshes for small pictures, if the model file has none. See `meshes.py` for the format."""
    full_meshes = ASSETS / "panda" / "full.npz"
    fingers = ("left finger", "right finger")
    hand = ("hand", *fingers)

    def __init__(self, props: tuple[Prop, ...], layout: Layout, rng: np.random.Generator) -> None:
        self.props = {prop.name: prop for prop in props}
        self.model = build_model(self.model_file, props)
        self.data = mujoco.MjData(self.model)
        self._physics_steps_per_frame = round(1 / self.fps / self.model.opt.timestep)
        self._grip_site = self.model.site("grip").id
        self._bodies = {self.model.body(number).name: number for number in range(self.model.nbody)}
        self._obstacles = {prop.name for prop in props if isinstance(prop, Obstacle)}
        self._rest(rng)
        for name, prop in self.props.items():
            self.put(name, (*layout[name], TABLE_Z_M + prop.height_m / 2))
        self.home_m = self.grip_m

    def _rest(self, rng: np.random.Generator) -> None:
        """Put the arm in its starting pose, and its controller with it."""
        self.data.qpos[_ARM_JOINTS] = _HOME_RAD + rng.normal(0, _HOME_NOISE_RAD, len(_HOME_RAD))
        self.data.qpos[_FINGER_JOINTS] = _FINGER_OPEN_M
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
        mujoco.mj_step(self.model, self.data, self._physics_steps_per_frame)
        self._update_poses()

    def command(self, move: np.ndarray) -> np.ndarray:
        """The action that carries out a script's or a person's move, which is always a pose delta and a gripper."""
        return move

    def _targets(self, action: np.ndarray) -> tuple[np.ndarray, float]:
        """Where the joints and the fingers are to go. `action` is a world-frame pose delta and a gripper command."""
        clipped = np.minimum(np.maximum(action[POSE], -1), 1)  # At this size np.clip is mostly overhead.
        twist = clipped * _ACTION_SCALE
        twist[ROTATION] = self._rotation_to_goal(twist[ROTATION])
        joints_rad = self.data.qpos[_ARM_JOINTS] + self._joint_motion(twist)
        fingers_m = 0.0 if action[GRIPPER] > 0 else _FINGER_OPEN_M
        return joints_rad, fingers_m

    def _rotation_to_goal(self, asked_rad: np.ndarray) -> np.ndarray:
        """Update the hand's goal orientation, and return the rotation that reaches it. Both are (3,) axis-angles.

        As in LIBERO, asking for no rotation keeps the last goal, so the hand does not drift.
        """
        hand_quat = self._hand_quat()
        angle_rad = math.hypot(*asked_rad.tolist())
        if angle_rad > _NO_ROTATION_RAD:
            asked_quat = np.empty(4)
            mujoco.mju_axisAngle2Quat(asked_quat, asked_rad / angle_rad, angle_rad)
            mujoco.mju_mulQuat(self._goal_quat, asked_quat, hand_quat)
        error_quat = np.empty(4)
        mujoco.mju_mulQuat(error_quat, self._goal_quat, hand_quat * _CONJUGATE)
        error_rad = np.empty(3)
        mujoco.mju_quat2Vel(error_rad, error_quat, 1.0)
        return error_rad

    def _joint_motion(self, twist: np.ndarray) -> np.ndarray:
        """(joint,) for a (6,) motion of the grip, by damped least squares: Jᵀ (J Jᵀ + damping)⁻¹ twist."""
        mujoco.mj_jacSite(self.model, self.data, self._jacobian[POSITION], self._jacobian[ROTATION], self._grip_site)
        jacobian = self._jacobian[:, _ARM_JOINTS]
        cholesky = jacobian.dot(jacobian.T) + _DAMPING
        mujoco.mju_cholFactor(cholesky, 0)  # In place. At this size NumPy's solver is mostly overhead.
        solution = np.empty(6)
        mujoco.mju_cholSolve(solution, cholesky, twist)
        return solution.dot(jacobian)

    def state(self) -> np.ndarray:
        """Grip position, hand orientation as axis-angle, and the two fingers (the second counts negative)."""
        quat = self._hand_quat()
        quat *= np.copysign(1, quat[1])  # Pointing down is half a turn about x: keep it near +pi, never -pi.
        axis = quat[1:] / np.linalg.norm(quat[1:])
        angle_rad = 2 * np.arccos(np.clip(quat[0], -1, 1))
        fingers_m = self.data.qpos[_FINGER_JOINTS] * (1, -1)
        return np.concatenate([self.grip_m, axis * angle_rad, fingers_m], dtype=np.float32)

    @property
    def grip_m(self) -> np.ndarray:
        """The point between the fingertips, in the world frame."""
        return self.data.site_xpos[self._grip_site].copy()

    @property
    def stopping_point_m(self) -> np.ndarray:
        """Where the grip would come to rest if the moves stopped now."""
        return self.grip_m

    def position_m(self, name: str) -> np.ndarray:
        return self.data.xpos[self._bodies[name]].copy()

    def lifted(self) -> list[str]:
        """The props between both fingers, and higher than anything that they could have been pushed onto."""
        touching = self._touching()
        first_finger, second_finger = self.fingers
        lifted = []
        for name, other in touching:
            pinched = other == first_finger and (name, second_finger) in touching
            if pinched and name in self.props:
                resting_z_m = TABLE_Z_M + self.props[name].height_m / 2
                if self.position_m(name)[2] > resting_z_m + _LIFTED_M:
                    lifted.append(name)
        return lifted

    def stacked(self, tolerance_m: float) -> list[tuple[str, str]]:
        """Pairs of props where the first lies on the second, near its centre, touched by no part of the hand."""
        pairs = []
        for name, support in self._touching():
            if name in self.props and support in self.props and self.props[name].loose:
                x, y, z = (self.position_m(name) - self.position_m(support)).tolist()
                on_top = z > self.props[name].height_m / 2
                centred = math.hypot(x, y) <= tolerance_m
                if on_top and centred and not self._in_hand(name):
                    pairs.append((name, support))
        return sorted(pairs)

    def contained(self) -> list[tuple[str, str]]:
        """Pairs of props where the first rests inside the second, touched by no part of the hand."""
        loose = [name for name, prop in self.props.items() if prop.loose]
        containers = [prop for prop in self.props.values() if isinstance(prop, Container)]
        pairs = []
        for name, container in product(loose, containers):
            inside = container.holds(self.position_m(name) - self.position_m(container.name))
            if inside and self._at_rest(name) and not self._in_hand(name):
                pairs.append((name, container.name))
        return pairs

    def collided(self) -> bool:
        """Whether any part of the arm, or an object in the hand, touches an obstacle now."""
        if not self._obstacles:
            return False
        on_an_obstacle = [other for name, other in self._touching() if name in self._obstacles]
        return any(name not in self.props or self._in_hand(name) for name in on_an_obstacle)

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

    state_names = (*(f"joint{number}.pos" for number in range(1, 8)), "gripper.pos")
    action_names = state_names
    action_limit = np.inf

    def command(self, move: np.ndarray) -> np.ndarray:
        joints_rad, fingers_m = super()._targets(move)
        return np.append(joints_rad, fingers_m / _FINGER_OPEN_M)

    def _targets(self, action: np.ndarray) -> tuple[np.ndarray, float]:
        opening = min(max(float(action[-1]), 0), 1)
        return action[_ARM_JOINTS], opening * _FINGER_OPEN_M

    def state(self) -> np.ndarray:
        opening = self.data.qpos[_FINGER_JOINTS].mean() / _FINGER_OPEN_M
        return np.append(self.data.qpos[_ARM_JOINTS], opening).astype(np.float32)


@lru_cache(maxsize=4096)
def _bodies_in_contact(model: mujoco.MjModel, geom_pairs: bytes) -> frozenset[tuple[str, str]]:
    """Their names, both ways round. The same contacts last for many steps, and come again in every scene."""
    geom_ids = np.frombuffer(geom_pairs, np.intc).reshape(-1, 2)
    pairs = {(model.body(a).name, model.body(b).name) for a, b in model.geom_bodyid[geom_ids].tolist()}
    swapped = {(b, a) for a, b in pairs}
    return frozenset(pairs | swapped)
