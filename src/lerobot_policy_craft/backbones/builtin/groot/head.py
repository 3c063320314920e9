"""Two changes to GR00T's action head: it keeps one robot's weights, and the variants of a sample share dropout."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lerobot.policies.groot.groot_n1_7 import CategorySpecificLinear
from lerobot.policies.groot.processor_groot import N1_7_EMBODIMENT_MAPPING
from torch import Tensor, nn
from torch.nn import functional

NEW_ROBOT = N1_7_EMBODIMENT_MAPPING["new_embodiment"]
"""Of the 32 robots that GR00T has weights for, the one that is kept free for fine-tuning."""


class Variants:
    """How many copies of a batch, one after another, the head is running."""

    count = 1

    @contextmanager
    def running(self, count: int) -> Iterator[None]:
        self.count = count
        try:
            yield
        finally:
            self.count = 1


def replace_layers(head: nn.Module, variants: Variants) -> None:
    for parent in list(head.modules()):
        for name, child in parent.named_children():
            if isinstance(child, CategorySpecificLinear):
                setattr(parent, name, _OneRobotLinear(child))
            elif isinstance(child, nn.Dropout):
                setattr(parent, name, _SharedDropout(child.p, variants))


def robot_index(parameter_name: str) -> int | None:
    """`NEW_ROBOT` if a checkpoint stores this parameter once for each robot, and otherwise None."""
    return NEW_ROBOT if parameter_name.endswith((".W", ".b")) else None


class _OneRobotLinear(nn.Module):
    """One robot's weights. LeRobot's layer holds those of all robots, and copies one set out for every sample."""

    def __init__(self, layer: CategorySpecificLinear) -> None:
        super().__init__()
        _, inputs, outputs = layer.W.shape
        self.W = nn.Parameter(torch.randn(inputs, outputs) * inputs**-0.5)
        self.b = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, _robot_ids: None) -> Tensor:
        return functional.linear(x, self.W.T, self.b)


class _SharedDropout(nn.Dropout):
    """Drops the same elements in every variant of a sample."""

    def __init__(self, p: float, variants: Variants) -> None:
        super().__init__(p)
        self.variants = variants

    def forward(self, x: Tensor) -> Tensor:
        """`x` is (variant * batch, ...)."""
        if not (self.training and self.p):
            return x
        copies = x.unflatten(0, (self.variants.count, -1))
        scales = super().forward(torch.ones_like(copies[0]))
        return (copies * scales).flatten(0, 1)
