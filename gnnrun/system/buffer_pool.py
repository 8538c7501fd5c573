"""Reuses the memory of very large tensors, which the allocator would return to the system.

A training step allocates the same sizes as the step before it. New pages must be zeroed first,
and on a large graph that takes as long as the sums that fill them.
"""

import math
import threading
import weakref

import torch
from torch import Tensor

from gnnrun.system.machine import release_free_memory

_free_buffers: list[Tensor] = []  # those that no tensor refers to
_lock = threading.Lock()


def allocate_buffer(shape: tuple[int, ...]) -> Tensor:
    """Return an uninitialized float32 tensor of ``shape``, whose memory is pooled once freed."""
    release_free_memory()  # the allocator's freed blocks are too small for it
    buffer = _take_buffer(math.prod(shape))
    array = buffer.numpy().reshape(shape)  # it lives as long as any tensor that shares its memory
    weakref.finalize(array, _free_buffers.append, buffer).atexit = False
    return torch.from_numpy(array)


def _take_buffer(size: int) -> Tensor:
    with _lock:
        for index, buffer in enumerate(_free_buffers):
            if len(buffer) == size:
                return _free_buffers.pop(index)
        # Release as much as is allocated, so that the pool never raises the peak memory.
        released_size = 0
        while _free_buffers and released_size < size:
            released_size += len(_free_buffers.pop(0))
    return torch.empty(size, dtype=torch.float32, device="cpu")


def release_buffers() -> None:
    """Free every pooled buffer."""
    with _lock:
        _free_buffers.clear()
