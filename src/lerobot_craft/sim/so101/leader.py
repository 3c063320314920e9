"""The leader arm: where a person holds its joints to put the fingertips at a point.

Lengths are those of `assets/so101.xml`. In the arm's upright plane a point is a complex number, outward + up * 1j, so
that turning a link down by an angle is multiplying it by `_down(angle)`.
"""

import cmath
import math

import numpy as np

from lerobot_craft.sim.scene import TABLE_Z_M

_PAN_AXIS_X_M = 0.0388353
_SHOULDER_M = 0.0303992 + 0.1166j  # From the pan axis at the table.
_UPPER_ARM_M = 0.028 + 0.11257j
_FOREARM_M = 0.1349 + 0.0052j
_HAND_M = 0.1551 + 0j

_JAWS_ACROSS_RAD = math.radians(-87.2)  # The roll at which the jaws shut sideways, with the camera on top.
# How far the hand points below the horizontal, at distances from the pan axis: less when folded and at full stretch.
_OUTWARD_M = (0.13, 0.19, 0.25, 0.36)
_PITCH_RAD = np.radians([62, 84, 84, 58])
_PITCH_RAD_PER_M_UP = np.radians([0, -150, -150, -150])
# Any nearer or lower, and the folded arm meets its joints' limits.
_NEAREST_M = 0.122
_LOWEST_M = 0.008


def fingertips_m(joints_rad: np.ndarray) -> np.ndarray:
    """The point on the roll axis between the fingertips, in the world frame."""
    pan, lift, elbow, flex = joints_rad[:4].tolist()
    tip = _SHOULDER_M + _down(lift) * (_UPPER_ARM_M + _down(elbow) * (_FOREARM_M + _down(flex) * _HAND_M))
    return np.array([_PAN_AXIS_X_M + tip.real * math.cos(pan), -tip.real * math.sin(pan), TABLE_Z_M + tip.imag])


def joints_rad(point_m: np.ndarray) -> np.ndarray:
    """The five joints that put `fingertips_m` at the point, or as near as the arm's length allows.

    The hand points down, and rolls to keep the jaws square to the table. That fixes where the wrist is, and the law of
    cosines gives the elbow.
    """
    x, y, z = (point_m - [_PAN_AXIS_X_M, 0, TABLE_Z_M]).tolist()
    pan = math.atan2(-y, x)
    outward_m = max(math.hypot(x, y), _NEAREST_M)
    up_m = max(z, _LOWEST_M)
    pitch = float(np.interp(outward_m, _OUTWARD_M, _PITCH_RAD + _PITCH_RAD_PER_M_UP * up_m))
    wrist = complex(outward_m, up_m) - _down(pitch) * _HAND_M - _SHOULDER_M
    upper_m = abs(_UPPER_ARM_M)
    fore_m = abs(_FOREARM_M)
    cosine = (abs(wrist) ** 2 - upper_m**2 - fore_m**2) / (2 * upper_m * fore_m)
    elbow = math.acos(min(max(cosine, -1), 1)) + cmath.phase(_FOREARM_M / _UPPER_ARM_M)
    lift = cmath.phase((_UPPER_ARM_M + _down(elbow) * _FOREARM_M) / wrist)
    flex = pitch - lift - elbow
    roll = _JAWS_ACROSS_RAD + pan
    return np.array([pan, lift, elbow, flex, roll])


def _down(angle_rad: float) -> complex:
    return cmath.rect(1, -angle_rad)
