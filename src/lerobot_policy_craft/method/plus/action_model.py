"""How a robot's actions move its state, read from its recordings, so that a path can be turned into actions."""

from dataclasses import dataclass

import numpy as np

from lerobot_craft.data.angles import seamless, turns, wrapped

_RESPONSE_S = 0.15  # Long enough for a servo to have answered a command.
_LONGEST_LAG_S = 0.5
_MOST_GAP = 0.7  # Of a command's spread. One that stays nearer than this to a state is a position for it.
_LEAST_CORRELATION = 0.6
_MOST_FITTED = 20_000


@dataclass(frozen=True)
class Link:
    """One dimension of the action, and the one of the state that it moves."""

    action: int
    state: int
    lag: int | None
    """For a position to go to, the frames that the arm takes to get there. None for a step."""
    gain: float
    """For a step, the command that moves the state by one unit a frame."""
    offset: float


@dataclass(frozen=True)
class ActionModel:
    links: list[Link]
    limits: tuple[np.ndarray, np.ndarray]
    """The least and the greatest of each recorded command. These, and states, are `seamless`."""
    turn: np.ndarray
    """(action,): see `angles.turns`."""
    lowest: np.ndarray
    """(action,): the least of each command as it was recorded."""

    @classmethod
    def fit(
        cls, state: np.ndarray, action: np.ndarray, frames: np.ndarray, free: list[int], fps: float
    ) -> "ActionModel":
        """From `frames` in which the arm moves, each at least `lookahead(fps)` before its episode's end.

        Only the `free` dimensions of the state are linked: a gripper is never steered.
        """
        commands = seamless(action)
        limits = (commands[frames].min(axis=0), commands[frames].max(axis=0))
        sample = frames[:: len(frames) // _MOST_FITTED + 1]
        response = max(round(_RESPONSE_S * fps), 1)
        future = seamless(state)[sample + np.arange(lookahead(fps) + 1)[:, None]][..., free].astype(float)
        given = commands[sample].astype(float)

        links = _positions(future, given, free)
        velocity = (future[response] - future[0]) / response
        links += _steps(velocity, given, free, links)
        return cls(links, limits, turns(action), action.min(axis=0))

    @property
    def steered(self) -> list[int]:
        """Dimensions of the state."""
        return sorted(link.state for link in self.links)

    @property
    def lead(self) -> int:
        """How many frames further than its chunk a path must go."""
        return max([1, *(link.lag or 0 for link in self.links)])

    def actions(self, paths: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The (path, step, action) that follow (path, step + lead, state) paths, within the recorded range.

        `others` has the same shape as the result, and gives the commands that are not linked, such as a gripper's.
        """
        steps = others.shape[1]
        commands = np.zeros(others.shape)
        for link in self.links:
            path = paths[..., link.state]
            if link.lag is None:
                commands[..., link.action] = link.gain * np.diff(path)[:, :steps] + link.offset
            else:
                commands[..., link.action] = path[:, link.lag : link.lag + steps] + link.offset
        commands = wrapped(commands.clip(*self.limits), self.turn, self.lowest)
        linked = np.isin(np.arange(others.shape[2]), [link.action for link in self.links])
        return np.where(linked, commands, others).astype(np.float32)


def lookahead(fps: float) -> int:
    return max(round(_LONGEST_LAG_S * fps), 1)


def _positions(future: np.ndarray, commands: np.ndarray, free: list[int]) -> list[Link]:
    """Commands that a dimension of the (lag, frame, state) future comes to equal."""
    gaps = np.sqrt(np.square(commands[:, :, None] - future[0][:, None]).mean(axis=0))  # (action, state)
    links = []
    for action, command in enumerate(commands.T):
        state = int(gaps[action].argmin())
        if gaps[action, state] < _MOST_GAP * command.std() and gaps[:, state].argmin() == action:
            errors = command - future[..., state]
            lag = int(errors.std(axis=1).argmin())
            links.append(Link(action, free[state], lag, 0.0, float(np.median(errors[lag]))))
    return links


def _steps(velocity: np.ndarray, commands: np.ndarray, free: list[int], taken: list[Link]) -> list[Link]:
    """Commands that set the speed of one dimension of the state."""
    covariance = (commands - commands.mean(axis=0)).T @ velocity / len(commands)  # (action, state)
    correlation = np.abs(covariance) / np.outer(commands.std(axis=0), velocity.std(axis=0)).clip(1e-12)
    for link in taken:
        correlation[link.action] = 0
        correlation[:, free.index(link.state)] = 0
    links = []
    for action, command in enumerate(commands.T):
        state = int(correlation[action].argmax())
        if correlation[action, state] >= _LEAST_CORRELATION and correlation[:, state].argmax() == action:
            # The inverse of how speed depends on the command: the regression the other way shrinks with any noise.
            gain = float(command.var() / covariance[action, state])
            offset = float(np.median(command - gain * velocity[:, state]))
            links.append(Link(action, free[state], None, gain, offset))
    return links
