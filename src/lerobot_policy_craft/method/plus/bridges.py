"""Bridges: made-up moves from a recorded pose to a skill's target, through the space that the recordings swept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from lerobot_policy_craft.method.plus.action_model import ActionModel
from lerobot_policy_craft.method.plus.roadmap import NEAR_TARGET, Roadmap

_SMOOTHING_S = 0.25
_SLOWEST = 0.3  # Of the ordinary speed, at the target. A bridge slows down from NEAR_TARGET on, as people do.


@dataclass(frozen=True)
class Bridges:
    state: np.ndarray
    """(frame, state), `seamless`."""
    arm: list[int]
    """The dimensions of the state in which distances are measured."""
    swept: np.ndarray
    """The frames that the roadmap was made from."""
    roadmap: Roadmap
    action_model: ActionModel
    stride: float
    """How far the arm ordinarily moves in a frame."""
    top_speeds: np.ndarray
    """(state,): what each steered dimension seldom exceeds in a frame, and infinity for the others."""
    spacing: float
    fps: float

    def paths(
        self, starts: Sequence[int], goals: Sequence[int], margins: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the poses in some frames towards those in others: (bridge, step, state), and (bridge, step) that count.

        A step counts until the bridge comes within its margin of the goal. None does where there is no way, or none
        after one that leaves the swept space.
        """
        start = self.state[list(starts)]
        goal = self.state[list(goals)]
        nodes, exists = self.roadmap.ways(start[:, self.arm], goal[:, self.arm], steps * self.stride)
        corners = np.concatenate([start[:, None], self.state[self.swept[nodes]]], axis=1).astype(float)
        paths = self._smoothed(self._walked(corners, goal, steps))

        poses = paths[..., self.arm]
        under_way = np.linalg.norm(poses - goal[:, None, self.arm], axis=2) > margins[:, None]
        safe = self.roadmap.swept(poses)
        return paths, np.logical_and.accumulate(exists[:, None] & under_way & safe, axis=1)

    def _walked(self, corners: np.ndarray, goal: np.ndarray, steps: int) -> np.ndarray:
        """Where the arm is in each frame, as it goes through (bridge, corner, state) at the ordinary speed."""
        legs = np.diff(corners, axis=1)
        middles = (corners[:, :-1] + legs / 2 - goal[:, None])[..., self.arm]
        slowing = (np.linalg.norm(middles, axis=2) / (NEAR_TARGET * self.spacing)).clip(_SLOWEST, 1)
        at_ordinary_speed = np.linalg.norm(legs[..., self.arm], axis=2) / (self.stride * slowing)
        durations = np.maximum(at_ordinary_speed, (np.abs(legs) / self.top_speeds).max(axis=2)).clip(1e-9)
        begins = durations.cumsum(axis=1) - durations
        done = ((np.arange(steps)[:, None] - begins[:, None]) / durations[:, None]).clip(0, 1)  # (bridge, step, leg)
        return corners[:, :1] + done @ legs

    def _smoothed(self, paths: np.ndarray) -> np.ndarray:
        """With the corners rounded. Each path still starts where it did."""
        window = max(round(_SMOOTHING_S * self.fps), 1)
        moves = uniform_filter1d(np.diff(paths, axis=1), window, axis=1, mode="reflect")
        return np.concatenate([paths[:, :1], paths[:, :1] + moves.cumsum(axis=1)], axis=1)
