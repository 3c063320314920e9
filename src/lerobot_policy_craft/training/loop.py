"""The training loop."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor

from lerobot_craft.formats.runs import History
from lerobot_craft.support.progress import progress, say
from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones.sampling import sample
from lerobot_policy_craft.method.draw import Draw
from lerobot_policy_craft.method.losses import Batch
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.training.batches import Batches
from lerobot_policy_craft.training.checkpoints import Checkpoints
from lerobot_policy_craft.training.frame_cache import Frames
from lerobot_policy_craft.training.optimiser import Optimiser
from lerobot_policy_craft.training.plan import Plan
from lerobot_policy_craft.training.trackers import tracking

_LOG_ENTRIES = 200
_HELD_OUT_FRAMES = 256

type Validator = Callable[[Actor], float]
"""Scores a checkpoint; higher is better."""


class Trainer:
    def __init__(self, plan: Plan, run: Path, accelerator: Accelerator, keep_checkpoints: bool = False) -> None:
        hardware.reuse_freed_memory()
        self.plan, self.run, self.accelerator = plan, run, accelerator
        self._keep_checkpoints = keep_checkpoints
        recipe, corpus, device = plan.recipe, plan.corpus, accelerator.device
        torch.manual_seed(recipe.seed)
        policy = CraftPolicy(plan.config, source=plan.source)
        if plan.earlier and not plan.source.base:
            plan.earlier.load_into(policy)
        self.backbone = policy.backbone.train()
        self.actor = Actor(policy, *plan.processors)

        self.checkpoints = Checkpoints(run)
        resumed = self.checkpoints.history()
        precision = hardware.fastest_precision(device) if recipe.precision == "auto" else recipe.precision
        self.history = resumed or History(
            dataset=", ".join(root.resolve().name for root in corpus.dataset.roots),
            datasets=[str(root.resolve()) for root in corpus.dataset.roots],
            skipped=[recording.digest for recording in corpus.skipped()],
            corrections=corpus.catalogue.corrections,
            precision=broadcast_object_list([precision])[0],
            hardware=hardware.describe(device, accelerator.num_processes),
            trained_on=[r.digest for r in corpus.recordings if r.episode.index not in plan.held_out],
            parameters=sum(parameter.numel() for parameter in policy.parameters()),
        )
        self.optimiser = Optimiser(self.backbone, recipe, accelerator, self.history.precision)
        if resumed:
            self.checkpoints.restore(self.optimiser)
            say(f"Going on from step {resumed.step}.")

        episodes = [recording.episode for recording in corpus.recordings]
        self._frames = frames = Frames(corpus.dataset, episodes, list(plan.config.camera_slots), self.backbone.resize)
        self.batches = Batches(
            frames, corpus.state, corpus.timeline, plan.normalise, self.backbone, device, policy.relative
        )

    def fit(self, validator: Validator | None, trackers: Sequence[str]) -> History:
        """Train to the end. With no `validator`, the last checkpoint is the best."""
        recipe, history, main = self.plan.recipe, self.history, self.accelerator.is_main_process
        saves = {round(recipe.steps * n / recipe.checkpoints) for n in range(1, recipe.checkpoints + 1)}
        log_every = max(recipe.steps // _LOG_ENTRIES, 1)
        recent: dict[str, list[Tensor]] = defaultdict(list)
        began, note = time.monotonic() - history.seconds, ""
        title = f"Training {recipe.method}"
        with progress(title, recipe.steps, history.step) as update, tracking(trackers if main else (), self.run) as log:
            for step, batches in self._batches(range(history.step, recipe.steps)):
                for name, value in self.optimiser.update(step, batches).items():
                    recent[name].append(value)
                history.step = step + 1
                if history.step % log_every == 0 or history.step in saves:
                    entry = {name: torch.stack(values).mean().item() for name, values in recent.items()}
                    note = "  ".join(f"{name} {value:.3f}" for name, value in entry.items() if name != "gradient_norm")
                    entry["learning_rate"] = recipe.learning_rate_at(step)
                    history.losses.append({"step": history.step} | entry)
                    log(entry, history.step)
                    recent.clear()
                update(history.step, note)
                if history.step in saves:
                    if main:
                        self._consider(validator)
                        history.seconds = time.monotonic() - began
                        self.checkpoints.save(self.optimiser, history)
                    self.accelerator.wait_for_everyone()
        if main:
            self.checkpoints.finish(history)
        return history

    def _batches(self, steps: range) -> Iterator[tuple[int, list[tuple[Batch, int]]]]:
        """This process's share of each step, put together a step ahead unless that would only slow the processor."""
        recipe, accelerator = self.plan.recipe, self.accelerator

        def assemble(step: int) -> tuple[int, list[tuple[Batch, int]]]:
            numbers = range(accelerator.process_index, recipe.batches_per_step, accelerator.num_processes)
            batches = []
            for rng in (Random(f"{recipe.seed} {step} {number}") for number in numbers):
                batch = self.batches.assemble(self.plan.sampler.draw(rng), rng, self.plan.extension)
                batches.append((batch, rng.getrandbits(63)))
            return step, batches

        if accelerator.device.type == "cpu" and self._frames.cached:
            yield from map(assemble, steps)
            return
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(assemble, steps.start)
            for step in steps:
                ready, coming = coming.result(), pool.submit(assemble, step + 1)
                yield ready

    def _consider(self, validator: Validator | None) -> None:
        """Keep the averaged weights if they are the best so far. As in the paper, the run's second half competes."""
        history, steps = self.history, self.plan.recipe.steps
        if history.step < (steps / 2 if validator or self._keep_checkpoints else steps):
            return
        with self.optimiser.averaged():
            if self._keep_checkpoints:
                self.checkpoints.keep(self.actor, history.step)
            if validator:
                with self.optimiser.fast_arithmetic():
                    history.scores[history.step] = score = validator(self.actor)
                if history.best_step is not None and score < history.scores[history.best_step]:
                    return
            self.checkpoints.save_best(self.actor, history.step)
            history.best_step = history.step

    @torch.no_grad()
    def held_out_score(self, _: Actor) -> float:
        """Minus the squared error of sampled chunks on held-out episodes, with the same frames and noise each time."""
        rng = Random(0)
        stretches = [stretch for episode in self.plan.held_out.values() for stretch in episode]
        errors: list[Tensor] = []
        while len(errors) * self.plan.recipe.batch_size < _HELD_OUT_FRAMES:
            chosen = rng.choices(stretches, [len(s.frames) for s in stretches], k=self.plan.recipe.batch_size)
            rows = [self.plan.sampler.row(stretch, rng) for stretch in chosen]
            batch = self.batches.assemble(Draw(rows), rng)
            sampled = sample(self.backbone, batch.observation, [row.instructions[0] for row in rows], batch.noise)
            errors.append((sampled - batch.actions)[batch.valid].square().mean())
        return -torch.stack(errors).mean().item()
