"""Table 1 and the heat maps of D.1."""

from collections.abc import Mapping, Sequence

from lerobot_craft.formats.results import Cell, Evaluation
from lerobot_craft.formats.tables import Measure, Section
from lerobot_policy_craft.studies import guidance_strength, paper
from lerobot_policy_craft.studies.lab import RATES, Arm, Candidate, Lab, rates

CAG = "cag-va"
ADAPTED = {"ft-lora": "lora", "ft-frozen": "frozen"}


def study(lab: Lab) -> list[Section]:
    names = lab.methods or [
        "ft",
        *(ADAPTED if lab.setup.pretrained else ()),
        CAG,
        "skill-composition",
        *lab.own_methods,
    ]
    arms = {b: {name: _arm(lab, b, name) for name in names if name != CAG} for b in lab.benchmarks or paper.TABLE_1}
    twins = [arm for b in arms for pair in guidance_strength.twins(lab, b).values() for arm in pair if CAG in names]
    lab.train([*twins, *(arm for row in arms.values() for arm in row.values())])
    return [section for benchmark, row in arms.items() for section in _compare(lab, benchmark, names, row)]


def _arm(lab: Lab, benchmark: str, name: str) -> Arm:
    return lab.arm(benchmark, "ft", adapt=ADAPTED[name]) if name in ADAPTED else lab.arm(benchmark, name)


def _compare(lab: Lab, benchmark: str, names: Sequence[str], arms: Mapping[str, Arm]) -> list[Section]:
    tested = lab.evaluate(candidate for arm in arms.values() for candidate in lab.candidates(arm))
    ours = {name: lab.chosen(arm) for name, arm in arms.items()}
    theirs = {name: _best_on_new({c: tested[c] for c in lab.candidates(arm)}) for name, arm in arms.items()}
    if CAG in names:
        options, seeds = (
            [p for row in guidance_strength.sweep(lab, benchmark).values() for p in row[1:]],
            lab.setup.seeds[:1],
        )
        tried = lab.evaluate(options, "validation", seeds)
        ours[CAG] = max(tried, key=lambda policy: sum(cell.successes for cell in tried[policy][0].combinations))
        theirs[CAG] = _best_on_new(lab.evaluate(options, "test", seeds))
        tested |= lab.evaluate([ours[CAG], theirs[CAG]])

    table = Section(
        title=benchmark,
        text="The paper's columns are demonstrated / undemonstrated. On a heat map, a dashed outline marks a "
        "demonstrated combination." + " LoRA and Frozen need a pretrained base." * (not lab.setup.pretrained),
        header=["Method", *RATES, "Chosen", *paper.header(paper.MODELS)],
        heat_maps={name: _pooled(tested[ours[name]]) for name in names},
    )
    second = Section(
        title=f"{benchmark}, chosen the paper's way",
        text="Each checkpoint and strength here is the one with the most undemonstrated success in these same test "
        "rollouts, which flatters it. CAG-VA's strength is chosen on the first seed, and its checkpoints as above.",
        header=["Method", *RATES, "Chosen"],
    )
    for name in names:
        published = [paper.pair(*pair) for pair in paper.TABLE_1.get(benchmark, {}).get(name, ())]
        table.rows.append([name, *rates(tested[ours[name]]), _describe(ours[name]), *(published or [""] * 3)])
        second.rows.append([name, *rates(tested[theirs[name]]), _describe(theirs[name])])
    return [table, second]


def _best_on_new(results: Mapping[Candidate, Sequence[Evaluation]]) -> Candidate:
    """Demonstrated success breaks a tie."""
    return max(results, key=lambda policy: [rate.successes for rate in rates(results[policy])[1::-1]])


def _describe(policy: Candidate) -> str:
    adapt = dict(policy.arm.settings).get("adapt", "full")
    return f"{adapt}, ω = {policy.strength:g}" if policy.guide else f"step {policy.step}"


def _pooled(results: Sequence[Evaluation]) -> list[Cell]:
    return [
        cells[0].model_copy(update=Measure.over(cells).model_dump(include={"successes", "trials"}))
        for cells in zip(*(result.combinations for result in results), strict=True)
    ]
