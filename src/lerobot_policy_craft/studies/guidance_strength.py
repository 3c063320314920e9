"""D.5: the sweep of CAG-VA's strength."""

from dataclasses import replace

from lerobot_craft.formats.tables import Section
from lerobot_craft.report.figures import curves
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.lab import Arm, Candidate, Lab


def adaptations(lab: Lab) -> list[str]:
    return ["full", "lora", "frozen"] if lab.setup.pretrained else ["full"]


def twins(lab: Lab, benchmark: str) -> dict[str, tuple[Arm, Arm]]:
    """For each adaptation, the policy and its vision-only twin."""
    return {
        a: (lab.arm(benchmark, "ft", adapt=a), lab.arm(benchmark, "vision-only", adapt=a)) for a in adaptations(lab)
    }


def sweep(lab: Lab, benchmark: str) -> dict[str, list[Candidate]]:
    """For each adaptation, a policy at each of the paper's strengths. The first is unguided."""
    pairs, policies = twins(lab, benchmark), {}
    lab.train(arm for pair in pairs.values() for arm in pair)
    for adapt, (told, untold) in pairs.items():
        plain = lab.chosen(told)
        policies[adapt] = [plain, *(replace(plain, guide=untold, strength=s) for s in paper.STRENGTHS[1:])]
    return policies


def study(lab: Lab) -> list[Section]:
    sections, labels = [], [f"ω = {strength:g}" for strength in paper.STRENGTHS]
    for benchmark in lab.benchmarks or paper.TABLE_D1:
        policies = sweep(lab, benchmark)
        lines: dict[str, list[float]] = {}
        results = lab.evaluate((p for row in policies.values() for p in row), seeds=lab.setup.seeds[:1])
        section = Section(
            title=benchmark,
            text="Demonstrated / undemonstrated success, for the first evaluation seed, as in table D.1.",
            header=["", *labels],
        )
        for adapt, row in policies.items():
            old, new = ([getattr(results[p][0], key).share for p in row] for key in ("demonstrated", "undemonstrated"))
            lines |= {f"{adapt}, demonstrated": old, f"{adapt}, undemonstrated": new}
            section.rows.append(
                [f"Ours, {adapt}", *(paper.pair(100 * a, 100 * b) for a, b in zip(old, new, strict=True))]
            )
        for model, figures in paper.TABLE_D1.get(benchmark, {}).items():
            section.rows.append([f"Paper, {model}", *map(paper.pair, *figures)])
        section.figures["Ours"] = lab.figure(f"guidance-{benchmark}", curves(labels, lines, "Guidance strength"))
        sections.append(section)
    return sections
