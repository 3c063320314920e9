"""Everything that can be decided and checked about a run before any weights load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import Any

from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.processor import PolicyProcessorPipeline

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import ACTION, STATE
from lerobot_craft.data.origin import ORIGIN_FILE, Origin
from lerobot_craft.errors import CraftError
from lerobot_craft.skills.phrasebook import Phrasebook
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.seam import Source
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.method.extension import Extension, Material, Outlook
from lerobot_policy_craft.method.interface import Method
from lerobot_policy_craft.method.registry import extension_of, get_method
from lerobot_policy_craft.method.sampler import Sampler
from lerobot_policy_craft.processor_craft import make_craft_pre_post_processors
from lerobot_policy_craft.runtime.cameras import match_cameras
from lerobot_policy_craft.training.earlier import EarlierRun
from lerobot_policy_craft.training.normalisation import Normaliser, fit_relative_actions, normaliser_of
from lerobot_policy_craft.training.recipe import Recipe

_MOST_COUNTED = 100_000
_SIMULATOR_FIELDS = {"benchmark", "image_size", "meshes", "mujoco", "renderer"}


@dataclass(frozen=True)
class Plan:
    corpus: Corpus
    recipe: Recipe
    source: Source
    config: CraftConfig
    sampler: Sampler
    extension: Extension | None
    held_out: dict[int, list[Stretch]]
    """By the episode's number."""
    processors: tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]
    normalise: Normaliser
    earlier: EarlierRun | None

    @cached_property
    def outlook(self) -> Outlook:
        return self.extension.outlook() if self.extension else Outlook(set())

    @property
    def fed(self) -> set[str]:
        """The recipe's terms for which the data has examples."""
        return (self.sampler.feeds() | self.outlook.fed) & self.recipe.weights.keys()

    def describe(self) -> dict[str, Any]:
        """The plan as `craft train --json` prints it."""
        corpus = self.corpus
        recipe = self.recipe
        fed = self.fed
        trained = {frame for episode in corpus.stretches.values() for stretch in episode for frame in stretch.frames}
        cameras = [*corpus.dataset.cameras, *corpus.dataset.depth_cameras]
        return {
            "backbone": self.config.backbone,
            "base": self.source.summary,
            "method": recipe.method,
            "episodes": len(corpus.recordings),
            "held_out": len(self.held_out),
            "recorded_s": len(corpus.state) / corpus.dataset.fps,
            "work_s": len(trained) / corpus.dataset.fps,
            "with_skill_labels": sum(episode[0].step is not None for episode in corpus.stretches.values()),
            "skills": len({skill for task in corpus.coverage.demonstrated for skill in task}),
            "demonstrated": len(corpus.coverage.demonstrated),
            "undemonstrated": sum(1 for _ in islice(corpus.coverage.undemonstrated(), _MOST_COUNTED)),
            "losses": [
                "flow",
                *(term for term in recipe.weights if term in fed),
                *get_method(recipe.method).extra_weights,
            ],
            "losses_without_data": [term for term in recipe.weights if term not in fed],
            **self.outlook.figures,
            "warnings": corpus.warnings() + self.outlook.warnings,
            "cameras": self.config.camera_slots,
            "unused_cameras": [camera for camera in cameras if camera not in self.config.camera_slots],
            "recipe": recipe.model_dump(mode="json"),
        }


def make_plan(
    corpus: Corpus,
    backbone: str,
    recipe: Recipe,
    base: str | None,
    tiny: bool,
    cameras: Sequence[str],
    device: str,
    earlier: EarlierRun | None = None,
) -> Plan:
    """Hold episodes out, settle the wording and the model, and fit all that needs no gradient."""
    adapter = backbone_class(backbone)
    method = get_method(recipe.method)
    corpus = corpus.holding_out(recipe.held_out, set(earlier.history.trained_on) if earlier else ())
    phrasebook = Phrasebook.of(corpus.instructions, _aliases(corpus))
    episodes = _in_standard_words(corpus, phrasebook)
    held_out = {index: episodes.pop(index) for index in sorted(corpus.held_out)}
    stretches = [stretch for episode in episodes.values() for stretch in episode]
    sampler = Sampler(stretches, corpus.coverage, method, recipe)

    texts = _vocabulary(corpus, stretches, method)
    source = earlier.source(texts) if earlier else adapter.source(base, tiny, texts, recipe.sizes)
    if recipe.adapt != "full" and not (source.base or earlier):
        raise CraftError(f"--adapt {recipe.adapt} would keep random weights fixed. Use a pretrained --base, or full.")
    wanted_cameras = list(earlier.config.camera_slots) if earlier else cameras
    slots = match_cameras(list(corpus.dataset.cameras), source.cameras, wanted_cameras)
    config = _config(corpus, backbone, recipe, source, slots, device)
    config.phrasebook = phrasebook.to_json()
    if earlier:
        earlier.require_same_shape(config)
    adapter.check(config.spec, source.tokenizer, _longest_texts(corpus, stretches, source))

    statistics = earlier.statistics() if earlier else corpus.statistics(stretches)
    processors = make_craft_pre_post_processors(config, statistics)
    normalise = normaliser_of(processors[0])
    if earlier:
        config.relative_actions = earlier.config.relative_actions
    elif recipe.relative_actions:
        config.relative_actions = fit_relative_actions(corpus, stretches, recipe.chunk_size, normalise)
    config.calibration = method.calibrate(corpus, normalise(STATE, corpus.state))
    extension = extension_of(method, Material(corpus, sampler, set(recipe.weights), recipe.chunk_size, list(slots)))

    plan = Plan(corpus, recipe, source, config, sampler, extension, held_out, processors, normalise, earlier)
    if recipe.weights and not plan.fed:
        raise CraftError(
            f"This data has no examples for the losses of {recipe.method}, which need two labelled skills that share "
            "an operation and differ in their entity. Run `craft audit` to see what is missing, or use --method ft."
        )
    return plan


def _aliases(corpus: Corpus) -> dict[str, str]:
    """Each other name for an entity, with the entity."""
    catalogue = corpus.catalogue
    given = {other: name for name, others in catalogue.corrections.aliases.items() for other in others}
    return given | catalogue.look_alikes


def _in_standard_words(corpus: Corpus, phrasebook: Phrasebook) -> dict[int, list[Stretch]]:
    """Each episode's stretches, under the one wording that the policy will read for that kind of task."""
    standard = cache(phrasebook.standard)
    return {
        index: [replace(stretch, instruction=standard(stretch.instruction)) for stretch in episode]
        for index, episode in corpus.stretches.items()
    }


def _vocabulary(corpus: Corpus, stretches: Sequence[Stretch], method: Method) -> list[str]:
    """Texts that hold every word which the model may have to read."""
    texts = {instruction.text for instruction in corpus.instructions}
    texts |= {method.wording(stretch.instruction, stretch.step) for stretch in stretches}
    entities = {skill.entity for instruction in corpus.instructions for skill in instruction.skills}
    return sorted(texts) + sorted(entities)


def _config(
    corpus: Corpus, backbone: str, recipe: Recipe, source: Source, slots: dict[str, str], device: str
) -> CraftConfig:
    adapter = backbone_class(backbone)
    dataset = corpus.dataset
    inputs = {camera: PolicyFeature(FeatureType.VISUAL, (3, *dataset.cameras[camera])) for camera in slots}
    if dataset.widths[STATE]:
        inputs[STATE] = PolicyFeature(FeatureType.STATE, (dataset.widths[STATE],))
    normalisation = {
        "VISUAL": NormalizationMode.IDENTITY,
        "STATE": adapter.normalization,
        "ACTION": adapter.normalization,
    }
    has_queries = bool(get_method(recipe.method).terms) or not adapter.has_original_interface
    skills = {skill for instruction in corpus.instructions for skill in instruction.skills}
    as_written = [corpus.catalogue.instructions[instruction.text] for instruction in corpus.instructions]
    skills |= {skill for instruction in as_written for skill in instruction.skills}
    origin = dataset.roots[0] / ORIGIN_FILE
    return CraftConfig(
        device=device,
        backbone=backbone,
        method=recipe.method,
        adapt=recipe.adapt,
        architecture=source.architecture,
        skill_queries=recipe.skill_queries if has_queries else 0,
        state_queries=recipe.state_queries if has_queries else 0,
        chunk_size=recipe.chunk_size,
        n_action_steps=recipe.executed_steps,
        input_features=inputs,
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (dataset.widths[ACTION],))},
        normalization_mapping=normalisation,
        action_feature_names=dataset.names(ACTION) if all(dataset.names(ACTION)) else None,
        camera_slots=slots,
        data=corpus.digest(),
        simulator=Origin.read(origin).model_dump(include=_SIMULATOR_FIELDS) if origin.is_file() else {},
        instructions=[instruction.text for instruction in corpus.instructions],
        skills=sorted(map(list, skills)),
    )


def _longest_texts(corpus: Corpus, stretches: Sequence[Stretch], source: Source) -> list[str]:
    """Each instruction, and its counterfactual with the most tokens."""
    texts = []
    for instruction in dict.fromkeys(stretch.instruction for stretch in stretches):
        longest = list(instruction.skills)
        for step, skill in enumerate(instruction.skills):
            if instruction.mentions.get(skill.entity):
                entities = corpus.coverage.choices(instruction.skills, step)
                longest[step] = skill._replace(entity=max(entities, key=source.count_tokens))
        texts += [instruction.text, instruction.reworded(tuple(longest))]
    return texts
