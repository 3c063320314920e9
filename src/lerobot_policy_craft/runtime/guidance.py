"""CAG-VA (paper, D.5), from a policy and its vision-only twin."""

import math
from pathlib import Path

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor

_SHARED = ("backbone", "adapt", "spec", "camera_slots", "data", "relative_actions")


def guided(run: str | Path, vision_only: str | Path, strength: float) -> Actor:
    if not 0 <= strength < math.inf:
        raise CraftError(f"A strength is a number from 0 up, such as 2; got {strength}.")
    actor, twin = Actor.load(run), Actor.load(vision_only).policy
    policy = actor.policy
    if not isinstance(twin, CraftPolicy) or twin.config.method != "vision-only":
        raise CraftError(f"{vision_only} is not vision-only. Give the second run one of `--method vision-only`.")
    if not isinstance(policy, CraftPolicy) or policy.config.method != "ft":
        raise CraftError(f"{run} is not plain fine-tuning. Give the first run one of `--method ft`.")
    if differing := [name for name in _SHARED if getattr(policy.config, name) != getattr(twin.config, name)]:
        raise CraftError(f"The two runs differ in their {differing[0]}. Train both with the same data and options.")
    policy.vision_only, policy.config.guidance, policy.config.method = twin.backbone, strength, "cag-va"
    return actor
