"""The grid and the offsets of kernels whose rows are split into heads."""

from typing import Any

import triton
import triton.language as tl

from gnnrun.ops.gpu import chunks as grid
from gnnrun.ops.gpu.chunks import TILE, DeviceCSR


def launch_per_head(
    kernel: Any, edges: DeviceCSR, heads: int, dim: int, *others: Any, **constants: Any
) -> None:
    """Launch ``kernel``. A program takes several chunks, and heads that total about 256 columns."""
    chunks, columns = edges.chunks, triton.next_power_of_2(max(dim, 1))
    heads_per_program = min(triton.next_power_of_2(heads), max(1, 256 // columns))
    rows = min(max(1, TILE // (heads_per_program * columns)), 128)
    grid.launch_kernel(
        kernel, (triton.cdiv(len(chunks), rows), triton.cdiv(heads, heads_per_program)),
        chunks.table, len(chunks), edges.neighbors, edges.edges, heads, dim, *others,
        ROWS=rows, HEADS=heads_per_program, COLUMNS=columns, **constants,
    )  # fmt: skip


@triton.jit
def compute_offsets(
    node: tl.tensor,
    active: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Return the nodes' offsets in an [N, H] and in an [N, H, D] tensor, each with its mask."""
    head = (tl.program_id(1) * HEADS + tl.arange(0, HEADS))[None, :]
    column = tl.arange(0, COLUMNS)[None, None, :]
    at, head_mask = node.to(tl.int64)[:, None] * heads + head, active[:, None] & (head < heads)
    return at, head_mask, at[:, :, None] * dim + column, head_mask[:, :, None] & (column < dim)
