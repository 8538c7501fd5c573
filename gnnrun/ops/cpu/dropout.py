"""Dropout whose mask is regenerated from its seed in the backward pass, and not stored."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gnnrun.ops.cpu.launch import (
    allocate_tensor,
    compile_kernel,
    draw_seed,
    inline,
    set_thread_count,
    to_array,
)
from gnnrun.ops.cpu.memory import get_pointer, load_masked, store_masked
from gnnrun.ops.cpu.simd import DRAWS, Vector, broadcast_scalar, draw_uniform, select_if_positive
from gnnrun.ops.cpu.target import LANES


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    return _Dropout.apply(x, float(rate), draw_seed())


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, seed: int) -> Tensor:
        ctx.draw = rate, seed
        out = allocate_tensor(*x.shape)
        set_thread_count(x.numel())
        _drop_values(to_array(x).reshape(-1), rate, seed, to_array(out).reshape(-1))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Dropout.apply(grad, *ctx.draw), None, None


@inline
def draw_dropout_scale(rate: float, seed: int, position: int) -> Vector:
    """Return a vector for the elements from ``position``: 0 if dropped, else 1 / (1 - rate)."""
    first = position % DRAWS
    above_rate = draw_uniform(seed, position - first, first, LANES) - broadcast_scalar(rate, LANES)
    return select_if_positive(
        above_rate, broadcast_scalar(1 / (1 - rate), LANES), broadcast_scalar(0.0, LANES)
    )


@compile_kernel
def _drop_values(x: np.ndarray, rate: float, seed: int, out: np.ndarray) -> None:
    for index in prange((len(x) + LANES - 1) // LANES):
        at = np.int64(index) * LANES
        values = load_masked(get_pointer(x), at, len(x) - at)
        store_masked(get_pointer(out), at, len(x) - at, values * draw_dropout_scale(rate, seed, at))
