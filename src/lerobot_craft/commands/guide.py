"""`craft guide`: one CAG-VA policy from two runs."""

from pathlib import Path

from lerobot_craft import defaults
from lerobot_craft.support.files import atomic, require_unused
from lerobot_policy_craft.runtime.guidance import guided


def guide(
    run: str | Path, vision_only: str | Path, out: str | Path, *, strength: float = defaults.GUIDANCE_STRENGTH
) -> Path:
    """Write one LeRobot policy that holds both. A `strength` of 1 is `run` itself; more makes its words count more."""
    folder = Path(out)
    require_unused(folder)
    actor = guided(run, vision_only, strength)
    with atomic(folder) as scratch:
        actor.save(scratch)
    return folder
