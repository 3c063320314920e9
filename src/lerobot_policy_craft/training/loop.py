"""The training loop."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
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
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.training.augmentation import Augmentation
from lerobot_policy_craft.training.batches import SEED_BITS, Batches
from lerobot_policy_craft.training.checkpoints import Checkpoints
from lerobot_policy_craft.training.frame_cache import Frames
from lerobot_policy_craft.training.optimiser import Optimiser, SeededBatch
from lerobot_policy_craft.training.plan import Plan
from lerobot_policy_craft.training.trackers import tracking

_LOG_ENTRIES = 200
_HELD_OUT_FRAMES = 256

type Validator = Callable[[Actor], float]
"""Scores a checkpoint; higher is better."""


class Trainer:
    def __init__(self, plan: Plan, run: Path, accelerator: Accelerator, keep_checkpoints: bool = False) -> None:
        self.plan = plan
        self.run = run
        self.accelerator = accelerator
        self._keep_checkpoints = keep_checkpoints

        torch.manual_seed(plan.recipe.seed)
        policy = CraftPolicy(plan.config, source=plan.source)
        if plan.earlier and not plan.source.base:
            plan.earlier.load_into(policy)
        self.backbone = policy.backbone.train()
        self.actor = Actor(policy, *plan.processors)

        self.checkpoints = Checkpoints(run)
        resumed = self.checkpoints.history()
        self.history = resumed or self._new_history(policy)
        self.optimiser = Optimiser(self.backbone, plan.recipe, accelerator, self.history.precision)
        if resumed:
            self.checkpoints.restore(self.optimiser)
            say(f"Going on from step {resumed.step}.")

        corpus = plan.corpus
        episodes = [recording.episode for recording in corpus.recordings]
        self._frames = Frames(corpus.dataset, episodes, list(plan.config.camera_slots), self.backbone.resize)
        self.batches = Batches(
            self._frames,
            corpus.state,
            corpus.timeline,
            plan.normalise,
            self.backbone,
            accelerator.device,
            policy.relative,
            Augmentation(plan.recipe.image_shift, plan.recipe.state_noise if policy.relative else 0),
        )

    def _new_history(self, policy: CraftPolicy) -> History:
        corpus = self.plan.corpus
        device = self.accelerator.device
        asked = self.plan.recipe.precision
        precision = hardware.fastest_precision(device) if asked == "auto" else asked
        return History(
            dataset=", ".join(root.resolve().name for root in corpus.dataset.roots),
            datasets=[str(root.resolve()) for root in corpus.dataset.roots],
            skipped=[recording.digest for recording in corpus.skipped()],
            corrections=corpus.catalogue.corrections,
            precision=broadcast_object_list([precision])[0],  # Every process follows the first.
            hardware=hardware.describe(device, self.accelerator.num_processes),
            trained_on=[r.digest for r in corpus.recordings if r.episode.index not in corpus.held_out],
            parameters=sum(parameter.numel() for parameter in policy.parameters()),
        )

    def fit(self, validator: Validator | None, trackers: Sequence[str]) -> History:
        """Train to the end. With no `validator`, the last checkpoint is the best."""
        recipe = self.plan.recipe
        history = self.history
        is_main = self.accelerator.is_main_process
        checkpoint_steps = {round(recipe.steps * n / recipe.checkpoints) for n in range(1, recipe.checkpoints + 1)}
        log_every = max(recipe.steps // _LOG_ENTRIES, 1)
        began = time.monotonic() - history.seconds
        unlogged: dict[str, list[Tensor]] = defaultdict(list)
        note = ""
        with (
            progress(f"Training {recipe.method}", recipe.steps, history.step) as update,
            tracking(trackers if is_main else (), self.run) as track,
        ):
            for step, batches in self._batches(range(history.step, recipe.steps)):
                for name, value in self.optimiser.update(step, batches).items():
                    unlogged[name].append(value)
                history.step = step + 1
                if history.step % log_every == 0 or history.step in checkpoint_steps:
                    note = self._log(unlogged, track)
                    unlogged.clear()
                update(history.step, note)
                if history.step in checkpoint_steps:
                    if is_main:
                        self._keep_if_best(validator)
                        history.seconds = time.monotonic() - began
                        self.checkpoints.save(self.optimiser, history)
                    self.accelerator.wait_for_everyone()
        if is_main:
            self.checkpoints.finish(history)
        return history

    def _log(self, values: dict[str, list[Tensor]], track: Callable[[dict[str, float], int], None]) -> str:
        """Record each term's mean. Returns a line for the progress bar."""
        step = self.history.step
        means = {name: torch.stack(each).mean().item() for name, each in values.items()}
        entry = means | {"learning_rate": self.plan.recipe.learning_rate_at(step - 1)}
        self.history.losses.append({"step": step} | entry)
        track(entry, step)
        return "  ".join(f"{name} {mean:.3f}" for name, mean in means.items() if name != "gradient_norm")

    def _batches(self, steps: range) -> Iterator[tuple[int, list[SeededBatch]]]:
        """This process's share of each step. It is put together a step ahead, unless that would only slow the CPU."""
        if self.accelerator.device.type == "cpu" and self._frames.cached:
            yield from ((step, self._assemble(step)) for step in steps)
            return
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self._assemble, steps.start)
            for step in steps:
                ready = coming.result()
                coming = pool.submit(self._assemble, step + 1)
                yield step, ready

    def _assemble(self, step: int) -> list[SeededBatch]:
        plan = self.plan
        batches = []
        for number in range(
            self.accelerator.process_index, plan.recipe.batches_per_step, self.accelerator.num_processes
        ):
            rng = Random(f"{plan.recipe.seed} {step} {number}")
            batch = self.batches.assemble(plan.sampler.draw(rng), rng, plan.extension)
            batches.append((batch, rng.getrandbits(SEED_BITS)))
        return batches

    def _keep_if_best(self, validator: Validator | None) -> None:
        """Keep the averaged weights if they are the best so far. As in the paper, the run's second half competes."""
        history = self.history
        steps = self.plan.recipe.steps
        first_candidate = steps / 2 if validator or self._keep_checkpoints else steps
        if history.step < first_candidate:
            return
        with self.optimiser.averaged():
            if self._keep_checkpoints:
                self.checkpoints.keep(self.actor, history.step)
            if validator:
                with self.optimiser.fast_arithmetic():
                    score = validator(self.actor)
                history.scores[history.step] = score
                if history.best_step is not None and score < history.scores[history.best_step]:
                    return
            self.checkpoints.save_best(self.actor, history.step)
            history.best_step = history.step

    @torch.no_grad()
    def held_out_score(self, _: Actor) -> float:
        """Minus the squared error of sampled chunks on held-out episodes, with the same frames and noise each time."""
        rng = Random(0)
        stretches = [stretch for episode in self.plan.held_out.values() for stretch in episode]
        batches = replace(self.batches, augmentation=Augmentation())
        errors: list[Tensor] = []
        while len(errors) * self.plan.recipe.batch_size < _HELD_OUT_FRAMES:
            chosen = rng.choices(stretches, [len(s.frames) for s in stretches], k=self.plan.recipe.batch_size)
            rows = [self.plan.sampler.row(stretch, rng) for stretch in chosen]
            batch = batches.assemble(Draw(rows), rng)
            sampled = sample(self.backbone, batch.observation, [row.instructions[0] for row in rows], batch.noise)
            errors.append((sampled - batch.actions)[batch.valid].square().mean())
        return -torch.stack(errors).mean().item()
