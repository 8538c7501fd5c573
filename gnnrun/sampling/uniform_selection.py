"""Uniform sampling of edges. Imported on first use, because Numba is slow to load.

Each draw is a pure function of a seed and the draw's index. So the same arithmetic runs on tensors
and in the parallel CPU kernel, and gives the same edges on any device and any number of threads.
"""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from gnnrun.graph.indexing import expand_ranges
from gnnrun.ops.cpu.launch import compile_kernel, set_thread_count
from gnnrun.storage.graph_store import EdgeRanges

WORK_PER_DRAW = 16  # in the multiply-adds by which a kernel's threads are chosen


def select_uniform(ranges: EdgeRanges, fanout: int, seed: int) -> tuple[Tensor, Tensor]:
    """Select up to ``fanout`` distinct edges of each range, each with equal probability.

    Returns each selected edge's range index and position. ``seed`` must be below 2**62.
    """
    size = ranges.stop - ranges.start
    quota = size.clamp_max(fanout)
    if not size.is_cpu:
        index, draw = expand_ranges(torch.zeros_like(quota), quota)
        offset = _compute_offset(seed + index * (fanout + 1), draw, size[index], quota[index])
        return index, ranges.start[index] + offset
    out = torch.empty(2, int(quota.sum()), dtype=torch.long)
    set_thread_count(WORK_PER_DRAW * out.shape[1])
    arrays = (tensor.numpy() for tensor in (ranges.start, size, quota.cumsum(0) - quota, out))
    _select_edges(*arrays, fanout, seed)
    return out[0], out[1]


@register_jitable
def _draw_below(key: Any, limit: Any) -> Any:
    """Hash ``key`` to an integer in [0, limit), with MurmurHash3's finaliser."""
    key = (key ^ key >> 33 & 0x7FFFFFFF) * -0x00AE502812AA7333
    key = (key ^ key >> 33 & 0x7FFFFFFF) * -0x3B314601E57A13AD
    return (key >> 33 & 0x7FFFFFFF) * limit >> 31


@register_jitable
def _compute_offset(key: Any, draw: Any, size: Any, quota: Any) -> Any:
    """Rotate a range at random, cut it into ``quota`` strata, and draw from stratum ``draw``."""
    low, high = draw * size // quota, (draw + 1) * size // quota
    offset = _draw_below(key, size) + low + _draw_below(key + 1 + draw, high - low)
    return offset - size * (offset >= size)


@compile_kernel
def _select_edges(
    start: np.ndarray, size: np.ndarray, first: np.ndarray, out: np.ndarray, fanout: int, seed: int
) -> None:
    for row in numba.prange(len(size)):
        index, quota = np.int64(row), min(size[row], fanout)
        for draw in range(quota):
            offset = _compute_offset(seed + index * (fanout + 1), draw, size[index], quota)
            out[0, first[index] + draw], out[1, first[index] + draw] = index, start[index] + offset
