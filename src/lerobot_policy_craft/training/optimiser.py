"""One update: the weighted losses, AdamW, clipping and the moving average of the weights."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from lerobot_craft.errors import CraftError
from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones.seam import Backbone
from lerobot_policy_craft.method.losses import Batch
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.training.recipe import Recipe

_OFFLOADED_EMA_EVERY = 10  # Steps between updates of an average that is kept in main memory.

type SeededBatch = tuple[Batch, int]
"""A batch, and the seed of its dropout."""


class _Objective(nn.Module):
    """Distributed training averages gradients only for what passes through a module's `forward`."""

    def __init__(self, backbone: Backbone, recipe: Recipe) -> None:
        super().__init__()
        self.backbone = backbone
        self.method = get_method(recipe.method)
        self.temperature = recipe.temperature

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.method.losses(self.backbone, batch, self.temperature)


class Optimiser:
    def __init__(self, backbone: Backbone, recipe: Recipe, accelerator: Accelerator, precision: str) -> None:
        self.recipe = recipe
        self.accelerator = accelerator
        self._bf16 = precision == "bf16"
        if recipe.gradient_checkpointing:
            backbone.use_checkpointing()
        if self._bf16:
            backbone.shrink_frozen_weights()
        self._objective = accelerator.prepare_model(_Objective(backbone, recipe))
        self.parameters = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
        offloaded = self.parameters if recipe.adam_on_cpu else []
        self._cpu_copies = {parameter: parameter.detach().to("cpu", copy=True) for parameter in offloaded}
        self._adam = torch.optim.AdamW(
            self._cpu_copies.values() or self.parameters,
            betas=recipe.adam_betas,
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        average_device = "cpu" if recipe.ema_on_cpu else accelerator.device
        self._averaged = self.parameters if recipe.ema else []
        self._average = [parameter.detach().to(average_device, copy=True) for parameter in self._averaged]

    def fast_arithmetic(self) -> AbstractContextManager:
        # The cache would hold a second copy of every weight, and checkpointing is asked for when memory is short.
        return hardware.arithmetic(self.accelerator.device, self._bf16, cache=not self.recipe.gradient_checkpointing)

    def update(self, step: int, batches: Sequence[SeededBatch]) -> dict[str, Tensor]:
        """Learn from this process's batches. Returns their mean of each term, and the gradient's norm."""
        means = self._accumulate_gradients(self.recipe.weights_at(step), batches)
        norm = nn.utils.clip_grad_norm_(
            self.parameters, self.recipe.clip_norm, foreach=self.accelerator.device.type != "mps"
        )
        if not norm.isfinite():
            culprits = [f"the {name} loss" for name, value in means.items() if not value.isfinite()] or ["the gradient"]
            raise CraftError(
                f"Training stopped at step {step + 1}: {' and '.join(culprits)} became infinite or NaN. The last "
                "checkpoint is kept. Train into a new folder with a lower --set learning_rate, or --set precision=fp32."
            )
        self._adam.param_groups[0]["lr"] = self.recipe.learning_rate_at(step)
        self._step()
        self._update_average(step)
        return means | {"gradient_norm": norm}

    def _accumulate_gradients(self, weights: dict[str, float], batches: Sequence[SeededBatch]) -> dict[str, Tensor]:
        values = defaultdict(list)
        for number, (batch, seed) in enumerate(batches, start=1):
            self._seed(seed)
            is_last = number == len(batches)  # Only then do the processes exchange their gradients.
            with nullcontext() if is_last else self.accelerator.no_sync(self._objective):
                with self.fast_arithmetic():
                    terms = self._objective(batch)
                loss = sum(weights[name] * term for name, term in terms.items())  # Equation 7.
                with hardware.attention(self.accelerator.device):  # Checkpointed layers run again in here.
                    self.accelerator.backward(loss / len(batches))
            for name, term in terms.items():
                values[name].append(term.detach())
        return {name: torch.stack(each).mean() for name, each in values.items()}

    @torch.no_grad()
    def _step(self) -> None:
        for parameter, copy in self._cpu_copies.items():
            copy.grad = None if parameter.grad is None else parameter.grad.cpu()
            parameter.grad = None
        self._adam.step()
        self._adam.zero_grad()
        for parameter, copy in self._cpu_copies.items():
            parameter.copy_(copy)

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        every = _OFFLOADED_EMA_EVERY if self.recipe.ema_on_cpu else 1
        steps_left = self.recipe.steps - 1 - step  # Counted from the end, so that the last step is always taken in.
        if steps_left % every == 0:
            for average, parameter in zip(self._average, self._averaged, strict=True):
                average.lerp_(parameter.to(average.device), 1 - self.recipe.ema_decay**every)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the model holds the averaged weights and is in evaluation mode."""
        self._swap()
        self._objective.eval()
        try:
            yield
        finally:
            self._objective.train()
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for average, parameter in zip(self._average, self._averaged, strict=True):
            live = parameter.to(average.device, copy=True)
            parameter.copy_(average)
            average.copy_(live)

    def _seed(self, seed: int) -> None:
        if self.accelerator.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes a millisecond to visit every device.
        else:
            torch.manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.parameters, "average": self._average, "adam": self._adam.state_dict()}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for mine, saved in zip([*self.parameters, *self._average], [*state["weights"], *state["average"]], strict=True):
            mine.copy_(saved)
        for parameter, copy in self._cpu_copies.items():
            copy.copy_(parameter)
        self._adam.load_state_dict(state["adam"])
