"""π0, over LeRobot's modules."""

from lerobot.configs import NormalizationMode
from lerobot.policies.pi0.configuration_pi0 import PI0Config
from lerobot.policies.pi0.modeling_pi0 import PI0Pytorch
from torch import Tensor

from lerobot_policy_craft.backbones.keys_values import Suffix
from lerobot_policy_craft.backbones.pi_family import PiBackbone


class Pi0(PiBackbone):
    """Its expert reads the robot's state as a token of its own."""

    name = "pi0"
    default_base = "lerobot/pi0_base"
    normalization = NormalizationMode.MEAN_STD
    lerobot_config = PI0Config
    lerobot_model = PI0Pytorch
    time_mlp = "action_time_mlp_"
    other_time_mlp = "time_mlp_"

    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> Suffix:
        tokens, _, block_starts, _ = self.model.embed_suffix(robot, noisy, time)
        return Suffix(tokens, block_starts)


BACKBONE = Pi0
