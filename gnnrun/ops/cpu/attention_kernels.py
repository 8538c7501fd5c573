"""Score, softmax, dropout and weighted sum, in one traversal of each node's edges.

A short vector holds a group of heads' scores, and score matrices are padded to full groups.
Sums over a node's edges are in float64, or in blocks, so that a hub's stay accurate.
"""

import numpy as np
from numba import prange

from gnnrun.ops.cpu.aggregate import BLOCK
from gnnrun.ops.cpu.launch import compile_kernel, inline
from gnnrun.ops.cpu.memory import (
    call_routine,
    disable_unrolling,
    get_pointer,
    load_vector,
    prefetch_floats,
    shift_pointer,
    store_vector,
)
from gnnrun.ops.cpu.schedule import prefetch_node_row
from gnnrun.ops.cpu.simd import (
    DRAWS,
    Pointer,
    Vector,
    broadcast_scalar,
    compute_exp,
    draw_uniform,
    select_if_positive,
    take_maximum,
    to_float32,
    to_float64,
)
from gnnrun.ops.cpu.tiles import ADDRESS, COLUMN, HEAD

GROUP = 4
SCORES_AHEAD = 48  # edges between the prefetch of a node's scores and their use

# The rows of ``stats`` [N, 4, H]: the target's own score, its highest edge score, the softmax's
# denominator, and 1 over that.
SCORE, PEAK, SUM, SCALE = range(4)


@inline
def apply_leaky_slope(score: Vector, value: Vector, slope: float) -> Vector:
    """Return ``value`` times LeakyReLU's slope at ``score``."""
    return select_if_positive(score, value, value * broadcast_scalar(slope, GROUP))


@inline
def _compute_weight(score: Vector, stats: Pointer, heads: int, slope: float) -> Vector:
    """Return α, from an edge's score and its target's ``stats``."""
    shifted_score = apply_leaky_slope(score, score, slope) - load_vector(stats, PEAK * heads, GROUP)
    return compute_exp(shifted_score) * load_vector(stats, SCALE * heads, GROUP)


@inline
def _apply_dropout(
    weight: Vector, dropout: float, seed: int, dst: int, src: int, head: int
) -> Vector:
    if dropout == 0:
        return weight
    first, pair = head % DRAWS, (np.int64(dst) << 31) + src
    draw = draw_uniform(seed + (head - first) * 0x3C6EF372FE94F82B, pair, first, GROUP)
    scaled = weight * broadcast_scalar(1 / (1 - dropout), GROUP)
    return select_if_positive(
        draw - broadcast_scalar(dropout, GROUP), scaled, broadcast_scalar(0.0, GROUP)
    )


@compile_kernel
def forward(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    ahead: int,
    tiles: np.ndarray,
    z: np.ndarray,
    src_score: np.ndarray,
    dst_score: np.ndarray,
    bias: np.ndarray,
    slope: float,
    dropout: float,
    seed: int,
    scratch: np.ndarray,
    stats: np.ndarray,
    out: np.ndarray,
) -> None:
    heads, final, dim = src_score.shape[1], len(sources) - 1, z.shape[2]
    width, z_width, shared = out.shape[1] * dim, z.shape[1] * dim, z.shape[1] == 1
    for shard in prange(len(bounds) - 1):
        weights, src = get_pointer(scratch[shard]), get_pointer(sources)
        for row in range(bounds[shard], bounds[shard + 1]):
            i, first, last = nodes[row], offsets[row], offsets[row + 1]
            stat = shift_pointer(get_pointer(stats), i * 4 * heads)
            prefetch_node_row(get_pointer(out), width, nodes, row)
            prefetch_node_row(get_pointer(stats), 4 * heads, nodes, row)
            prefetch_node_row(get_pointer(dst_score), heads, nodes, row)
            for h in range(0, heads, GROUP):
                q, p = (
                    shift_pointer(get_pointer(src_score), h),
                    load_vector(get_pointer(dst_score), i * heads + h, GROUP),
                )
                running_max = broadcast_scalar(-np.inf if last > first else 0.0, GROUP)
                for edge in range(first, last):
                    disable_unrolling()
                    prefetch_floats(q, src[min(edge + SCORES_AHEAD, final)] * heads, 1)
                    running_max = take_maximum(
                        load_vector(q, src[edge] * heads, GROUP), running_max
                    )
                max_score, summed = (
                    apply_leaky_slope(p + running_max, p + running_max, slope),
                    to_float64(broadcast_scalar(0.0, GROUP)),
                )
                for edge in range(first, last):
                    disable_unrolling()
                    score = p + load_vector(q, src[edge] * heads, GROUP)
                    weight = compute_exp(apply_leaky_slope(score, score, slope) - max_score)
                    summed = summed + to_float64(weight)
                    weight = _apply_dropout(weight, dropout, seed, i, src[edge], h)
                    store_vector(weights, (edge - first) * heads + h, weight)
                denominator = take_maximum(broadcast_scalar(1.0, GROUP), to_float32(summed))
                store_vector(stat, SCORE * heads + h, p)
                store_vector(stat, PEAK * heads + h, max_score)
                store_vector(stat, SUM * heads + h, denominator)
                store_vector(stat, SCALE * heads + h, broadcast_scalar(1.0, GROUP) / denominator)
            result = shift_pointer(get_pointer(out), i * width)
            prefetch_distance = ahead if last + ahead <= len(sources) else 0
            for begin in range(first, max(last, first + 1), BLOCK):
                initial = result if begin > first else get_pointer(bias)
                for tile in range(len(tiles)):
                    column, head = tiles[tile, COLUMN], tiles[tile, HEAD]
                    values = shift_pointer(
                        get_pointer(z), column - head * dim if shared else column
                    )
                    call_routine(
                        tiles[tile, ADDRESS],
                        shift_pointer(result, column),
                        shift_pointer(initial, column),
                        shift_pointer(stat, SCALE * heads + head),
                        values,
                        z_width,
                        shift_pointer(src, begin),
                        shift_pointer(weights, (begin - first) * heads + head),
                        heads,
                        min(BLOCK, last - begin),
                        prefetch_distance,
                    )


@compile_kernel
def backward_values(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    edges: np.ndarray,
    ahead: int,
    tiles: np.ndarray,
    z: np.ndarray,
    src_score: np.ndarray,
    stats: np.ndarray,
    slope: float,
    dropout: float,
    seed: int,
    grad: np.ndarray,
    scratch: np.ndarray,
    by_edge: np.ndarray,
    grad_z: np.ndarray,
) -> None:
    """Fill ``grad_z``, and ``by_edge`` with α_ij (grad_i · z_j), over each source's edges."""
    width, heads, final = z.shape[1] * z.shape[2], src_score.shape[1], len(targets) - 1
    for shard in prange(len(bounds) - 1):
        weights, dst = get_pointer(scratch[shard]), get_pointer(targets)
        for row in range(bounds[shard], bounds[shard + 1]):
            j, first, last = nodes[row], offsets[row], offsets[row + 1]
            dots = shift_pointer(weights, (last - first) * heads)
            prefetch_node_row(get_pointer(z), width, nodes, row)
            prefetch_node_row(get_pointer(grad_z), width, nodes, row)
            prefetch_node_row(get_pointer(src_score), heads, nodes, row)
            for h in range(0, heads, GROUP):
                q = load_vector(get_pointer(src_score), j * heads + h, GROUP)
                for edge in range(first, last):
                    disable_unrolling()
                    prefetch_index = min(edge + SCORES_AHEAD, final)
                    prefetch_floats(get_pointer(stats), dst[prefetch_index] * 4 * heads + h, 1)
                    prefetch_floats(
                        get_pointer(by_edge), get_pointer(edges)[prefetch_index] * heads + h, 1
                    )
                    stat = shift_pointer(get_pointer(stats), dst[edge] * 4 * heads + h)
                    weight = _compute_weight(
                        load_vector(stat, SCORE * heads, GROUP) + q, stat, heads, slope
                    )
                    at = (edge - first) * heads + h
                    store_vector(
                        weights, at, _apply_dropout(weight, dropout, seed, dst[edge], j, h)
                    )
                    store_vector(dots, at, broadcast_scalar(0.0, GROUP))
            prefetch_distance = ahead if last + ahead <= len(targets) else 0
            for begin in range(first, max(last, first + 1), BLOCK):
                for tile in range(len(tiles)):
                    column, at = tiles[tile, COLUMN], (begin - first) * heads + tiles[tile, HEAD]
                    call_routine(
                        tiles[tile, ADDRESS],
                        shift_pointer(get_pointer(grad_z), j * width + column),
                        begin > first,
                        shift_pointer(get_pointer(z), j * width + column),
                        shift_pointer(get_pointer(grad), column),
                        width,
                        shift_pointer(dst, begin),
                        shift_pointer(weights, at),
                        shift_pointer(dots, at),
                        heads,
                        min(BLOCK, last - begin),
                        prefetch_distance,
                    )
            for h in range(0, heads, GROUP):
                for edge in range(first, last):
                    disable_unrolling()
                    at = (edge - first) * heads + h
                    product = load_vector(weights, at, GROUP) * load_vector(dots, at, GROUP)
                    store_vector(
                        get_pointer(by_edge), get_pointer(edges)[edge] * heads + h, product
                    )


@compile_kernel
def backward_weights(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    edges: np.ndarray,
    ahead: int,
    tiles: np.ndarray,
    z: np.ndarray,
    src_score: np.ndarray,
    stats: np.ndarray,
    slope: float,
    dropout: float,
    seed: int,
    grad: np.ndarray,
    scratch: np.ndarray,
    by_edge: np.ndarray,
) -> None:
    """Fill ``by_edge`` as `backward_values` does, over each target's edges, without ``grad_z``."""
    heads, dim = src_score.shape[1], z.shape[2]
    width, z_width, shared = grad.shape[1] * dim, z.shape[1] * dim, z.shape[1] == 1
    for shard in prange(len(bounds) - 1):
        dots, src = get_pointer(scratch[shard]), get_pointer(sources)
        for row in range(bounds[shard], bounds[shard + 1]):
            i, first, last = nodes[row], offsets[row], offsets[row + 1]
            for at in range(0, (last - first) * heads, GROUP):
                disable_unrolling()
                store_vector(dots, at, broadcast_scalar(0.0, GROUP))
            prefetch_distance = ahead if last + ahead <= len(sources) else 0
            for tile in range(len(tiles)):
                column, head = tiles[tile, COLUMN], tiles[tile, HEAD]
                values = shift_pointer(get_pointer(z), column - head * dim if shared else column)
                call_routine(
                    tiles[tile, ADDRESS],
                    shift_pointer(get_pointer(grad), i * width + column),
                    values,
                    z_width,
                    shift_pointer(src, first),
                    shift_pointer(dots, head),
                    heads,
                    last - first,
                    prefetch_distance,
                )
            for h in range(0, heads, GROUP):
                stat = shift_pointer(get_pointer(stats), i * 4 * heads + h)
                p = load_vector(stat, SCORE * heads, GROUP)
                for edge in range(first, last):
                    disable_unrolling()
                    score = p + load_vector(get_pointer(src_score), src[edge] * heads + h, GROUP)
                    weight = _compute_weight(score, stat, heads, slope)
                    weight = _apply_dropout(weight, dropout, seed, i, src[edge], h)
                    product = weight * load_vector(dots, (edge - first) * heads + h, GROUP)
                    store_vector(
                        get_pointer(by_edge), get_pointer(edges)[edge] * heads + h, product
                    )


@compile_kernel
def backward_softmax(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    edges: np.ndarray,
    src_score: np.ndarray,
    stats: np.ndarray,
    slope: float,
    grad_logsumexp: np.ndarray,
    by_edge: np.ndarray,
    grad_dst: np.ndarray,
) -> None:
    """Convert ``by_edge`` to the gradient of the scores, and sum it over each target's edges."""
    heads, final = src_score.shape[1], len(sources) - 1
    for shard in prange(len(bounds) - 1):
        src, edge_index = get_pointer(sources), get_pointer(edges)
        for row in range(bounds[shard], bounds[shard + 1]):
            i, first, last = nodes[row], offsets[row], offsets[row + 1]
            prefetch_node_row(get_pointer(stats), 4 * heads, nodes, row)
            for h in range(0, heads, GROUP):
                q, table = (
                    shift_pointer(get_pointer(src_score), h),
                    shift_pointer(get_pointer(by_edge), h),
                )
                stat = shift_pointer(get_pointer(stats), i * 4 * heads + h)
                summed = to_float64(broadcast_scalar(0.0, GROUP))
                for edge in range(first, last):
                    disable_unrolling()
                    prefetch_index = min(edge + SCORES_AHEAD, final)
                    prefetch_floats(table, edge_index[prefetch_index] * heads, 1)
                    prefetch_floats(q, src[prefetch_index] * heads, 1)
                    summed = summed + to_float64(
                        load_vector(table, edge_index[edge] * heads, GROUP)
                    )
                mean = to_float32(summed)
                if len(grad_logsumexp):
                    mean = mean - load_vector(get_pointer(grad_logsumexp), i * heads + h, GROUP)
                p, summed = (
                    load_vector(stat, SCORE * heads, GROUP),
                    to_float64(broadcast_scalar(0.0, GROUP)),
                )
                for edge in range(first, last):
                    disable_unrolling()
                    score, at = (
                        p + load_vector(q, src[edge] * heads, GROUP),
                        edge_index[edge] * heads,
                    )
                    centred = (
                        load_vector(table, at, GROUP)
                        - _compute_weight(score, stat, heads, slope) * mean
                    )
                    gradient = apply_leaky_slope(score, centred, slope)
                    store_vector(table, at, gradient)
                    summed = summed + to_float64(gradient)
                store_vector(get_pointer(grad_dst), i * heads + h, to_float32(summed))


@compile_kernel
def sum_by_node(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    edges: np.ndarray,
    by_edge: np.ndarray,
    out: np.ndarray,
) -> None:
    heads, final = out.shape[1], len(edges) - 1
    for shard in prange(len(bounds) - 1):
        edge_index = get_pointer(edges)
        for row in range(bounds[shard], bounds[shard + 1]):
            for h in range(0, heads, GROUP):
                table, summed = (
                    shift_pointer(get_pointer(by_edge), h),
                    to_float64(broadcast_scalar(0.0, GROUP)),
                )
                for edge in range(offsets[row], offsets[row + 1]):
                    disable_unrolling()
                    prefetch_floats(table, edge_index[min(edge + SCORES_AHEAD, final)] * heads, 1)
                    summed = summed + to_float64(
                        load_vector(table, edge_index[edge] * heads, GROUP)
                    )
                store_vector(get_pointer(out), nodes[row] * heads + h, to_float32(summed))
