"""Many small matrix products in one call: one for each relation's consecutive rows.

A library call for each relation costs more than its arithmetic when there are hundreds of them.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gnnrun.ops.cpu.launch import (
    allocate_tensor,
    compile_kernel,
    compile_routine,
    set_thread_count,
    to_array,
)
from gnnrun.ops.cpu.memory import (
    call_routine,
    disable_unrolling,
    get_pointer,
    load_vector,
    prefetch_floats,
    shift_pointer,
    store_vector,
)
from gnnrun.ops.cpu.simd import broadcast_scalar, multiply_add
from gnnrun.ops.cpu.target import LANES, REGISTERS
from gnnrun.ops.cpu.tiles import ADDRESS, COLUMN, Floats, Int, make_tiles

TILE = LANES * REGISTERS // 8  # six rows of sums and one of operands then fill the registers
CHUNK = 96  # segments processed at a time, so that their rows stay in the cache


def apply_relation_linear(offsets: np.ndarray, x: Tensor, weight: Tensor) -> Tensor:
    return _RelationLinear.apply(offsets, x, weight)


class _RelationLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, offsets: np.ndarray, x: Tensor, weight: Tensor) -> Tensor:
        ctx.offsets = offsets
        ctx.save_for_backward(x, weight)
        return multiply_segments(offsets, x, weight, None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        grad_x = (
            multiply_segments(ctx.offsets, grad, weight.mT, None)
            if ctx.needs_input_grad[1]
            else None
        )
        return None, grad_x, compute_weight_gradient(ctx.offsets, x, grad, weight.shape[1:])


def multiply_segments(
    offsets: np.ndarray, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """Multiply each relation's rows of ``x`` by its ``weight`` [R, B, in, out], and add ``bias``.

    ``bias`` is one row for all, or has a row for each.
    """
    _, blocks, _, n_out = weight.shape
    out = allocate_tensor(len(x), blocks * n_out)
    initial = np.zeros(blocks * n_out, np.float32) if bias is None else to_array(bias)
    _run_forward(
        *_plan_tiles(x, n_out),
        offsets,
        to_array(x),
        to_array(weight),
        np.atleast_2d(initial),
        to_array(out),
    )
    return out


def add_product(out: Tensor, x: Tensor, weight: Tensor) -> None:
    """Add ``x`` times ``weight`` [in, out] to a contiguous ``out``, without a temporary."""
    offsets, matrix = np.array([0, len(x)]), to_array(weight[None, None])
    _run_forward(
        *_plan_tiles(x, out.shape[1]), offsets, to_array(x), matrix, to_array(out), to_array(out)
    )


def compute_weight_gradient(
    offsets: np.ndarray, x: Tensor, grad: Tensor, shape: torch.Size
) -> Tensor:
    """Return xᵀ grad for each relation's rows, as the blocks of ``shape`` [B, in, out]."""
    out = x.new_empty(len(offsets) - 1, *shape)
    zeros = np.zeros(shape[2], np.float32)
    _accumulate_weight_gradient(
        *_plan_tiles(x, shape[2]), offsets, to_array(x), to_array(grad), zeros, to_array(out)
    )
    return out


def _plan_tiles(x: Tensor, n_out: int) -> tuple[int, np.ndarray]:
    """Return the thread count, and the tiles of a product's columns."""
    return set_thread_count(x.numel() * n_out // 8), make_tiles(
        make_product_routine, 1, n_out, TILE
    )


def make_product_routine(heads: int, dim: int) -> Any:
    """Compile a routine that sets ``dim`` columns of out[i] to initial[i] + Σ_k a[i, k] b[k].

    It takes strides, and prefetches as many floats from ``prefetch_from`` as it reads from ``a``.
    """

    def multiply_tile(
        out: Floats,
        out_row: Int,
        initial: Floats,
        initial_row: Int,
        a: Floats,
        a_row: Int,
        a_step: Int,
        b: Floats,
        b_row: Int,
        rows: Int,
        depth: Int,
        prefetch_from: Floats,
    ) -> None:
        for i in range(0, rows, 6):
            # Rows past the end repeat the last one, and so store what it stores.
            i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            i4, i5 = min(i + 4, rows - 1), min(i + 5, rows - 1)
            s0 = s1 = s2 = s3 = s4 = s5 = broadcast_scalar(0.0, dim)
            for k in range(depth):
                disable_unrolling()
                prefetch_floats(prefetch_from, i * depth + 6 * k, 1)
                column, row = shift_pointer(a, k * a_step), load_vector(b, k * b_row, dim)
                s0 = multiply_add(broadcast_scalar(column[i * a_row], dim), row, s0)
                s1 = multiply_add(broadcast_scalar(column[i1 * a_row], dim), row, s1)
                s2 = multiply_add(broadcast_scalar(column[i2 * a_row], dim), row, s2)
                s3 = multiply_add(broadcast_scalar(column[i3 * a_row], dim), row, s3)
                s4 = multiply_add(broadcast_scalar(column[i4 * a_row], dim), row, s4)
                s5 = multiply_add(broadcast_scalar(column[i5 * a_row], dim), row, s5)
            s0 = s0 + load_vector(initial, i * initial_row, dim)
            s1 = s1 + load_vector(initial, i1 * initial_row, dim)
            s2 = s2 + load_vector(initial, i2 * initial_row, dim)
            s3 = s3 + load_vector(initial, i3 * initial_row, dim)
            s4 = s4 + load_vector(initial, i4 * initial_row, dim)
            s5 = s5 + load_vector(initial, i5 * initial_row, dim)
            store_vector(out, i * out_row, s0)
            store_vector(out, i1 * out_row, s1)
            store_vector(out, i2 * out_row, s2)
            store_vector(out, i3 * out_row, s3)
            store_vector(out, i4 * out_row, s4)
            store_vector(out, i5 * out_row, s5)

    return compile_routine(multiply_tile, dim)


@compile_kernel
def _run_forward(
    shards: int,
    tiles: np.ndarray,
    offsets: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    initial: np.ndarray,
    out: np.ndarray,
) -> None:
    """``initial`` is added to the products. It has one row for all, or one for each."""
    relations, blocks, n_in, n_out = weight.shape
    x_row, out_row = blocks * n_in, blocks * n_out
    initial_row = out_row if len(initial) > 1 else 0
    for shard in prange(shards):
        low, high = len(x) * np.int64(shard) // shards, len(x) * (np.int64(shard) + 1) // shards
        for r in range(relations):
            stop = min(high, offsets[r + 1])
            for segment in range(max(low, offsets[r]), stop, CHUNK):
                for b in range(blocks):
                    prefetch_from = shift_pointer(
                        get_pointer(x), (segment + CHUNK) * x_row + b * CHUNK * n_in
                    )
                    rows = shift_pointer(get_pointer(x), segment * x_row + b * n_in)
                    matrix = shift_pointer(get_pointer(weight), (r * blocks + b) * n_in * n_out)
                    result = shift_pointer(get_pointer(out), segment * out_row + b * n_out)
                    start = shift_pointer(get_pointer(initial), segment * initial_row + b * n_out)
                    for tile in range(len(tiles)):
                        column = tiles[tile, COLUMN]
                        call_routine(
                            tiles[tile, ADDRESS], shift_pointer(result, column), out_row,
                            shift_pointer(start, column), initial_row,
                            rows, x_row, 1, shift_pointer(matrix, column), n_out,
                            min(CHUNK, stop - segment), n_in, prefetch_from,
                        )  # fmt: skip


@compile_kernel
def _accumulate_weight_gradient(
    shards: int,
    tiles: np.ndarray,
    offsets: np.ndarray,
    x: np.ndarray,
    grad: np.ndarray,
    zeros: np.ndarray,
    out: np.ndarray,
) -> None:
    """Split the segments evenly among threads. Two that share a relation split its rows."""
    relations, blocks, n_in, n_out = out.shape
    x_row, grad_row = blocks * n_in, blocks * n_out
    for shard in prange(shards):
        low, high = len(x) * np.int64(shard) // shards, len(x) * (np.int64(shard) + 1) // shards
        for r in range(relations):
            start, size = offsets[r], offsets[r + 1] - offsets[r]
            if size == 0:
                if r % shards == shard:
                    for k in range(r * x_row * n_out, (r + 1) * x_row * n_out):
                        store_vector(get_pointer(out), k, broadcast_scalar(0.0, 1))
                continue
            first = n_in * min(max(low - start, 0), size) // size
            rows = n_in * min(max(high - start, 0), size) // size - first
            if rows == 0:
                continue
            for segment in range(start, start + size, CHUNK):
                for b in range(blocks):
                    prefetch_from = shift_pointer(
                        get_pointer(x), (segment + CHUNK) * x_row + b * CHUNK * n_in
                    )
                    inputs = shift_pointer(get_pointer(x), segment * x_row + b * n_in + first)
                    grads = shift_pointer(get_pointer(grad), segment * grad_row + b * n_out)
                    result = shift_pointer(
                        get_pointer(out), ((r * blocks + b) * n_in + first) * n_out
                    )
                    initial, initial_row = (
                        (result, n_out) if segment > start else (get_pointer(zeros), 0)
                    )
                    for tile in range(len(tiles)):
                        column = tiles[tile, COLUMN]
                        call_routine(
                            tiles[tile, ADDRESS], shift_pointer(result, column), n_out,
                            shift_pointer(initial, column), initial_row,
                            inputs, 1, x_row, shift_pointer(grads, column), grad_row,
                            rows, min(CHUNK, start + size - segment), prefetch_from,
                        )  # fmt: skip
