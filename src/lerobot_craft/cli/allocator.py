"""Tuning glibc's allocator. Only the command line does it: a program that calls `train()` keeps its own settings."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD = -1  # From malloc.h.
_M_MMAP_THRESHOLD = -3
_MIB = 2**20


def reuse_freed_memory() -> None:
    """Stop glibc handing each step's tensors back to the kernel, which then has to clear them for the next step."""
    if platform.libc_ver()[0] != "glibc":
        return
    _set_threshold(_M_TRIM_THRESHOLD, "MALLOC_TRIM_THRESHOLD_", 1024 * _MIB)
    _set_threshold(_M_MMAP_THRESHOLD, "MALLOC_MMAP_THRESHOLD_", 32 * _MIB)


def _set_threshold(parameter: int, variable: str, size_bytes: int) -> None:
    """For this process, and through the environment for its workers. A value that the user has set is kept."""
    if variable not in os.environ:
        ctypes.CDLL(None).mallopt(parameter, size_bytes)
        os.environ[variable] = str(size_bytes)
