"""D.5: the sweep of CAG-VA's strength."""

from dataclasses import replace

from lerobot_craft.formats.tables import Section
from lerobot_craft.report.figures import curves
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.folder import PolicySpec, RunSpec
from lerobot_policy_craft.studies.runner import StudyRunner


def _adaptations(runner: StudyRunner) -> list[str]:
    return ["full", "lora", "frozen"] if runner.setup.pretrained else ["full"]


def _run_pair(runner: StudyRunner, benchmark: str, adapt: str) -> tuple[RunSpec, RunSpec]:
    """A run of plain fine-tuning, and the vision-only run that guides it."""
    return runner.run_spec(benchmark, "ft", adapt=adapt), runner.run_spec(benchmark, "vision-only", adapt=adapt)


def runs_needed(runner: StudyRunner, benchmark: str) -> list[RunSpec]:
    return [run for adapt in _adaptations(runner) for run in _run_pair(runner, benchmark, adapt)]


def sweep(runner: StudyRunner, benchmark: str) -> dict[str, list[PolicySpec]]:
    """For each adaptation, a policy at each of the paper's strengths. Whatever they need is trained first."""
    runner.train(runs_needed(runner, benchmark))
    policies = {}
    for adapt in _adaptations(runner):
        fine_tuned, vision_only = _run_pair(runner, benchmark, adapt)
        unguided = runner.selected_checkpoint(fine_tuned)
        guided = [replace(unguided, vision_only=vision_only, strength=strength) for strength in paper.GUIDED_STRENGTHS]
        policies[adapt] = [unguided, *guided]
    return policies


def study(runner: StudyRunner) -> list[Section]:
    return [_section(runner, benchmark) for benchmark in runner.benchmarks or paper.TABLE_D1]


def _section(runner: StudyRunner, benchmark: str) -> Section:
    by_adaptation = sweep(runner, benchmark)
    every_policy = [policy for policies in by_adaptation.values() for policy in policies]
    results = runner.evaluate(every_policy, seeds=[runner.setup.first_seed])

    labels = [f"ω = {strength:g}" for strength in paper.STRENGTHS]
    section = Section(
        title=benchmark,
        text="Demonstrated / undemonstrated success, for the first evaluation seed, as in table D.1.",
        header=["", *labels],
    )
    lines = {}
    for adapt, policies in by_adaptation.items():
        row = [results[policy][0] for policy in policies]
        cells = [paper.pair(100 * result.demonstrated.share, 100 * result.undemonstrated.share) for result in row]
        section.rows.append([f"Ours, {adapt}", *cells])
        lines[f"{adapt}, demonstrated"] = [result.demonstrated.share for result in row]
        lines[f"{adapt}, undemonstrated"] = [result.undemonstrated.share for result in row]
    for model, (demonstrated, undemonstrated) in paper.TABLE_D1.get(benchmark, {}).items():
        section.rows.append([f"Paper, {model}", *map(paper.pair, demonstrated, undemonstrated)])
    svg = curves(labels, lines, "Guidance strength")
    section.figures["Ours"] = runner.folder.save_figure(f"guidance-{benchmark}", svg)
    return section
