"""nano: a vision-language-action model small enough to train from scratch on a laptop's CPU."""

from lerobot_policy_craft.backbones.builtin.nano.model import Nano

BACKBONE = Nano
