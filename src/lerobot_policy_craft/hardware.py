"""What a run computes on, and in which precision."""

import ctypes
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
    """Without instructions for it, bf16 is emulated and far slower. Timing both would let a busy machine choose."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    in_use = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "bf16" if in_use and torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def arithmetic(device: torch.device, bf16: bool, cache: bool = True) -> Iterator[None]:
    with torch.autocast(device.type, torch.bfloat16, bf16, cache_enabled=cache), attention(device):
        yield


def inference(device: torch.device) -> AbstractContextManager:
    """bf16 on a GPU that has it. A processor's results stay the same from one machine to the next."""
    fast = device.type == "cuda" and fastest_precision(device) == "bf16"
    return torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if fast else nullcontext()


@contextmanager
def attention(device: torch.device) -> Iterator[None]:
    """On a processor, the fused kernel's backward pass takes several times as long as plain matrix products.

    Those would be done in fp32 whatever their inputs, but for a switch that is named after CUDA and serves all devices.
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
    if device.type == "cuda":
        return f"{processes} x {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    unit = f"{processes * torch.get_num_threads()} thread(s)" if device.type == "cpu" else device.type
    return f"{name}, {unit}, {platform.system()}"


def reuse_freed_memory() -> None:
    """Stop glibc handing each step's tensors back to the kernel, which then has to clear them for the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 32 << 20)
