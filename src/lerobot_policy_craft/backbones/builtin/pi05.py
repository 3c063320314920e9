"""π0.5, over LeRobot's modules."""

from lerobot.configs import NormalizationMode
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import PI05Pytorch
from torch import Tensor

from lerobot_policy_craft.backbones.keys_values import Suffix
from lerobot_policy_craft.backbones.pi_family import STATE_BINS, PiBackbone
from lerobot_policy_craft.backbones.seam import Spec


class Pi05(PiBackbone):
    """Its expert has no state input: the state is written into the prompt.

    A swapped skill representation would then bring the donor's state along. So with queries, that part of the prompt
    moves to the state queries' pass.
    """

    name = "pi05"
    default_base = "lerobot/pi05_base"
    normalization = NormalizationMode.QUANTILES
    recipe = {"skill_queries": 48, "state_queries": 16}
    lerobot_config = PI05Config
    lerobot_model = PI05Pytorch
    time_mlp = "time_mlp_"
    other_time_mlp = "action_time_mlp_"

    @classmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        task = text.strip().replace("_", " ").replace("\n", " ")
        if state is None:
            return f"Task: {task};\nAction: "
        (state_prompt,) = _state_prompts(state[None])
        return f"Task: {task}, {state_prompt}"

    def state_prompts(self, robot: Tensor) -> list[str]:
        return _state_prompts(robot)

    def embed_suffix(self, noisy: Tensor, time: Tensor, robot: Tensor) -> Suffix:
        tokens, _, block_starts, condition = self.model.embed_suffix(noisy, time)
        return Suffix(tokens, block_starts, condition)


def _state_prompts(robot: Tensor) -> list[str]:
    """Each row of (batch, state_dim) as text. The bins divide [-1, 1], and as in LeRobot a lower value is bin -1."""
    scaled = (robot.cpu().double() + 1) * (STATE_BINS / 2)
    bins = scaled.floor().clamp(-1, STATE_BINS - 1).long()
    return [f"State: {' '.join(map(str, row))};\nAction: " for row in bins.tolist()]


BACKBONE = Pi05
