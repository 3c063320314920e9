"""AgileX's Piper arm as a LeRobot robot, and a second one as its leader, on `piper-sdk`.

Joints are in degrees and the gripper in millimetres. It has been run against a stand-in for the bus, not an arm.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from lerobot.cameras import CameraConfig, make_cameras_from_configs
from lerobot.robots import Robot, RobotConfig
from lerobot.teleoperators import Teleoperator, TeleoperatorConfig

from lerobot_craft.errors import CraftError, needs_extra

_JOINT_NAMES = tuple(f"joint_{number}" for number in range(1, 7))
NAMES = tuple(f"{name}.pos" for name in (*_JOINT_NAMES, "gripper"))
"""The seven numbers of a position, in order."""
_JOINTS = slice(0, 6)
_GRIPPER = 6
LOWEST = np.array([-150, 0, -170, -100, -70, -120, 0])  # From piper-sdk's JointCtrl and GripperCtrl.
HIGHEST = np.array([150, 180, 0, 100, 70, 120, 70])
_FASTEST_DEG_S = 180
_STRONGEST_GRIP_NM = 5

_HOMING = "homing.pos"
"""A marker in every observation, by which the arm can tell that LeRobot is driving it back to where it started.

That move follows Ctrl-C or a lost server, and sends back every `.pos` that was observed. A policy or a leader sends
only the declared features, and this is not one of them.
"""

_ANSWER_S = 3.0  # How long the arm may take to answer when connecting.
_POLL_S = 0.02
_STALE_S = 0.5  # Joint positions older than this mean that the arm has stopped reporting.
_LONGEST_STEP_S = 0.1  # A longer gap between two actions does not allow a longer step.
_MOST_LEAD_DEG = 10.0  # How far a target may be from the measured position.

# Values in piper-sdk's messages.
_THOUSANDTHS = 1000  # Of a degree, a millimetre or a newton-metre.
_CONTROL_BY_CAN = 0x01
_MOVE_IN_JOINT_SPACE = 0x01
_SPEED_PERCENT = 50
_GRIPPER_ENABLED = 0x01
_KEEP_GRIPPER_ZERO = 0x00


@dataclass(kw_only=True)
class _Port:
    port: str = "can0"
    bus_type: str = "socketcan"
    """A python-can interface."""


@RobotConfig.register_subclass("craft_piper")
@dataclass(kw_only=True)
class PiperConfig(_Port, RobotConfig):
    cameras: dict[str, CameraConfig] = field(default_factory=dict)
    max_speed_deg_s: float = 45.0
    gripper_torque_nm: float = 1.0
    follow_homing: bool = False
    """Whether to obey when LeRobot drives the arm back to where it started, as it does even after a fault."""


@TeleoperatorConfig.register_subclass("craft_piper_leader")
@dataclass(kw_only=True)
class PiperLeaderConfig(_Port, TeleoperatorConfig):
    port: str = "can1"


class _Device:
    """One arm on the bus. Its zero positions are kept in the arm, so LeRobot has nothing to calibrate."""

    _arm: Any = None
    is_calibrated = True
    action_features = dict.fromkeys(NAMES, float)

    @property
    def is_connected(self) -> bool:
        return self._arm is not None

    def calibrate(self) -> None:
        pass

    def configure(self) -> None:
        pass

    def _open(self, port: _Port) -> None:
        with needs_extra("The Piper arm", "piper"):
            from piper_sdk import C_PiperInterface_V2
        self._arm = C_PiperInterface_V2(port.port, can_auto_init=False)
        self._arm.CreateCanBus(port.port, port.bus_type, judge_flag=port.bus_type == "socketcan")
        self._arm.ConnectPort()
        self._wait_until(lambda: self._arm.GetArmJointMsgs().Hz > 0, "sends no joint positions")

    def _wait_until(self, ready: Callable[[], bool], fault: str) -> None:
        deadline = time.monotonic() + _ANSWER_S
        while not ready():
            if time.monotonic() > deadline:
                self._close()
                raise ConnectionError(f"The Piper {fault}. Check its power and cable, and that the CAN port is up.")
            time.sleep(_POLL_S)

    def _close(self) -> None:
        self._arm.DisconnectPort()
        self._arm = None

    def _positions(self) -> np.ndarray:
        """(7,), as measured."""
        joints = self._arm.GetArmJointMsgs()
        if time.time() - joints.time_stamp > _STALE_S:
            raise ConnectionError("The Piper has stopped sending its joint positions. Check its power and cable.")
        angles = [getattr(joints.joint_state, name) for name in _JOINT_NAMES]
        opening = self._arm.GetArmGripperMsgs().gripper_state.grippers_angle
        return np.array([*angles, opening]) / _THOUSANDTHS


class Piper(_Device, Robot):
    """A target is never more than a short step ahead, so the arm also stops if this process dies."""

    config_class = PiperConfig
    name = "craft_piper"
    supports_command_hold = True
    record_sent_action = True

    def __init__(self, config: PiperConfig) -> None:
        super().__init__(config)
        if not (0 < config.max_speed_deg_s <= _FASTEST_DEG_S and 0 < config.gripper_torque_nm <= _STRONGEST_GRIP_NM):
            raise CraftError(
                f"Give the Piper a max_speed_deg_s from 0 to {_FASTEST_DEG_S} "
                f"and a gripper_torque_nm from 0 to {_STRONGEST_GRIP_NM}."
            )
        self.config = config
        self.cameras = make_cameras_from_configs(config.cameras)

    @property
    def observation_features(self) -> dict[str, Any]:
        image_shapes = {name: (camera.height, camera.width, 3) for name, camera in self.config.cameras.items()}
        return self.action_features | image_shapes

    def connect(self, calibrate: bool = True) -> None:
        for camera in self.cameras.values():
            camera.connect()
        self._open(self.config)
        self._wait_until(self._arm.EnablePiper, "does not enable its motors")
        self._moving = False
        self._command(self._positions())

    def get_observation(self) -> dict[str, Any]:
        images = {name: camera.read_latest() for name, camera in self.cameras.items()}
        return _named(self._positions()) | images | {_HOMING: 0.0}

    def send_action(self, action: dict[str, Any]) -> dict[str, Any]:
        wanted = np.array([float(action[name]) for name in NAMES])
        if not np.isfinite(wanted).all():
            self.hold()
            raise CraftError(f"The Piper was sent an action that is not a number, and holds still: {action}")
        if _HOMING in action and not self.config.follow_homing:
            self.hold()
            return _named(self._target)
        target = self._within_limits(wanted)
        self._moving = True
        self._command(target)
        return _named(target)

    def _within_limits(self, wanted: np.ndarray) -> np.ndarray:
        """`wanted` (7,), brought within the arm's range, near its measured position, and under the speed limit."""
        elapsed_s = min(time.monotonic() - self._sent_at, _LONGEST_STEP_S)
        step_deg = self.config.max_speed_deg_s * elapsed_s
        measured = self._positions()[_JOINTS]
        previous = self._target[_JOINTS]
        in_range = wanted.clip(LOWEST, HIGHEST)
        near_measured = in_range[_JOINTS].clip(measured - _MOST_LEAD_DEG, measured + _MOST_LEAD_DEG)
        slow_enough = near_measured.clip(previous - step_deg, previous + step_deg)
        return np.append(slow_enough, in_range[_GRIPPER])

    def hold(self) -> None:
        """Stop where it is. The gripper keeps its command, so nothing is dropped."""
        if self._moving:
            self._moving = False
            self._command(np.append(self._positions()[_JOINTS], self._target[_GRIPPER]))

    def _command(self, target: np.ndarray) -> None:
        self._target = target
        self._sent_at = time.monotonic()
        *joints, gripper = np.rint(target * _THOUSANDTHS).astype(int).tolist()
        torque = round(self.config.gripper_torque_nm * _THOUSANDTHS)
        self._arm.MotionCtrl_2(
            ctrl_mode=_CONTROL_BY_CAN, move_mode=_MOVE_IN_JOINT_SPACE, move_spd_rate_ctrl=_SPEED_PERCENT
        )
        self._arm.JointCtrl(*joints)
        self._arm.GripperCtrl(max(gripper, 0), torque, _GRIPPER_ENABLED, _KEEP_GRIPPER_ZERO)

    def disconnect(self) -> None:
        """The motors stay on: without them the arm would fall."""
        try:
            self.hold()
        finally:
            self._close()
            for camera in self.cameras.values():
                camera.disconnect()


class PiperLeader(_Device, Teleoperator):
    """A second arm on its own bus, moved by hand in teaching mode. It is only read."""

    config_class = PiperLeaderConfig
    name = "craft_piper_leader"
    feedback_features: dict[str, type] = {}

    def __init__(self, config: PiperLeaderConfig) -> None:
        super().__init__(config)
        self.config = config

    def connect(self, calibrate: bool = True) -> None:
        self._open(self.config)

    def get_action(self) -> dict[str, Any]:
        return _named(self._positions())

    def send_feedback(self, feedback: dict[str, Any]) -> None:
        pass

    def disconnect(self) -> None:
        self._close()


def _named(values: np.ndarray) -> dict[str, Any]:
    return dict(zip(NAMES, values.tolist(), strict=True))
