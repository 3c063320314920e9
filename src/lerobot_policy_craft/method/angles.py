"""Angles that jump by a full turn, as a hand that points down does between 180 and -180 degrees."""

import numpy as np


def turns(values: np.ndarray) -> np.ndarray:
    """For each column, a full turn in radians or degrees if it jumps by one, and otherwise 0."""
    jump, span = np.abs(np.diff(values, axis=0)).max(axis=0, initial=0), np.ptp(values, axis=0)
    return np.select([(jump > 0.95 * turn) & (span < 1.001 * turn) for turn in (2 * np.pi, 360)], [2 * np.pi, 360])


def wrapped(values: np.ndarray, turn: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Those columns that have a `turn` brought into the one that starts at `low`."""
    return np.where(turn > 0, (values - low) % np.where(turn > 0, turn, 1) + low, values).astype(values.dtype)


def seamless(values: np.ndarray) -> np.ndarray:
    """With each jump moved half a turn away, to where the arm does not go."""
    turn = turns(values)
    return wrapped(values, turn, values.min(axis=0) + turn / 2) if turn.any() else values
