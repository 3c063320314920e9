"""Every number that decides a training run. The defaults here are the paper's (B.4)."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from lerobot_craft.errors import choose
from lerobot_craft.support.validation import Fault, validating
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.method.losses import TEMPERATURE
from lerobot_policy_craft.method.registry import get_method

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
_PAPER_FPS = 20
_EMA_SPANS = 20  # The moving average looks back over at most one of this many parts of a run.


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: str = "craft"
    adapt: Literal["full", "language", "lora", "frozen"] = "full"
    steps: PositiveInt = 20_000
    seed: int = Field(0, ge=0)

    batch_size: PositiveInt = 32
    """Samples that are in memory together, among which positives, negatives and references are found."""
    batches_per_step: PositiveInt = 1
    """Batches averaged into one update, shared out among the processes."""
    samples_per_skill: int = Field(4, ge=2)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    gradient_checkpointing: bool = False

    learning_rate: PositiveFloat = 2.5e-5
    final_learning_rate: Share = 0.1
    """As a share of the peak."""
    warmup: Share = 0.05
    """As a share of the steps, like `ramp`."""
    adam_betas: tuple[Share, Share] = (0.9, 0.95)
    weight_decay: Weight = 0.01
    adam_on_cpu: bool = False
    """Keep Adam's moments, and take its step, in main memory."""
    clip_norm: PositiveFloat = 1.0
    ema: float = Field(0.999, ge=0, lt=1)
    ema_on_cpu: bool = False

    skill_weight: Weight = 0.03
    """The paper's beta. `change_weight` and `preserve_weight` are both its gamma."""
    change_weight: Weight = 1.0
    preserve_weight: Weight = 1.0
    blend_weight: Weight = 0.5
    bridge_weight: Weight = 0.5
    ramp: Share = 0.15
    temperature: PositiveFloat = TEMPERATURE
    negatives: PositiveInt = 3

    skill_queries: PositiveInt = 32
    state_queries: PositiveInt = 32
    chunk_s: PositiveFloat = 1.0
    executed_s: PositiveFloat = 0.5
    """How much of a chunk is carried out before the policy looks again."""
    chunk_size: PositiveInt = 20
    """In frames, like `executed_steps`. Unless given, both come from the seconds and the dataset's rate."""
    executed_steps: PositiveInt = 10
    image_size: PositiveInt | None = None
    """The model's own unless given, like the other settings that may be None."""
    text_limit: PositiveInt | None = None
    vlm_layers: int | None = Field(None, ge=2)

    shared_prefix: bool | None = None
    lookups: int | None = Field(None, ge=0)

    relative_actions: bool = False
    """Where actions are positions, have the model name them as offsets from the arm's pose."""
    state_noise: Weight = 0.0
    """Gaussian noise, in normalised units, on the state that a model with relative actions reads while it trains.

    Without it a model recalls a few dozen demonstrations by their poses, and does not learn to steer by its cameras.
    """
    image_shift: float = Field(0.0, ge=0, le=0.25)
    """The most that a training image is moved, as a share of its side."""
    near_grasp: Share = 0.0
    """The share of a pick's rows that are drawn from the last part of its approach, where precision decides."""
    work_only: bool = True
    """Leave out waits, failed grasps and the way home, and learn to hold still once the work is done."""
    held_out: float = Field(0.05, ge=0, le=0.5)
    """The share of each instruction's episodes kept out of training."""
    checkpoints: PositiveInt = 10

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        get_method(self.method)
        if self.weights and self.batch_size < 2 * self.samples_per_skill:
            raise ValueError("a batch must hold two skills, so raise batch_size or lower samples_per_skill")
        if self.executed_steps > self.chunk_size:
            raise ValueError("executed_steps cannot exceed chunk_size")
        return self

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> Self:
        """Later layers override earlier ones."""
        settings = {key: value for layer in layers for key, value in layer.items() if value is not None}
        for key in settings:
            choose("setting", key, cls.model_fields)
        with validating(_describe):
            return cls(**settings)

    @property
    def weights(self) -> dict[str, float]:
        """The final weight of each of CRAFT's terms that is switched on."""
        weights = {term: getattr(self, f"{term}_weight") for term in get_method(self.method).terms}
        return {term: weight for term, weight in weights.items() if weight}

    @property
    def sizes(self) -> dict[str, int]:
        """The settings that go to the backbone, where they are given."""
        return self.model_dump(
            include={"image_size", "text_limit", "vlm_layers", "lookups", "shared_prefix"}, exclude_none=True
        )

    def weights_at(self, step: int) -> dict[str, float]:
        """The weights of equation 7 at a step counted from 0. All but the flow loss's ramp up from 0."""
        share = min(1.0, step / (self.ramp * self.steps)) if self.ramp else 1.0
        weights = self.weights | dict(get_method(self.method).extra_weights)
        return {"flow": 1.0} | {term: share * weight for term, weight in weights.items()}

    def learning_rate_at(self, step: int) -> float:
        """A linear warm-up, then half a cosine."""
        warmup = self.warmup * self.steps
        if step + 1 <= warmup:
            return self.learning_rate * (step + 1) / warmup
        decay = (1 + math.cos(math.pi * max(step - warmup, 0) / (self.steps - warmup))) / 2
        return self.learning_rate * (self.final_learning_rate + (1 - self.final_learning_rate) * decay)

    @property
    def ema_decay(self) -> float:
        """Lower than `ema` in a short run, whose average would otherwise keep its first weights."""
        return max(0.0, min(self.ema, 1 - _EMA_SPANS / self.steps))


def _describe(fault: Fault) -> str:
    return f"{fault.keys[0]} cannot be {fault.value!r}. {fault.reason}." if fault.keys else fault.reason


def make_recipe(
    backbone: str,
    tiny: bool,
    preset: str | None,
    settings: Mapping[str, Any],
    inherited: Mapping[str, Any] | None = None,
    fps: float = _PAPER_FPS,
) -> Recipe:
    """`settings` overrule the preset, then what a stored run or a base hands down, then the backbone's defaults."""
    adapter = backbone_class(backbone)
    memory = choose(f"{backbone} preset", preset, adapter.presets) if preset else {}
    inherited = dict(inherited or {})
    for seconds, frames in (("chunk_s", "chunk_size"), ("executed_s", "executed_steps")):
        if seconds in settings:
            inherited.pop(frames, None)
    layers = (adapter.recipe, adapter.tiny_recipe if tiny else {}, inherited, memory, settings)
    asked = Recipe.of(*layers, {"executed_steps": 1})  # One step fits any chunk, whose size is not settled yet.
    chunk_size = asked.chunk_size if "chunk_size" in asked.model_fields_set else max(round(asked.chunk_s * fps), 1)
    executed_steps = min(max(round(asked.executed_s * fps), 1), chunk_size)
    recipe = Recipe.of({"chunk_size": chunk_size, "executed_steps": executed_steps}, *layers)
    processes = int(os.environ.get("WORLD_SIZE", 1))
    batches_each = math.ceil(recipe.batches_per_step / processes)
    return recipe.model_copy(update={"batches_per_step": batches_each * processes})
