"""What a run computes on, and in which precision."""

import ctypes
import platform
from pathlib import Path

import torch


def fastest_precision(device: torch.device) -> str:
    """Without instructions for it, bf16 is emulated and far slower. Timing both would let a busy machine choose."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    in_use = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "bf16" if in_use and torch.cpu._is_avx512_bf16_supported() else "fp32"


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
