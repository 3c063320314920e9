"""Which of an episode's holds carry its objects, and which are misses, presses or idle closings."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from lerobot_craft.segmentation.gripper import Gripper, Hold
from lerobot_craft.skills.coverage import operations
from lerobot_craft.skills.instruction import Task

MAY_GRASP = {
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
"""Operations that are done with a grasp on some robots, and with a push on others."""

_NOT_SET_OUT = 0.1  # Of the episode's reach, from its first pose.
_BACK_HOME = 0.25  # The same.
_SUBSTANTIAL = 0.5  # Of another carry. Anything shorter is taken for a fumble.
_TOO_SHORT = 0.25  # Of the task's usual carry.
_CAME_BACK = 0.6  # Of a hold's travel. If the next closes this near to where it did, the object had stayed there.
_STALLS = 0.1  # Of the gripper's span: an object this wide can be told from none.
_EMPTY = 0.3  # Of the object's usual width.
_MOSTLY = 0.8  # Of a task's episodes.
_FEWEST_FOR_A_HABIT = 3


class Grasp(NamedTuple):
    """A hold, and what tells whether it carries something."""

    hold: Hold
    gap: float
    """How far the fingers stay from fully shut, as a share of their span."""
    pose: np.ndarray
    """Where the arms are as it closes."""
    at_rest: bool
    """Whether it begins before the arm sets out, or lasts until the arm is home."""


class Choice(NamedTuple):
    holds: dict[int, Hold] | None
    """By the number of the step that takes hold, or None if too few were found."""
    doubt: str = ""


class _Usual(NamedTuple):
    """What a task's episodes have in common."""

    gap: float = 0.0
    """The width of its narrowest object, or 0 if the gripper does not show it."""
    travel: float = 0.0
    spare: int = 0
    """The holds that nearly all make besides their picks, as when the gripper shuts to press."""


class CarryFinder:
    """Learns how far each gripper shuts and what is usual for each task, from the signals of some episodes."""

    def __init__(self, grippers: Sequence[Gripper], episodes: Sequence[tuple[np.ndarray, Task]]) -> None:
        self._grippers = grippers
        self._shut = [max(gripper.closure(values).max() for values, _ in episodes) for gripper in grippers]
        by_task = defaultdict(list)
        for values, task in episodes:
            by_task[_kind(task)].append([g for g in self._grasps(values) if g.hold.released and not g.at_rest])
        self._usual = {kind: _usual(grasps, picks=kind[0].count("pick")) for kind, grasps in by_task.items()}

    def choose(self, values: np.ndarray, task: Task) -> Choice:
        steps = operations(task)
        usual = self._usual.get(_kind(task), _Usual())
        grasps = self._grasps(values)
        picks = [i for i, step in enumerate(steps) if step == "pick"]
        if steps[-1] == "pick":  # A last pick ends no skill, so it need not be found.
            picks.pop()
            grasps = [grasp for grasp in grasps if grasp.hold.released]
        handles = [i for i, step in enumerate(steps) if step in MAY_GRASP and "pick" not in steps[i - 1 : i]]

        working = [grasp for grasp in grasps if not grasp.at_rest]
        grasps = working if len(working) >= len(picks) else grasps
        doubt = ""
        if handles and len(_substantial(_finished(grasps, 0))) >= len(picks) + len(handles):
            picks = sorted(picks + handles)
        elif usual.gap:
            holding = [grasp for grasp in grasps if grasp.gap > _EMPTY * usual.gap]
            if len(holding) >= len(picks):
                grasps = holding
            else:
                doubt = "the gripper shuts further than it does on this object in other episodes"
        elif usual.spare:
            grasps = _without_presses(_finished(grasps, len(picks)), steps, usual.spare)
        if not picks:
            return Choice({})
        if len(grasps) < len(picks):
            return Choice(None, f"the gripper makes {len(grasps)} of the {len(picks)} grasps needed")

        if len(picks) == 1:  # With more, coming back for the next object looks the same as a retry.
            grasps = _without_retries(grasps)
        grasps = _finished(grasps, len(picks))
        longest = sorted(grasps, key=lambda grasp: grasp.hold.travel)[-len(picks) :]
        shortest = longest[0].hold.travel
        least = _SUBSTANTIAL * min(shortest, usual.travel or shortest)
        carries = [grasp.hold for grasp in grasps if grasp.hold.travel >= least]
        if len(carries) > len(picks):
            doubt = f"{len(carries)} grasps may carry something, and the last were taken"
        elif shortest < _TOO_SHORT * usual.travel:
            doubt = "the arm goes much less far with the gripper closed than in other episodes"
        # People retry until it works, so the attempts that count are the last ones.
        return Choice(dict(zip(picks, carries[-len(picks) :], strict=True)), doubt)

    def _grasps(self, values: np.ndarray) -> list[Grasp]:
        """Those of both arms, in order. A hand-over is one."""
        found = []
        for gripper, shut in zip(self._grippers, self._shut, strict=True):
            path = gripper.path(values)
            from_rest = np.linalg.norm(path - path[0], axis=1)
            reach = from_rest.max()
            for hold in gripper.holds(values):
                early = from_rest[: hold.closed + 1].max() < _NOT_SET_OUT * reach
                late = from_rest[hold.opening :].max() < _BACK_HOME * reach
                gap = (shut - hold.level) / gripper.span if gripper.measured else 0.0
                pose = np.zeros(values.shape[1])
                pose[list(gripper.arm)] = path[hold.closed]
                if hold.travel > 0:
                    found.append(Grasp(hold, gap, pose, bool(early or late)))
        grasps: list[Grasp] = []
        for grasp in sorted(found, key=lambda grasp: grasp.hold):
            if grasps and _handed_over(grasps[-1], grasp):
                first = grasps[-1].hold
                whole = first._replace(end=grasp.hold.end, travel=first.travel + grasp.hold.travel)
                grasps[-1] = grasps[-1]._replace(hold=whole)
            else:
                grasps.append(grasp)
        return grasps


def _kind(task: Task) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Tasks are alike if they have the same operations and pick the same things."""
    return tuple(operations(task)), tuple(skill.entity for skill in task if skill.operation == "pick")


def _usual(episodes: list[list[Grasp]], picks: int) -> _Usual:
    episodes = [grasps for grasps in episodes if len(grasps) >= picks > 0]
    if not episodes:
        return _Usual()
    travels = [sorted(grasp.hold.travel for grasp in grasps)[-picks] for grasps in episodes]
    gaps = []
    for grasps, travel in zip(episodes, travels, strict=True):
        gaps.append(sorted(grasp.gap for grasp in grasps if grasp.hold.travel >= _TOO_SHORT * travel)[-picks])
    gap = float(np.quantile(gaps, 1 - _MOSTLY, method="lower"))
    gap = gap if gap > _STALLS else 0.0
    if len(episodes) < _FEWEST_FOR_A_HABIT:
        return _Usual(gap)
    if gap:
        holding = [[grasp.hold.travel for grasp in grasps if grasp.gap > _EMPTY * gap] for grasps in episodes]
        travels = [sorted(each)[-picks] for each in holding if len(each) >= picks]
    spare = int(np.quantile([len(grasps) - picks for grasps in episodes], 1 - _MOSTLY, method="lower"))
    return _Usual(gap, float(np.median(travels)), spare)


def _handed_over(first: Grasp, second: Grasp) -> bool:
    overlap = second.hold.closed < first.hold.end < second.hold.end
    return overlap and second.hold.released and not first.at_rest and not second.at_rest


def _finished(grasps: list[Grasp], needed: int) -> list[Grasp]:
    """A hold that is never released counts only if the others are too few."""
    released = [grasp for grasp in grasps if grasp.hold.released]
    return released if len(released) >= needed else grasps


def _substantial(grasps: list[Grasp]) -> list[Grasp]:
    longest = max((grasp.hold.travel for grasp in grasps), default=0)
    return [grasp for grasp in grasps if grasp.hold.travel >= _SUBSTANTIAL * longest]


def _without_presses(grasps: list[Grasp], steps: Sequence[str], spare: int) -> list[Grasp]:
    """Leave out a hold for each step before the first pick and after the last place, as far as there are spare ones."""

    def graspless(step: str) -> bool:
        return step not in ("pick", "place")

    spare = min(spare, max(len(grasps) - steps.count("pick"), 0))
    after = min(len(list(takewhile(graspless, reversed(steps)))), spare)
    before = min(len(list(takewhile(graspless, steps))), spare - after)
    return grasps[before : len(grasps) - after]


def _without_retries(grasps: list[Grasp]) -> list[Grasp]:
    """Leave out each hold after which the arm came back and closed again."""
    kept = [
        grasp
        for grasp, following in pairwise(grasps)
        if np.linalg.norm(following.pose - grasp.pose) > _CAME_BACK * min(grasp.hold.travel, following.hold.travel)
    ]
    return [*kept, grasps[-1]]
