"""Every relation's product in one launch: a program takes consecutive segments of one relation."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnrun.graph import RelationSegments
from gnnrun.ops.backend import get_operand_dtype
from gnnrun.ops.gpu import chunks as grid
from gnnrun.ops.gpu.aggregate import merge_chunk_sums
from gnnrun.ops.gpu.chunks import RowChunks

ROWS = 64  # segments in a tile
RUN = 1024  # segments that one program sums into a weight's gradient

_cuts: WeakKeyDictionary[RelationSegments, dict[Any, list[RowChunks]]] = WeakKeyDictionary()


def apply_relation_linear(segments: RelationSegments, x: Tensor, weight: Tensor) -> Tensor:
    cache, key = _cuts.setdefault(segments, {}), (len(weight), x.device)
    if key not in cache:
        cache[key] = [
            RowChunks.from_indptr(segments.get_relation_offsets(len(weight)), n, x.device)
            for n in (ROWS, RUN)
        ]
    return _RelationLinear.apply(*cache[key], x.contiguous(), weight)


class _RelationLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiles: RowChunks, runs: RowChunks, x: Tensor, weight: Tensor) -> Tensor:
        # TF32 reads float32 unconverted, keeps more digits than bfloat16, and uses the same cores.
        ctx.precision = "ieee" if get_operand_dtype() == torch.float32 else "tf32"
        ctx.tiles, ctx.runs = tiles, runs
        ctx.save_for_backward(x, weight)
        return _multiply_by_relation(tiles, x, weight, ctx.precision)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor | None, Tensor]:
        (x, weight), grad, runs = ctx.saved_tensors, grad.contiguous(), ctx.runs
        grad_x = None
        if ctx.needs_input_grad[2]:
            grad_x = _multiply_by_relation(ctx.tiles, grad, weight.mT, ctx.precision)
        _, blocks, n_in, n_out = weight.shape
        sums, ins, outs = (
            x.new_empty(runs.slots, blocks, n_in, n_out),
            _get_tile_size(n_in),
            _get_tile_size(n_out),
        )
        shape = len(runs), blocks * triton.cdiv(n_out, outs), triton.cdiv(n_in, ins)
        grid.launch_kernel(
            _compute_weight_gradient, shape, runs.table, x, grad, sums, blocks, n_in, n_out,
            ROWS=ROWS // 2, INS=ins, OUTS=outs, PRECISION=ctx.precision,
        )  # fmt: skip
        return None, None, grad_x, merge_chunk_sums(runs, sums)


def _multiply_by_relation(tiles: RowChunks, x: Tensor, weight: Tensor, precision: str) -> Tensor:
    _, blocks, n_in, n_out = weight.shape
    out, outs = x.new_empty(len(x), blocks * n_out), _get_tile_size(n_out)
    grid.launch_kernel(
        _multiply_tile, (len(tiles), blocks * triton.cdiv(n_out, outs)),
        tiles.table, x, weight.contiguous(), out, blocks, n_in, n_out,
        ROWS=ROWS, INS=min(_get_tile_size(n_in), 32), OUTS=outs, PRECISION=precision,
    )  # fmt: skip
    return out


def _get_tile_size(width: int) -> int:
    return min(max(triton.next_power_of_2(width), 16), 64)  # `tl.dot` takes no less than 16


@triton.jit
def _multiply_tile(
    table: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    blocks: tl.tensor,
    n_in: tl.tensor,
    n_out: tl.tensor,
    ROWS: tl.constexpr,
    INS: tl.constexpr,
    OUTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    chunk, block = table + 4 * tl.program_id(0), tl.program_id(1) % blocks
    column = (tl.program_id(1) // blocks * OUTS + tl.arange(0, OUTS))[None, :]
    step = tl.arange(0, ROWS)[:, None]
    row, is_valid = (
        (tl.load(chunk + 1).to(tl.int64) + step) * blocks + block,
        step < tl.load(chunk + 2),
    )
    matrix = weight + (tl.load(chunk).to(tl.int64) * blocks + block) * n_in * n_out
    result, start = tl.zeros((ROWS, OUTS), tl.float32), 0
    while start < n_in:
        k = start + tl.arange(0, INS)
        a = tl.load(x + row * n_in + k[None, :], is_valid & (k < n_in)[None, :], 0.0)
        b = tl.load(
            matrix + k[:, None] * n_out + column, (k < n_in)[:, None] & (column < n_out), 0.0
        )
        result = tl.dot(a, b, result, input_precision=PRECISION)
        start += INS
    tl.store(out + row * n_out + column, result, is_valid & (column < n_out))


@triton.jit
def _compute_weight_gradient(
    table: tl.tensor,
    x: tl.tensor,
    grad: tl.tensor,
    sums: tl.tensor,
    blocks: tl.tensor,
    n_in: tl.tensor,
    n_out: tl.tensor,
    ROWS: tl.constexpr,
    INS: tl.constexpr,
    OUTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    chunk, block = table + 4 * tl.program_id(0), tl.program_id(1) % blocks
    column = (tl.program_id(1) // blocks * OUTS + tl.arange(0, OUTS))[None, :]
    k = (tl.program_id(2) * INS + tl.arange(0, INS))[:, None]
    first, length = tl.load(chunk + 1).to(tl.int64), tl.load(chunk + 2)
    result, start = tl.zeros((INS, OUTS), tl.float32), 0
    while start < length:
        step = start + tl.arange(0, ROWS)
        row, is_valid = (first + step) * blocks + block, step < length
        a = tl.load(x + row[None, :] * n_in + k, is_valid[None, :] & (k < n_in), 0.0)
        b = tl.load(grad + row[:, None] * n_out + column, is_valid[:, None] & (column < n_out), 0.0)
        result = tl.dot(a, b, result, input_precision=PRECISION)
        start += ROWS
    matrix = sums + (tl.load(chunk + 3).to(tl.int64) * blocks + block) * n_in * n_out
    tl.store(matrix + k * n_out + column, result, (k < n_in) & (column < n_out))
