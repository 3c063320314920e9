"""The figures that the paper reports: mean success in per cent, over three evaluation seeds.

Yang, Na, Cho and Yoon, "Same Scene, Different Task: Skill Alignment for Compositional Generalization in VLAs".
"""

from collections.abc import Sequence

MODELS = ("π0.5", "π0", "GR00T")

# Demonstrated and undemonstrated, for each of MODELS.
TABLE_1 = {
    "pick-place": {
        "ft": ((100.0, 8.4), (100.0, 2.8), (98.8, 1.1)),
        "ft-lora": ((100.0, 46.3), (97.5, 1.0), (97.8, 2.6)),
        "ft-frozen": ((99.0, 21.1), (48.2, 3.0), (92.3, 2.2)),
        "cag-va": ((96.3, 66.5), (50.5, 6.8), (88.7, 4.9)),
        "skill-composition": ((100.0, 25.7), (99.5, 12.7), (99.7, 13.1)),
        "craft": ((99.0, 84.2), (94.0, 64.3), (99.0, 72.1)),
    },
    "pick-place-press": {
        "ft": ((100.0, 0.7), (99.7, 0.3), (97.7, 1.1)),
        "ft-lora": ((100.0, 15.4), (99.3, 0.7), (99.3, 1.0)),
        "ft-frozen": ((98.0, 0.9), (82.0, 1.5), (97.7, 1.1)),
        "cag-va": ((92.7, 21.8), (69.0, 1.1), (88.7, 2.1)),
        "skill-composition": ((99.7, 5.8), (99.3, 0.3), (99.3, 2.0)),
        "craft": ((99.7, 62.6), (95.3, 40.7), (99.3, 31.9)),
    },
}

TABLE_2_MODELS = ("π0.5", "GR00T")
# By the terms added to the flow-matching loss: demonstrated and undemonstrated, for each of TABLE_2_MODELS.
TABLE_2 = {
    (): ((88.8, 1.9), (99.3, 3.8)),
    ("skill",): ((99.2, 0.3), (97.2, 6.1)),
    ("skill", "preserve"): ((99.8, 0.4), (97.3, 5.3)),
    ("skill", "change"): ((97.7, 14.7), (94.5, 12.1)),
    ("skill", "preserve", "change"): ((99.0, 84.2), (99.0, 72.1)),
}

GUIDED_STRENGTHS = (1.5, 2.0, 3.0, 4.0, 5.0)
STRENGTHS = (1.0, *GUIDED_STRENGTHS)  # At 1 the policy is unguided.
# Demonstrated, then undemonstrated, at each of STRENGTHS. Most are of one seed.
TABLE_D1: dict[str, dict[str, tuple[Sequence[float], Sequence[float]]]] = {
    "pick-place": {
        "π0.5 LoRA": ((100, 100, 100, 100, 99.5, 96.3), (46.3, 55.8, 60.5, 64.3, 65.7, 66.5)),
        "π0.5 Full": ((100, 100, 99.5, 98.5, 95, 94.5), (8.4, 11.0, 13.7, 16.2, 15.2, 15.5)),
        "π0.5 Frozen": ((99, 98.7, 97.5, 95.5, 86, 83), (21.1, 22.7, 21.8, 19.8, 17.8, 15.7)),
        "π0 LoRA": ((97.5, 96.5, 93, 81, 71, 57), (1.0, 2.5, 3.8, 5.0, 4.0, 2.7)),
        "π0 Full": ((100, 100, 100, 97.5, 93, 87), (2.8, 4.0, 4.0, 4.0, 3.7, 4.2)),
        "π0 Frozen": ((48.2, 57, 53.5, 50.5, 40, 36.5), (3.0, 5.5, 5.2, 6.8, 6.3, 5.2)),
    },
    "pick-place-press": {
        "π0.5 LoRA": ((100, 100, 99, 96, 94, 92.7), (15.4, 19.7, 20.2, 21.3, 21.7, 21.8)),
        "π0 LoRA": ((99.3, 96, 97.7, 87, 88, 81), (0.7, 0.7, 0.4, 0.7, 0.3, 0.7)),
        "π0 Full": ((99.7, 98.3, 97, 95, 90, 91), (0.3, 0.6, 0.3, 0.0, 0.3, 0.0)),
        "π0 Frozen": ((82, 69, 64, 40, 24, 6), (1.5, 1.1, 0.7, 1.0, 0.0, 0.3)),
    },
}

# D.3: how far a chunk of π0.5 moves under the skill representation of another episode with the same skill.
SAME_SKILL_SWAP = "4.0 ± 3.1"

LIBERO_MODELS = ("π0", "π0.5", "π0-FAST", "GR00T")
# By instruction, for each of LIBERO_MODELS.
TABLES_A2_A3 = {
    "put the wine bottle on top of the cabinet": (98.0, 98.0, 97.3, 98.7),
    "put the bowl on top of the cabinet": (97.3, 96.7, 93.3, 94.7),
    "put the bowl on the plate": (100.0, 99.3, 98.0, 96.0),
    "put the wine bottle on the rack": (75.3, 95.3, 46.0, 96.0),
    "put the cream cheese in the bowl": (98.7, 98.0, 99.3, 93.3),
    "put the bowl on the stove": (98.0, 97.3, 98.7, 98.0),
    "open the top drawer and put the bowl inside": (82.0, 93.3, 88.7, 86.7),
    "turn on the stove": (99.3, 100.0, 94.0, 100.0),
    "open the middle drawer of the cabinet": (98.7, 96.7, 74.7, 95.3),
    "push the plate to the front of the stove": (93.3, 94.0, 87.3, 92.0),
    "put the wine bottle on the plate": (6.0, 52.0, 0.0, 0.0),
    "put the wine bottle on the stove": (2.0, 77.3, 0.7, 0.0),
    "put the cream cheese on top of the cabinet": (0.0, 78.7, 7.3, 6.7),
    "put the cream cheese on the plate": (4.0, 24.7, 88.0, 0.7),
    "put the cream cheese on the stove": (2.7, 22.0, 1.3, 2.7),
}
# The share of each outcome on the new combinations, for each of LIBERO_MODELS.
TABLE_A4 = {
    "instructed": (2.9, 50.9, 19.5, 2.0),
    "shares_object": (9.6, 38.4, 41.9, 39.3),
    "shares_target": (48.8, 2.8, 4.1, 25.5),
    "other": (0.5, 0.0, 0.8, 1.9),
    "none": (38.1, 7.9, 33.7, 31.3),
}


def header(models: Sequence[str]) -> list[str]:
    return [f"Paper, {model}" for model in models]


def pair(demonstrated: float, undemonstrated: float) -> str:
    return f"{demonstrated:.1f} / {undemonstrated:.1f}"
