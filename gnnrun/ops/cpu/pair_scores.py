"""The two traversals of `gnnrun.ops.pair_scores`. An edge's vector never leaves the registers."""

from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.cpu.aggregate import BLOCK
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
    select_if_positive,
)
from gnnrun.ops.cpu.tiles import ADDRESS, COLUMN, HEAD, SMALL_TILE, Floats, Int, Nodes, make_tiles


def compute_pair_scores(
    graph: Graph,
    src: Tensor,
    dst: Tensor,
    edge_x: Tensor,
    edge_map: Tensor,
    slope: float,
    a: Tensor,
) -> Tensor:
    out = allocate_tensor(graph.num_edges, len(a)).zero_()
    _launch_traversal(
        make_score_routine, graph, "csc", dst, src, edge_x, edge_map, slope, out, a[None]
    )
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
    out = allocate_tensor(*node_x.shape)
    _launch_traversal(
        make_slope_routine, graph, side, node_x, neighbor_x, edge_x, edge_map, slope, grad, out
    )
    return out


def _launch_traversal(
    make_routine: Any,
    graph: Graph,
    side: Side,
    node_x: Tensor,
    neighbor_x: Tensor,
    edge_x: Tensor,
    edge_map: Tensor,
    slope: float,
    by_edge: Tensor,
    by_node: Tensor,
) -> None:
    """Read one of ``by_edge`` [E, H] and ``by_node`` [N or 1, H, D], and fill the other."""
    _, heads, dim = node_x.shape
    schedule = get_row_schedule(graph, side, heads * dim)
    _traverse_rows(
        schedule.partition_rows(heads * dim),
        schedule.nodes,
        *schedule.adjacency,
        get_prefetch_distance(len(neighbor_x), heads * dim),
        make_tiles(make_routine, heads, dim, SMALL_TILE),
        to_array(node_x),
        to_array(neighbor_x),
        to_array(edge_x),
        to_array(edge_map),
        np.array([slope], dtype=np.float32),
        to_array(by_edge),
        to_array(by_node),
    )


def make_score_routine(heads: int, dim: int) -> Any:
    """Compile a routine that adds a tile of a · LeakyReLU(v) to out[edges[k]], for each edge."""
    size = heads * dim

    def score_pairs(
        node_x: Floats,
        neighbor_x: Floats,
        width: Int,
        edge_x: Floats,
        edge_map: Floats,
        features: Int,
        slope: Floats,
        neighbors: Nodes,
        edges: Nodes,
        count: Int,
        ahead: Int,
        out: Floats,
        stride: Int,
        a: Floats,
        is_later_block: Int,
    ) -> None:
        node, direction, slopes = (
            load_vector(node_x, 0, size),
            load_vector(a, 0, size),
            broadcast_scalar(slope[0], size),
        )
        for k in range(count):
            disable_unrolling()
            if ahead:
                prefetch_floats(neighbor_x, neighbors[k + ahead] * width, size)
                prefetch_floats(out, edges[k + ahead] * stride, 1)
                prefetch_floats(edge_x, edges[k + ahead] * features, 1)
            v, at = node + load_vector(neighbor_x, neighbors[k] * width, size), edges[k] * stride
            for f in range(features):
                disable_unrolling()
                feature = broadcast_scalar(edge_x[edges[k] * features + f], size)
                v = multiply_add(feature, load_vector(edge_map, f * width, size), v)
            scores = compute_head_dots(select_if_positive(v, v, v * slopes), direction, heads)
            store_vector(out, at, load_vector(out, at, heads) + scores)

    return compile_routine(score_pairs, heads, dim)


def make_slope_routine(heads: int, dim: int) -> Any:
    """Compile a routine that sums grad[edges[k]] times LeakyReLU's slope into a tile of ``out``."""
    size = heads * dim

    def sum_tile_slopes(
        node_x: Floats,
        neighbor_x: Floats,
        width: Int,
        edge_x: Floats,
        edge_map: Floats,
        features: Int,
        slope: Floats,
        neighbors: Nodes,
        edges: Nodes,
        count: Int,
        ahead: Int,
        grad: Floats,
        stride: Int,
        out: Floats,
        is_later_block: Int,
    ) -> None:
        node, summed, slopes = (
            load_vector(node_x, 0, size),
            broadcast_scalar(0.0, size),
            broadcast_scalar(slope[0], size),
        )
        for k in range(count):
            disable_unrolling()
            if ahead:
                prefetch_floats(neighbor_x, neighbors[k + ahead] * width, size)
                prefetch_floats(grad, edges[k + ahead] * stride, 1)
                prefetch_floats(edge_x, edges[k + ahead] * features, 1)
            v = node + load_vector(neighbor_x, neighbors[k] * width, size)
            for f in range(features):
                disable_unrolling()
                feature = broadcast_scalar(edge_x[edges[k] * features + f], size)
                v = multiply_add(feature, load_vector(edge_map, f * width, size), v)
            gradient = repeat_interleave(load_vector(grad, edges[k] * stride, heads), dim)
            summed = multiply_add(
                gradient, select_if_positive(v, broadcast_scalar(1.0, size), slopes), summed
            )
        store_vector(out, 0, summed + load_vector(out, 0, size) if is_later_block else summed)

    return compile_routine(sum_tile_slopes, heads, dim)


@compile_kernel
def _traverse_rows(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    neighbors: np.ndarray,
    edges: np.ndarray,
    ahead: int,
    tiles: np.ndarray,
    node_x: np.ndarray,
    neighbor_x: np.ndarray,
    edge_x: np.ndarray,
    edge_map: np.ndarray,
    slope: np.ndarray,
    by_edge: np.ndarray,
    by_node: np.ndarray,
) -> None:
    heads, width = node_x.shape[1], node_x.shape[1] * node_x.shape[2]
    node_stride = width if len(by_node) > 1 else 0
    for shard in prange(len(bounds) - 1):
        for row in range(bounds[shard], bounds[shard + 1]):
            i, first, last = nodes[row], offsets[row], offsets[row + 1]
            prefetch_node_row(get_pointer(node_x), width, nodes, row)
            prefetch_node_row(get_pointer(by_node), node_stride, nodes, row)
            prefetch_distance = ahead if last + ahead <= len(neighbors) else 0
            for begin in range(first, max(last, first + 1), BLOCK):
                for tile in range(len(tiles)):
                    column = tiles[tile, COLUMN]
                    call_routine(
                        tiles[tile, ADDRESS],
                        shift_pointer(get_pointer(node_x), i * width + column),
                        shift_pointer(get_pointer(neighbor_x), column),
                        width,
                        get_pointer(edge_x),
                        shift_pointer(get_pointer(edge_map), column),
                        len(edge_map),
                        get_pointer(slope),
                        shift_pointer(get_pointer(neighbors), begin),
                        shift_pointer(get_pointer(edges), begin),
                        min(BLOCK, last - begin),
                        prefetch_distance,
                        shift_pointer(get_pointer(by_edge), tiles[tile, HEAD]),
                        heads,
                        shift_pointer(get_pointer(by_node), i * node_stride + column),
                        begin > first,
                    )
