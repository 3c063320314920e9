"""What of a VLM trains, under each kind of adaptation."""

from collections.abc import Sequence

from torch import nn

from lerobot_craft.errors import needs_extra

_LORA_RANK = 16


def adapt_vlm(
    vlm: nn.Module, language: Sequence[nn.Module], mode: str, lora_alpha: int = 16, unused: Sequence[nn.Module] = ()
) -> None:
    """`language` is the VLM without its image encoder."""
    vlm.requires_grad_(mode == "full")
    for part in language:
        part.requires_grad_(mode in ("full", "language"))
    idle = {module for part in unused for module in part.modules()}
    if mode == "lora":
        with needs_extra("LoRA", "vla"):
            from peft import LoraConfig, inject_adapter_in_model
        targets = [name for name, m in vlm.named_modules() if isinstance(m, nn.Linear) and m not in idle]
        inject_adapter_in_model(LoraConfig(r=_LORA_RANK, lora_alpha=lora_alpha, target_modules=targets), vlm)
    for module in idle:
        module.requires_grad_(False)
