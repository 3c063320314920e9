"""Table 1 and the heat maps of D.1."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lerobot_craft.formats.results import Cell, Evaluation
from lerobot_craft.formats.tables import Measure, Section
from lerobot_policy_craft.studies import guidance_strength, paper
from lerobot_policy_craft.studies.folder import PolicySpec, RunSpec
from lerobot_policy_craft.studies.rates import RATE_HEADERS, Rates
from lerobot_policy_craft.studies.runner import StudyRunner

CAG_VA = "cag-va"
PARTIAL_FINE_TUNING = {"ft-lora": "lora", "ft-frozen": "frozen"}
"""The rows that are plain fine-tuning with another `adapt`."""

type Results = Mapping[PolicySpec, Sequence[Evaluation]]
"""For each policy, its result for each evaluation seed."""


class _Choice(NamedTuple):
    """The policy that stands for one method, chosen in each of two ways."""

    by_validation: PolicySpec
    papers_way: PolicySpec
    """The best in the very rollouts that are reported, so its figures are an upper bound."""


def study(runner: StudyRunner) -> list[Section]:
    methods = runner.methods or _default_methods(runner)
    benchmarks = runner.benchmarks or list(paper.TABLE_1)
    # Every run is asked for at once, so that the workers can train them side by side.
    runs = []
    if CAG_VA in methods:
        for benchmark in benchmarks:
            runs += guidance_strength.runs_needed(runner, benchmark)
    for benchmark in benchmarks:
        runs += _runs(runner, benchmark, methods).values()
    runner.train(runs)

    sections = []
    for benchmark in benchmarks:
        choices = _choose_checkpoints(runner, _runs(runner, benchmark, methods))
        if CAG_VA in methods:
            choices[CAG_VA] = _choose_guidance(runner, benchmark)
        results = runner.evaluate(policy for choice in choices.values() for policy in choice)
        validated = {method: choices[method].by_validation for method in methods}
        best_in_test = {method: choices[method].papers_way for method in methods}
        sections.append(_main_table(runner, benchmark, validated, results))
        sections.append(_papers_way_table(benchmark, best_in_test, results))
    return sections


def _default_methods(runner: StudyRunner) -> list[str]:
    partial = list(PARTIAL_FINE_TUNING) if runner.setup.pretrained else []
    return ["ft", *partial, CAG_VA, "skill-composition", *runner.craft_methods]


def _runs(runner: StudyRunner, benchmark: str, methods: Sequence[str]) -> dict[str, RunSpec]:
    """The run of each method but CAG-VA, which is made from several."""
    runs = {}
    for method in methods:
        if method in PARTIAL_FINE_TUNING:
            runs[method] = runner.run_spec(benchmark, "ft", adapt=PARTIAL_FINE_TUNING[method])
        elif method != CAG_VA:
            runs[method] = runner.run_spec(benchmark, method)
    return runs


def _choose_checkpoints(runner: StudyRunner, runs: Mapping[str, RunSpec]) -> dict[str, _Choice]:
    kept = {method: runner.kept_checkpoints(run) for method, run in runs.items()}
    tested = runner.evaluate(policy for policies in kept.values() for policy in policies)
    return {
        method: _Choice(runner.selected_checkpoint(run), _best_on_undemonstrated(kept[method], tested))
        for method, run in runs.items()
    }


def _choose_guidance(runner: StudyRunner, benchmark: str) -> _Choice:
    """CAG-VA's adaptation and strength, from the rollouts of the first seed.

    Validation counts demonstrated combinations alone. Where they tie, the weakest guidance wins.
    """
    swept = guidance_strength.sweep(runner, benchmark).values()
    guided = [policy for policies in swept for policy in policies if policy.vision_only]
    guided.sort(key=lambda policy: policy.strength)
    seeds = [runner.setup.first_seed]
    validated = runner.evaluate(guided, "validation", seeds)
    tested = runner.evaluate(guided, "test", seeds)
    by_validation = max(guided, key=lambda policy: Rates.over(validated[policy]).demonstrated.successes)
    return _Choice(by_validation, _best_on_undemonstrated(guided, tested))


def _best_on_undemonstrated(policies: Sequence[PolicySpec], results: Results) -> PolicySpec:
    """The paper's own protocol. Demonstrated success breaks a tie."""

    def successes(policy: PolicySpec) -> tuple[int, int]:
        rates = Rates.over(results[policy])
        return rates.undemonstrated.successes, rates.demonstrated.successes

    return max(policies, key=successes)


def _main_table(runner: StudyRunner, benchmark: str, policies: Mapping[str, PolicySpec], results: Results) -> Section:
    text = (
        "The paper's columns are demonstrated / undemonstrated. On a heat map, a dashed outline marks a "
        "demonstrated combination."
    )
    if CAG_VA in policies:
        text += " CAG-VA's strength is chosen on demonstrated combinations in validation scenes."
    if not runner.setup.pretrained:
        text += " LoRA and Frozen need a pretrained base."
    table = Section(title=benchmark, text=text, header=["Method", *RATE_HEADERS, "Chosen", *paper.header(paper.MODELS)])
    for method, policy in policies.items():
        rates = Rates.over(results[policy])
        table.rows.append([method, *rates, _describe(policy), *_papers_cells(benchmark, method)])
        table.heat_maps[method] = _pool_seeds(results[policy])
    return table


def _papers_cells(benchmark: str, method: str) -> list[str]:
    published = paper.TABLE_1.get(benchmark, {}).get(method)
    if published is None:
        return [""] * len(paper.MODELS)
    return [paper.pair(*figures) for figures in published]


def _papers_way_table(benchmark: str, policies: Mapping[str, PolicySpec], results: Results) -> Section:
    return Section(
        title=f"{benchmark}, chosen the paper's way",
        text="Each checkpoint and strength here is the one with the most undemonstrated success in these same test "
        "rollouts, which flatters it. CAG-VA's strength is chosen on the first seed, and its checkpoints as above.",
        header=["Method", *RATE_HEADERS, "Chosen"],
        rows=[[method, *Rates.over(results[policy]), _describe(policy)] for method, policy in policies.items()],
    )


def _describe(policy: PolicySpec) -> str:
    """What was chosen."""
    if not policy.vision_only:
        return f"step {policy.step}"
    adapt = dict(policy.run.settings).get("adapt", "full")
    return f"{adapt}, ω = {policy.strength:g}"


def _pool_seeds(results: Sequence[Evaluation]) -> list[Cell]:
    """Each combination's cell, with the trials of every seed."""
    pooled = []
    for cells in zip(*(result.combinations for result in results), strict=True):
        total = Measure.over(cells)
        pooled.append(cells[0].model_copy(update={"successes": total.successes, "trials": total.trials}))
    return pooled
