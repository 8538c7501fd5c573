"""Skip, norm, activation, dropout and residual in one pass over the rows, forward and backward.

A kernel receives an empty array for each optional input that is absent.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from gnnrun.ops.cpu.dropout import draw_dropout_scale
from gnnrun.ops.cpu.launch import (
    allocate_tensor,
    compile_kernel,
    draw_seed,
    inline,
    set_thread_count,
    to_array,
)
from gnnrun.ops.cpu.memory import get_pointer, load_masked, mask_lanes, shift_pointer, store_masked
from gnnrun.ops.cpu.simd import (
    Pointer,
    broadcast_scalar,
    compute_exp,
    multiply_add,
    reduce_sum,
    select_if_positive,
    take_maximum,
)
from gnnrun.ops.cpu.target import LANES

NONE, RELU, ELU = range(3)
ACTIVATIONS = {"none": NONE, "relu": RELU, "elu": ELU}
RUN = 256  # rows summed at a time into the norm's gradients; short sums stay accurate

_EMPTY_MATRIX, _EMPTY_VECTOR = np.empty((0, 0), dtype=np.float32), np.empty(0, dtype=np.float32)


def apply_activation(
    x: Tensor,
    activation: str,
    skip: Tensor | None,
    norm: nn.LayerNorm | None,
    dropout: float,
    residual: Tensor | None,
) -> Tensor:
    gain, shift, eps = (None, None, 0.0) if norm is None else (norm.weight, norm.bias, norm.eps)
    settings = ACTIVATIONS[activation], float(dropout), draw_seed() if dropout else 0
    return _Activate.apply(x, skip, gain, shift, residual, eps, settings, torch.is_grad_enabled())


def _to_matrix(matrix: Tensor | None) -> np.ndarray:
    return _EMPTY_MATRIX if matrix is None else to_array(matrix)


def _to_vector(vector: Tensor | None) -> np.ndarray:
    return _EMPTY_VECTOR if vector is None else to_array(vector)


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        skip: Tensor | None,
        gain: Tensor | None,
        shift: Tensor | None,
        residual: Tensor | None,
        eps: float,
        settings: tuple[int, float, int],
        training: bool,
    ) -> Tensor:
        out, activation = allocate_tensor(*x.shape), settings[0]
        moments = None if gain is None else x.new_empty(len(x), 2)
        summed = None  # x + skip, which is stored only if the backward pass needs it
        if not training or (gain is None and activation == NONE):
            saved = None
        elif gain is None and activation == RELU and residual is None:
            saved = out  # it has the sum's sign where that matters, and the next layer keeps it too
        elif skip is None:
            saved = x
        else:
            saved = summed = allocate_tensor(*x.shape)
        set_thread_count(x.numel())
        _run_forward(
            to_array(x),
            _to_matrix(skip),
            _to_vector(gain),
            _to_vector(shift),
            _to_matrix(residual),
            eps,
            *settings,
            _to_matrix(summed),
            _to_matrix(moments),
            to_array(out),
        )
        ctx.settings = settings
        ctx.save_for_backward(saved, moments, gain, shift)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        summed, moments, gain, shift = ctx.saved_tensors
        grad_x = allocate_tensor(*grad.shape)
        grad_norm = grad.new_zeros(-(-len(grad) // RUN), 0 if gain is None else 2, grad.shape[1])
        set_thread_count(grad.numel())
        _run_backward(
            to_array(grad),
            _to_matrix(summed),
            _to_matrix(moments),
            _to_vector(gain),
            _to_vector(shift),
            *ctx.settings,
            to_array(grad_x),
            to_array(grad_norm),
        )
        grad_gain, grad_shift = (None, None) if gain is None else grad_norm.sum(0)
        _, needs_skip_grad, _, _, needs_residual_grad, *_ = ctx.needs_input_grad
        grad_skip, grad_residual = (
            grad_x if needs_skip_grad else None,
            grad if needs_residual_grad else None,
        )
        return grad_x, grad_skip, grad_gain, grad_shift, grad_residual, None, None, None


@inline
def _compute_moments(row: Pointer, width: int, eps: float) -> tuple[Any, Any]:
    """Return a row's mean, and the reciprocal of its standard deviation."""
    summed = squares = broadcast_scalar(0.0, LANES)
    for d in range(0, width, LANES):
        summed = summed + load_masked(row, d, width - d)
    mean = reduce_sum(summed) / np.float32(width)
    for d in range(0, width, LANES):
        centred = mask_lanes(
            load_masked(row, d, width - d) - broadcast_scalar(mean, LANES), width - d
        )
        squares = multiply_add(centred, centred, squares)
    return mean, np.float32(1) / np.sqrt(reduce_sum(squares) / np.float32(width) + np.float32(eps))


@compile_kernel
def _run_forward(
    x: np.ndarray,
    skip: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    residual: np.ndarray,
    eps: float,
    activation: int,
    dropout: float,
    seed: int,
    summed: np.ndarray,
    moments: np.ndarray,
    out: np.ndarray,
) -> None:
    width = x.shape[1]
    for run in prange(-(-len(x) // RUN)):
        first, zero, one = (
            int(np.int64(run)) * RUN,
            broadcast_scalar(0.0, LANES),
            broadcast_scalar(1.0, LANES),
        )
        for node in range(first, min(len(x), first + RUN)):
            at = node * width
            row = shift_pointer(get_pointer(x), at)
            if len(skip):
                row = shift_pointer(get_pointer(summed) if len(summed) else get_pointer(out), at)
                for d in range(0, width, LANES):
                    left = load_masked(get_pointer(x), at + d, width - d)
                    right = load_masked(get_pointer(skip), at + d, width - d)
                    store_masked(row, d, width - d, left + right)
            mean = scale = np.float32(0)
            if len(gain):
                mean, scale = _compute_moments(row, width, eps)
                moments[node, 0], moments[node, 1] = mean, scale
            for d in range(0, width, LANES):
                n = width - d
                value = load_masked(row, d, n)
                if len(gain):
                    value = (value - broadcast_scalar(mean, LANES)) * broadcast_scalar(scale, LANES)
                    gains = load_masked(get_pointer(gain), d, n)
                    value = multiply_add(value, gains, load_masked(get_pointer(shift), d, n))
                if activation == RELU:
                    value = take_maximum(zero, value)
                elif activation == ELU:
                    value = select_if_positive(
                        value, value, compute_exp(select_if_positive(value, zero, value)) - one
                    )
                if dropout:
                    value = value * draw_dropout_scale(dropout, seed, at + d)
                if len(residual):
                    value = value + load_masked(get_pointer(residual), at + d, n)
                store_masked(get_pointer(out), at + d, n, value)


@compile_kernel
def _run_backward(
    grad: np.ndarray,
    summed: np.ndarray,
    moments: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    activation: int,
    dropout: float,
    seed: int,
    grad_x: np.ndarray,
    grad_norm: np.ndarray,
) -> None:
    """``grad_norm`` is [runs, 2, D], for the gain and the shift, and starts as zeros."""
    width = grad.shape[1]
    for run in prange(len(grad_norm)):
        first, zero = int(np.int64(run)) * RUN, broadcast_scalar(0.0, LANES)
        sums = get_pointer(grad_norm[run])
        for node in range(first, min(len(grad), first + RUN)):
            at = node * width
            mean = scale = mean_grad = mean_grad_product = zero
            if len(gain):
                mean, scale = (
                    broadcast_scalar(moments[node, 0], LANES),
                    broadcast_scalar(moments[node, 1], LANES),
                )
            for d in range(0, width, LANES):
                n = width - d
                g = load_masked(get_pointer(grad), at + d, n)
                if dropout:
                    g = g * draw_dropout_scale(dropout, seed, at + d)
                value = normalized = gains = zero
                if len(summed):
                    value = load_masked(get_pointer(summed), at + d, n)
                if len(gain):
                    normalized, gains = (value - mean) * scale, load_masked(get_pointer(gain), d, n)
                    value = multiply_add(normalized, gains, load_masked(get_pointer(shift), d, n))
                if activation == RELU:
                    g = select_if_positive(value, g, zero)
                elif activation == ELU:
                    g = g * compute_exp(select_if_positive(value, zero, value))
                if len(gain):
                    store_masked(sums, d, n, multiply_add(g, normalized, load_masked(sums, d, n)))
                    store_masked(sums, width + d, n, g + load_masked(sums, width + d, n))
                    g = g * gains
                    mean_grad, mean_grad_product = (
                        mean_grad + g,
                        multiply_add(g, normalized, mean_grad_product),
                    )
                store_masked(get_pointer(grad_x), at + d, n, g)
            if len(gain):  # the norm is invariant to a row's shift and scale
                mean_grad = broadcast_scalar(reduce_sum(mean_grad) / np.float32(width), LANES)
                mean_grad_product = broadcast_scalar(
                    reduce_sum(mean_grad_product) / np.float32(width), LANES
                )
                for d in range(0, width, LANES):
                    n = width - d
                    normalized = (load_masked(get_pointer(summed), at + d, n) - mean) * scale
                    g = load_masked(get_pointer(grad_x), at + d, n) - multiply_add(
                        normalized, mean_grad_product, mean_grad
                    )
                    store_masked(get_pointer(grad_x), at + d, n, g * scale)
