"""Each head's two attention scores, in one pass over the values, forward and backward."""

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
    get_pointer,
    load_vector,
    shift_pointer,
    store_vector,
)
from gnnrun.ops.cpu.simd import compute_head_dots, multiply_add, repeat_interleave
from gnnrun.ops.cpu.target import LANES
from gnnrun.ops.cpu.tiles import ADDRESS, COLUMN, HEAD, Floats, Int, make_tiles

TILE = 4 * LANES
RUN = 512  # nodes summed at a time into the gradient of a; short sums stay accurate


def compute_values_and_scores(z: Tensor, a: Tensor, num_dst: int) -> tuple[Tensor, Tensor, Tensor]:
    z, src_score, dst_score = _Scores.apply(z, a)
    return z, src_score, dst_score if num_dst == len(z) else dst_score[:num_dst]


class _Scores(torch.autograd.Function):
    """Passes z through, so that its gradient is computed in one pass."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores = z.new_zeros(z.shape[:2]), z.new_zeros(z.shape[:2])
        tiles = make_tiles(make_forward_routine, *z.shape[1:], TILE)
        set_thread_count(z.numel())
        _run_forward(tiles, *map(to_array, (z, a, *scores)))
        ctx.save_for_backward(z, a)
        return z, *scores

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        z, a = ctx.saved_tensors
        grad_z = allocate_tensor(
            *z.shape
        )  # a new one: autograd may have given grads[0] to others too
        grad_a = z.new_zeros(-(-len(z) // RUN), *a.shape)
        tiles = make_tiles(make_backward_routine, *z.shape[1:], TILE)
        set_thread_count(z.numel())
        _run_backward(tiles, *map(to_array, (z, a, *grads, grad_z, grad_a)))
        return grad_z, grad_a.sum(0)


def make_forward_routine(heads: int, dim: int) -> Any:
    """Compile a routine that adds a tile of a[0] · z to ``src``, and of a[1] · z to ``dst``."""
    size = heads * dim

    def score_tile(z: Floats, a: Floats, width: Int, src: Floats, dst: Floats) -> None:
        value = load_vector(z, 0, size)
        store_vector(
            src,
            0,
            load_vector(src, 0, heads) + compute_head_dots(value, load_vector(a, 0, size), heads),
        )
        store_vector(
            dst,
            0,
            load_vector(dst, 0, heads)
            + compute_head_dots(value, load_vector(a, width, size), heads),
        )

    return compile_routine(score_tile, heads, dim)


def make_backward_routine(heads: int, dim: int) -> Any:
    """Compile a routine that fills a tile of ``grad_z``, and adds to ``grad_a``."""
    size = heads * dim

    def compute_tile_gradients(
        z: Floats,
        a: Floats,
        width: Int,
        grad_values: Floats,
        grad_src: Floats,
        grad_dst: Floats,
        grad_z: Floats,
        grad_a: Floats,
    ) -> None:
        src = repeat_interleave(load_vector(grad_src, 0, heads), dim)
        dst = repeat_interleave(load_vector(grad_dst, 0, heads), dim)
        value, grad = load_vector(z, 0, size), load_vector(grad_values, 0, size)
        store_vector(
            grad_z,
            0,
            multiply_add(
                src, load_vector(a, 0, size), multiply_add(dst, load_vector(a, width, size), grad)
            ),
        )
        store_vector(grad_a, 0, multiply_add(src, value, load_vector(grad_a, 0, size)))
        store_vector(grad_a, width, multiply_add(dst, value, load_vector(grad_a, width, size)))

    return compile_routine(compute_tile_gradients, heads, dim)


@compile_kernel
def _run_forward(
    tiles: np.ndarray, z: np.ndarray, a: np.ndarray, src_score: np.ndarray, dst_score: np.ndarray
) -> None:
    heads, width = z.shape[1], z.shape[1] * z.shape[2]
    for index in prange(len(z)):
        node = np.int64(index)
        for tile in range(len(tiles)):
            column, at = tiles[tile, COLUMN], node * heads + tiles[tile, HEAD]
            call_routine(
                tiles[tile, ADDRESS],
                shift_pointer(get_pointer(z), node * width + column),
                shift_pointer(get_pointer(a), column),
                width,
                shift_pointer(get_pointer(src_score), at),
                shift_pointer(get_pointer(dst_score), at),
            )


@compile_kernel
def _run_backward(
    tiles: np.ndarray,
    z: np.ndarray,
    a: np.ndarray,
    grad_values: np.ndarray,
    grad_src: np.ndarray,
    grad_dst: np.ndarray,
    grad_z: np.ndarray,
    grad_a: np.ndarray,
) -> None:
    """``grad_a`` is [runs, 2, H, D], and starts as zeros."""
    heads, width = z.shape[1], z.shape[1] * z.shape[2]
    for run in prange(len(grad_a)):
        first, sums = int(np.int64(run)) * RUN, get_pointer(grad_a[run])
        for node in range(first, min(len(z), first + RUN)):
            for tile in range(len(tiles)):
                column = tiles[tile, COLUMN]
                offset, at = node * width + column, node * heads + tiles[tile, HEAD]
                call_routine(
                    tiles[tile, ADDRESS],
                    shift_pointer(get_pointer(z), offset),
                    shift_pointer(get_pointer(a), column),
                    width,
                    shift_pointer(get_pointer(grad_values), offset),
                    shift_pointer(get_pointer(grad_src), at),
                    shift_pointer(get_pointer(grad_dst), at),
                    shift_pointer(get_pointer(grad_z), offset),
                    shift_pointer(sums, column),
                )
