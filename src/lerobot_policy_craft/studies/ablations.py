"""Table 2 and D.4: CRAFT with terms left out, and with other numbers of queries."""

from lerobot_craft.formats.tables import Section
from lerobot_craft.report.figures import curves
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.lab import RATES, Lab, rates

_BENCHMARK = "pick-place"


def objectives(lab: Lab) -> list[Section]:
    terms = get_method("craft").terms
    arms = [lab.arm(_BENCHMARK, "craft", **{f"{t}_weight": 0 for t in terms if t not in on}) for on in paper.TABLE_2]
    if not backbone_class(lab.setup.backbone).has_original_interface:
        arms[0] = lab.arm(_BENCHMARK, "ft")  # It keeps its queries in plain fine-tuning.
    section = Section(
        title=_BENCHMARK,
        text="Every row has the queries and the flow-matching loss. The paper's columns are demonstrated / "
        "undemonstrated.",
        header=["Added terms", *RATES, *paper.header(["π0.5", "GR00T"])],
    )
    for (on, published), results in zip(paper.TABLE_2.items(), lab.test(arms), strict=True):
        section.rows.append([", ".join(on) or "none", *rates(results), *(paper.pair(*pair) for pair in published)])
    return [section]


def queries(lab: Lab) -> list[Section]:
    """Around the backbone's own total, in the paper's proportions: 32, 64 and 128 in all; 16, 32 and 48 of 64."""
    recipe = lab.setup.recipe(_BENCHMARK, {})
    quarter = max((recipe.skill_queries + recipe.state_queries) // 4, 1)
    sweeps = {
        "Count": ([(1, 1), (2, 2), (4, 4)], "The paper finds the middle count best on undemonstrated combinations."),
        "Allocation": ([(1, 3), (2, 2), (3, 1)], "The paper finds the first far worse, and the other two alike."),
    }
    arms = {
        (method, share): lab.arm(_BENCHMARK, method, skill_queries=share[0] * quarter, state_queries=share[1] * quarter)
        for method in lab.methods or [recipe.method]
        for shares, _ in sweeps.values()
        for share in shares
    }
    results, sections = dict(zip(arms, map(rates, lab.test(list(arms.values()))), strict=True)), []
    for title, (shares, published) in sweeps.items():
        labels = [f"{skill * quarter} / {state * quarter}" for skill, state in shares]
        lines: dict[str, list[float]] = {}
        section = Section(
            title=title, text=f"{published} Its text gives no figures.", header=["Method", "Skill / state", *RATES]
        )
        for method in dict.fromkeys(method for method, _ in arms):
            found = [results[method, share] for share in shares]
            section.rows += [[method, label, *row] for label, row in zip(labels, found, strict=True)]
            lines |= {f"{method}, {RATES[n].lower()}": [row[n].share for row in found] for n in range(2)}
        section.figures["Ours"] = lab.figure(f"queries-{title.lower()}", curves(labels, lines, "Skill / state queries"))
        sections.append(section)
    return sections
