"""A saved LeRobot policy with its processors, as one function from raw observations to raw actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.processor import PolicyProcessorPipeline
from lerobot.utils.device_utils import auto_select_torch_device
from safetensors import SafetensorError

from lerobot_craft.errors import CraftError
from lerobot_craft.runs import policy_folder
from lerobot_policy_craft.modeling_craft import CraftPolicy


@dataclass(frozen=True)
class Actor:
    policy: PreTrainedPolicy
    preprocessor: PolicyProcessorPipeline
    postprocessor: PolicyProcessorPipeline

    @classmethod
    def load(cls, run: str | Path) -> "Actor":
        folder = policy_folder(Path(run))
        device = auto_select_torch_device().type
        try:
            config = PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={device}"])
            policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
            overrides = {"device_processor": {"device": device}}
            return cls(policy, *make_pre_post_processors(config, folder, preprocessor_overrides=overrides))
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise CraftError(f"The policy in {folder} does not load: {error}. Restore it, or train again.") from error

    def save(self, folder: Path) -> None:
        for part in (self.policy, self.preprocessor, self.postprocessor):
            part.save_pretrained(folder)

    @torch.no_grad()
    def chunks(self, inputs: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]) -> np.ndarray:
        """(batch, step, action) in the dataset's units. Images are (batch, height, width, 3) uint8.

        Each sample's noise comes from its own seed, so it does not matter what else is in the batch.
        """
        batch: dict[str, Any] = {"task": list(instructions)}
        for key, values in inputs.items():
            tensor = torch.as_tensor(values)
            batch[key] = tensor.permute(0, 3, 1, 2) / 255 if tensor.dtype == torch.uint8 else tensor
        assert isinstance(self.policy, CraftPolicy)
        noise = torch.cat([self.policy.noise(1, torch.Generator().manual_seed(seed)) for seed in seeds])
        return self.postprocessor(self.policy.predict_action_chunk(self.preprocessor(batch), noise=noise)).numpy()
