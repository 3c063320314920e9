"""How many counterfactuals get a bridge, and what to record where too few do."""

from __future__ import annotations

from collections import Counter
from random import Random
from typing import TYPE_CHECKING

from lerobot_craft.corpus.stretch import Stretch
from lerobot_policy_craft.method.extension import Outlook

if TYPE_CHECKING:
    from lerobot_policy_craft.method.plus.additions import Plus

_TRIED = 200  # Counterfactuals of each operation.
_ENOUGH = 0.5
_ADVICE = {
    "unsteered": "The recordings do not show how the actions move the arm. Record the state and the action in one "
    "space: both as joint positions, or both as the hand's pose.",
    "unsure": "The targets cannot be told apart in the opening frames. Record more episodes of each task, with every "
    "object in view of a fixed camera at the start, or keep each object in a region of its own.",
    "no way": "No recorded path links the targets. Start every episode from one rest pose and return to it, or record "
    "a few episodes that cross from one target's side to another's.",
}


def outlook(plus: Plus) -> Outlook:
    later_steps = any(stretch.step for stretches in plus.changeable.values() for stretch in stretches)
    fed = {"blend"} if later_steps else set()
    if "bridge" not in plus.terms:
        return Outlook(fed)

    shares = {}
    warnings = []
    for operation, stretches in plus.changeable.items():
        failures = _failures(plus, stretches)
        shares[operation] = 1 - failures.total() / _TRIED
        if shares[operation] < _ENOUGH:
            warnings.append(
                f"Only {shares[operation]:.0%} of the counterfactuals of {operation!r} get a bridge, which is too few "
                f"to help: expect new combinations to fail there. {_ADVICE[failures.most_common(1)[0][0]]}"
            )
    if any(shares.values()):
        fed.add("bridge")
    line = ", ".join(f"{operation} {share:.0%}" for operation, share in shares.items())
    return Outlook(fed, {"bridged": shares}, {"Bridges": f"{line} of counterfactuals"} if shares else {}, warnings)


def _failures(plus: Plus, stretches: list[Stretch]) -> Counter[str]:
    """Why a sample of counterfactuals, each at the start of an execution, get no bridge."""
    if plus.geometry.bridges is None:
        return Counter(unsteered=_TRIED)
    rng = Random(0)
    tried = [plus.sample_crossing(own, rng) for own in rng.choices(stretches, k=_TRIED)]
    crossings = [crossing for crossing in tried if crossing]
    bridged = int(plus.paths(crossings, steps=2)[1][:, 1].sum()) if crossings else 0
    return Counter({"unsure": _TRIED - len(crossings), "no way": len(crossings) - bridged})
