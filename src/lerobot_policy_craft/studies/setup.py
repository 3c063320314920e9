"""The sizes and settings that every study in one folder shares."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from lerobot_craft.defaults import STUDY_SEEDS, STUDY_TRIALS
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import unwritten_settings
from lerobot_craft.support.documents import Document
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.training.recipe import Recipe, make_recipe

SETUP_FILE = "study.json"

_CHOSEN_BY_THE_STUDY = {"method", "adapt", "seed"}
_FIXED_WHEN_BEGUN = {"defaults", "habits", "selects_on_undemonstrated"}
_FROM_THE_DATASET = {"chunk_size", "executed_steps"}

_SMALL_SIZES = {"scenes": 300, "image_size": 64}
# This leaves three checkpoints to choose among, where the paper has six: a small model costs most to roll out.
_SMALL_SETTINGS = {"checkpoints": 4}
_TINY_SETTINGS = _SMALL_SETTINGS | {"steps": 3000}
_SMOKE_SIZES = {"scenes": 4, "trials": 1, "seeds": [0, 1], "max_steps": 20, "image_size": 64}
_SMOKE_SETTINGS = {"steps": 4, "checkpoints": 2, "held_out": 0.5}

# The paper's B.4 gives these for Pick-Place-Press.
_PRESS_QUERIES = {"skill_queries": 32, "state_queries": 32}
_PRESS_BATCH = {"batch_size": 18, "samples_per_skill": 3}


class Setup(Document):
    """The default sizes are the paper's."""

    version: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    backbone: str
    base: str | None
    tiny: bool
    preset: str | None
    seed: NonNegativeInt
    """For recording and training."""
    scenes: PositiveInt = 50
    image_size: int = 256
    trials: PositiveInt = STUDY_TRIALS
    seeds: list[NonNegativeInt] = list(STUDY_SEEDS)
    """For evaluation."""
    max_steps: int | None = None
    """Cuts rollouts short, for a smoke test."""
    settings: dict[str, Any] = {}
    """The fields of the recipe that the user, or the study's size, sets for every run."""
    defaults: dict[str, Any] = {}
    """The recipe as it was when the folder was begun, so that all its runs are trained alike."""
    habits: bool = True
    """Whether the scripted demonstrator has a person's habits."""
    selects_on_undemonstrated: bool = False
    """Whether undemonstrated combinations count in choosing a checkpoint, as they did up to release 0.2.0."""

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.version < 3:
            self.defaults = unwritten_settings(self.version, self.backbone, self.tiny)
            self.habits = False
            self.selects_on_undemonstrated = True
            self.version = 3
        return self

    def continuing(self, begun: "Setup") -> "Setup":
        """This setup for a folder that was begun under `begun`. What no option sets stays as it was then."""
        return self.model_copy(update=begun.model_dump(include=_FIXED_WHEN_BEGUN))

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
        """The setup for a command's options. `sizes` and `settings` override those that suit the model."""
        if clash := _CHOSEN_BY_THE_STUDY & settings.keys():
            raise CraftError(f"A study chooses each run's {min(clash)} itself. See `craft reproduce --help`.")
        is_large = backbone_class(backbone).is_large
        if smoke and is_large and not base:
            tiny = True  # A smoke test downloads no weights.
        usual_sizes, usual_settings = _usual_sizes_and_settings(is_large, tiny, smoke)
        given_sizes = {name: size for name, size in sizes.items() if size is not None}
        setup = cls.of(
            backbone=backbone,
            base=base,
            tiny=tiny,
            preset=preset,
            seed=seed,
            settings={**usual_settings, **settings},
            **{**usual_sizes, **given_sizes},
        )
        if not setup.seeds or len(set(setup.seeds)) < len(setup.seeds):
            raise CraftError("Give --seeds that are all different.")
        recipe = setup.shared_recipe
        # Stored as the recipe reads them, so that "10" and 10 are one setting.
        setup.settings = recipe.model_dump(mode="json", include=set(setup.settings))
        setup.defaults = recipe.model_dump(mode="json", exclude=_FROM_THE_DATASET)
        return setup

    @property
    def large(self) -> bool:
        """Whether the model is one of the published ones, at its full size."""
        return backbone_class(self.backbone).is_large and not self.tiny

    @property
    def pretrained(self) -> bool:
        return self.large or bool(self.base)

    @property
    def is_smoke_test(self) -> bool:
        return bool(self.max_steps)

    @property
    def first_seed(self) -> int:
        """The evaluation seed for whatever is done only once."""
        return self.seeds[0]

    @property
    def shared_recipe(self) -> Recipe:
        """The recipe before a benchmark or a run changes anything."""
        return self.recipe(benchmark="", run_settings={})

    def recipe(self, benchmark: str, run_settings: Mapping[str, Any]) -> Recipe:
        return make_recipe(self.backbone, self.tiny, self.preset, self.overrides(benchmark, run_settings))

    def overrides(self, benchmark: str, run_settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings to train one run with. It adapts in full unless it says otherwise, whatever the preset."""
        overrides = self.defaults | {"adapt": "full", "seed": self.seed}
        if self.large and benchmark == "pick-place-press":
            overrides |= _PRESS_QUERIES
            if not self.preset:  # A preset sizes the batch for its GPU.
                overrides |= _PRESS_BATCH
        return overrides | self.settings | dict(run_settings)

    def describe(self, trains: bool) -> str:
        """The protocol, for the report. `trains` is False if the study only evaluated policies that it was given."""
        parts = [self._describe_training()] if trains else []
        parts.append(
            "Unless said otherwise, figures are per cent: the mean and standard deviation over the evaluation seeds "
            f"{self.seeds}, with {self.trials} test scenes a combination for each. Anything marked Paper is the "
            "paper's own figure, for its models, simulator and human demonstrations."
        )
        if self.is_smoke_test:
            parts.append(
                f"This is a smoke test, with rollouts cut to {self.max_steps} steps: its figures mean nothing."
            )
        return " ".join(parts)

    def _describe_training(self) -> str:
        model = f"{self.backbone} (tiny)" if self.tiny else self.backbone
        start = self.base or ("its public base" if self.large else "random weights")
        if self.habits:
            habits = "The script has a person's habits, such as waits, missed grasps and a return to rest."
        else:
            habits = "The script has none of a person's habits: it never waits, misses a grasp or returns to rest."
        return (
            f"{model} from {start}, trained for {self.shared_recipe.steps} steps with seed {self.seed} on scripted "
            f"demonstrations in {self.scenes} scenes, at {self.image_size} pixels. {habits} "
            f"Checkpoints are chosen on {self._describe_selection()}."
        )

    def _describe_selection(self) -> str:
        if self.is_smoke_test:
            return "held-out episodes"
        if self.selects_on_undemonstrated:
            return "all combinations in validation scenes, which flatters the undemonstrated figures"
        return "demonstrated combinations in validation scenes"


def _usual_sizes_and_settings(is_large: bool, tiny: bool, smoke: bool) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Where a study departs from the paper, unless the user says otherwise."""
    if smoke:
        return _SMOKE_SIZES, _SMOKE_SETTINGS
    if not is_large:
        return _SMALL_SIZES, _SMALL_SETTINGS
    if tiny:
        return _SMALL_SIZES, _TINY_SETTINGS
    return {}, {}
