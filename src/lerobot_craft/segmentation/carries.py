"""Which of an episode's holds carry its objects, and which are misses, presses or idle closings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from lerobot_craft.segmentation.gripper import Gripper, Hold
from lerobot_craft.segmentation.movements import distances_from_start
from lerobot_craft.segmentation.turns import BACK_HOME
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
_SUBSTANTIAL = 0.5  # Of another carry. Anything shorter is taken for a fumble.
_TOO_SHORT = 0.25  # Of the task's usual carry.
_CAME_BACK = 0.6  # Of a hold's travel. If the next closes this near to where it did, the object had stayed there.
_STALLS = 0.1  # Of the gripper's span: an object this wide can be told from none.
_EMPTY = 0.3  # Of the object's usual width.
_MOSTLY = 0.8  # Of a task's episodes.
_FEWEST_FOR_A_HABIT = 3  # With fewer episodes of a task, no travel is taken as usual.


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


class _Kind(NamedTuple):
    """Tasks are alike if they have the same operations and pick the same things."""

    operations: tuple[str, ...]
    picked: tuple[str, ...]


class _Usual(NamedTuple):
    """What a task's episodes have in common."""

    gap: float = 0.0
    """The width of its narrowest object, or 0 if the gripper does not show it."""
    travel: float = 0.0
    """The length of its shortest carry, or 0 if that is not known."""
    spare: int = 0
    """The holds that nearly all make besides their picks, as when the gripper shuts to press."""


class CarryFinder:
    """Learns how far each gripper shuts and what is usual for each task, from the signals of some episodes."""

    def __init__(self, grippers: Sequence[Gripper], episodes: Sequence[tuple[np.ndarray, Task]]) -> None:
        self._grippers = grippers
        self._shut = [max(gripper.closure(values).max() for values, _ in episodes) for gripper in grippers]
        by_task = defaultdict(list)
        for values, task in episodes:
            working = [grasp for grasp in self._grasps(values) if grasp.hold.released and not grasp.at_rest]
            by_task[_kind(task)].append(working)
        self._usual = {kind: _usual(grasps, kind.operations.count("pick")) for kind, grasps in by_task.items()}

    def choose(self, values: np.ndarray, task: Task) -> Choice:
        """The hold of each step of `task` that needs one, in an episode's (frame, dimension) signals."""
        steps = operations(task)
        usual = self._usual.get(_kind(task), _Usual())
        grasps = self._grasps(values)
        grasping = [number for number, step in enumerate(steps) if step == "pick"]
        if steps[-1] == "pick":  # A last pick ends no skill, so it need not be found.
            grasping.pop()
            grasps = [grasp for grasp in grasps if grasp.hold.released]
        working = [grasp for grasp in grasps if not grasp.at_rest]
        if len(working) >= len(grasping):
            grasps = working

        doubt = ""
        handles = _steps_that_may_grasp(steps)
        if handles and len(_substantial(_finished(grasps, needed=0))) >= len(grasping) + len(handles):
            grasping = sorted(grasping + handles)
        elif usual.gap:
            holding = _not_empty(grasps, usual.gap)
            if len(holding) >= len(grasping):
                grasps = holding
            else:
                doubt = "the gripper shuts further than it does on this object in other episodes"
        elif usual.spare:
            grasps = _without_presses(_finished(grasps, len(grasping)), steps, usual.spare)
        if not grasping:
            return Choice({})
        if len(grasps) < len(grasping):
            return Choice(None, f"the gripper makes {len(grasps)} of the {len(grasping)} grasps needed")
        carries, doubt_of_travel = _last_carries(grasps, len(grasping), usual.travel)
        return Choice(dict(zip(grasping, carries, strict=True)), doubt_of_travel or doubt)

    def _grasps(self, values: np.ndarray) -> list[Grasp]:
        """The grasps of both arms, in order. A hand-over from one to the other is one grasp."""
        found: list[Grasp] = []
        for gripper, shut in zip(self._grippers, self._shut, strict=True):
            found += _grasps_of(gripper, shut, values)
        grasps: list[Grasp] = []
        for grasp in sorted(found, key=lambda grasp: grasp.hold):
            if grasps and _handed_over(grasps[-1], grasp):
                first = grasps[-1].hold
                whole = first._replace(end=grasp.hold.end, travel=first.travel + grasp.hold.travel)
                grasps[-1] = grasps[-1]._replace(hold=whole)
            else:
                grasps.append(grasp)
        return grasps


def _grasps_of(gripper: Gripper, shut: float, values: np.ndarray) -> list[Grasp]:
    """The holds of one gripper during which its arm travels. `shut` is its closure with nothing in it."""
    path = gripper.path(values)
    from_rest = distances_from_start(path)
    reach = from_rest.max()
    grasps = []
    for hold in gripper.holds(values):
        if hold.travel > 0:
            early = from_rest[: hold.closed + 1].max() < _NOT_SET_OUT * reach
            late = from_rest[hold.opening :].max() < BACK_HOME * reach
            gap = (shut - hold.level) / gripper.span if gripper.measured else 0.0
            pose = np.zeros(values.shape[1])
            pose[list(gripper.arm)] = path[hold.closed]
            grasps.append(Grasp(hold, gap, pose, at_rest=bool(early or late)))
    return grasps


def _steps_that_may_grasp(steps: Sequence[str]) -> list[int]:
    """The numbers of the steps that may take hold of a handle. Straight after a pick, the hand is full."""
    pairs = pairwise(["", *steps])
    return [number for number, (previous, step) in enumerate(pairs) if step in MAY_GRASP and previous != "pick"]


def _last_carries(grasps: list[Grasp], needed: int, usual_travel: float) -> tuple[list[Hold], str]:
    """The last `needed` holds that go far enough to be carries, and any doubt about them.

    People retry until it works, so the attempts that count are the last ones.
    """
    if needed == 1:  # With more, coming back for the next object looks the same as a retry.
        grasps = _without_retries(grasps)
    holds = [grasp.hold for grasp in _finished(grasps, needed)]
    shortest = _nth_largest((hold.travel for hold in holds), needed)
    least = _SUBSTANTIAL * min(shortest, usual_travel or shortest)
    carries = [hold for hold in holds if hold.travel >= least]
    doubt = ""
    if len(carries) > needed:
        doubt = f"{len(carries)} grasps may carry something, and the last were taken"
    elif shortest < _TOO_SHORT * usual_travel:
        doubt = "the arm goes much less far with the gripper closed than in other episodes"
    return carries[-needed:], doubt


def _kind(task: Task) -> _Kind:
    return _Kind(operations(task), tuple(skill.entity for skill in task if skill.operation == "pick"))


def _usual(episodes: list[list[Grasp]], picks: int) -> _Usual:
    """From the grasps of each episode of one kind of task, which has this many `picks`."""
    complete = [grasps for grasps in episodes if len(grasps) >= picks]
    if not picks or not complete:
        return _Usual()
    gap = _mostly_reached([_narrowest_object(grasps, picks) for grasps in complete])
    if not gap > _STALLS:
        gap = 0.0
    if len(complete) < _FEWEST_FOR_A_HABIT:
        return _Usual(gap)
    carrying = [_not_empty(grasps, gap) for grasps in complete] if gap else complete
    travels = [_shortest_carry(grasps, picks) for grasps in carrying if len(grasps) >= picks]
    spare = int(_mostly_reached([len(grasps) - picks for grasps in complete]))
    return _Usual(gap, float(np.median(travels)), spare)


def _shortest_carry(grasps: list[Grasp], picks: int) -> float:
    return _nth_largest((grasp.hold.travel for grasp in grasps), picks)


def _narrowest_object(grasps: list[Grasp], picks: int) -> float:
    least_travel = _TOO_SHORT * _shortest_carry(grasps, picks)
    return _nth_largest((grasp.gap for grasp in grasps if grasp.hold.travel >= least_travel), picks)


def _nth_largest(values: Iterable[float], n: int) -> float:
    return sorted(values)[-n]


def _mostly_reached(values: Sequence[float]) -> float:
    """The value that most episodes reach or exceed."""
    return float(np.quantile(values, 1 - _MOSTLY, method="lower"))


def _not_empty(grasps: list[Grasp], usual_gap: float) -> list[Grasp]:
    return [grasp for grasp in grasps if grasp.gap > _EMPTY * usual_gap]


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

    droppable = min(spare, max(len(grasps) - steps.count("pick"), 0))
    after = min(len(list(takewhile(graspless, reversed(steps)))), droppable)
    before = min(len(list(takewhile(graspless, steps))), droppable - after)
    return grasps[before : len(grasps) - after]


def _without_retries(grasps: list[Grasp]) -> list[Grasp]:
    """Leave out each hold after which the arm came back and closed again."""
    kept = [
        grasp
        for grasp, following in pairwise(grasps)
        if np.linalg.norm(following.pose - grasp.pose) > _CAME_BACK * min(grasp.hold.travel, following.hold.travel)
    ]
    return [*kept, grasps[-1]]
