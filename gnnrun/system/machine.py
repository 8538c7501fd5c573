"""The machine's cores and memory, and the allocator. It imports nothing slow."""

import ctypes
import os
import platform
import resource
import sys
from functools import cache
from pathlib import Path

MMAP_THRESHOLD = 2**25  # bytes; glibc reuses no larger block, and asks the system for each


def get_peak_memory_gb() -> float:
    """Return this process's peak resident memory."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def is_distributed_launch() -> bool:
    """Return whether this is one of several ranks that ``torchrun`` started."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def get_host_memory() -> int:
    """Return the machine's memory in bytes, or its container's limit if that is lower."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    return total if text == "max" else min(total, int(text))


def tune_allocator() -> None:
    """Avoid page faults for each step's tensors, which can cost more than the arithmetic.

    Freed blocks of up to 32 MB are kept for reuse. Larger ones go back to the system, since keeping
    them fragments the heap, and come in huge pages. It affects the whole process, so only
    commands call it, before torch is imported.
    """
    if libc := _load_glibc():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        m_trim_threshold, m_mmap_threshold = -1, -3
        libc.mallopt(m_mmap_threshold, MMAP_THRESHOLD)
        libc.mallopt(m_trim_threshold, 2**30)


def release_free_memory() -> None:
    """Return to the operating system the pages of the freed blocks that glibc keeps."""
    if libc := _load_glibc():
        libc.malloc_trim(0)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
