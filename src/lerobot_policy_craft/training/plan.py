"""Everything that can be decided and checked about a run before any weights load."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.processor import NormalizerProcessorStep, PolicyProcessorPipeline, TransitionKey, create_transition
from torch import Tensor

from lerobot_craft.data.dataset import ACTION, STATE
from lerobot_craft.data.origin import ORIGIN_FILE, Origin
from lerobot_craft.errors import CraftError
from lerobot_craft.segmentation.gripper import gripper_dimensions
from lerobot_craft.skills.instruction import Instruction
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.seam import Source
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.method.angles import seamless
from lerobot_policy_craft.method.bridge import Bridge, bridge, cruising
from lerobot_policy_craft.method.interface import get_method
from lerobot_policy_craft.method.steering import Steering
from lerobot_policy_craft.processor_craft import make_craft_pre_post_processors
from lerobot_policy_craft.training.cameras import match_cameras
from lerobot_policy_craft.training.corpus import Corpus
from lerobot_policy_craft.training.recipe import Recipe
from lerobot_policy_craft.training.sampler import Sampler

_MOST_COUNTED = 100_000
_MOST_SAMPLED = 200


@dataclass(frozen=True)
class Plan:
    corpus: Corpus
    recipe: Recipe
    source: Source
    config: CraftConfig
    sampler: Sampler
    held_out: list[int]
    processors: tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]
    state: Tensor
    """(frame, state), normalised like `actions`."""
    actions: Tensor
    steering: Steering | None
    """For a method that leaves the demonstrated paths, if the recordings show how the actions move the state."""

    @cached_property
    def raw_state(self) -> np.ndarray:
        """As `steering` takes it."""
        return seamless(self.corpus.columns()[STATE])

    def bridged(self, bridges: Sequence[Bridge]) -> tuple[Tensor, Tensor]:
        assert self.steering
        actions, within = map(torch.from_numpy, bridge(self.steering, self.raw_state, bridges, self.recipe.chunk_size))
        return _normaliser(self.processors[0])(create_transition(action=actions))[TransitionKey.ACTION], within

    def describe(self) -> dict[str, Any]:
        corpus, recipe, fed = self.corpus, self.recipe, self.sampler.feeds()
        if not self.steering:
            fed = fed - {"bridge"}  # Not in place: `feeds` may hand out the sampler's own set.
        cameras = [*corpus.dataset.cameras, *corpus.dataset.depth_cameras]
        return {
            "backbone": self.config.backbone,
            "base": self.source.summary,
            "method": recipe.method,
            "episodes": len(corpus.recordings),
            "held_out": len(self.held_out),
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
            "cameras": self.config.camera_slots,
            "unused_cameras": [camera for camera in cameras if camera not in self.config.camera_slots],
            "recipe": recipe.model_dump(mode="json"),
        }


def make_plan(
    corpus: Corpus, backbone: str, recipe: Recipe, base: str | None, tiny: bool, cameras: Sequence[str], device: str
) -> Plan:
    adapter, method, dataset = backbone_class(backbone), get_method(recipe.method), corpus.dataset
    held_out = corpus.hold_out(recipe.held_out)
    stretches = [s for index, episode in corpus.stretches.items() if index not in held_out for s in episode]
    sampler = Sampler(stretches, corpus.coverage, recipe)
    if recipe.weights and not sampler.feeds():
        raise CraftError(
            f"This data feeds none of the losses of {recipe.method}, which need two labelled skills that share an "
            "operation and differ in their entity. Run `craft audit` to see what is missing, or use --method ft."
        )
    instructions = corpus.instructions
    entities = sorted({skill.entity for instruction in instructions for skill in instruction.skills})
    texts = {instruction.text for instruction in instructions} | {
        method.wording(s.instruction, s.step) for s in stretches
    }
    source = adapter.source(base, tiny, sorted(texts) + entities, recipe.sizes)
    if recipe.adapt != "full" and not source.base:
        raise CraftError(f"--adapt {recipe.adapt} would keep random weights fixed. Use a pretrained --base, or full.")

    slots = match_cameras(list(dataset.cameras), source.cameras, cameras)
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
        simulator=_simulator(dataset.root / ORIGIN_FILE),
        instructions=[instruction.text for instruction in instructions],
        skills=sorted(map(list, {s for i in instructions for s in (*i.skills, *as_written[i.text].skills)})),
    )
    adapter.check(config.spec, source.tokenizer, _longest_texts(corpus, instructions, source))

    processors = make_craft_pre_post_processors(config, corpus.statistics())
    columns = {key: torch.from_numpy(values) for key, values in corpus.columns().items()}
    normal = _normaliser(processors[0])(create_transition(observation={STATE: columns[STATE]}, action=columns[ACTION]))
    state, actions = normal[TransitionKey.OBSERVATION][STATE], normal[TransitionKey.ACTION]
    config.calibration = method.calibrate(corpus, state)
    needed = "bridge" in recipe.weights or ("blend" in recipe.weights and recipe.match_scenes)
    steering = _steering(corpus, sampler) if needed else None
    return Plan(corpus, recipe, source, config, sampler, held_out, processors, state, actions, steering)


def _normaliser(preprocessor: PolicyProcessorPipeline) -> NormalizerProcessorStep:
    """The step that the deployed policy uses, so that the two cannot disagree."""
    return next(step for step in preprocessor.steps if isinstance(step, NormalizerProcessorStep))


def _steering(corpus: Corpus, sampler: Sampler) -> Steering | None:
    executions: list[range] = []
    under_way: dict[str, list[int]] = defaultdict(list)
    for skill, stretches in sampler.executions.items():
        executions += [stretch.frames for stretch in stretches]
        under_way[skill.operation] += [cruising(stretch.frames) for stretch in stretches]
    columns, dataset = corpus.columns(), corpus.dataset
    if not columns[STATE].size:
        return None
    grippers = gripper_dimensions(dataset.names(STATE), [(r.state, ()) for r in corpus.recordings[:_MOST_SAMPLED]])
    return Steering.fit(columns[STATE], columns[ACTION], dataset.fps, executions, under_way, grippers)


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
