"""Skill boundaries from the gripper and the arm, with no model and no pixels."""

from collections.abc import Mapping
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording
from lerobot_craft.segmentation.gripper import Hold, arm_dimensions, find_grippers, signals, unwrapped
from lerobot_craft.skills.coverage import operations
from lerobot_craft.skills.instruction import Instruction

_CALIBRATION_EPISODES = 200
_MAY_GRASP = {
    "open",
    "close",
    "pull",
    "slide",
    "drag",
    "turn",
    "turn_on",
    "turn_off",
    "rotate",
    "twist",
    "fold",
    "unfold",
}
_SUBSTANTIAL = 0.5  # Of the longest carry. Anything shorter is taken for a fumble.


class Finding(NamedTuple):
    transitions: list[int] | None
    """The first frame of every skill but the first, or None if they could not be found."""
    doubt: str = ""


class MotionSegmenter:
    def __init__(self, dataset: Dataset, instructions: Mapping[str, Instruction]) -> None:
        names, state_dim = dataset.names(STATE) + dataset.names(ACTION), dataset.widths[STATE]
        usable = (r for r in dataset.recordings() if r.episode.length > 2 and np.isfinite(signals(r)).all())
        samples = [
            (signals(r), operations(instructions[r.instruction].skills)) for r in islice(usable, _CALIBRATION_EPISODES)
        ]
        self.grippers = find_grippers(names, state_dim, samples) if samples else []
        self._arm = [i for gripper in self.grippers for i in gripper.arm] or arm_dimensions(names, range(state_dim))
        self._fps = dataset.fps

    def __call__(self, recording: Recording, instruction: Instruction) -> Finding:
        steps, values = operations(instruction.skills), signals(recording)
        if not np.isfinite(values).all():
            return Finding(None, "the state or action holds values that are not numbers")
        if "pick" in steps and not self.grippers:
            return Finding(None, "no dimension of the state or action is named or moves like a gripper")
        holds = self._holds(values)
        carries = [hold for hold in holds if hold.travel >= _SUBSTANTIAL * max(h.travel for h in holds)]
        grasping = [i for i, step in enumerate(steps) if step == "pick"]
        handles = [i for i, step in enumerate(steps) if step in _MAY_GRASP and "pick" not in steps[i - 1 : i]]
        if handles and min(len(carries), len(holds)) >= len(grasping) + len(handles):
            grasping = sorted(grasping + handles)
        if steps[-1] == "pick" and (not holds or holds[-1].released):
            grasping = grasping[:-1]  # A last pick ends no skill, so it need not be found.
        if len(holds) < len(grasping):
            return Finding(None, f"the gripper makes {len(holds)} of the {len(grasping)} grasps needed")
        if len(carries) < len(grasping):
            carries = sorted(sorted(holds, key=lambda hold: hold.travel)[-len(grasping) :])
        # People retry until it works, so the attempts that count are the last ones.
        chosen = dict(zip(reversed(grasping), reversed(carries), strict=False))

        ends: list[int | None] = []
        for i, step in enumerate(steps[:-1]):
            carried = next((chosen[j] for j in range(i, -1, -1) if steps[j] == "pick"), None)
            hold = chosen.get(i) or (carried if step == "place" else None)
            ends.append(hold and (hold.start if step == "pick" else hold.end))
        transitions = self._fill(ends, unwrapped(values[:, self._arm]))
        if transitions is None:
            return Finding(None, "the arm does not turn back exactly once after each step that has no grasp")
        if (np.diff([0, *transitions, len(values)]) <= 0).any():
            return Finding(None, "the grasps do not come in the order of the instruction")
        extra = len(carries) - len(grasping) if grasping else 0
        if extra > 1 or (extra and len(grasping) > 1):
            return Finding(transitions, f"{len(carries)} grasps carry something, and the last were taken")
        return Finding(transitions)

    def _holds(self, values: np.ndarray) -> list[Hold]:
        """Both arms' holds in order. A hand-over is one hold, and one never released counts only if it is alone."""
        found = sorted(hold for gripper in self.grippers for hold in gripper.holds(values) if hold.travel > 0)
        holds: list[Hold] = []
        for hold in [hold for hold in found if hold.released] or found:
            if holds and hold.start < holds[-1].end < hold.end:
                holds[-1] = Hold(holds[-1].start, hold.end, holds[-1].travel + hold.travel)
            else:
                holds.append(hold)
        return holds

    def _fill(self, ends: list[int | None], path: np.ndarray) -> list[int] | None:
        """A step with no grasp, such as a press, ends where the arm turns back."""
        filled: list[int] = []
        for unknown, group in groupby(ends, key=lambda end: end is None):
            run = list(group)
            if not unknown:
                filled += [end for end in run if end is not None]
                continue
            start, stop = filled[-1] if filled else 0, [*ends, len(path)][len(filled) + len(run)] or len(path)
            # The turn that ends the stretch is the next grasp, or the last press, and is no boundary.
            turns = [start + turn for turn in self._turns(path[start:stop])]
            if len(turns) == len(run) + 1 and stop == len(path):
                turns.pop()
            if len(turns) != len(run):
                return None
            filled += turns
        return filled

    def _turns(self, path: np.ndarray) -> list[int]:
        reach = max(round(0.25 * self._fps), 1)
        if len(path) <= 2 * reach or not path.size:
            return []
        before, after = path[reach:-reach] - path[: -2 * reach], path[2 * reach :] - path[reach:-reach]
        reversal = -(before * after).sum(axis=1)
        typical = np.quantile((before**2).sum(axis=1), 0.75)
        peaks, _ = find_peaks(reversal, height=max(0.1 * typical, 1e-12), distance=2 * reach)
        lengths = np.linalg.norm(before[peaks], axis=1) * np.linalg.norm(after[peaks], axis=1)
        return (peaks[reversal[peaks] > 0.75 * lengths] + reach).tolist()  # Back the way it came, not over an arc.
