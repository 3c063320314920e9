"""The check that a policy was trained for the robot whose observations it is about to get."""

from lerobot.configs import PreTrainedConfig

from lerobot_craft.errors import CraftError
from lerobot_policy_craft.configuration_craft import CraftConfig


def require_same_robot(
    config: PreTrainedConfig, *, cameras_match: bool, state_width: int, action_width: int, offered: str, mend: str
) -> None:
    """Refuse a policy whose cameras, state or action differ from those of a dataset or a benchmark.

    `offered` says in a clause what that dataset or benchmark has, and `mend` says in a sentence what the user can do.
    """
    action_matches = config.action_feature.shape[0] == action_width
    state_matches = True
    # LeRobot's own policies pad the state, so the width in their config proves nothing.
    if isinstance(config, CraftConfig) and config.robot_state_feature:
        state_matches = config.robot_state_feature.shape[0] == state_width
    if cameras_match and state_matches and action_matches:
        return
    features = config.input_features | config.output_features
    shapes = {key: feature.shape for key, feature in features.items()}
    raise CraftError(f"This policy is for another robot. It has {shapes}, and {offered}. {mend}")
