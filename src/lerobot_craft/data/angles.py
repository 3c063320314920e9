"""Angles that jump by a full turn, as the roll of a hand that points down does between 180 and -180 degrees.

There are two ways to remove the jumps. `seamless` gives one pose one value in every episode, so that poses can be
compared. `unwrapped` makes a single path continuous however far it turns, so that its length can be measured.
"""

import numpy as np

_FULL_TURNS = (2 * np.pi, 360)  # In radians and in degrees.
_LEAST_JUMP = 0.95  # Of a turn, between two frames.
_LEAST_JUMP_ON_A_PATH = 0.75  # The same for `unwrapped`, which sees one episode and so fewer jumps.
_MOST_SPAN = 1.001  # Of a turn.


def turns(values: np.ndarray) -> np.ndarray:
    """For each column of (frame, dimension) values, the size of a full turn if it jumps by one, and otherwise 0."""
    jump = np.abs(np.diff(values, axis=0)).max(axis=0, initial=0)
    span = np.ptp(values, axis=0)
    wraps = [(jump > _LEAST_JUMP * turn) & (span < _MOST_SPAN * turn) for turn in _FULL_TURNS]
    return np.select(wraps, _FULL_TURNS)


def wrapped(values: np.ndarray, turn: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Bring each angle into the range from `low` to `low + turn`. Columns whose `turn` is 0 are left as they are."""
    is_angle = turn > 0
    in_range = (values - low) % np.where(is_angle, turn, 1) + low
    return np.where(is_angle, in_range, values).astype(values.dtype)


def seamless(values: np.ndarray) -> np.ndarray:
    """The same angles with each jump moved half a turn away, to where the arm does not go."""
    turn = turns(values)
    return wrapped(values, turn, values.min(axis=0) + turn / 2) if turn.any() else values


def unwrapped(path: np.ndarray) -> np.ndarray:
    """One episode's (frame, dimension) values, with a full turn added or taken away after each jump."""
    jumps = np.abs(np.diff(path, axis=0)).max(axis=0, initial=0)
    continuous = path
    for turn in _FULL_TURNS:
        wraps = jumps > _LEAST_JUMP_ON_A_PATH * turn
        if wraps.any():
            within_a_turn = np.abs(continuous).max(axis=0) <= turn
            continuous = np.where(wraps & within_a_turn, np.unwrap(continuous, period=turn, axis=0), continuous)
    return continuous
