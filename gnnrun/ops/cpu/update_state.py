"""Two products, a LayerNorm, a ReLU and a residual, one chunk of rows at a time."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gnnrun.ops.cpu.launch import (
    compile_kernel,
    compile_routine,
    inline,
    set_thread_count,
    to_array,
)
from gnnrun.ops.cpu.memory import (
    call_routine,
    get_pointer,
    load_vector,
    shift_pointer,
    store_vector,
)
from gnnrun.ops.cpu.relation_linear import CHUNK, TILE, make_product_routine
from gnnrun.ops.cpu.simd import (
    Pointer,
    broadcast_scalar,
    multiply_add,
    reduce_sum,
    select_if_positive,
    take_maximum,
)
from gnnrun.ops.cpu.tiles import ADDRESS, COLUMN, Floats, Int, make_tiles

RUN = 16 * CHUNK  # rows summed at a time into the gradients, however many threads there are
BIAS, GAIN, SHIFT, EPS, ZEROS = range(5)  # the rows of ``vectors``

Strided = tuple[Pointer, int]  # a matrix, and the distance from one of its rows to the next


class UpdateState(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        state: Tensor,
        aggregated: Tensor,
        weight: Tensor,
        bias: Tensor,
        gain: Tensor,
        shift: Tensor,
        eps: float,
    ) -> Tensor:
        vectors = torch.stack(
            [bias, gain, shift, torch.full_like(bias, eps), torch.zeros_like(bias)]
        )
        out, normalized = state.new_empty(state.shape), state.new_empty(state.shape)
        scale = state.new_empty(len(state))
        tensors = state, aggregated, weight.T, vectors, normalized, scale, out
        _run_forward(*_plan_tiles(make_forward_routine, state), *map(to_array, tensors))
        ctx.save_for_backward(state, aggregated, weight, vectors, normalized, scale)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        state, width = ctx.saved_tensors[0], grad.shape[1]
        grad_state, grad_aggregated = grad.new_empty(grad.shape), grad.new_empty(grad.shape)
        sums = grad.new_zeros(-(-len(grad) // RUN), 2 * width + 3, width)
        scratch = grad.new_empty(len(sums), CHUNK, width)
        tensors = *ctx.saved_tensors, grad, grad_state, grad_aggregated, scratch, sums
        _run_backward(*_plan_tiles(make_backward_routine, state), *map(to_array, tensors))
        grad_weight, grad_vectors = sums.sum(0).split([2 * width, 3])
        return grad_state, grad_aggregated, grad_weight.T, *grad_vectors, None


def _plan_tiles(make_routine: Any, state: Tensor) -> tuple[np.ndarray, int]:
    """Return the tiles of a product's columns, and the routine for full rows."""
    width = state.shape[1]
    set_thread_count(state.numel() * width // 4)
    return make_tiles(make_product_routine, 1, width, TILE), make_tiles(
        make_routine, 1, width, width
    )[0, ADDRESS]


def make_forward_routine(heads: int, dim: int) -> Any:
    """Compile a routine that normalizes the products in place, and fills the other two outputs."""

    def finish_update(
        rows: Int, vectors: Floats, state: Floats, normalized: Floats, scale: Floats, out: Floats
    ) -> None:
        inverse_dim = np.float32(1 / dim)
        gain, shift = load_vector(vectors, GAIN * dim, dim), load_vector(vectors, SHIFT * dim, dim)
        for row in range(rows):  # short loops, so that the processor overlaps their rows
            summed = load_vector(normalized, row * dim, dim)
            store_vector(
                normalized,
                row * dim,
                summed - broadcast_scalar(reduce_sum(summed) * inverse_dim, dim),
            )
        for row in range(rows):
            centred = load_vector(normalized, row * dim, dim)
            scale[row] = reduce_sum(centred * centred) * inverse_dim + vectors[EPS * dim]
        for row in range(rows):
            scale[row] = np.float32(1) / np.sqrt(scale[row])
        for row in range(rows):
            scaled = load_vector(normalized, row * dim, dim) * broadcast_scalar(scale[row], dim)
            store_vector(normalized, row * dim, scaled)
            update = take_maximum(broadcast_scalar(0.0, dim), multiply_add(scaled, gain, shift))
            store_vector(out, row * dim, load_vector(state, row * dim, dim) + update)

    return compile_routine(finish_update, dim)


def make_backward_routine(heads: int, dim: int) -> Any:
    """Compile a routine that fills ``inner`` with the products' gradient, and adds the vectors'."""

    def compute_update_gradients(
        rows: Int,
        vectors: Floats,
        normalized: Floats,
        scale: Floats,
        grad: Floats,
        inner: Floats,
        grad_vectors: Floats,
    ) -> None:
        gain, shift = load_vector(vectors, GAIN * dim, dim), load_vector(vectors, SHIFT * dim, dim)
        zero, inverse_dim = broadcast_scalar(0.0, dim), np.float32(1 / dim)
        grad_bias = grad_gain = grad_shift = zero
        for row in range(rows):
            scaled, g = load_vector(normalized, row * dim, dim), load_vector(grad, row * dim, dim)
            g = select_if_positive(multiply_add(scaled, gain, shift), g, zero)
            grad_gain, grad_shift, g = multiply_add(g, scaled, grad_gain), grad_shift + g, g * gain
            # The norm is invariant to a row's shift and scale.
            mean_grad, mean_grad_product = (
                reduce_sum(g) * inverse_dim,
                reduce_sum(g * scaled) * inverse_dim,
            )
            g = g - multiply_add(
                scaled, broadcast_scalar(mean_grad_product, dim), broadcast_scalar(mean_grad, dim)
            )
            g = g * broadcast_scalar(scale[row], dim)
            grad_bias = grad_bias + g
            store_vector(inner, row * dim, g)
        store_vector(
            grad_vectors, BIAS * dim, load_vector(grad_vectors, BIAS * dim, dim) + grad_bias
        )
        store_vector(
            grad_vectors, GAIN * dim, load_vector(grad_vectors, GAIN * dim, dim) + grad_gain
        )
        store_vector(
            grad_vectors, SHIFT * dim, load_vector(grad_vectors, SHIFT * dim, dim) + grad_shift
        )

    return compile_routine(compute_update_gradients, dim)


@inline
def _multiply_strided(
    tiles: np.ndarray,
    out: Pointer,
    initial: Strided,
    a: Strided,
    a_step: int,
    b: Strided,
    shape: tuple[int, int, int],
    prefetch_from: Pointer,
) -> None:
    """Set out = initial + a b, for ``shape`` (rows, depth, columns). See `make_product_routine`."""
    rows, depth, width = shape
    for tile in range(len(tiles)):
        column = tiles[tile, COLUMN]
        call_routine(
            tiles[tile, ADDRESS],
            shift_pointer(out, column),
            width,
            shift_pointer(initial[0], column),
            initial[1],
            a[0],
            a[1],
            a_step,
            shift_pointer(b[0], column),
            b[1],
            rows,
            depth,
            prefetch_from,
        )


@compile_kernel
def _run_forward(
    tiles: np.ndarray,
    forward_routine: int,
    state: np.ndarray,
    aggregated: np.ndarray,
    weight: np.ndarray,  # [2 D, D]
    vectors: np.ndarray,
    normalized: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    width = state.shape[1]
    for chunk in prange(-(-len(state) // CHUNK)):
        first = np.int64(chunk) * CHUNK
        rows, at = min(CHUNK, len(state) - first), first * width
        state_ptr, aggregated_ptr = (
            shift_pointer(get_pointer(state), at),
            shift_pointer(get_pointer(aggregated), at),
        )
        summed, shape = shift_pointer(get_pointer(normalized), at), (rows, width, width)
        bias, state_weight = (get_pointer(vectors[BIAS]), 0), (get_pointer(weight), width)
        aggregated_weight, next_chunk = (
            (get_pointer(weight[width]), width),
            shift_pointer(state_ptr, CHUNK * width),
        )
        _multiply_strided(
            tiles, summed, bias, (state_ptr, width), 1, state_weight, shape, aggregated_ptr
        )
        _multiply_strided(
            tiles,
            summed,
            (summed, width),
            (aggregated_ptr, width),
            1,
            aggregated_weight,
            shape,
            next_chunk,
        )
        scales, out_ptr = (
            shift_pointer(get_pointer(scale), first),
            shift_pointer(get_pointer(out), at),
        )
        call_routine(
            forward_routine, rows, get_pointer(vectors), state_ptr, summed, scales, out_ptr
        )


@compile_kernel
def _run_backward(
    tiles: np.ndarray,
    backward_routine: int,
    state: np.ndarray,
    aggregated: np.ndarray,
    weight: np.ndarray,  # [D, 2 D]
    vectors: np.ndarray,
    normalized: np.ndarray,
    scale: np.ndarray,
    grad: np.ndarray,
    grad_state: np.ndarray,
    grad_aggregated: np.ndarray,
    scratch: np.ndarray,  # [runs, CHUNK, D]
    sums: np.ndarray,  # [runs, 2 D + 3, D] for the weight, the bias, the gain and the shift
) -> None:
    width = state.shape[1]
    for run in prange(len(sums)):
        start, zeros = int(np.int64(run)) * RUN, get_pointer(vectors[ZEROS])
        inner = get_pointer(scratch[run]), width
        state_weight, aggregated_weight = (
            get_pointer(weight),
            shift_pointer(get_pointer(weight), width),
        )
        upper, lower = get_pointer(sums[run]), get_pointer(sums[run, width])
        for first in range(start, min(len(state), start + RUN), CHUNK):
            rows, at = min(CHUNK, len(state) - first), first * width
            state_ptr, aggregated_ptr = (
                shift_pointer(get_pointer(state), at),
                shift_pointer(get_pointer(aggregated), at),
            )
            scaled, grad_ptr = (
                shift_pointer(get_pointer(normalized), at),
                shift_pointer(get_pointer(grad), at),
            )
            scales, grad_vectors = (
                shift_pointer(get_pointer(scale), first),
                get_pointer(sums[run, 2 * width]),
            )
            call_routine(
                backward_routine,
                rows,
                get_pointer(vectors),
                scaled,
                scales,
                grad_ptr,
                inner[0],
                grad_vectors,
            )

            grad_state_ptr, grad_aggregated_ptr = (
                shift_pointer(get_pointer(grad_state), at),
                shift_pointer(get_pointer(grad_aggregated), at),
            )
            shape = rows, width, width
            _multiply_strided(
                tiles,
                grad_state_ptr,
                (grad_ptr, width),
                inner,
                1,
                (state_weight, 2 * width),
                shape,
                state_ptr,
            )
            _multiply_strided(
                tiles,
                grad_aggregated_ptr,
                (zeros, 0),
                inner,
                1,
                (aggregated_weight, 2 * width),
                shape,
                aggregated_ptr,
            )

            shape, ahead = (width, rows, width), CHUNK * width  # the inputs are read transposed
            _multiply_strided(
                tiles,
                upper,
                (upper, width),
                (state_ptr, 1),
                width,
                inner,
                shape,
                shift_pointer(scaled, ahead),
            )
            _multiply_strided(
                tiles,
                lower,
                (lower, width),
                (aggregated_ptr, 1),
                width,
                inner,
                shape,
                shift_pointer(grad_ptr, ahead),
            )
