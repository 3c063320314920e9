"""A backbone under LeRobot's policy contract."""

import logging
from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import hf_hub_download
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.policies.rtc.modeling_rtc import RTCProcessor
from lerobot.utils.constants import ACTION, OBS_STATE
from tokenizers import Tokenizer
from torch import Tensor, nn

from lerobot_craft.errors import CraftError
from lerobot_craft.skills.instruction import describe, find
from lerobot_craft.skills.parse import parse
from lerobot_craft.skills.phrasebook import Phrasebook
from lerobot_policy_craft import hardware
from lerobot_policy_craft.backbones import backbone_class, sampling
from lerobot_policy_craft.backbones.seam import Field, Observation, Source
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.method.losses import Batch, losses
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.relative import RelativeActions

logger = logging.getLogger(__name__)
_TOKENIZER_FILE = "tokenizer.json"


def _tokenizer(config: CraftConfig) -> Tokenizer:
    saved = str(config.pretrained_path)
    if Path(saved).is_dir():
        return Tokenizer.from_buffer(Path(saved, _TOKENIZER_FILE).read_bytes())
    return Tokenizer.from_file(hf_hub_download(saved, _TOKENIZER_FILE, revision=config.pretrained_revision))


class CraftPolicy(PreTrainedPolicy):
    config_class = CraftConfig
    name = "craft"
    config: CraftConfig

    def __init__(self, config: CraftConfig, source: Source | None = None, **_: Any) -> None:
        """Starts from `source`. Without one, this is the shell into which LeRobot loads a saved policy."""
        super().__init__(config)
        self.backbone = backbone_class(config.backbone)(config.spec, source.tokenizer if source else _tokenizer(config))
        if source and source.base:
            self.backbone.load_base(source.base)
        self.backbone.adapt(config.adapt)
        self.relative = RelativeActions.from_json(config.relative_actions) if config.relative_actions else None
        self.vision_only = None if config.guidance is None else deepcopy(self.backbone)
        self._method = None if config.calibration is None else get_method(config.method)
        self.remembers = bool(self._method and self._method.remembers)
        self.phrasebook = None if config.phrasebook is None else Phrasebook.from_json(config.phrasebook)
        self._readings: dict[str, str] = {}
        self.init_rtc_processor()
        self.reset()

    def _save_pretrained(self, save_directory: Path) -> None:
        super()._save_pretrained(save_directory)
        self.backbone.tokenizer.save(str(save_directory / _TOKENIZER_FILE))

    def supports_rtc(self) -> bool:
        return True

    def init_rtc_processor(self) -> None:
        """LeRobot calls this after it sets `config.rtc_config`."""
        self.rtc_processor = RTCProcessor(self.config.rtc_config) if self.config.rtc_config else None

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: Any, *, strict: bool = True, **kwargs: Any) -> Self:
        """Strict, where LeRobot's default would leave a missing tensor random."""
        return super().from_pretrained(pretrained_name_or_path, strict=strict, **kwargs)

    def get_optim_params(self) -> Iterator[nn.Parameter]:
        return (parameter for parameter in self.parameters() if parameter.requires_grad)

    def reset(self) -> None:
        self._action_queue: deque[Tensor] = deque()
        self._queued_for: list[str] = []
        self._prompter = self._method.prompter(self.config.calibration or {}) if self._method else None

    def forward(self, batch: dict[str, Any]) -> tuple[Tensor, dict[str, float]]:
        """The flow-matching loss alone. CRAFT's other terms need the batches that `craft train` builds."""
        observation = self.observation(batch)
        actions = self.relative.offsets(batch[ACTION], observation.state) if self.relative else batch[ACTION]
        valid = ~batch.get("action_is_pad", torch.zeros_like(actions[..., 0], dtype=torch.bool))
        time = self.backbone.flow_time(torch.rand(len(actions), device=actions.device))
        instructions = [[self._read(text)] for text in batch["task"]]
        flow = Batch(observation, instructions, actions, valid, valid, self.noise(len(actions)), time)
        loss = losses(self.backbone, flow)["flow"]
        return loss, {"flow": loss.item()}

    def noise(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        shape = (count, self.config.chunk_size, self.backbone.action_width)
        return torch.randn(shape, generator=generator).to(next(self.parameters()).device)

    @torch.no_grad()
    def predict_action_chunk(
        self,
        batch: dict[str, Any],
        noise: Tensor | None = None,
        inference_delay: int | None = None,
        prev_chunk_left_over: Tensor | None = None,
        execution_horizon: int | None = None,
        **_: Any,
    ) -> Tensor:
        return self.sample(
            batch,
            self._instructions(batch),
            noise,
            rtc_processor=self.rtc_processor,
            rtc_enabled=bool(self.config.rtc_config and self.config.rtc_config.enabled),
            inference_delay=inference_delay,
            prev_chunk_left_over=prev_chunk_left_over,
            execution_horizon=execution_horizon,
        )

    @torch.no_grad()
    def sample(self, batch: dict[str, Any], instructions: list[str], noise: Tensor | None, **guidance: Any) -> Tensor:
        """A chunk under any instructions at all, even blank ones."""
        instructions = [self._read(text) for text in instructions]
        noise = self.noise(len(instructions)) if noise is None else noise.to(self.config.device)
        observation = self.observation(batch)
        if self.relative and (left_over := guidance.get("prev_chunk_left_over")) is not None:
            left_over = left_over.expand(len(noise), -1, -1)
            guidance["prev_chunk_left_over"] = self.relative.offsets(left_over, observation.state)
        with hardware.inference(noise.device):
            chunk = sampling.integrate(self.backbone, self._field(observation, instructions), noise, **guidance)
        return self.relative.positions(chunk, observation.state) if self.relative else chunk

    def _field(self, observation: Observation, instructions: list[str]) -> Field:
        texts = self._prompter(instructions, observation.state) if self._prompter else instructions
        told = sampling.field(
            self.backbone, observation, texts, compiled=self.config.compile_model and not self.vision_only
        )
        if self.vision_only is None:
            return told
        untold, strength = (
            sampling.field(self.vision_only, observation, [""] * len(texts)),
            float(self.config.guidance or 0),
        )
        return lambda noisy, time: torch.lerp(untold(noisy, time), told(noisy, time), strength)  # Equation 9.

    @torch.no_grad()
    def select_action(self, batch: dict[str, Any], noise: Tensor | None = None, **_: Any) -> Tensor:
        instructions = [self._read(text) for text in self._instructions(batch)]
        if not self._action_queue or instructions != self._queued_for:
            chunk = self.predict_action_chunk(batch, noise)
            self._action_queue = deque(chunk[:, : self.config.n_action_steps].unbind(dim=1))
            self._queued_for = instructions
        return self._action_queue.popleft()

    def _instructions(self, batch: dict[str, Any]) -> list[str]:
        task = batch.get("task")
        texts = [task] if isinstance(task, str) else list(task or [])
        if not texts or not all(text and text.strip() for text in texts):
            raise CraftError("This policy needs an instruction. Give one as the task, such as --task='pick the cube'.")
        return texts

    def _read(self, text: str) -> str:
        """What the model is told for `text`. Each text is looked up, and reported on, once."""
        if text not in self._readings:
            self._readings[text] = self._look_up(text) if text.strip() else text
        return self._readings[text]

    def _look_up(self, text: str) -> str:
        if self.phrasebook is None:
            if text not in self.config.instructions and (fault := self._fault(text)):
                logger.warning("%r %s.", text, fault)
            return text
        standard = self.phrasebook.look_up(text)
        if standard is None:
            fault = self._fault(text) or "matches no kind of task that was demonstrated"
            example = self.phrasebook.example
            logger.warning("%r is read as it stands. An instruction that works is %r. Yours %s.", text, example, fault)
            return text
        if standard != text:
            logger.info("%r is read as %r.", text, standard)
        return standard

    def _fault(self, text: str) -> str | None:
        """What `text` asks for that was never demonstrated, if that can be told."""
        entities = {entity for _, entity in self.config.skills}
        skills = parse(text, entities).skills
        if unknown := tuple(skill for skill in skills if list(skill) not in self.config.skills):
            return f"names a skill that was never demonstrated: {describe(unknown)}"
        if not skills and not any(find(entity, text) for entity in entities):
            return "names nothing that was demonstrated"
        return None

    def observation(self, batch: dict[str, Any]) -> Observation:
        if missing := [key for key in self.config.input_features or {} if key not in batch]:
            raise CraftError(f"The observation lacks {', '.join(missing)}. Supply it, or map a name with --rename_map.")
        images = [batch[key] for key in self.config.image_features]
        if (size := self.config.simulator.get("image_size", images[0].shape[-1])) != images[0].shape[-1]:
            raise CraftError(  # The simulator draws other meshes at other sizes.
                f"This policy learned from simulated images of {size} pixels, and gets {images[0].shape[-1]}. "
                f"Give it that size, as with --env.image_size={size}."
            )
        state = batch[OBS_STATE] if self.config.robot_state_feature else images[0].new_zeros(len(images[0]), 0)
        return Observation(images, state)
