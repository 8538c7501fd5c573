"""The innermost loops of attention: one traversal of a node's edges, for one tile of a row."""

from typing import Any

from gnnrun.ops.cpu.launch import compile_routine
from gnnrun.ops.cpu.memory import disable_unrolling, load_vector, prefetch_floats, store_vector
from gnnrun.ops.cpu.simd import (
    broadcast_scalar,
    compute_head_dots,
    multiply_add,
    repeat_interleave,
)
from gnnrun.ops.cpu.tiles import Floats, Int, Nodes


def make_forward_routine(heads: int, dim: int) -> Any:
    """Compile a routine for one tile of out = initial + scale Σ weights[k] z[neighbors[k]]."""
    size = heads * dim

    def sum_attended_values(
        out: Floats,
        initial: Floats,
        scale: Floats,
        z: Floats,
        width: Int,
        neighbors: Nodes,
        weights: Floats,
        stride: Int,
        count: Int,
        ahead: Int,
    ) -> None:
        summed = broadcast_scalar(0.0, size)
        for k in range(count):
            disable_unrolling()
            if ahead:
                prefetch_floats(z, neighbors[k + ahead] * width, size)
            weight = repeat_interleave(load_vector(weights, k * stride, heads), dim)
            summed = multiply_add(weight, load_vector(z, neighbors[k] * width, size), summed)
        store_vector(
            out,
            0,
            multiply_add(
                repeat_interleave(load_vector(scale, 0, heads), dim),
                summed,
                load_vector(initial, 0, size),
            ),
        )

    return compile_routine(sum_attended_values, heads, dim)


def make_backward_routine(heads: int, dim: int) -> Any:
    """Compile a routine that sets or adds Σ weights[k] grad[neighbors[k]] to a tile of ``out``.

    It also adds each head's grad[neighbors[k]] · values to dots[k].
    """
    size = heads * dim

    def sum_attended_gradients(
        out: Floats,
        add: Int,
        values: Floats,
        grad: Floats,
        width: Int,
        neighbors: Nodes,
        weights: Floats,
        dots: Floats,
        stride: Int,
        count: Int,
        ahead: Int,
    ) -> None:
        summed, value = broadcast_scalar(0.0, size), load_vector(values, 0, size)
        for k in range(count):
            disable_unrolling()
            if ahead:
                prefetch_floats(grad, neighbors[k + ahead] * width, size)
            at, row = k * stride, load_vector(grad, neighbors[k] * width, size)
            summed = multiply_add(
                repeat_interleave(load_vector(weights, at, heads), dim), row, summed
            )
            store_vector(
                dots, at, load_vector(dots, at, heads) + compute_head_dots(row, value, heads)
            )
        store_vector(out, 0, summed + load_vector(out, 0, size) if add else summed)

    return compile_routine(sum_attended_gradients, heads, dim)


def make_dots_routine(heads: int, dim: int) -> Any:
    """Compile a routine that adds each head's z[neighbors[k]] · grad to dots[k], for one tile."""
    size = heads * dim

    def accumulate_dots(
        grad: Floats,
        z: Floats,
        width: Int,
        neighbors: Nodes,
        dots: Floats,
        stride: Int,
        count: Int,
        ahead: Int,
    ) -> None:
        gradient = load_vector(grad, 0, size)
        for k in range(count):
            disable_unrolling()
            if ahead:
                prefetch_floats(z, neighbors[k + ahead] * width, size)
            at, row = k * stride, load_vector(z, neighbors[k] * width, size)
            store_vector(
                dots, at, load_vector(dots, at, heads) + compute_head_dots(row, gradient, heads)
            )

    return compile_routine(accumulate_dots, heads, dim)
