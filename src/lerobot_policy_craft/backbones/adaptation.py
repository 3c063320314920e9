"""Which parts of a VLM train, under each kind of adaptation."""

from collections.abc import Sequence

from torch import nn

from lerobot_craft.errors import needs_extra

LORA_ALPHA = 16
_LORA_RANK = 16


def adapt_vlm(
    vlm: nn.Module,
    language: Sequence[nn.Module],
    mode: str,
    lora_alpha: int = LORA_ALPHA,
    unused: Sequence[nn.Module] = (),
) -> None:
    """Train all of `vlm` (`full`), its `language` parts (`language`), new adapters (`lora`) or nothing (`frozen`).

    `language` is the VLM without its image encoder. The `unused` parts never train, and get no adapters.
    """
    vlm.requires_grad_(mode == "full")
    for part in language:
        part.requires_grad_(mode in ("full", "language"))
    unused_modules = set(nn.ModuleList(unused).modules())
    if mode == "lora":
        _add_lora(vlm, lora_alpha, unused_modules)
    for module in unused_modules:
        module.requires_grad_(False)


def _add_lora(vlm: nn.Module, alpha: int, left_out: set[nn.Module]) -> None:
    with needs_extra("LoRA", "vla"):
        from peft import LoraConfig, inject_adapter_in_model
    targets = [name for name, part in vlm.named_modules() if isinstance(part, nn.Linear) and part not in left_out]
    inject_adapter_in_model(LoraConfig(r=_LORA_RANK, lora_alpha=alpha, target_modules=targets), vlm)
