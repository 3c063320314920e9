"""`craft train`: from datasets to a run folder that holds a LeRobot policy."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs

from lerobot_craft import defaults
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.data.dataset import Dataset, Sources
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import LABELS_FILE, POLICY, RUN_FILE, RunRecord, stored_labels
from lerobot_craft.support.documents import claim
from lerobot_craft.support.files import require_unused
from lerobot_craft.support.progress import say
from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.runtime.hub import check_upload, upload
from lerobot_policy_craft.training.earlier import EarlierRun
from lerobot_policy_craft.training.loop import Trainer, Validator
from lerobot_policy_craft.training.plan import Plan, make_plan
from lerobot_policy_craft.training.recipe import make_recipe
from lerobot_policy_craft.training.trackers import check_trackers

VALIDATION_SCENES = 5
_LONGEST_VALIDATION = timedelta(hours=2)  # The other processes wait while the first validates.
_ANOTHER_RUN = "To train further from a finished run, give a new --out and name the run in --from."


def train(
    dataset: Sources,
    out: str | Path,
    *,
    backbone: str | None = None,
    base: str | None = None,
    tiny: bool = False,
    start_from: str | Path | None = None,
    preset: str | None = None,
    labels: str | Path | None = None,
    skills: str | Path | None = None,
    skip: Collection[int] = (),
    cameras: Sequence[str] = (),
    select: str = defaults.SELECT,
    keep_checkpoints: bool = False,
    log: Sequence[str] = (),
    push_to_hub: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train on one dataset or a list of them into `out`, or go on with the same run there. Returns the plan.

    `backbone` is nano unless given. `start_from` is a finished run, whose model, settings and datasets carry over.
    `settings` are fields of `Recipe`, such as `method`, `steps` and `seed`. `select` picks the checkpoint to keep:
    by error on `held-out` episodes, by success on a benchmark's demonstrated combinations, or the `last`.
    "BENCHMARK:all" scores the undemonstrated combinations too.
    With `keep_checkpoints`, every candidate stays in `out/kept`.
    """
    out = Path(out)
    given = {name: value for name, value in settings.items() if value is not None}
    begun = RunRecord.read(out / RUN_FILE) if (out / RUN_FILE).is_file() else None
    earlier = EarlierRun(Path(start_from)) if start_from else None
    if earlier:
        if base or cameras or backbone not in (None, earlier.record.backbone):
            raise CraftError("--from keeps that run's model and cameras. Leave out --backbone, --base and --camera.")
        backbone = earlier.record.backbone
        tiny = earlier.record.tiny
    backbone = backbone or defaults.BACKBONE
    inherited = _inherited_settings(backbone, base, earlier, begun)
    make_recipe(backbone, tiny, preset, given, inherited)  # A mistyped setting is refused before anything is fetched.
    check_trackers(log)
    if push_to_hub:
        check_upload(push_to_hub)
    if not begun:
        require_unused(out)
    accelerator = _accelerator()

    data = earlier.with_its_datasets(dataset) if earlier else Dataset(dataset)
    recipe = make_recipe(backbone, tiny, preset, given, inherited, data.fps)
    skipped = {*skip, *earlier.skipped(data)} if earlier else skip
    corrections = earlier.history.corrections if earlier and not skills else skills
    known_labels = stored_labels(out) or (stored_labels(earlier.run) if earlier else [])
    corpus = Corpus.read(data, labels, corrections, skipped, recipe.work_only, known_labels)
    plan = make_plan(corpus, backbone, recipe, base, tiny, cameras, accelerator.device.type, earlier)
    if begun and begun.select == f"{select}:all":  # Its scores so far are comparable with no others.
        select = begun.select
    if select == "held-out" and not plan.held_out:
        select = "last"
    validator = None if select in ("held-out", "last") else _benchmark_validator(select, plan)
    summary = plan.describe() | {"select": select, "policy": str(out / POLICY)}
    say(_plan_text(summary, plan.outlook.lines))
    if dry_run:
        return summary

    record = RunRecord(
        backbone=backbone,
        base=earlier.record.base if earlier else plan.source.base,
        tiny=tiny,
        started_from=str(earlier.run.resolve()) if earlier else None,
        select=select,
        recipe=recipe.model_dump(mode="json"),
        given=begun.given if begun else sorted(given),
        cameras=list(plan.config.camera_slots),
        data=plan.config.data,
        episodes=len(corpus.recordings),
        held_out=list(plan.held_out),
    )
    is_main = accelerator.is_main_process
    with claim(out, RUN_FILE, record, _ANOTHER_RUN) if is_main else nullcontext():
        finished = (out / POLICY).is_dir()
        accelerator.wait_for_everyone()
        if finished:
            say(f"{out} already holds this run, finished. Nothing is changed.")
        else:
            if is_main and not (out / LABELS_FILE).exists():
                corpus.labels.write(out / LABELS_FILE)
            trainer = Trainer(plan, out, accelerator, keep_checkpoints)
            trainer.fit(trainer.held_out_score if select == "held-out" else validator, log)
    if push_to_hub and is_main:
        upload(out, push_to_hub)
    return summary


def _inherited_settings(
    backbone: str, base: str | None, earlier: EarlierRun | None, begun: RunRecord | None
) -> dict[str, Any]:
    """What takes the place of today's defaults: the settings of the weights that it starts from, and then its own."""
    inherited = {}
    if earlier:
        inherited = earlier.settings()
    elif base:
        inherited = backbone_class(backbone).settings_of(base)
    if begun and begun.backbone == backbone:
        inherited |= {name: value for name, value in begun.recipe.items() if name not in begun.given}
    return inherited


def _accelerator() -> Accelerator:
    return Accelerator(
        cpu=hardware.choose_device().type == "cpu",
        kwargs_handlers=[
            DistributedDataParallelKwargs(find_unused_parameters=True, gradient_as_bucket_view=True),
            InitProcessGroupKwargs(backend=None, timeout=_LONGEST_VALIDATION),
        ],
    )


def _benchmark_validator(select: str, plan: Plan) -> Validator:
    """Success in validation scenes. Undemonstrated combinations are looked at only for "BENCHMARK:all"."""
    from lerobot_craft.sim.interface import get_benchmark
    from lerobot_policy_craft.evaluation.players import LocalPlayer, fit
    from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule

    benchmark = get_benchmark(select.removesuffix(":all"))
    combinations = benchmark.combinations if select.endswith(":all") else benchmark.demonstrated
    fit(plan.config, {}, benchmark.robot)

    def success(actor: Actor) -> float:
        rollouts = schedule(benchmark, "validation", VALIDATION_SCENES, [0], combinations=combinations)
        roll_out(LocalPlayer(actor, benchmark.robot), rollouts)
        return sum(rollout.success for rollout in rollouts) / len(rollouts)

    return success


def _plan_text(plan: dict[str, Any], method_lines: dict[str, str]) -> str:
    recipe = plan["recipe"]
    cameras = [f"{camera} as {slot}" if slot else camera for camera, slot in plan["cameras"].items()]
    unused = f" (not used: {', '.join(plan['unused_cameras'])})" if plan["unused_cameras"] else ""
    unfed = f" (no examples for: {', '.join(plan['losses_without_data'])})" if plan["losses_without_data"] else ""
    lines = {
        "Model": f"{plan['backbone']}, {plan['base']}, adapt {recipe['adapt']}",
        "Data": f"{plan['episodes']} episodes, {plan['with_skill_labels']} with skill labels, "
        f"{plan['held_out']} held out; "
        f"{plan['demonstrated']} combinations demonstrated, {plan['undemonstrated']} to unlock",
        "Work": f"{plan['work_s']:.0f} of {plan['recorded_s']:.0f} recorded seconds are kept",
        "Cameras": f"{', '.join(cameras)}{unused}",
        "Method": f"{plan['method']}: {', '.join(plan['losses'])}{unfed}",
        **method_lines,
        "Steps": f"{recipe['steps']} of {recipe['batches_per_step']} x {recipe['batch_size']} samples; "
        f"checkpoint chosen by: {plan['select']}",
    }
    rows = [*lines.items(), *(("Warning", warning) for warning in plan["warnings"])]
    return "\n".join(f"{heading:<9}{text}" for heading, text in rows)
