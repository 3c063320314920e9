"""A saved LeRobot policy with its processors, as one function from raw observations to raw actions."""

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
from lerobot_craft.support.hub_ids import is_hub_id
from lerobot_policy_craft import hardware
from lerobot_policy_craft.modeling_craft import CraftPolicy
from lerobot_policy_craft.runtime.compatibility import require_same_robot

_TIED_WEIGHTS = ("lm_head.weight", "embed_tokens.weight")  # They are one tensor, which a file holds under one name.


@dataclass(frozen=True)
class Actor:
    """Its methods take `inputs` under a dataset's feature keys, in the dataset's units.

    The state is (batch, state), and each image is (batch, height, width, 3) in uint8.
    """

    policy: PreTrainedPolicy
    preprocessor: PolicyProcessorPipeline
    postprocessor: PolicyProcessorPipeline

    @classmethod
    def load(cls, run: str | Path) -> "Actor":
        """`run` is a run, or a LeRobot policy by folder or Hub id."""
        folder = locate_policy(run)
        device = hardware.choose_device().type
        try:
            config = PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={device}"])
            policy = get_policy_class(config.type).from_pretrained(folder, config=config)
            if not isinstance(policy, CraftPolicy):
                _require_loaded(policy, folder)
            overrides = {"device_processor": {"device": device}}
            preprocessor, postprocessor = make_pre_post_processors(config, folder, preprocessor_overrides=overrides)
        except torch.OutOfMemoryError as error:
            raise CraftError(
                f"The policy in {folder} does not fit in the GPU's free memory. "
                "Stop other programs that use the GPU, or take a larger one."
            ) from error
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise CraftError(f"The policy in {folder} does not load: {error}. Restore it, or train again.") from error
        return cls(policy.eval(), preprocessor, postprocessor)

    def save(self, folder: Path) -> None:
        for part in (self.policy, self.preprocessor, self.postprocessor):
            part.save_pretrained(folder)

    def reset(self) -> None:
        """Begin new episodes."""
        for part in (self.policy, self.preprocessor, self.postprocessor):
            part.reset()

    def prepare(self, inputs: Mapping[str, np.ndarray], instructions: Sequence[str]) -> dict[str, Any]:
        """The batch that the policy takes: normalised, on its device, with (batch, 3, height, width) images."""
        batch: dict[str, Any] = {"task": list(instructions)}
        for key, values in inputs.items():
            tensor = torch.as_tensor(values)
            is_image = tensor.dtype == torch.uint8
            batch[key] = tensor.permute(0, 3, 1, 2) / 255 if is_image else tensor
        return self.preprocessor(batch)

    @torch.no_grad()
    def step(self, inputs: Mapping[str, np.ndarray], instructions: Sequence[str], seed: int) -> np.ndarray:
        """(batch, action): the next action of episodes that began at `reset`."""
        torch.manual_seed(seed)
        action = self.policy.select_action(self.prepare(inputs, instructions))
        return self.postprocessor(action).float().numpy()

    @torch.no_grad()
    def chunks(self, inputs: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]) -> np.ndarray:
        """(batch, step, action): a chunk for each sample, in the dataset's units.

        Each sample's noise comes from its own seed, so it does not matter what else is in the batch.
        Policies other than ours draw their own noise, from the first seed.
        """
        batch = self.prepare(inputs, instructions)
        if isinstance(self.policy, CraftPolicy):
            noise = torch.cat([self.policy.noise(1, torch.Generator().manual_seed(seed)) for seed in seeds])
            chunks = self.policy.sample(batch, list(instructions), noise)
        else:
            torch.manual_seed(seeds[0])
            chunks = self.policy.predict_action_chunk(batch)
        return self.postprocessor(chunks).float().numpy()

    @property
    def renamed(self) -> dict[str, str]:
        """Maps each feature key of the training data to the policy's own key, where the two differ."""
        renamed: dict[str, str] = {}
        for step in self.preprocessor.steps:
            if isinstance(step, RenameObservationsProcessorStep):
                renamed |= step.rename_map
        return renamed

    def cameras_in(self, dataset: Dataset) -> list[str]:
        """The dataset's cameras that this policy reads. Refuses a dataset from another robot."""
        config = self.policy.config
        renamed = self.renamed
        cameras = [camera for camera in dataset.cameras if renamed.get(camera, camera) in config.image_features]
        # LeRobot's own policies mask the cameras that they do not get.
        cameras_needed = len(config.image_features) if isinstance(self.policy, CraftPolicy) else 1
        require_same_robot(
            config,
            cameras_match=len(cameras) >= cameras_needed,
            state_width=dataset.widths[STATE],
            action_width=dataset.widths[ACTION],
            offered=f"the dataset has {dataset.cameras | dataset.widths}",
            mend="Give a dataset from the robot that it was trained for.",
        )
        return cameras


def locate_policy(run: str | Path) -> Path:
    """The folder of a LeRobot policy, which is downloaded first if `run` is a Hub id."""
    if not is_hub_id(run):
        return policy_folder(Path(run))
    try:
        return policy_folder(Path(snapshot_download(str(run))))
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise CraftError(
            f"There is no run at {run}, and the Hub gave no such policy: {reason} Check the name."
        ) from error


def _require_loaded(policy: PreTrainedPolicy, folder: Path) -> None:
    """Compare the weights with the files: some of LeRobot's policies print a loading error and stay random."""
    unconfirmed = {_comparable_key(key): tensor for key, tensor in policy.named_parameters()}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118 (not a dict)
                loaded = unconfirmed.get(_comparable_key(key))
                if loaded is not None and torch.equal(loaded, file.get_tensor(key).to(loaded)):
                    del unconfirmed[_comparable_key(key)]
    missing = [key for key in unconfirmed if not key.endswith(_TIED_WEIGHTS)]
    if missing:
        raise ValueError(f"{len(missing)} of its tensors were not loaded, such as {missing[0]}")


def _comparable_key(key: str) -> str:
    """A tensor's name, without the parts in which a file and a model may differ."""
    return key.removeprefix("model.").replace("vision_tower.vision_model.", "vision_tower.")
