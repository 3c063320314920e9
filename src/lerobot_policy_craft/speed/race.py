"""Timing two ways of doing the same work."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from lerobot_policy_craft import hardware

_RESET_PEAK = "5"
"""What is written to `clear_refs` to reset a process's peak memory: see proc(5)."""

type Work = Callable[[], object]

type MakeRace = Callable[[str, Path], Race]
"""Sets a race up, from the name of a size and a scratch folder."""


@dataclass(frozen=True)
class Race:
    ours: Work
    theirs: Work
    baseline: str
    """What `theirs` is, in words."""
    setting: str
    """What one call of either side does, in words."""
    count_flops: bool = False
    """FLOPs mean something only if the work is PyTorch's arithmetic."""
    close: Work = lambda: None

    def run(self, repeats: int) -> dict[str, Any]:
        """The sides take turns, and the row has the median of each. Measuring FLOPs and memory first warms them up."""
        sides = {"ours": self.ours, "baseline": self.theirs}
        row: dict[str, Any] = {"baseline": self.baseline, "setting": self.setting}
        for side, work in sides.items():
            row[f"{side}_flops"] = _flops(work) if self.count_flops else None
            row[f"{side}_peak_bytes"] = _peak_bytes(work)

        times: dict[str, list[float]] = {side: [] for side in sides}
        for _ in range(repeats):
            for side, work in sides.items():
                times[side].append(seconds(work))
        for side in sides:
            row[f"{side}_s"] = median(times[side])
            row[f"{side}_range_s"] = [min(times[side]), max(times[side])]
        speedups = [theirs / ours for ours, theirs in zip(times["ours"], times["baseline"], strict=True)]
        row["speedup"] = row["baseline_s"] / row["ours_s"]
        row["speedup_range"] = [min(speedups), max(speedups)]
        return row


def seconds(work: Work) -> float:
    began = time.perf_counter()
    work()
    if hardware.choose_device().type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - began


def _flops(work: Work) -> int:
    # The counter does not know every fused attention kernel, so attention runs as plain matrix products.
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        work()
    return counter.get_total_flops()


def _peak_bytes(work: Work) -> int | None:
    """The most memory that `work` adds to what is in use: on a CUDA GPU if there is one, and else in the process."""
    gc.collect()
    if hardware.choose_device().type == "cuda":
        return _peak_gpu_bytes(work)
    return _peak_process_bytes(work)


def _peak_gpu_bytes(work: Work) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def _peak_process_bytes(work: Work) -> int | None:
    """None on a system other than Linux with glibc, where `work` is still run."""
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    except (OSError, AttributeError, TypeError):
        work()
        return None
    before = _peak_resident_bytes()
    work()
    return _peak_resident_bytes() - before


def _peak_resident_bytes() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
