"""NBFNet's message products. The output and both gradients are one sum, grouped differently."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnrun.graph.frontier import QueryEdges
from gnnrun.graph.indexing import group_by_key
from gnnrun.ops.gpu import chunks as grid
from gnnrun.ops.gpu.aggregate import merge_chunk_sums
from gnnrun.ops.gpu.chunks import TILE, RowChunks, load_chunks
from gnnrun.ops.transfer import copy_to_device

Factor = tuple[Tensor, np.ndarray]  # a matrix, and each edge's row index in it


def forward(hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None) -> Tensor:
    return _scatter_products(
        hops.dst, hops.num_dst, (x, hops.src), (vectors, hops.relation), weight
    )


def backward(
    hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None, grad: Tensor
) -> tuple[Tensor, Tensor]:
    return (
        _scatter_products(hops.src, len(x), (grad, hops.dst), (vectors, hops.relation), weight),
        _scatter_products(hops.relation, len(vectors), (grad, hops.dst), (x, hops.src), weight),
    )


def _scatter_products(
    output_index: np.ndarray, size: int, a: Factor, b: Factor, weight: Tensor | None
) -> Tensor:
    """Return [size, D] the sums, by ``output_index``, of each edge's product of ``a`` and ``b``."""
    device, width = a[0].device, a[0].shape[1]
    offsets, order = group_by_key(output_index, size)
    chunks = RowChunks.from_indptr(offsets, grid.MAX_CHUNK_EDGES, device)
    indices = [copy_to_device(torch.from_numpy(index), device) for index in (order, a[1], b[1])]
    tensors = [None if table is None else table.contiguous() for table in (a[0], b[0], weight)]
    out = a[0].new_empty(chunks.slots, width)
    columns = min(triton.next_power_of_2(width), 256)
    rows = min(TILE // columns, 128)
    shape = triton.cdiv(len(chunks), rows), triton.cdiv(width, columns)
    arguments = chunks.table, len(chunks), width, *indices, *tensors, out
    grid.launch_kernel(_sum_products, shape, *arguments, ROWS=rows, COLUMNS=columns)
    return merge_chunk_sums(chunks, out)


@triton.jit
def _sum_products(
    table: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    order: tl.tensor,
    row_of_a: tl.tensor,
    row_of_b: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    is_valid, _, first, length, slot = load_chunks(table, count, ROWS)
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    result = tl.zeros((ROWS, COLUMNS), tl.float32)
    k, max_length = 0, tl.max(length)
    while k < max_length:
        active = k < length
        hop, mask = tl.load(order + first + k, active, 0), active[:, None] & (column < width)
        i = tl.load(row_of_a + hop, active, 0).to(tl.int64)[:, None]
        j = tl.load(row_of_b + hop, active, 0).to(tl.int64)[:, None]
        product = tl.load(a + i * width + column, mask, 0.0)
        product *= tl.load(b + j * width + column, mask, 0.0)
        if weight is not None:
            product *= tl.load(weight + hop, active, 0.0)[:, None]
        result += product
        k += 1
    tl.store(out + slot[:, None] * width + column, result, is_valid[:, None] & (column < width))
