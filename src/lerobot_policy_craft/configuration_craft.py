"""The configuration that LeRobot stores with a CRAFT policy."""

from dataclasses import dataclass, field
from typing import Any

from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.optim import AdamWConfig
from lerobot.policies.rtc.configuration_rtc import RTCConfig

from lerobot_craft import defaults
from lerobot_craft.errors import CraftError
from lerobot_policy_craft.backbones.seam import Spec

FORMAT_VERSION = 3
"""Version 2 added `lookups` and `shared_prefix` to `architecture`.

Version 3 added `phrasebook` and `relative_actions`.
"""


@PreTrainedConfig.register_subclass("craft")
@dataclass
class CraftConfig(PreTrainedConfig):
    """`craft train` fills this in from its recipe. The values here are placeholders, and no run's defaults."""

    format_version: int = FORMAT_VERSION
    backbone: str = defaults.BACKBONE
    method: str = ""
    """The method that trained it."""
    adapt: str = "full"
    architecture: dict[str, Any] = field(default_factory=dict)
    """The backbone's own sizes and switches: see `seam.Architecture`."""
    skill_queries: int = 2
    state_queries: int = 2
    chunk_size: int = 10
    n_action_steps: int = 5
    action_feature_names: list[str] | None = None
    camera_slots: dict[str, str] = field(default_factory=dict)
    """Each camera in the order that the model reads them, with the base model's name for that place."""
    instructions: list[str] = field(default_factory=list)
    """The instructions that it was trained on. The policy warns when it is asked for something else."""
    skills: list[list[str]] = field(default_factory=list)
    """The skills in those instructions, each as an operation and an entity."""
    phrasebook: dict[str, Any] | None = None
    """From `Phrasebook.to_json`. With None, the policy reads every instruction as it stands."""
    data: str = ""
    """A digest of what it was trained on."""
    simulator: dict[str, Any] = field(default_factory=dict)
    """The simulator's version and render settings, if that data came from `craft collect`."""
    calibration: dict[str, Any] | None = None
    """For a method that chooses what the model reads: see `Method.calibrate`."""
    relative_actions: dict[str, list] | None = None
    """For a model that predicts offsets from the arm's pose: see `RelativeActions`."""
    guidance: float | None = None
    """CAG-VA's strength, for a policy from `craft guide`."""
    normalization_mapping: dict[str, NormalizationMode] = field(default_factory=dict)
    compile_model: bool = False
    """Compile the expert's step at inference, into a CUDA graph on a GPU. The first chunk then takes a minute."""
    rtc_config: RTCConfig | None = None
    push_to_hub: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.format_version <= FORMAT_VERSION:
            raise CraftError(f"This policy is in format {self.format_version}. Upgrade CRAFT to load it.")
        if not 0 < self.n_action_steps <= self.chunk_size:
            raise CraftError(
                f"A policy executes from 1 to all {self.chunk_size} steps of a chunk, not {self.n_action_steps}."
            )

    @property
    def spec(self) -> Spec:
        self.validate_features()
        state = self.robot_state_feature
        action = self.action_feature
        assert action is not None
        return Spec(
            cameras=len(self.image_features),
            state_dim=state.shape[0] if state else 0,
            action_dim=action.shape[0],
            chunk_size=self.chunk_size,
            skill_queries=self.skill_queries,
            state_queries=self.state_queries,
            architecture=self.architecture,
        )

    def validate_features(self) -> None:
        if not (self.architecture and self.image_features and self.action_feature):
            raise CraftError("Make a CRAFT policy with `craft train`, then give LeRobot --policy.path=RUN/policy.")

    def get_optimizer_preset(self) -> AdamWConfig:
        """For `lerobot-train` alone. `craft train` takes its optimiser's settings from the recipe."""
        return AdamWConfig(lr=2.5e-5, grad_clip_norm=1.0)

    def get_scheduler_preset(self) -> None:
        return None

    @property
    def observation_delta_indices(self) -> None:
        return None

    @property
    def action_delta_indices(self) -> list[int]:
        return list(range(self.chunk_size))

    @property
    def reward_delta_indices(self) -> None:
        return None
