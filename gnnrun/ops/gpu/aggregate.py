"""Sums and maxima of neighbours' rows."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.gpu import chunks as grid
from gnnrun.ops.gpu.chunks import TILE, RowChunks, get_device_csr, load_chunks


def aggregate_sum(graph: Graph, x: Tensor) -> Tensor:
    return _Sum.apply(graph, x)


def aggregate_max(graph: Graph, x: Tensor) -> Tensor:
    edges = get_device_csr(graph, "csc", x.device)
    source = reduce_max(edges.chunks, x.detach(), edges.neighbors)[1]
    return x.gather(0, source.clamp_min(0)) * (source >= 0)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, x: Tensor) -> Tensor:
        ctx.graph, edges = graph, get_device_csr(graph, "csc", x.device)
        return sum_neighbors(edges.chunks, x, edges.neighbors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        edges = get_device_csr(ctx.graph, "csr", grad.device)
        return None, sum_neighbors(edges.chunks, grad, edges.neighbors)


def sum_neighbors(
    chunks: RowChunks,
    x: Tensor,
    neighbors: Tensor | None = None,
    edges: Tensor | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """Return [N, D] for each row, Σ weight[edges[k]] x[neighbors[k]] over its positions k."""
    out = x.new_empty(chunks.slots, x.shape[1])
    _launch_reduction(chunks, x, neighbors, edges, weight, out, None)
    return merge_chunk_sums(chunks, out)


def merge_chunk_sums(chunks: RowChunks, slots: Tensor) -> Tensor:
    """Return the rows' output slots, after summing each hub's chunks into its slot."""
    if chunks.joins is not None:
        sums = sum_neighbors(chunks.joins, slots[chunks.rows :].flatten(1))
        slots.flatten(1).index_copy_(0, chunks.hubs, sums)
    return slots[: chunks.rows].detach()  # no view to autograd, so it may be changed in place


def reduce_max(
    chunks: RowChunks, x: Tensor, neighbors: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return [N, D] each column's maximum over a row's neighbours, and its argmax; or 0 and -1."""
    out = x.new_empty(chunks.slots, x.shape[1])
    source = torch.empty_like(out, dtype=torch.long)
    _launch_reduction(chunks, x, neighbors, None, None, out, source)
    if chunks.joins is not None:
        hub_max, argmax_index = reduce_max(chunks.joins, out[chunks.rows :])
        out.index_copy_(0, chunks.hubs, hub_max)
        source.index_copy_(0, chunks.hubs, source[chunks.rows :].gather(0, argmax_index))
    return out[: chunks.rows], source[: chunks.rows]


def _launch_reduction(chunks: RowChunks, x: Tensor, *others: Tensor | None) -> None:
    width = x.shape[1]
    columns = min(triton.next_power_of_2(max(width, 1)), 256)
    rows = min(TILE // columns, 128)
    shape = triton.cdiv(len(chunks), rows), triton.cdiv(width, columns)
    arguments = chunks.table, len(chunks), x.contiguous(), width, *others
    grid.launch_kernel(_reduce_neighbors, shape, *arguments, ROWS=rows, COLUMNS=columns)


@triton.jit
def _reduce_neighbors(
    table: tl.tensor,
    count: tl.tensor,
    x: tl.tensor,
    width: tl.tensor,
    neighbors: tl.tensor,
    edges: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    source: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute a sum, or a maximum if there is a ``source`` to fill with the argmax."""
    is_valid, _, first, length, slot = load_chunks(table, count, ROWS)
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    result, argmax = tl.zeros((ROWS, COLUMNS), tl.float32), tl.full((ROWS, COLUMNS), -1, tl.int32)
    k, max_length = 0, tl.max(length)
    while k < max_length:
        active, j = k < length, first + k
        if neighbors is not None:
            j = tl.load(neighbors + j, active, 0)
        at = j.to(tl.int64)[:, None] * width + column
        value = tl.load(x + at, active[:, None] & (column < width), 0.0)
        if source is not None:
            is_greater = active[:, None] & ((value > result) | (argmax < 0))
            result, argmax = (
                tl.where(is_greater, value, result),
                tl.where(is_greater, j[:, None], argmax),
            )
        elif weight is not None:
            edge = tl.load(edges + first + k, active, 0)
            result += value * tl.load(weight + edge, active, 0.0)[:, None]
        else:
            result += value
        k += 1
    offsets, mask = slot[:, None] * width + column, is_valid[:, None] & (column < width)
    tl.store(out + offsets, result, mask)
    if source is not None:
        tl.store(source + offsets, argmax.to(tl.int64), mask)
