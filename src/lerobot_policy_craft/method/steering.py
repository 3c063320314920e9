"""How a robot's actions move its state, read from its recordings, so that a path can be turned into actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lerobot_policy_craft.method.angles import seamless, turns, wrapped

_LAG_S = 0.15  # Long enough for a servo to have answered a command.
_LEAST_CORRELATION = 0.6
_TOP_SPEED_QUANTILE = 0.95


@dataclass(frozen=True)
class Steering:
    """An action is `state @ follows + velocity @ gains + offsets[operation]`, all in the dataset's units.

    Each action dimension is paired with at most one of the state. It follows that one if it is a position to go to,
    and has a gain if it sets its speed. The offset holds the rest, such as a gripper's command.
    """

    follows: np.ndarray
    """(state, action), like `gains`."""
    gains: np.ndarray
    offsets: Mapping[str, np.ndarray]
    pace: np.ndarray
    """(state,): the frames that one unit takes at the demonstrations' top speed, or 0 if it is not steered."""
    limits: tuple[np.ndarray, np.ndarray]
    turn: np.ndarray
    """(action,): see `angles`. States and `limits` are seamless."""
    lowest: np.ndarray
    """(action,), as recorded."""

    @classmethod
    def fit(
        cls,
        state: np.ndarray,
        action: np.ndarray,
        fps: float,
        executions: Sequence[range],
        cruising: Mapping[str, Sequence[int]],
        grippers: Sequence[int] = (),
    ) -> "Steering | None":
        """None if no action is seen to move the state, or if an angle goes all the way round.

        `cruising` has frames in which each operation is under way. `grippers`, in the state, are never steered.
        """
        turn, lowest, state, action = turns(action), action.min(axis=0), seamless(state), seamless(action)
        lag = max(round(_LAG_S * fps), 1)
        frames = np.array([frame for execution in executions for frame in execution[:-lag]], int)
        if len(frames) < 2 or turns(state).any():
            return None

        def velocity(at: np.ndarray) -> np.ndarray:
            return (state.take(at + lag, axis=0, mode="clip") - state[at]).astype(float) / lag

        here, moved = state[frames].astype(float), velocity(frames)
        follows, gains = np.zeros((2, state.shape[1], action.shape[1]))
        efforts = action[frames].astype(float)
        for dimension, effort in enumerate(efforts.T):
            gaps = np.sqrt(np.square(effort[:, None] - here).mean(axis=0))
            follows[gaps.argmin(), dimension] = gaps.min() < 0.7 * effort.std()
        efforts -= here @ follows
        covariance = (moved - moved.mean(axis=0)).T @ efforts / len(frames)
        correlation = np.abs(covariance) / np.outer(moved.std(axis=0), efforts.std(axis=0)).clip(1e-12)
        correlation *= (follows > 0) | ~follows.any(axis=0)
        correlation[list(grippers)] = 0
        paired = (correlation == correlation.max(axis=0)) & (correlation >= _LEAST_CORRELATION)
        paired &= correlation == (correlation * paired).max(axis=1, keepdims=True)
        if not paired.any():
            return None
        # The inverse of how velocity depends on effort: the regression the other way round shrinks with any noise.
        np.divide(efforts.var(axis=0), covariance, out=gains, where=paired)
        offsets = {
            operation: np.median(action[at] - state[at] @ follows - velocity(np.array(at)) @ gains, axis=0)
            for operation, at in cruising.items()
        }
        pace = paired.any(axis=1) / np.quantile(np.abs(moved), _TOP_SPEED_QUANTILE, axis=0).clip(1e-12)
        return cls(follows, gains, offsets, pace, (action.min(axis=0), action.max(axis=0)), turn, lowest)

    def frames_for(self, move: np.ndarray) -> np.ndarray:
        """How long a (..., state) move takes at top speed."""
        return np.abs(move * self.pace).max(axis=-1)

    def actions(self, paths: np.ndarray, operations: Sequence[str]) -> np.ndarray:
        """From (path, step + 1, state) to the (path, step, action) that follow them, within the demonstrated range."""
        offsets = np.stack([self.offsets[operation] for operation in operations])[:, None]
        actions = paths[:, :-1] @ self.follows + np.diff(paths, axis=1) @ self.gains + offsets
        return wrapped(actions.clip(*self.limits), self.turn, self.lowest)
