"""The two traversals of `gnnrun.ops.pair_scores`. An edge's vector never leaves the registers."""

import triton
import triton.language as tl
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.gpu.aggregate import merge_chunk_sums
from gnnrun.ops.gpu.chunks import Side, get_device_csr, load_chunks
from gnnrun.ops.gpu.heads import compute_offsets, launch_per_head


def compute_pair_scores(
    graph: Graph,
    src: Tensor,
    dst: Tensor,
    edge_x: Tensor,
    edge_map: Tensor,
    slope: float,
    a: Tensor,
) -> Tensor:
    edges, out = get_device_csr(graph, "csc", a.device), a.new_empty(graph.num_edges, len(a))
    terms = dst, src, *_prepare_edge_features(edge_x, edge_map)
    launch_per_head(_traverse_pairs, edges, *a.shape, *terms, slope, out, a, None)
    return out


def sum_slopes(
    graph: Graph,
    side: Side,
    node_x: Tensor,
    neighbor_x: Tensor,
    edge_x: Tensor,
    edge_map: Tensor,
    slope: float,
    grad: Tensor,
) -> Tensor:
    edges, (_, heads, dim) = get_device_csr(graph, side, node_x.device), node_x.shape
    out = node_x.new_empty(edges.chunks.slots, heads, dim)
    terms = node_x, neighbor_x, *_prepare_edge_features(edge_x, edge_map)
    launch_per_head(_traverse_pairs, edges, heads, dim, *terms, slope, grad, None, out)
    return merge_chunk_sums(edges.chunks, out)


def _prepare_edge_features(
    edge_x: Tensor, edge_map: Tensor
) -> tuple[Tensor | None, Tensor | None, int]:
    return (edge_x, edge_map, len(edge_map)) if len(edge_map) else (None, None, 0)


@triton.jit
def _traverse_pairs(
    table: tl.tensor,
    count: tl.tensor,
    neighbors: tl.tensor,
    edges: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    node_x: tl.tensor,
    neighbor_x: tl.tensor,
    edge_x: tl.tensor,
    edge_map: tl.tensor,
    features: tl.tensor,
    slope: tl.tensor,
    by_edge: tl.tensor,
    a: tl.tensor,
    sums: tl.tensor,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill ``by_edge`` with the scores, if ``a`` is given.

    Otherwise ``by_edge`` is their gradient, which is summed into ``sums`` times LeakyReLU's slope.
    """
    is_valid, row, first, length, slot = load_chunks(table, count, ROWS)
    _node_at, _exists, row_at, has_row = compute_offsets(row, is_valid, heads, dim, HEADS, COLUMNS)
    node, zero = tl.load(node_x + row_at, has_row, 0.0), tl.zeros((1,), tl.int32)
    _head, _is_head, column, is_column = compute_offsets(
        zero, zero == 0, heads, dim, HEADS, COLUMNS
    )
    summed = tl.zeros((ROWS, HEADS, COLUMNS), tl.float32)
    if a is not None:
        direction = tl.load(a + column, is_column, 0.0)
    k, max_length = 0, tl.max(length)
    while k < max_length:
        active = k < length
        j, edge = tl.load(neighbors + first + k, active, 0), tl.load(edges + first + k, active, 0)
        _at, _head_mask, value_offsets, value_mask = compute_offsets(
            j, active, heads, dim, HEADS, COLUMNS
        )
        at, is_edge, _value_offsets, _value_mask = compute_offsets(
            edge, active, heads, dim, HEADS, COLUMNS
        )
        v = node + tl.load(neighbor_x + value_offsets, value_mask, 0.0)
        if edge_x is not None:
            f = 0
            while f < features:
                feature = tl.load(edge_x + edge.to(tl.int64) * features + f, active, 0.0)
                mapped = tl.load(edge_map + f * heads * dim + column, is_column, 0.0)
                v += feature[:, None, None] * mapped
                f += 1
        slopes = tl.where(v > 0, 1.0, slope)
        if a is not None:
            tl.store(by_edge + at, tl.sum(v * slopes * direction, 2), is_edge)
        else:
            summed += tl.load(by_edge + at, is_edge, 0.0)[:, :, None] * slopes
        k += 1
    if a is None:
        _offsets, _mask, row_offsets, row_mask = compute_offsets(
            slot, is_valid, heads, dim, HEADS, COLUMNS
        )
        tl.store(sums + row_offsets, summed, row_mask)
