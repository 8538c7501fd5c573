"""Weighted sums of neighbours' rows, and the dot products that are their weights' gradient.

`gnnrun.ops.weighted_sum` has the shapes.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.cpu.launch import allocate_tensor, compile_kernel, compile_routine, to_array
from gnnrun.ops.cpu.memory import (
    call_routine,
    disable_unrolling,
    get_pointer,
    load_vector,
    prefetch_floats,
    shift_pointer,
    store_vector,
)
from gnnrun.ops.cpu.schedule import Side, get_prefetch_distance, get_row_schedule, prefetch_node_row
from gnnrun.ops.cpu.simd import (
    broadcast_scalar,
    compute_head_dots,
    multiply_add,
    repeat_interleave,
    repeat_vector,
)
from gnnrun.ops.cpu.tiles import (
    ADDRESS,
    COLUMN,
    HALF_THE_REGISTERS,
    HEAD,
    Floats,
    Int,
    Nodes,
    make_tiles,
)

# Edges summed at a time. Short partial sums keep a hub's total accurate in float32.
BLOCK = 512


def compute_weighted_sum(
    graph: Graph, side: Side, x: Tensor, weight: Tensor, is_per_edge: bool
) -> Tensor:
    """Return each node's weighted sum over its edges on ``side``."""
    values, heads, dim = _ensure_head_dim(x), math.prod(weight.shape[1:]), x.shape[-1]
    schedule, shared = get_row_schedule(graph, side, heads * dim), values.shape[1] != heads
    offsets, neighbors, edges = schedule.adjacency
    out = allocate_tensor(len(schedule.nodes), *weight.shape[1:], dim)
    _sum_rows(
        schedule.partition_rows(heads * dim),
        schedule.nodes,
        offsets,
        edges if is_per_edge else neighbors,
        edges,
        get_prefetch_distance(len(x), values.shape[1] * dim),
        make_tiles(SHARED_SUM if shared else make_sum_routine, heads, dim, HALF_THE_REGISTERS),
        to_array(weight).reshape(len(weight), heads),
        values,
        _ensure_head_dim(out),
    )
    return out


def compute_edge_dots(graph: Graph, x: Tensor, grad: Tensor, is_per_edge: bool) -> Tensor:
    """Return, for each edge and head, the dot product of its ``x`` and its target's ``grad``."""
    values, by_target = _ensure_head_dim(x), _ensure_head_dim(grad)
    _, heads, dim = by_target.shape
    schedule, shared = get_row_schedule(graph, "csc", heads * dim), values.shape[1] != heads
    offsets, neighbors, edges = schedule.adjacency
    out = allocate_tensor(graph.num_edges, heads)
    _compute_row_dots(
        schedule.partition_rows(heads * dim),
        schedule.nodes,
        offsets,
        edges if is_per_edge else neighbors,
        edges,
        get_prefetch_distance(len(x), values.shape[1] * dim),
        make_tiles(SHARED_DOT if shared else make_dot_routine, heads, dim, HALF_THE_REGISTERS),
        by_target,
        values,
        to_array(out),
    )
    return out if dim else out.zero_()


def _ensure_head_dim(x: Tensor) -> np.ndarray:
    """Return the input as [N, H, D], with H = 1 if it has no head dimension."""
    return to_array(x).reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1])


def make_sum_routine(heads: int, dim: int, shared: bool = False) -> Any:
    """Compile a routine that sets or adds Σ weight[edges[k]] x[neighbors[k]] to a tile of ``out``.

    With ``shared``, a row of x has one head's width, and every head reads it.
    """
    size = heads * dim
    copies, stored = (heads, dim) if shared else (1, size)

    def sum_tile(
        out: Floats,
        add: Int,
        x: Floats,
        width: Int,
        neighbors: Nodes,
        edges: Nodes,
        weight: Floats,
        stride: Int,
        count: Int,
        ahead: Int,
    ) -> None:
        summed = broadcast_scalar(0.0, size)
        for k in range(count):
            disable_unrolling()
            if ahead:
                prefetch_floats(x, neighbors[k + ahead] * width, stored)
                prefetch_floats(weight, edges[k + ahead] * stride, 1)
            weights = repeat_interleave(load_vector(weight, edges[k] * stride, heads), dim)
            row = repeat_vector(load_vector(x, neighbors[k] * width, stored), copies)
            summed = multiply_add(weights, row, summed)
        store_vector(out, 0, summed + load_vector(out, 0, size) if add else summed)

    return compile_routine(sum_tile, heads, dim, copies)


def make_dot_routine(heads: int, dim: int, shared: bool = False) -> Any:
    """Compile a routine that sets or adds each head's x[neighbors[k]] · grad to out[edges[k]]."""
    size = heads * dim
    copies, stored = (heads, dim) if shared else (1, size)

    def compute_tile_dots(
        out: Floats,
        add: Int,
        x: Floats,
        width: Int,
        neighbors: Nodes,
        edges: Nodes,
        grad: Floats,
        stride: Int,
        count: Int,
        ahead: Int,
    ) -> None:
        gradient = load_vector(grad, 0, size)
        for k in range(count):
            disable_unrolling()
            if ahead:
                prefetch_floats(x, neighbors[k + ahead] * width, stored)
                prefetch_floats(out, edges[k + ahead] * stride, 1)
            row = repeat_vector(load_vector(x, neighbors[k] * width, stored), copies)
            at, dots = edges[k] * stride, compute_head_dots(row, gradient, heads)
            store_vector(out, at, dots + load_vector(out, at, heads) if add else dots)

    return compile_routine(compute_tile_dots, heads, dim, copies)


SHARED_SUM, SHARED_DOT = (
    partial(make_sum_routine, shared=True),
    partial(make_dot_routine, shared=True),
)


@compile_kernel
def _sum_rows(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    neighbors: np.ndarray,
    edges: np.ndarray,
    ahead: int,
    tiles: np.ndarray,
    weight: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    heads, dim = out.shape[1], out.shape[2]
    width, x_width, shared = heads * dim, x.shape[1] * dim, x.shape[1] == 1
    for shard in prange(len(bounds) - 1):
        for row in range(bounds[shard], bounds[shard + 1]):
            first, last = offsets[row], offsets[row + 1]
            prefetch_node_row(get_pointer(out), width, nodes, row)
            prefetch_distance = ahead if last + ahead <= len(neighbors) else 0
            for begin in range(first, max(last, first + 1), BLOCK):
                for tile in range(len(tiles)):
                    column, head = tiles[tile, COLUMN], tiles[tile, HEAD]
                    values = shift_pointer(
                        get_pointer(x), column - head * dim if shared else column
                    )
                    call_routine(
                        tiles[tile, ADDRESS],
                        shift_pointer(get_pointer(out), nodes[row] * width + column),
                        begin > first,
                        values,
                        x_width,
                        shift_pointer(get_pointer(neighbors), begin),
                        shift_pointer(get_pointer(edges), begin),
                        shift_pointer(get_pointer(weight), head),
                        heads,
                        min(BLOCK, last - begin),
                        prefetch_distance,
                    )


@compile_kernel
def _compute_row_dots(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    neighbors: np.ndarray,
    edges: np.ndarray,
    ahead: int,
    tiles: np.ndarray,
    grad: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    heads, dim = grad.shape[1], grad.shape[2]
    width, x_width, shared = heads * dim, x.shape[1] * dim, x.shape[1] == 1
    for shard in prange(len(bounds) - 1):
        for row in range(bounds[shard], bounds[shard + 1]):
            first, last = offsets[row], offsets[row + 1]
            prefetch_node_row(get_pointer(grad), width, nodes, row)
            prefetch_distance = ahead if last + ahead <= len(neighbors) else 0
            for tile in range(len(tiles)):
                column, head = tiles[tile, COLUMN], tiles[tile, HEAD]
                values = shift_pointer(get_pointer(x), column - head * dim if shared else column)
                call_routine(
                    tiles[tile, ADDRESS],
                    shift_pointer(get_pointer(out), head),
                    column > head * dim,
                    values,
                    x_width,
                    shift_pointer(get_pointer(neighbors), first),
                    shift_pointer(get_pointer(edges), first),
                    shift_pointer(get_pointer(grad), nodes[row] * width + column),
                    heads,
                    last - first,
                    prefetch_distance,
                )
