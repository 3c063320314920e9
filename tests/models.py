"""Tiny backbones whose every weight matters."""

from copy import deepcopy

import torch

from lerobot_policy_craft.backbones import backbone_class
from lerobot_policy_craft.backbones.seam import Observation, Spec

LARGE_BACKBONES = ["pi0", "pi05", "groot", "smolvla"]
ALL_BACKBONES = ["nano", *LARGE_BACKBONES]
TEXTS = ["pick the red cube", "pick the blue cube", "put it down", "pick the red cube and put it on the blue plate"]


def shake(module):
    """Gates and adaptive norms start at zero, where they would hide a wrong input."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return module


def make_backbone(name, queries=(3, 2), adapt="full", dropout=0.0, **sizes):
    torch.manual_seed(0)
    adapter = backbone_class(name)
    source = adapter.source(None, True, TEXTS, sizes)
    architecture = deepcopy(source.architecture)
    if dropout and name == "groot":
        architecture["groot"]["state_dropout_prob"] = dropout
        for part in ("diffusion_model_cfg", "vl_self_attention_cfg"):
            architecture["groot"][part]["dropout"] = dropout
    backbone = shake(adapter(Spec(2, 5, 3, 4, *queries, architecture), source.tokenizer))
    backbone.adapt(adapt)
    return backbone


def observe(count, size=(64, 64)):
    return Observation([torch.randint(256, (count, 3, *size)) / 255 for _ in range(2)], torch.rand(count, 5) * 2 - 1)
