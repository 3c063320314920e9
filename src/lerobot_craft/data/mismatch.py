"""Why two datasets cannot be read as one."""

from collections.abc import Iterator
from math import isclose

from lerobot_craft.data.folder import Folder
from lerobot_craft.data.recording import ACTION, STATE

_NO_ROBOT_TYPE = (None, "", "unknown")
_ASPECT_TOLERANCE = 0.01
"""Sizes are whole pixels, so 848 x 480 and 1280 x 720 show the same view."""

type _Difference = tuple[str, object, object, str]
"""What differs, its value in the first dataset and in the second, and the mend."""


def mismatches(first: Folder, second: Folder) -> Iterator[str]:
    """Each difference of robot, rate or cameras, with both values and the mend."""
    for subject, ours, theirs, mend in _differences(first, second):
        yield f"The datasets differ in {subject}: {first.name} has {ours}, and {second.name} has {theirs}. {mend}"


def _differences(first: Folder, second: Folder) -> Iterator[_Difference]:
    both_known = first.robot_type not in _NO_ROBOT_TYPE and second.robot_type not in _NO_ROBOT_TYPE
    if both_known and first.robot_type != second.robot_type:
        mend = "Leave one out or, if it is the same robot, give both the same robot_type in meta/info.json."
        yield "their robot", repr(first.robot_type), repr(second.robot_type), mend
    for key in (STATE, ACTION):
        yield from _dimensions(first, second, key)
    if first.fps != second.fps:
        mend = "Leave one out, or record it again at the other's rate."
        yield "their rate", f"{first.fps:g} frames a second", f"{second.fps:g}", mend
    yield from _cameras(first, second)


def _dimensions(first: Folder, second: Folder, key: str) -> Iterator[_Difference]:
    ours = first.names(key)
    theirs = second.names(key)
    if len(ours) != len(theirs):
        mend = "Leave one out, or record it again with the other's robot."
        yield f"the width of {key}", f"{len(ours)} dimensions", len(theirs), mend
    elif ours == theirs or not any(ours) or not any(theirs):
        return
    elif sorted(ours) == sorted(theirs):
        yield f"the order of {key}", ours, theirs, "Leave one out, or rewrite its columns in the other's order."
    else:
        mend = "Leave one out or, if the dimensions are the same, give them the same names in meta/info.json."
        yield f"the names of {key}", ours, theirs, mend


def _cameras(first: Folder, second: Folder) -> Iterator[_Difference]:
    if first.cameras.keys() != second.cameras.keys():
        mend = "Leave one out, or rename or remove cameras until both have the same."
        yield "their cameras", sorted(first.cameras) or "none", sorted(second.cameras) or "none", mend
        return
    for camera, (height, width) in first.cameras.items():
        other_height, other_width = second.cameras[camera]
        if not isclose(width * other_height, other_width * height, rel_tol=_ASPECT_TOLERANCE):
            mend = "Leave one out, or record it again with the other's aspect ratio."
            yield f"the shape of {camera}", f"{width} x {height} pixels", f"{other_width} x {other_height}", mend
