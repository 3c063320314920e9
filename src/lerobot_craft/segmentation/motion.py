"""Skill boundaries from the gripper and the arm, with no model and no pixels."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from lerobot_craft.data.angles import unwrapped
from lerobot_craft.data.dataset import ACTION, STATE, Dataset, Recording
from lerobot_craft.segmentation.carries import MAY_GRASP, CarryFinder
from lerobot_craft.segmentation.dimensions import find_anatomy
from lerobot_craft.segmentation.gripper import Hold, signals
from lerobot_craft.segmentation.polarity import Sample
from lerobot_craft.segmentation.turns import find_turns
from lerobot_craft.skills.coverage import operations
from lerobot_craft.skills.instruction import Instruction, Task

__all__ = ["MAY_GRASP", "Finding", "MotionSegmenter"]

_CALIBRATION_EPISODES = 200
_FEWEST_FRAMES = 3


class Finding(NamedTuple):
    transitions: list[int] | None
    """The first frame of every skill but the first, or None if they could not be found."""
    doubt: str = ""


class MotionSegmenter:
    """Finds the robot's grippers in a sample of the episodes, and then the boundaries in any one of them."""

    def __init__(self, dataset: Dataset, instructions: Mapping[str, Instruction]) -> None:
        episodes = _calibration_episodes(dataset, instructions)
        samples = [Sample(values, operations(task)) for values, task in episodes]
        names = dataset.names(STATE) + dataset.names(ACTION)
        anatomy = find_anatomy(names, dataset.widths[STATE], dataset.fps, samples)
        self.grippers = anatomy.grippers
        self.gripper_dimensions = anatomy.gripper_dimensions
        """Every index into `signals` that belongs to a gripper: second fingers and commands too."""
        self.arm_dimensions = anatomy.arm_dimensions
        """The indices into `signals` that say where the arms are."""
        self.doubt = anatomy.doubt
        """Why the grippers may have been misread. Every boundary that rests on them is then marked for review."""
        self._carries = CarryFinder(self.grippers, episodes)

    def __call__(self, recording: Recording, instruction: Instruction) -> Finding:
        steps = operations(instruction.skills)
        values = signals(recording)
        if not np.isfinite(values).all():
            return Finding(None, "the state or action holds values that are not numbers")
        if "pick" in steps and not self.grippers:
            return Finding(None, "no dimension of the state or action moves like a gripper")
        holds, doubt = self._carries.choose(values, instruction.skills)
        if holds is None:
            return Finding(None, self.doubt or doubt)
        transitions = self._with_turns(_ends(steps, holds), values)
        if transitions is None:
            return Finding(None, "the arm does not turn back exactly once after each step that has no grasp")
        if (np.diff([0, *transitions, len(values)]) <= 0).any():
            return Finding(None, "the grasps do not come in the order of the instruction")
        if not holds:  # No boundary rests on a gripper.
            return Finding(transitions)
        return Finding(transitions, self.doubt or doubt)

    def _with_turns(self, ends: list[int | None], values: np.ndarray) -> list[int] | None:
        """Fill in the unknown `ends`. A step with no grasp, such as a press, ends where the arm turns back."""
        filled: list[int] = []
        unknown = 0
        for end in [*ends, len(values)]:
            if end is None:
                unknown += 1
                continue
            if unknown:
                start = filled[-1] if filled else 0
                turns = find_turns(unwrapped(values[:, self.arm_dimensions]), start, end, unknown)
                if turns is None:
                    return None
                filled += turns
                unknown = 0
            filled.append(end)
        return filled[:-1]  # The end of the episode is no transition.


def _calibration_episodes(dataset: Dataset, instructions: Mapping[str, Instruction]) -> list[tuple[np.ndarray, Task]]:
    """The signals and skills of some sound episodes, drawn from all over, as each dataset may hold just one task."""
    long_enough = [episode for episode in dataset.episodes if episode.length >= _FEWEST_FRAMES]
    drawn = Random(0).sample(long_enough, min(len(long_enough), _CALIBRATION_EPISODES))
    recordings = dataset.recordings(sorted(drawn, key=lambda episode: episode.index))
    episodes = [(signals(recording), instructions[recording.instruction].skills) for recording in recordings]
    return [(values, task) for values, task in episodes if np.isfinite(values).all()]


def _ends(steps: Sequence[str], holds: Mapping[int, Hold]) -> list[int | None]:
    """Where each step but the last ends, as far as the holds tell."""
    ends: list[int | None] = []
    carried = None
    for number, step in enumerate(steps[:-1]):
        if step == "pick":
            carried = holds[number]
            ends.append(carried.start)
        elif number in holds:
            ends.append(holds[number].end)
        elif carried and step == "place":
            ends.append(carried.end)
        else:
            ends.append(None)
    return ends
