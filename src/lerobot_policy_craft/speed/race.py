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

type Work = Callable[[], object]


@dataclass(frozen=True)
class Race:
    ours: Work
    theirs: Work
    baseline: str
    setting: str
    """What one call of either does."""
    counted: bool = False
    """Whether the work is PyTorch's arithmetic, so that its FLOPs mean something."""
    close: Work = lambda: None

    def run(self, repeats: int) -> dict[str, Any]:
        """Medians of runs that take turns, after those that count FLOPs and memory have warmed each side up."""
        sides = {"ours": self.ours, "baseline": self.theirs}
        row: dict[str, Any] = {"baseline": self.baseline, "setting": self.setting}
        for side, work in sides.items():
            row[f"{side}_flops"] = _flops(work) if self.counted else None
            row[f"{side}_peak_bytes"] = _peak_bytes(work)
        turns = [[seconds(work) for work in sides.values()] for _ in range(repeats)]
        for side, times in zip(sides, zip(*turns, strict=True), strict=True):
            row |= {f"{side}_s": median(times), f"{side}_range_s": [min(times), max(times)]}
        ratios = [theirs / ours for ours, theirs in turns]
        return row | {"speedup": row["baseline_s"] / row["ours_s"], "speedup_range": [min(ratios), max(ratios)]}


def seconds(work: Work) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def _flops(work: Work) -> int:
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        work()
    return counter.get_total_flops()


def _peak_bytes(work: Work) -> int | None:
    """The most that `work` adds to what is in use: on the GPU if there is one, else in the process, on Linux."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak: see proc(5).
    except (OSError, AttributeError, TypeError):
        work()
        return None
    before = _resident_peak()
    work()
    return _resident_peak() - before


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
