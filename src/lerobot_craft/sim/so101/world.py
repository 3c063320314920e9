"""One running scene with an SO-101 follower, under the conventions of LeRobot's `so101_follower`."""

import math

import numpy as np

from lerobot_craft import defaults
from lerobot_craft.sim.scene import ASSETS, TABLE_Z_M
from lerobot_craft.sim.so101 import leader
from lerobot_craft.sim.world import CLOSE, GRIPPER, POSITION, World

_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
# Their places in the state, the action and MuJoCo's `qpos`.
_ARM_JOINTS = slice(0, 5)
_JAW = 5
_JAW_SHUT_RAD = math.radians(-10)
_JAW_RAD_PER_UNIT = math.radians(110) / 100

_REST_M = np.array([0.163, 0, TABLE_Z_M + 0.017])  # Of the fingertips, with the arm folded.
_REST_NOISE_M = np.array([0.0007, 0.006, 0.001])
_FULL_SPEED_M_PER_S = 0.2
_HAND_LAG_S = 0.1  # A person's hand takes about this long to change its speed.
# The leader's gripper, from 0 to 100. How far a person opens and shuts it differs from one episode to the next.
_SHUT = (0.5, 2.5)
_WIDE = (38.0, 44.0)
_SQUEEZE_PER_S = 70.0
_SQUEEZE_EASING_S = 0.1


class SO101World(World):
    """The action is the leader's pose and the state is the follower's: degrees, and the gripper from 0 to 100."""

    robot_type = "so_follower"
    state_names = tuple(f"{joint}.pos" for joint in _JOINTS)
    action_names = state_names
    action_limit = np.inf
    fps = 30
    cameras = ("front", "wrist")
    image_size = defaults.SO101_IMAGE_SIZE
    height_per_width = 3 / 4
    mirrored = False
    resting_gripper = CLOSE
    model_file = ASSETS / "so101.xml"
    simple_meshes = ASSETS / "so101" / "simple.npz"
    full_meshes = ASSETS / "so101" / "full.npz"
    fingers = ("gripper", "jaw")
    hand = ("wrist", *fingers)

    def _rest(self, rng: np.random.Generator) -> None:
        self._limits_rad = self.model.jnt_range[_ARM_JOINTS].T
        joints_rad = np.clip(leader.joints_rad(rng.normal(_REST_M, _REST_NOISE_M)), *self._limits_rad)
        self._shut = rng.uniform(*_SHUT)
        self._wide = rng.uniform(*_WIDE)
        self.data.qpos[_ARM_JOINTS] = joints_rad
        self.data.qpos[_JAW] = _JAW_SHUT_RAD + self._shut * _JAW_RAD_PER_UNIT
        self._leader_m = leader.fingertips_m(joints_rad)
        self._leader_m_per_s = np.zeros(3)
        self._leader_gripper = self._shut

    def state(self) -> np.ndarray:
        gripper = (self.data.qpos[_JAW] - _JAW_SHUT_RAD) / _JAW_RAD_PER_UNIT
        return np.append(np.degrees(self.data.qpos[_ARM_JOINTS]), gripper).astype(np.float32)

    def step(self, action: np.ndarray) -> None:
        super().step(action)
        leader_m = leader.fingertips_m(np.radians(action))
        self._leader_m_per_s = (leader_m - self._leader_m) * self.fps
        self._leader_m = leader_m
        self._leader_gripper = float(action[_JAW])

    def command(self, move: np.ndarray) -> np.ndarray:
        """The leader's next pose. It gathers speed and squeezes gradually, and its wrist turns of its own accord."""
        wanted_m_per_s = move[POSITION].clip(-1, 1) * _FULL_SPEED_M_PER_S
        m_per_s = self._leader_m_per_s + (wanted_m_per_s - self._leader_m_per_s) / (1 + _HAND_LAG_S * self.fps)
        joints_rad = leader.joints_rad(self._leader_m + m_per_s / self.fps).clip(*self._limits_rad)
        wanted_gripper = self._shut if move[GRIPPER] > 0 else self._wide
        gap = wanted_gripper - self._leader_gripper
        squeeze_per_s = min(max(gap / _SQUEEZE_EASING_S, -_SQUEEZE_PER_S), _SQUEEZE_PER_S)
        return np.append(np.degrees(joints_rad), self._leader_gripper + squeeze_per_s / self.fps)

    @property
    def stopping_point_m(self) -> np.ndarray:
        lag_m = self._leader_m - leader.fingertips_m(self.data.qpos)
        return self.grip_m + lag_m + self._leader_m_per_s * _HAND_LAG_S

    def _targets(self, action: np.ndarray) -> tuple[np.ndarray, float]:
        jaw_rad = _JAW_SHUT_RAD + float(action[_JAW]) * _JAW_RAD_PER_UNIT
        return np.radians(action[_ARM_JOINTS]), jaw_rad
