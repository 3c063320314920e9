"""LeRobot's standard processors. Text stays text: each backbone tokenises it, counterfactuals included."""

from typing import Any

from lerobot.processor import PolicyProcessorPipeline, make_default_pre_post_processors

from lerobot_policy_craft.configuration_craft import CraftConfig


def make_craft_pre_post_processors(
    config: CraftConfig, dataset_stats: dict[str, dict[str, Any]] | None = None
) -> tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]:
    return make_default_pre_post_processors(config, dataset_stats)
