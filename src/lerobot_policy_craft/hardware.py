"""What a run computes on, and in which precision."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def choose_device() -> torch.device:
    """The accelerator that PyTorch finds on this machine, or else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def fastest_precision(device: torch.device) -> str:
    """`bf16` on a device that has instructions for it, and otherwise `fp32`, since emulated bf16 is far slower.

    The two are not timed, because the choice would then depend on how busy the machine is.
    """
    return "bf16" if _has_bf16(device) else "fp32"


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return False


@contextmanager
def arithmetic(device: torch.device, bf16: bool, cache: bool = True) -> Iterator[None]:
    """The setting for a training step's forward pass. With `cache`, autocast keeps its bf16 copies of the weights."""
    with torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=cache), attention(device):
        yield


def inference(device: torch.device) -> AbstractContextManager:
    """bf16 on a GPU that has it. A CPU stays in fp32, so that its results are the same on every machine."""
    if device.type == "cuda" and _has_bf16(device):
        return torch.autocast("cuda", torch.bfloat16, cache_enabled=False)
    return nullcontext()


@contextmanager
def attention(device: torch.device) -> Iterator[None]:
    """On a CPU, compute attention with plain matrix products: the fused kernel's backward pass is far slower.

    PyTorch does those products in fp32 whatever their inputs, unless a switch is set. The switch is named after CUDA,
    but it serves all devices.
    """
    if device.type != "cpu":
        yield
        return
    before = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(before)


def describe(device: torch.device, processes: int) -> str:
    """The hardware in one line, to stand beside a timing."""
    if device.type == "cuda":
        return f"{processes} x {torch.cuda.get_device_name(device)}"
    in_use = f"{processes * torch.get_num_threads()} thread(s)" if device.type == "cpu" else device.type
    return f"{_cpu_name()}, {in_use}, {platform.system()}"


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    if info.exists():
        for line in info.read_text().splitlines():
            if line.startswith("model name"):
                return line.split(":")[1].strip()
    return platform.machine()
