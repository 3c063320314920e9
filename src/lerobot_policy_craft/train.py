"""`craft train`: from a dataset to a run folder that holds a LeRobot policy."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs

from lerobot_craft.data.dataset import Dataset
from lerobot_craft.files import claim, require_unused
from lerobot_craft.progress import say
from lerobot_craft.runs import LABELS_FILE, POLICY, RUN_FILE, RunRecord, defaults_of
from lerobot_policy_craft.actor import Actor
from lerobot_policy_craft.training.corpus import Corpus
from lerobot_policy_craft.training.loop import Trainer, Validator
from lerobot_policy_craft.training.plan import Plan, make_plan
from lerobot_policy_craft.training.recipe import make_recipe
from lerobot_policy_craft.training.trackers import check_trackers
from lerobot_policy_craft.upload import check_upload, upload

VALIDATION_SCENES = 5


def train(
    dataset: str | Path,
    out: str | Path,
    *,
    backbone: str = "nano",
    base: str | None = None,
    tiny: bool = False,
    preset: str | None = None,
    labels: str | Path | None = None,
    skills: str | Path | None = None,
    skip: Collection[int] = (),
    cameras: Sequence[str] = (),
    select: str = "held-out",
    keep_checkpoints: bool = False,
    log: Sequence[str] = (),
    push_to_hub: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train into `out`, or go on with the same run there. Returns the plan that was followed.

    `settings` are fields of `Recipe`, such as `method`, `steps` and `seed`. `select` picks the checkpoint to keep:
    by error on `held-out` episodes, by success in a benchmark's validation scenes, or the `last`.
    With `keep_checkpoints`, every candidate stays in `out/kept`.
    """
    out = Path(out)
    version, given = RunRecord.version_at(out / RUN_FILE), {k: v for k, v in settings.items() if v is not None}
    recipe = make_recipe(backbone, tiny, preset, defaults_of(version, backbone, tiny) | given)
    check_trackers(log)
    if push_to_hub:
        check_upload(push_to_hub)
    if not (out / RUN_FILE).is_file():
        require_unused(out)
    accelerator = Accelerator(
        cpu=not torch.accelerator.is_available(),
        kwargs_handlers=[
            DistributedDataParallelKwargs(find_unused_parameters=True, gradient_as_bucket_view=True),
            InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=2)),  # The others wait while one validates.
        ],
    )
    corpus = Corpus.read(Dataset(dataset), labels, skills, skip)
    plan = make_plan(corpus, backbone, recipe, base, tiny, cameras, accelerator.device.type)
    select = "last" if select == "held-out" and not plan.held_out else select
    validator = None if select in ("held-out", "last") else _benchmark_validator(select, plan)
    summary = plan.describe() | {"select": select, "policy": str(out / POLICY)}
    say(_plan_text(summary))
    if dry_run:
        return summary

    record = RunRecord(
        version=version,
        backbone=backbone,
        base=plan.source.base,
        tiny=tiny,
        select=select,
        recipe=recipe.model_dump(mode="json"),
        cameras=list(plan.config.camera_slots),
        data=plan.config.data,
        episodes=len(corpus.recordings),
        held_out=plan.held_out,
    )
    main = accelerator.is_main_process
    with claim(out, RUN_FILE, record) if main else nullcontext():
        finished = (out / POLICY).is_dir()
        accelerator.wait_for_everyone()
        if finished:
            say(f"{out} already holds this run, finished. Nothing is changed.")
        else:
            if main and not (out / LABELS_FILE).exists():
                corpus.labels.write(out / LABELS_FILE)
            trainer = Trainer(plan, out, accelerator, keep_checkpoints)
            trainer.fit(trainer.held_out_score if select == "held-out" else validator, log)
    if push_to_hub and main:
        upload(out, push_to_hub)
    return summary


def _benchmark_validator(name: str, plan: Plan) -> Validator:
    from lerobot_craft.sim.benchmark import get_benchmark
    from lerobot_policy_craft.evaluation.players import LocalPlayer, fit
    from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule

    benchmark = get_benchmark(name)
    fit(plan.config, {}, benchmark.robot)

    def success(actor: Actor) -> float:
        rollouts = schedule(benchmark, "validation", VALIDATION_SCENES, [0])
        roll_out(LocalPlayer(actor, benchmark.robot), rollouts)
        return sum(rollout.success for rollout in rollouts) / len(rollouts)

    return success


def _plan_text(plan: dict[str, Any]) -> str:
    recipe = plan["recipe"]
    cameras = [f"{camera} as {slot}" if slot else camera for camera, slot in plan["cameras"].items()]
    unused = f" (not used: {', '.join(plan['unused_cameras'])})" if plan["unused_cameras"] else ""
    unfed = f" (the data cannot feed: {', '.join(plan['losses_without_data'])})" if plan["losses_without_data"] else ""
    return (
        f"Model    {plan['backbone']}, {plan['base']}, adapt {recipe['adapt']}\n"
        f"Data     {plan['episodes']} episodes, {plan['with_skill_labels']} with skill labels, "
        f"{plan['held_out']} held out; "
        f"{plan['demonstrated']} combinations demonstrated, {plan['undemonstrated']} to unlock\n"
        f"Cameras  {', '.join(cameras)}{unused}\n"
        f"Method   {plan['method']}: {', '.join(plan['losses'])}{unfed}\n"
        f"Steps    {recipe['steps']} of {recipe['batches_per_step']} x {recipe['batch_size']} samples; "
        f"checkpoint chosen by: {plan['select']}"
    )
