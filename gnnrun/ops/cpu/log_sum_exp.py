"""An in-place softmax of each row."""

import numpy as np
from numba import prange
from torch import Tensor

from gnnrun.ops.cpu.launch import compile_kernel, set_thread_count, to_array
from gnnrun.ops.cpu.memory import get_pointer, load_masked, load_vector, store_masked
from gnnrun.ops.cpu.simd import broadcast_scalar, compute_exp, reduce_max, reduce_sum, take_maximum
from gnnrun.ops.cpu.target import LANES


def apply_softmax_inplace(scores: Tensor, floor: float) -> Tensor:
    """Return each row's logsumexp. A row with no score above ``floor`` becomes zeros."""
    log_sums = scores.new_empty(len(scores))
    set_thread_count(scores.numel())
    _compute_softmax(to_array(scores), floor, to_array(log_sums))
    return log_sums


@compile_kernel
def _compute_softmax(scores: np.ndarray, floor: float, log_sums: np.ndarray) -> None:
    width = scores.shape[1]
    vector_end = width // LANES * LANES
    for index in prange(len(scores)):
        row, running_max = get_pointer(scores[index]), broadcast_scalar(floor, LANES)
        for k in range(0, vector_end, LANES):
            running_max = take_maximum(running_max, load_vector(row, k, LANES))
        max_score = reduce_max(running_max)
        for k in range(vector_end, width):
            max_score = max(max_score, row[k])
        summed = broadcast_scalar(0.0, LANES)
        for k in range(0, width, LANES):
            store_masked(
                row,
                k,
                width - k,
                compute_exp(load_masked(row, k, width - k) - broadcast_scalar(max_score, LANES)),
            )
            summed = summed + load_masked(row, k, width - k)
        denominator = reduce_sum(summed)
        log_sums[index] = max_score + np.log(denominator)
        scale = broadcast_scalar(1 / denominator if max_score > floor else 0.0, LANES)
        for k in range(0, width, LANES):
            store_masked(row, k, width - k, load_masked(row, k, width - k) * scale)
