"""NBFNet's message products for all of a step's queries. Each query belongs to one thread."""

from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from gnnrun.graph.frontier import QueryEdges
from gnnrun.ops.cpu.launch import compile_kernel, compile_routine, set_thread_count, to_array
from gnnrun.ops.cpu.memory import (
    call_routine,
    get_pointer,
    load_vector,
    shift_pointer,
    store_vector,
)
from gnnrun.ops.cpu.simd import broadcast_scalar, multiply_add
from gnnrun.ops.cpu.tiles import ADDRESS, COLUMN, Floats, Int, Nodes, make_tiles

TILE = 64  # floats

_NO_WEIGHTS = np.empty(0, dtype=np.float32)


def forward(hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None) -> Tensor:
    out = x.new_zeros(hops.num_dst, x.shape[1])
    _launch_routine(make_forward_routine, hops, weight, x, vectors, out, out, out)
    return out


def backward(
    hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None, grad: Tensor
) -> tuple[Tensor, Tensor]:
    grad_x, grad_vectors = x.new_zeros(x.shape), x.new_zeros(vectors.shape)
    _launch_routine(make_backward_routine, hops, weight, x, vectors, grad, grad_x, grad_vectors)
    return grad_x, grad_vectors


def _launch_routine(
    make_routine: Any, hops: QueryEdges, weight: Tensor | None, *tensors: Tensor
) -> None:
    width, count = tensors[0].shape[1], len(hops.src)
    # Each shard has about as many edges, and ends at the end of a query.
    even = np.linspace(0, count, set_thread_count(count * width) + 1)
    shards = hops.indptr[np.searchsorted(hops.indptr, even)]
    weights = _NO_WEIGHTS if weight is None else to_array(weight)
    tiles = make_tiles(make_routine, 1, width, TILE)
    _run_shards(shards, tiles, hops.src, hops.dst, hops.relation, weights, *map(to_array, tensors))


def make_forward_routine(heads: int, dim: int) -> Any:
    def add_messages(
        count: Int,
        width: Int,
        src: Nodes,
        dst: Nodes,
        relation: Nodes,
        weighted: Int,
        weight: Floats,
        x: Floats,
        vectors: Floats,
        out: Floats,
        unused: Floats,
        unused_output: Floats,
    ) -> None:
        for hop in range(count):
            message, at = load_vector(x, src[hop] * width, dim), dst[hop] * width
            if weighted:
                message = message * broadcast_scalar(weight[hop], dim)
            store_vector(
                out,
                at,
                multiply_add(
                    message,
                    load_vector(vectors, relation[hop] * width, dim),
                    load_vector(out, at, dim),
                ),
            )

    return compile_routine(add_messages, dim)


def make_backward_routine(heads: int, dim: int) -> Any:
    def add_gradients(
        count: Int,
        width: Int,
        src: Nodes,
        dst: Nodes,
        relation: Nodes,
        weighted: Int,
        weight: Floats,
        x: Floats,
        vectors: Floats,
        grad: Floats,
        grad_x: Floats,
        grad_vectors: Floats,
    ) -> None:
        for hop in range(count):
            j, r, g = (
                src[hop] * width,
                relation[hop] * width,
                load_vector(grad, dst[hop] * width, dim),
            )
            if weighted:
                g = g * broadcast_scalar(weight[hop], dim)
            store_vector(
                grad_x,
                j,
                multiply_add(g, load_vector(vectors, r, dim), load_vector(grad_x, j, dim)),
            )
            store_vector(
                grad_vectors,
                r,
                multiply_add(g, load_vector(x, j, dim), load_vector(grad_vectors, r, dim)),
            )

    return compile_routine(add_gradients, dim)


@compile_kernel
def _run_shards(
    shards: np.ndarray,
    tiles: np.ndarray,
    src: np.ndarray,
    dst: np.ndarray,
    relation: np.ndarray,
    weight: np.ndarray,
    x: np.ndarray,
    vectors: np.ndarray,
    by_target: np.ndarray,
    grad_x: np.ndarray,
    grad_vectors: np.ndarray,
) -> None:
    for shard in prange(len(shards) - 1):
        first = shards[shard]
        for tile in range(len(tiles)):
            column = tiles[tile, COLUMN]
            call_routine(
                tiles[tile, ADDRESS],
                shards[shard + 1] - first,
                x.shape[1],
                shift_pointer(get_pointer(src), first),
                shift_pointer(get_pointer(dst), first),
                shift_pointer(get_pointer(relation), first),
                len(weight),
                shift_pointer(get_pointer(weight), first),
                shift_pointer(get_pointer(x), column),
                shift_pointer(get_pointer(vectors), column),
                shift_pointer(get_pointer(by_target), column),
                shift_pointer(get_pointer(grad_x), column),
                shift_pointer(get_pointer(grad_vectors), column),
            )
