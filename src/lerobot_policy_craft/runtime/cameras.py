"""Matching a dataset's cameras to those that a base model was trained with."""

from collections.abc import Sequence

from lerobot_craft.data.dataset import ON_THE_ARM
from lerobot_craft.errors import CraftError, choose

_NO_SLOT = ""


def match_cameras(available: Sequence[str], slots: Sequence[str], wanted: Sequence[str] = ()) -> dict[str, str]:
    """Maps each camera that is used to its slot, in the order in which the model reads them.

    `slots` are the base model's names for its cameras, which it tells apart by order alone. Cameras beyond those come
    last, with a blank slot, and are never dropped. `wanted` is the user's own choice of cameras, in order.
    """
    if not available:
        raise CraftError("The dataset has no colour camera, and a vision-language-action policy needs one. Record one.")
    if wanted:
        return _match_in_order(available, slots, wanted)
    return _match_by_name(available, slots)


def _match_in_order(available: Sequence[str], slots: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """A camera is wanted by its whole key, or by the last part of it."""
    by_short_name = {key.rpartition(".")[2]: key for key in available}
    by_any_name = by_short_name | {key: key for key in available}
    cameras = [choose("camera", name, by_any_name) for name in wanted]
    free_slots = iter(slots)
    return {camera: next(free_slots, _NO_SLOT) for camera in dict.fromkeys(cameras)}


def _match_by_name(available: Sequence[str], slots: Sequence[str]) -> dict[str, str]:
    """The camera and the slot that are most alike are paired first."""
    pairs = [(camera, slot) for slot in slots for camera in available]
    pairs.sort(key=lambda pair: _likeness(*pair), reverse=True)
    camera_in: dict[str, str] = {}
    for camera, slot in pairs:
        if slot not in camera_in and camera not in camera_in.values():
            camera_in[slot] = camera

    matched = {camera_in[slot]: slot for slot in slots if slot in camera_in}
    unmatched = [camera for camera in available if camera not in matched]
    return matched | dict.fromkeys(sorted(unmatched, key=_is_on_the_arm), _NO_SLOT)


def _likeness(camera: str, slot: str) -> tuple[bool, bool, bool]:
    """The ways in which two names agree, the most telling first."""
    same_name = camera == slot
    same_mount = _is_on_the_arm(camera) == _is_on_the_arm(slot)
    same_side = any(side in camera and side in slot for side in ("left", "right"))
    return same_name, same_mount, same_side


def _is_on_the_arm(camera: str) -> bool:
    return bool(ON_THE_ARM.search(camera))
