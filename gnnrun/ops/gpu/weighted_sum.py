"""Weighted sums of neighbours' rows, and the dot products that are their weights' gradient.

`gnnrun.ops.weighted_sum` has the shapes.
"""

import math
from dataclasses import replace

import triton
import triton.language as tl
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.gpu.aggregate import merge_chunk_sums, sum_neighbors
from gnnrun.ops.gpu.chunks import DeviceCSR, Side, get_device_csr, load_chunks
from gnnrun.ops.gpu.heads import compute_offsets, launch_per_head


def compute_weighted_sum(
    graph: Graph, side: Side, x: Tensor, weight: Tensor, is_per_edge: bool
) -> Tensor:
    """Return each node's weighted sum over its edges on ``side``."""
    edges, x, weight = (
        _launch_traversal(graph, side, x, is_per_edge),
        x.contiguous(),
        weight.contiguous(),
    )
    if weight.ndim == 1:
        return sum_neighbors(edges.chunks, x, edges.neighbors, edges.edges, weight)
    heads, dim = weight.shape[1], x.shape[2]
    out = x.new_empty(edges.chunks.slots, heads, dim)
    launch_per_head(_sum_by_head, edges, heads, dim, x, weight, out, SHARED=x.shape[1] < heads)
    return merge_chunk_sums(edges.chunks, out)


def compute_edge_dots(graph: Graph, x: Tensor, grad: Tensor, is_per_edge: bool) -> Tensor:
    """Return, for each edge and head, the dot product of its ``x`` and its target's ``grad``."""
    edges, heads = _launch_traversal(graph, "csc", x, is_per_edge), math.prod(grad.shape[1:-1])
    out, shared = x.new_empty(graph.num_edges, heads), x.shape[1:] != grad.shape[1:]
    launch_per_head(
        _compute_dots, edges, heads, x.shape[-1], x.contiguous(), grad, out, SHARED=shared
    )
    return out


def _launch_traversal(graph: Graph, side: Side, x: Tensor, is_per_edge: bool) -> DeviceCSR:
    edges = get_device_csr(graph, side, x.device)
    return replace(edges, neighbors=edges.edges) if is_per_edge else edges


@triton.jit
def _load_values(
    x: tl.tensor,
    node: tl.tensor,
    active: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SHARED: tl.constexpr,
) -> tl.tensor:
    if SHARED:
        column = tl.arange(0, COLUMNS)[None, None, :]
        value_offsets = node.to(tl.int64)[:, None, None] * dim + column
        value_mask = active[:, None, None] & (column < dim)
    else:
        _at, _head_mask, value_offsets, value_mask = compute_offsets(
            node, active, heads, dim, HEADS, COLUMNS
        )
    return tl.load(x + value_offsets, value_mask, 0.0)


@triton.jit
def _sum_by_head(
    table: tl.tensor,
    count: tl.tensor,
    neighbors: tl.tensor,
    edges: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SHARED: tl.constexpr,
) -> None:
    is_valid, _row, first, length, slot = load_chunks(table, count, ROWS)
    summed = tl.zeros((ROWS, HEADS, COLUMNS), tl.float32)
    k, max_length = 0, tl.max(length)
    while k < max_length:
        active = k < length
        j, edge = tl.load(neighbors + first + k, active, 0), tl.load(edges + first + k, active, 0)
        at, head_mask, _value_offsets, _value_mask = compute_offsets(
            edge, active, heads, dim, HEADS, COLUMNS
        )
        values = _load_values(x, j, active, heads, dim, HEADS, COLUMNS, SHARED)
        summed += tl.load(weight + at, head_mask, 0.0)[:, :, None] * values
        k += 1
    _offsets, _mask, row_offsets, row_mask = compute_offsets(
        slot, is_valid, heads, dim, HEADS, COLUMNS
    )
    tl.store(out + row_offsets, summed, row_mask)


@triton.jit
def _compute_dots(
    table: tl.tensor,
    count: tl.tensor,
    neighbors: tl.tensor,
    edges: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    x: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SHARED: tl.constexpr,
) -> None:
    is_valid, row, first, length, _slot = load_chunks(table, count, ROWS)
    gradient = _load_values(grad, row, is_valid, heads, dim, HEADS, COLUMNS, False)
    k, max_length = 0, tl.max(length)
    while k < max_length:
        active = k < length
        j, edge = tl.load(neighbors + first + k, active, 0), tl.load(edges + first + k, active, 0)
        at, head_mask, _value_offsets, _value_mask = compute_offsets(
            edge, active, heads, dim, HEADS, COLUMNS
        )
        values = _load_values(x, j, active, heads, dim, HEADS, COLUMNS, SHARED)
        tl.store(out + at, tl.sum(values * gradient, 2), head_mask)
        k += 1
