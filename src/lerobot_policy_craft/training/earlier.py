"""A finished run as the start of another: its weights, its normalisation and its recordings all carry over."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot.processor import NormalizerProcessorStep
from safetensors.torch import load_model

from lerobot_craft.data.dataset import Dataset, Sources
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import HISTORY_FILE, RUN_FILE, History, RunRecord, policy_folder
from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.seam import Source
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.modeling_craft import CraftPolicy

_READING = ("work_only", "near_grasp")
_SHAPE = ("chunk_size", "skill_queries", "state_queries", "adapt", "input_features", "output_features")


class EarlierRun:
    def __init__(self, run: Path) -> None:
        self._policy = policy_folder(run)
        if not (run / RUN_FILE).is_file():
            raise CraftError(f"{run} is a policy and not a run. Give --from the folder that `craft train --out` wrote.")
        self.run = run
        self.record = RunRecord.read(run / RUN_FILE)
        self.history = History.read(run / HISTORY_FILE)
        self.config: CraftConfig = PreTrainedConfig.from_pretrained(self._policy, cli_overrides=["--device=cpu"])

    def settings(self) -> dict[str, Any]:
        """Its recipe. The way in which recordings are read is today's, unless its command chose one."""
        by_default = set(_READING) - set(self.record.given)
        return {name: value for name, value in self.record.recipe.items() if name not in by_default}

    def with_its_datasets(self, sources: Sources) -> Dataset:
        """The given datasets, and after them those of this run that they do not hold already."""
        given = Dataset(sources)
        lacking = set(self.history.trained_on) - {recording.digest for recording in given.recordings()}
        roots = list(given.roots)
        for root in map(Path, self.history.datasets):
            if not lacking or not root.is_dir() or root in map(Path.resolve, roots):
                continue
            if found := lacking & {recording.digest for recording in Dataset(root).recordings()}:
                roots.append(root)
                lacking -= found
        if lacking:
            raise CraftError(
                f"{len(lacking)} of the episodes that {self.run} learned from (in {self.history.dataset}) are not "
                "here, so it would forget their tasks. Give those datasets too."
            )
        return Dataset(roots)

    def skipped(self, dataset: Dataset) -> list[int]:
        """The episodes that this run was told to leave out."""
        return [r.episode.index for r in dataset.recordings() if r.digest in self.history.skipped]

    def source(self, texts: Sequence[str]) -> Source:
        source = backbone_class(self.record.backbone).continued(self._policy, texts)
        return replace(source, summary=f"going on from {self.run}")

    def require_same_shape(self, config: CraftConfig) -> None:
        for name in _SHAPE:
            if (before := getattr(self.config, name)) != (now := getattr(config, name)):
                raise CraftError(
                    f"{self.run} has {name} {before}, and this run would have {now}. "
                    "Leave out the option that changes it, or train without --from."
                )

    def statistics(self) -> dict[str, dict[str, Any]]:
        """The weights mean nothing under any other normalisation."""
        on_cpu = {"device_processor": {"device": "cpu"}}
        preprocessor, _ = make_pre_post_processors(self.config, self._policy, preprocessor_overrides=on_cpu)
        return next(step.stats for step in preprocessor.steps if isinstance(step, NormalizerProcessorStep))

    def load_into(self, policy: CraftPolicy) -> None:
        load_model(policy, self._policy / "model.safetensors", strict=True)
