"""The sizes and settings that every study in one folder shares."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import unwritten_settings
from lerobot_craft.support.documents import Document
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.training.recipe import Recipe, make_recipe

_OWN_SETTINGS = {"method", "adapt", "seed"}
_FROM_THE_DATASET = {"chunk_size", "executed_steps"}
# Three candidate checkpoints for a small model, where rolling out costs far more than training. The paper has six.
_SMALL = {"scenes": 300, "image_size": 64, "settings": {"checkpoints": 4}}
_SMOKE = {"scenes": 4, "trials": 1, "seeds": [0, 1], "max_steps": 20, "image_size": 64}
_SMOKE_SETTINGS = {"steps": 4, "checkpoints": 2, "held_out": 0.5}


class Setup(Document):
    """The defaults are the paper's."""

    version: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    backbone: str
    base: str | None
    tiny: bool
    preset: str | None
    seed: NonNegativeInt
    scenes: PositiveInt = 50
    image_size: int = 256
    trials: PositiveInt = 50
    seeds: list[NonNegativeInt] = [0, 1, 2]
    max_steps: int | None = None
    """Cuts rollouts short, for a smoke test."""
    settings: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    """The recipe as it was when the folder was begun, so that all its runs are trained alike."""

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.version < 3:
            self.defaults = unwritten_settings(self.version, self.backbone, self.tiny)
            self.version = 3
        return self

    @classmethod
    def sized(
        cls,
        backbone: str,
        base: str | None,
        tiny: bool,
        preset: str | None,
        seed: int,
        smoke: bool,
        sizes: Mapping[str, int | Sequence[int] | None],
        settings: Mapping[str, Any],
    ) -> "Setup":
        if clash := _OWN_SETTINGS & settings.keys():
            raise CraftError(f"A study chooses each run's {min(clash)} itself. See `craft reproduce --help`.")
        large = backbone_class(backbone).is_large
        tiny = tiny or (smoke and large and not base)
        defaults: dict[str, Any] = {} if large and not tiny else _SMALL
        if smoke:
            defaults = _SMOKE | {"settings": _SMOKE_SETTINGS}
        elif tiny and large:
            defaults = defaults | {"settings": defaults["settings"] | {"steps": 3000}}
        given = {name: size for name, size in sizes.items() if size is not None}
        given["settings"] = defaults.get("settings", {}) | dict(settings)
        setup = cls.of(backbone=backbone, base=base, tiny=tiny, preset=preset, seed=seed, **defaults | given)
        if not setup.seeds or len(set(setup.seeds)) < len(setup.seeds):
            raise CraftError("Give --seeds that are all different.")
        recipe = setup.recipe("pick-place", {})
        setup.settings = recipe.model_dump(mode="json", include=set(setup.settings))  # "10" and 10 are one setting.
        setup.defaults = recipe.model_dump(mode="json", exclude=_FROM_THE_DATASET)
        return setup

    @property
    def large(self) -> bool:
        return backbone_class(self.backbone).is_large and not self.tiny

    @property
    def pretrained(self) -> bool:
        return self.large or bool(self.base)

    def overrides(self, benchmark: str, own: Mapping[str, Any]) -> dict[str, Any]:
        """Every run adapts in full unless it says otherwise, whatever the preset."""
        papers: dict[str, int] = {}
        if self.large and benchmark == "pick-place-press":  # B.4
            papers = {"skill_queries": 32, "state_queries": 32}
            papers |= {} if self.preset else {"batch_size": 18, "samples_per_skill": 3}
        return self.defaults | {"adapt": "full", "seed": self.seed} | papers | self.settings | dict(own)

    def recipe(self, benchmark: str, own: Mapping[str, Any]) -> Recipe:
        return make_recipe(self.backbone, self.tiny, self.preset, self.overrides(benchmark, own))

    def describe(self, trains: bool) -> str:
        start = self.base or ("its public base" if self.large else "random weights")
        training = (
            f"{self.backbone}{' (tiny)' * self.tiny} from {start}, trained for {self.recipe('', {}).steps} steps with "
            f"seed {self.seed} on scripted demonstrations in {self.scenes} scenes, at {self.image_size} pixels. "
            f"Checkpoints are chosen on {'held-out episodes' if self.max_steps else 'validation scenes'}. "
        )
        measuring = (
            "Unless said otherwise, figures are per cent: the mean and standard deviation over the evaluation seeds "
            f"{self.seeds}, with {self.trials} test scenes a combination for each. Anything marked Paper is the "
            "paper's own figure, for its models, simulator and human demonstrations."
        )
        smoke = f" This is a smoke test, with rollouts cut to {self.max_steps} steps: its figures mean nothing."
        return training * trains + measuring + smoke * bool(self.max_steps)
