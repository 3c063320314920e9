"""A saved LeRobot policy with its processors, as one function from raw observations to raw actions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.processor import PolicyProcessorPipeline, RenameObservationsProcessorStep
from safetensors import SafetensorError, safe_open

from lerobot_craft.data.dataset import ACTION, STATE, Dataset
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import policy_folder
from lerobot_policy_craft.modeling_craft import CraftPolicy


@dataclass(frozen=True)
class Actor:
    policy: PreTrainedPolicy
    preprocessor: PolicyProcessorPipeline
    postprocessor: PolicyProcessorPipeline

    @classmethod
    def load(cls, run: str | Path) -> "Actor":
        """`run` is a run, or a LeRobot policy by folder or Hub id."""
        folder = locate_policy(run)
        device = getattr(torch.accelerator.current_accelerator(check_available=True), "type", "cpu")
        try:
            config = PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={device}"])
            policy = get_policy_class(config.type).from_pretrained(folder, config=config)
            if not isinstance(policy, CraftPolicy):
                _require_loaded(policy, folder)
            overrides = {"device_processor": {"device": device}}
            return cls(policy.eval(), *make_pre_post_processors(config, folder, preprocessor_overrides=overrides))
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise CraftError(f"The policy in {folder} does not load: {error}. Restore it, or train again.") from error

    def save(self, folder: Path) -> None:
        for part in (self.policy, self.preprocessor, self.postprocessor):
            part.save_pretrained(folder)

    def reset(self) -> None:
        for part in (self.policy, self.preprocessor, self.postprocessor):
            part.reset()

    def prepare(self, inputs: Mapping[str, np.ndarray], instructions: Sequence[str]) -> dict[str, Any]:
        batch: dict[str, Any] = {"task": list(instructions)}
        for key, values in inputs.items():
            tensor = torch.as_tensor(values)
            batch[key] = tensor.permute(0, 3, 1, 2) / 255 if tensor.dtype == torch.uint8 else tensor
        return self.preprocessor(batch)

    @torch.no_grad()
    def step(self, inputs: Mapping[str, np.ndarray], instructions: Sequence[str], seed: int) -> np.ndarray:
        """(batch, action): the next action of episodes that began at `reset`."""
        torch.manual_seed(seed)
        return self.postprocessor(self.policy.select_action(self.prepare(inputs, instructions))).float().numpy()

    @property
    def renamed(self) -> dict[str, str]:
        """From the names of the data that it trained on to its own, where they differ."""
        steps = [step for step in self.preprocessor.steps if isinstance(step, RenameObservationsProcessorStep)]
        return {old: new for step in steps for old, new in step.rename_map.items()}

    @torch.no_grad()
    def chunks(self, inputs: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]) -> np.ndarray:
        """(batch, step, action) in the dataset's units. Images are (batch, height, width, 3) uint8.

        Each sample's noise comes from its own seed, so it does not matter what else is in the batch.
        Policies other than ours draw their own noise, from the first seed.
        """
        batch = self.prepare(inputs, instructions)
        if isinstance(self.policy, CraftPolicy):
            noise = torch.cat([self.policy.noise(1, torch.Generator().manual_seed(seed)) for seed in seeds])
            return self.postprocessor(self.policy.sample(batch, list(instructions), noise)).numpy()
        torch.manual_seed(seeds[0])
        return self.postprocessor(self.policy.predict_action_chunk(batch)).float().numpy()

    def cameras_in(self, dataset: Dataset) -> list[str]:
        """The dataset's cameras that this policy reads. Refuses a dataset from another robot."""
        config, renamed = self.policy.config, self.renamed
        cameras = [camera for camera in dataset.cameras if renamed.get(camera, camera) in config.image_features]
        enough = len(config.image_features) if isinstance(self.policy, CraftPolicy) else 1  # Others mask the rest.
        state = (
            config.robot_state_feature.shape[0]
            if isinstance(self.policy, CraftPolicy) and config.robot_state_feature
            else None
        )
        if (
            len(cameras) < enough
            or config.action_feature.shape[0] != dataset.widths[ACTION]
            or state not in (None, dataset.widths[STATE])
        ):
            shapes = {key: feature.shape for key, feature in (config.input_features | config.output_features).items()}
            raise CraftError(
                f"The policy has {shapes}, and the dataset has {dataset.cameras | dataset.widths}. "
                "Give a dataset from the robot that it was trained for."
            )
        return cameras


def locate_policy(run: str | Path) -> Path:
    """A name in a folder that exists here is taken for a mistyped path, and never sent to the Hub."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(run)) or Path(run).parent.exists():
        return policy_folder(Path(run))
    try:
        return policy_folder(Path(snapshot_download(str(run))))
    except (OSError, ValueError) as error:
        raise CraftError(
            f"There is no run at {run}, and the Hub gave no such policy: {str(error).splitlines()[0]} Check the name."
        ) from error


def _require_loaded(policy: PreTrainedPolicy, folder: Path) -> None:
    """Some of LeRobot's policies print a loading error and carry on with random weights."""

    def plain(key: str) -> str:
        return key.removeprefix("model.").replace("vision_tower.vision_model.", "vision_tower.")

    waiting = {plain(key): tensor for key, tensor in policy.named_parameters()}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118 (not a dict)
                mine = waiting.get(plain(key))
                if mine is not None and torch.equal(mine, file.get_tensor(key).to(mine)):
                    del waiting[plain(key)]
    if missing := [key for key in waiting if not key.endswith(("lm_head.weight", "embed_tokens.weight"))]:  # Tied.
        raise ValueError(f"{len(missing)} of its tensors were not loaded, such as {missing[0]}")
