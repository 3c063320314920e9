"""Everything that can be decided and checked about a run before any weights load."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.processor import NormalizerProcessorStep, PolicyProcessorPipeline, TransitionKey, create_transition
from torch import Tensor

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import ACTION, STATE
from lerobot_craft.data.origin import ORIGIN_FILE, Origin
from lerobot_craft.errors import CraftError
from lerobot_craft.skills.instruction import Instruction
from lerobot_craft.skills.phrasebook import Phrasebook
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.seam import Source
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.method.extension import Extension, Material, Outlook
from lerobot_policy_craft.method.registry import extension_of, get_method
from lerobot_policy_craft.method.sampler import Sampler
from lerobot_policy_craft.processor_craft import make_craft_pre_post_processors
from lerobot_policy_craft.relative import RelativeActions
from lerobot_policy_craft.runtime.cameras import match_cameras
from lerobot_policy_craft.training.batches import Normaliser
from lerobot_policy_craft.training.earlier import EarlierRun
from lerobot_policy_craft.training.recipe import Recipe

_MOST_COUNTED = 100_000
_MOST_FITTED = 20_000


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


def in_standard_words(corpus: Corpus) -> tuple[Phrasebook, dict[int, list[Stretch]]]:
    """Each episode's stretches, under the one wording that the policy will read for that kind of task."""
    catalogue = corpus.catalogue
    aliases = {other: name for name, others in catalogue.corrections.aliases.items() for other in others}
    phrasebook = Phrasebook.of(corpus.instructions, aliases | catalogue.look_alikes)
    standard = cache(phrasebook.standard)
    return phrasebook, {
        index: [replace(stretch, instruction=standard(stretch.instruction)) for stretch in episode]
        for index, episode in corpus.stretches.items()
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
    adapter = backbone_class(backbone)
    method = get_method(recipe.method)
    dataset = corpus.dataset
    phrasebook, episodes = in_standard_words(corpus)
    seen = set(earlier.history.trained_on) if earlier else set()
    held_out = {index: episodes.pop(index) for index in corpus.hold_out(recipe.held_out, seen)}
    stretches = [stretch for episode in episodes.values() for stretch in episode]
    sampler = Sampler(stretches, corpus.coverage, method, recipe)

    instructions = corpus.instructions
    entities = sorted({skill.entity for instruction in instructions for skill in instruction.skills})
    texts = {instruction.text for instruction in instructions}
    texts |= {method.wording(stretch.instruction, stretch.step) for stretch in stretches}
    if earlier:
        source = earlier.source(sorted(texts) + entities)
    else:
        source = adapter.source(base, tiny, sorted(texts) + entities, recipe.sizes)
    if recipe.adapt != "full" and not (source.base or earlier):
        raise CraftError(f"--adapt {recipe.adapt} would keep random weights fixed. Use a pretrained --base, or full.")

    wanted = list(earlier.config.camera_slots) if earlier else cameras
    slots = match_cameras(list(dataset.cameras), source.cameras, wanted)
    inputs = {camera: PolicyFeature(FeatureType.VISUAL, (3, *dataset.cameras[camera])) for camera in slots}
    if dataset.widths[STATE]:
        inputs[STATE] = PolicyFeature(FeatureType.STATE, (dataset.widths[STATE],))
    queries = bool(method.terms) or not adapter.has_original_interface
    as_written = corpus.catalogue.instructions
    config = CraftConfig(
        device=device,
        backbone=backbone,
        method=recipe.method,
        adapt=recipe.adapt,
        architecture=source.architecture,
        skill_queries=recipe.skill_queries * queries,
        state_queries=recipe.state_queries * queries,
        chunk_size=recipe.chunk_size,
        n_action_steps=recipe.executed_steps,
        input_features=inputs,
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (dataset.widths[ACTION],))},
        normalization_mapping={"VISUAL": NormalizationMode.IDENTITY}
        | dict.fromkeys(("STATE", "ACTION"), adapter.normalization),
        action_feature_names=dataset.names(ACTION) if all(dataset.names(ACTION)) else None,
        camera_slots=slots,
        data=corpus.digest(),
        simulator=_simulator(dataset.roots[0] / ORIGIN_FILE),
        instructions=[instruction.text for instruction in instructions],
        phrasebook=phrasebook.to_json(),
        skills=sorted(map(list, {s for i in instructions for s in (*i.skills, *as_written[i.text].skills)})),
    )
    if earlier:
        earlier.require_same_shape(config)
    read = list(dict.fromkeys(stretch.instruction for stretch in stretches))
    adapter.check(config.spec, source.tokenizer, _longest_texts(corpus, read, source))

    statistics = earlier.statistics() if earlier else corpus.statistics(stretches)
    processors = make_craft_pre_post_processors(config, statistics)
    normalise = _normaliser(processors[0])
    if earlier:
        config.relative_actions = earlier.config.relative_actions
    elif recipe.relative_actions:
        config.relative_actions = _relative_actions(corpus, stretches, recipe.chunk_size, normalise)
    config.calibration = method.calibrate(corpus, normalise(STATE, corpus.state))
    extension = extension_of(method, Material(corpus, sampler, set(recipe.weights), recipe.chunk_size, list(slots)))
    plan = Plan(corpus, recipe, source, config, sampler, extension, held_out, processors, normalise, earlier)
    if recipe.weights and not plan.fed:
        raise CraftError(
            f"This data feeds none of the losses of {recipe.method}, which need two labelled skills that share an "
            "operation and differ in their entity. Run `craft audit` to see what is missing, or use --method ft."
        )
    return plan


def _normaliser(preprocessor: PolicyProcessorPipeline) -> Normaliser:
    """The step that the deployed policy uses, so that the two cannot disagree.

    It is copied, because it moves its statistics to the device of each input, and batches are made on the CPU.
    """
    step = deepcopy(next(step for step in preprocessor.steps if isinstance(step, NormalizerProcessorStep)))

    def normalise(key: str, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(values)
        if key == ACTION:
            return step(create_transition(action=tensor))[TransitionKey.ACTION]
        return step(create_transition(observation={STATE: tensor}))[TransitionKey.OBSERVATION][STATE]

    return normalise


def _relative_actions(
    corpus: Corpus, stretches: Sequence[Stretch], chunk_size: int, normalise: Normaliser
) -> dict[str, list] | None:
    frames = np.concatenate([stretch.frames for stretch in stretches])
    frames = frames[:: len(frames) // _MOST_FITTED + 1]
    window, _ = corpus.timeline.chunks(frames, chunk_size)
    state = normalise(STATE, corpus.state[frames])
    relative = RelativeActions.fit(state, normalise(ACTION, corpus.timeline.actions[window]), corpus.grippers[ACTION])
    return relative.to_json() if relative else None


def _simulator(origin: Path) -> dict[str, Any]:
    names = {"benchmark", "image_size", "meshes", "mujoco", "renderer"}
    return Origin.read(origin).model_dump(include=names) if origin.is_file() else {}


def _longest_texts(corpus: Corpus, instructions: Sequence[Instruction], source: Source) -> list[str]:
    """Each instruction, and its counterfactual with the most tokens."""
    texts = []
    for instruction in instructions:
        longest = tuple(
            skill._replace(entity=max(corpus.coverage.choices(instruction.skills, step), key=source.count_tokens))
            if instruction.mentions.get(skill.entity)
            else skill
            for step, skill in enumerate(instruction.skills)
        )
        texts += [instruction.text, instruction.reworded(longest)]
    return texts
