"""What a run computes on, and in which precision."""

import ctypes
import platform
import timeit
from pathlib import Path

import torch


def fastest_precision(device: torch.device) -> str:
    """On a processor this is timed: without bf16 instructions, bf16 is emulated and far slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if device.type != "cpu":
        return "fp32"

    def seconds(dtype: torch.dtype) -> float:
        matrix = torch.ones(384, 384, dtype=dtype)
        return min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))

    return "bf16" if 1.3 * seconds(torch.bfloat16) < seconds(torch.float32) else "fp32"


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
