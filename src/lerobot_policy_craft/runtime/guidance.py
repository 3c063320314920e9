"""CAG-VA (paper, D.5), which guides a fine-tuned policy away from what a vision-only one would do."""

import math
from pathlib import Path

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor

_MUST_AGREE = ("backbone", "adapt", "spec", "camera_slots", "data", "relative_actions")


def guided(run: str | Path, vision_only: str | Path, strength: float) -> Actor:
    """The policy of `run`, joined with that of the run `vision_only`. `strength` is the paper's ω."""
    if not 0 <= strength < math.inf:
        raise CraftError(f"A strength is a number from 0 up, such as 2; got {strength}.")
    actor = Actor.load(run)
    policy = actor.policy
    guide = Actor.load(vision_only).policy
    if not isinstance(guide, CraftPolicy) or guide.config.method != "vision-only":
        raise CraftError(f"{vision_only} is not vision-only. Train the second run with `--method vision-only`.")
    if not isinstance(policy, CraftPolicy) or policy.config.method != "ft":
        raise CraftError(f"{run} is not plain fine-tuning. Train the first run with `--method ft`.")
    for name in _MUST_AGREE:
        if getattr(policy.config, name) != getattr(guide.config, name):
            raise CraftError(f"The two runs differ in their {name}. Train both with the same data and options.")
    policy.vision_only = guide.backbone
    policy.config.guidance = strength
    policy.config.method = "cag-va"
    return actor
