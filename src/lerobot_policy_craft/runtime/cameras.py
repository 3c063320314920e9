"""Matching a dataset's cameras to those that a base model was trained with."""

from collections.abc import Sequence

from lerobot_craft.data.dataset import ON_THE_ARM
from lerobot_craft.errors import CraftError, choose


def match_cameras(available: Sequence[str], slots: Sequence[str], wanted: Sequence[str] = ()) -> dict[str, str]:
    """Each camera used, in the order that the model reads them, with the base's name for its place.

    These models tell cameras apart by order alone. Cameras beyond the base's own are appended, never dropped.
    """
    if not available:
        raise CraftError("The dataset has no colour camera, and a vision-language-action policy needs one. Record one.")
    if wanted:
        names = {key.rpartition(".")[2]: key for key in available} | {key: key for key in available}
        cameras = dict.fromkeys(choose("camera", name, names) for name in wanted)
        return dict(zip(cameras, [*slots, *[""] * len(cameras)], strict=False))

    def likeness(camera: str, slot: str) -> tuple[bool, ...]:
        same_mount = bool(ON_THE_ARM.search(camera)) == bool(ON_THE_ARM.search(slot))
        return camera == slot, same_mount, any(side in camera and side in slot for side in ("left", "right"))

    pairs = sorted(((c, s) for s in slots for c in available), key=lambda pair: likeness(*pair), reverse=True)
    matched: dict[str, str] = {}
    for camera, slot in pairs:
        if camera not in matched and slot not in matched.values():
            matched[camera] = slot
    rest = sorted((c for c in available if c not in matched), key=lambda camera: bool(ON_THE_ARM.search(camera)))
    return dict(sorted(matched.items(), key=lambda pair: slots.index(pair[1]))) | dict.fromkeys(rest, "")
