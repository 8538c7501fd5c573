"""Compiles kernels, caches them on disk, and runs them on torch's threads."""

import hashlib
import math
import threading
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.ops.compile_progress import CompileProgress
from gnnrun.ops.cpu import target
from gnnrun.system.buffer_pool import allocate_buffer
from gnnrun.system.machine import MMAP_THRESHOLD

MIN_WORK = 50_000  # multiply-adds that a thread must have to be worth waking

# Numba types a compiled function's arguments by its own rules, when it is called.
inline: Callable[..., Any] = numba.njit(forceinline=True, error_model="numpy")

_workqueue_lock = threading.Lock()


def compute_cache_key(source_directory: Path) -> str:
    """Return a digest of the instruction set, and of every file in ``source_directory``."""
    digest = hashlib.sha256(f"{target.CPU_NAME} {target.FEATURES} {target.LANES}".encode())
    for path in sorted(source_directory.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


_KEY = compute_cache_key(Path(__file__).parent)
event.register("numba:compile", CompileProgress(_KEY))


def _add_cache_key(function: Callable[..., Any], *constants: int) -> Callable[..., Any]:
    """Put the key in the function's name, since Numba's cache ignores changes in other files."""
    function.__qualname__ = "_".join([function.__name__, *map(str, constants), _KEY])
    return function


def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function whose ``prange`` loops use the threads of `set_thread_count`."""
    compiler = numba.njit(parallel=True, cache=True, nogil=True, error_model="numpy")
    compiled = compiler(_add_cache_key(function))

    @wraps(function)
    def run(*arguments: Any) -> None:
        if numba.threading_layer() == "workqueue":  # it aborts if two threads are inside
            with _workqueue_lock:
                compiled(*arguments)
        else:
            compiled(*arguments)

    return run


def compile_routine(function: Callable[..., None], *constants: int) -> Any:
    """Compile an inner loop for the ``constants`` in its closure, for use with `call_routine`.

    A routine compiles in a fraction of a kernel's time, so each shape can have one. Its
    parameters are annotated with their Numba types.
    """
    *parameters, _ = function.__annotations__.values()
    signature = numba.void(*parameters)
    compiler = numba.cfunc(signature, cache=True, error_model="numpy")
    return compiler(_add_cache_key(function, *constants))


def set_thread_count(work: int) -> int:
    """Set and return Numba's thread count for ``work`` multiply-adds, at most torch's count."""
    count = max(1, min(_start_threads(), torch.get_num_threads(), work // MIN_WORK))
    numba.set_num_threads(count)
    return count


@cache
def _start_threads() -> int:
    """Start Numba's thread pool, and return its size."""
    count = torch.get_num_threads()
    available = numba.get_num_threads()
    torch.set_num_threads(count)  # Numba's start resets the OpenMP runtime that both share
    return available


def to_array(tensor: Tensor) -> np.ndarray:
    """Return a contiguous float32 view of ``tensor``. Kernels read raw memory, so others raise."""
    if tensor.dtype != torch.float32:
        raise DataError(f"The fast kernels take float32, not {tensor.dtype}; use backend=dgl.")
    return tensor.detach().contiguous().numpy()


def allocate_tensor(*shape: int) -> Tensor:
    if 4 * math.prod(shape) > MMAP_THRESHOLD:  # the allocator itself reuses only smaller ones
        return allocate_buffer(shape)
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def draw_seed() -> int:
    """Return a seed for a kernel's random numbers, from torch's generator."""
    return int(torch.randint(2**62, ()))
