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
from lerobot_policy_craft.backbones.words import TOKENIZER_FILE
from lerobot_policy_craft.configuration_craft import CraftConfig
from lerobot_policy_craft.method.batch import Batch
from lerobot_policy_craft.method.losses import losses
from lerobot_policy_craft.method.registry import get_method
from lerobot_policy_craft.relative import RelativeActions

logger = logging.getLogger(__name__)


class CraftPolicy(PreTrainedPolicy):
    """It takes and gives normalised values. A `batch` is LeRobot's dictionary, with the instructions under `task`."""

    config_class = CraftConfig
    name = "craft"
    config: CraftConfig

    def __init__(self, config: CraftConfig, source: Source | None = None, **_: Any) -> None:
        """Starts from `source`. Without one, this is an empty model into which LeRobot loads a saved policy."""
        super().__init__(config)
        backbone_type = backbone_class(config.backbone)
        self.backbone = backbone_type(config.spec, source.tokenizer if source else _saved_tokenizer(config))
        if source and source.base:
            self.backbone.load_base(source.base)
        self.backbone.adapt(config.adapt)
        self.relative = RelativeActions.from_json(config.relative_actions) if config.relative_actions else None
        self.vision_only = None if config.guidance is None else deepcopy(self.backbone)
        self._method = None if config.calibration is None else get_method(config.method)
        self.remembers = bool(self._method and self._method.remembers)
        self.phrasebook = None if config.phrasebook is None else Phrasebook.from_json(config.phrasebook)
        self._wordings: dict[str, str] = {}
        self.init_rtc_processor()
        self.reset()

    def _save_pretrained(self, save_directory: Path) -> None:
        super()._save_pretrained(save_directory)
        self.backbone.tokenizer.save(str(save_directory / TOKENIZER_FILE))

    def supports_rtc(self) -> bool:
        return True

    def init_rtc_processor(self) -> None:
        """LeRobot calls this after it sets `config.rtc_config`."""
        self.rtc_processor = RTCProcessor(self.config.rtc_config) if self.config.rtc_config else None

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: Any, *, strict: bool = True, **kwargs: Any) -> Self:
        """Loading is strict by default. LeRobot's default would leave a missing tensor random."""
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
        actions = batch[ACTION]
        if self.relative:
            actions = self.relative.offsets(actions, observation.state)
        no_padding = actions.new_zeros(actions.shape[:2], dtype=torch.bool)
        valid = ~batch.get("action_is_pad", no_padding)
        flow_batch = Batch(
            observation=observation,
            instructions=[[self._wording(text)] for text in batch["task"]],
            actions=actions,
            valid=valid,
            within=valid,
            time=self.backbone.flow_time(torch.rand(len(actions), device=actions.device)),
            noise=self.noise(len(actions)),
        )
        loss = losses(self.backbone, flow_batch)["flow"]
        return loss, {"flow": loss.item()}

    def noise(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """(count, chunk, action_width), drawn on the CPU so that a seed gives the same noise on every device."""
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
        """A (batch, chunk, action_dim) chunk. The last three arguments are those of real-time chunking."""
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
    def sample(self, batch: dict[str, Any], instructions: list[str], noise: Tensor | None, **rtc: Any) -> Tensor:
        """A (batch, chunk, action_dim) chunk under any instructions at all, even blank ones.

        `rtc` holds LeRobot's arguments for real-time chunking.
        """
        wordings = [self._wording(text) for text in instructions]
        noise = self.noise(len(wordings)) if noise is None else noise.to(self.config.device)
        observation = self.observation(batch)
        left_over = rtc.get("prev_chunk_left_over")
        if self.relative and left_over is not None:
            rtc["prev_chunk_left_over"] = self.relative.offsets(left_over.expand(len(noise), -1, -1), observation.state)
        with hardware.inference(noise.device):
            chunk = sampling.integrate(self.backbone, self._field(observation, wordings), noise, **rtc)
        return self.relative.positions(chunk, observation.state) if self.relative else chunk

    def _field(self, observation: Observation, instructions: list[str]) -> Field:
        texts = self._prompter(instructions, observation.state) if self._prompter else instructions
        if self.vision_only is None:
            return sampling.field(self.backbone, observation, texts, compiled=self.config.compile_model)
        # These two are never compiled, because CUDA graphs share their output memory.
        instructed = sampling.field(self.backbone, observation, texts)
        vision_only = sampling.field(self.vision_only, observation, [""] * len(texts))
        strength = float(self.config.guidance or 0)
        return lambda noisy, time: torch.lerp(vision_only(noisy, time), instructed(noisy, time), strength)  # Equation 9

    @torch.no_grad()
    def select_action(self, batch: dict[str, Any], noise: Tensor | None = None, **_: Any) -> Tensor:
        """The next (batch, action_dim) action. A new instruction discards the rest of the chunk."""
        instructions = [self._wording(text) for text in self._instructions(batch)]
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

    def _wording(self, text: str) -> str:
        """What the model is told for `text`. Each text is looked up, and logged, only once."""
        if text not in self._wordings:
            self._wordings[text] = self._look_up(text) if text.strip() else text
        return self._wordings[text]

    def _look_up(self, text: str) -> str:
        """The standard wording of `text`, or `text` itself if there is none."""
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
        self._require_simulated_size(images[0].shape[-1])
        if self.config.robot_state_feature:
            return Observation(images, batch[OBS_STATE])
        return Observation(images, state=images[0].new_zeros(len(images[0]), 0))

    def _require_simulated_size(self, size: int) -> None:
        """At another size the simulator draws other meshes, so resizing would not give the images of training."""
        trained_size = self.config.simulator.get("image_size")
        if trained_size not in (None, size):
            raise CraftError(
                f"This policy learned from simulated images of {trained_size} pixels, and gets {size}. "
                f"Give it that size, as with --env.image_size={trained_size}."
            )


def _saved_tokenizer(config: CraftConfig) -> Tokenizer:
    saved = str(config.pretrained_path)
    if Path(saved).is_dir():
        return Tokenizer.from_buffer(Path(saved, TOKENIZER_FILE).read_bytes())
    return Tokenizer.from_file(hf_hub_download(saved, TOKENIZER_FILE, revision=config.pretrained_revision))
