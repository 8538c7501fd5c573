"""Score, softmax, dropout and weighted sum in one traversal, with nothing saved for each edge.

LeakyReLU is monotonic, so a target's maximum score follows from its sources' maximum. With that
subtracted from every score in advance, the chunks of a hub can be summed.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.backend import get_operand_dtype
from gnnrun.ops.gpu.aggregate import merge_chunk_sums, reduce_max, sum_neighbors
from gnnrun.ops.gpu.chunks import get_device_csr, load_chunks
from gnnrun.ops.gpu.heads import compute_offsets, launch_per_head


def apply_attention(
    graph: Graph, z: Tensor, src_score: Tensor, dst_score: Tensor, slope: float, dropout: float
) -> tuple[Tensor, Tensor]:
    return _Attention.apply(graph, z, src_score, dst_score, slope, dropout)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, graph: Graph, z: Tensor, q: Tensor, p: Tensor, slope: float, dropout: float
    ) -> tuple[Tensor, Tensor]:
        edges, (_, heads, dim) = get_device_csr(graph, "csc", z.device), z.shape
        z, q, p = z.to(get_operand_dtype()).contiguous(), q.contiguous(), p.contiguous()
        seed = int(torch.randint(2**31 - 1, ())) if dropout else None
        ctx.graph, ctx.settings, chunks = graph, (float(slope), float(dropout), seed), edges.chunks
        max_score = F.leaky_relu(p + reduce_max(chunks, q, edges.neighbors)[0], slope)
        out, sums = q.new_empty(chunks.slots, heads, dim), q.new_empty(chunks.slots, heads)
        launch_per_head(
            _run_forward, edges, heads, dim, z, q, p, max_score, *ctx.settings, out, sums
        )
        out, sums = merge_chunk_sums(chunks, out), merge_chunk_sums(chunks, sums).clamp_min(1)
        if chunks.joins is not None:  # the kernel has divided the other rows
            out[chunks.hubs] /= sums[chunks.hubs, :, None]
        ctx.save_for_backward(z, q, p, max_score, sums, out)
        return out, max_score + sums.log()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_logsumexp: Tensor) -> tuple[Tensor | None, ...]:
        graph, (z, q, p, max_score, sums, out) = ctx.graph, ctx.saved_tensors
        edges, in_edges = (
            get_device_csr(graph, "csr", z.device),
            get_device_csr(graph, "csc", z.device),
        )
        (_, heads, dim), chunks = z.shape, edges.chunks
        # The softmax's gradient needs Σ_j α_ij (g_i · z_j), which is g_i · out_i.
        mean = (grad * out).sum(2) - grad_logsumexp
        grad_z, grad_q = q.new_empty(chunks.slots, heads, dim), q.new_empty(chunks.slots, heads)
        grad_edge = q.new_empty(graph.num_edges, heads)
        inputs = sums, mean.contiguous(), grad.to(z.dtype).contiguous()
        results = grad_z, grad_q, grad_edge
        launch_per_head(
            _run_backward, edges, heads, dim, z, q, p, max_score, *ctx.settings, *inputs, *results
        )
        grad_p = sum_neighbors(in_edges.chunks, grad_edge, in_edges.edges)
        return (
            None,
            merge_chunk_sums(chunks, grad_z),
            merge_chunk_sums(chunks, grad_q),
            grad_p,
            None,
            None,
        )


@triton.jit
def _compute_weight(
    score: tl.tensor, max_score: tl.tensor, head_mask: tl.tensor, slope: tl.tensor
) -> tl.tensor:
    """Return exp(score - max), clamped to 1 since a fused multiply-add rounds differently."""
    shifted = tl.minimum(
        tl.where(score > 0, score, score * slope) - max_score, 0.0, tl.PropagateNan.ALL
    )
    return tl.where(head_mask, tl.exp(shifted), 0.0)


@triton.jit
def _draw_dropout_scale(seed: tl.tensor, edge_at: tl.tensor, dropout: tl.tensor) -> tl.tensor:
    return tl.where(tl.rand(seed, edge_at) >= dropout, 1 / (1 - dropout), 0.0)


@triton.jit(do_not_specialize=["seed"])
def _run_forward(
    table: tl.tensor,
    count: tl.tensor,
    sources: tl.tensor,
    edges: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    z: tl.tensor,
    q: tl.tensor,
    p: tl.tensor,
    max_score: tl.tensor,
    slope: tl.tensor,
    dropout: tl.tensor,
    seed: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    is_valid, row, first, length, slot = load_chunks(table, count, ROWS)
    node_at, exists, _row_at, _has_row = compute_offsets(row, is_valid, heads, dim, HEADS, COLUMNS)
    node_score, target_max = (
        tl.load(p + node_at, exists, 0.0),
        tl.load(max_score + node_at, exists, 0.0),
    )
    weighted_sum, denominator = (
        tl.zeros((ROWS, HEADS, COLUMNS), tl.float32),
        tl.zeros((ROWS, HEADS), tl.float32),
    )
    k, max_length = 0, tl.max(length)
    while k < max_length:
        active = k < length
        j = tl.load(sources + first + k, active, 0)
        at, head_mask, value_offsets, value_mask = compute_offsets(
            j, active, heads, dim, HEADS, COLUMNS
        )
        weight = _compute_weight(
            node_score + tl.load(q + at, head_mask, 0.0), target_max, head_mask, slope
        )
        denominator += weight
        if seed is not None:
            edge = tl.load(edges + first + k, active, 0)
            weight *= _draw_dropout_scale(
                seed, compute_offsets(edge, active, heads, dim, HEADS, COLUMNS)[0], dropout
            )
        weighted_sum += weight[:, :, None] * tl.load(z + value_offsets, value_mask, 0.0).to(
            tl.float32
        )
        k += 1
    divisor = tl.where((slot == row)[:, None] & (denominator > 0), denominator, 1.0)
    offsets, mask, row_offsets, row_mask = compute_offsets(
        slot, is_valid, heads, dim, HEADS, COLUMNS
    )
    tl.store(out + row_offsets, weighted_sum / divisor[:, :, None], row_mask)
    tl.store(sums + offsets, denominator, mask)


@triton.jit(do_not_specialize=["seed"])
def _run_backward(
    table: tl.tensor,
    count: tl.tensor,
    targets: tl.tensor,
    edges: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    z: tl.tensor,
    q: tl.tensor,
    p: tl.tensor,
    max_score: tl.tensor,
    slope: tl.tensor,
    dropout: tl.tensor,
    seed: tl.tensor,
    sums: tl.tensor,
    mean: tl.tensor,
    grad: tl.tensor,
    grad_z: tl.tensor,
    grad_q: tl.tensor,
    grad_edge: tl.tensor,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    is_valid, row, first, length, slot = load_chunks(table, count, ROWS)
    node_at, exists, row_at, has_row = compute_offsets(row, is_valid, heads, dim, HEADS, COLUMNS)
    node_score = tl.load(q + node_at, exists, 0.0)
    value = tl.load(z + row_at, has_row, 0.0).to(tl.float32)
    z_grad_sum, q_grad_sum = (
        tl.zeros((ROWS, HEADS, COLUMNS), tl.float32),
        tl.zeros((ROWS, HEADS), tl.float32),
    )
    k, max_length = 0, tl.max(length)
    while k < max_length:
        active = k < length
        i, edge = tl.load(targets + first + k, active, 0), tl.load(edges + first + k, active, 0)
        at, head_mask, value_offsets, value_mask = compute_offsets(
            i, active, heads, dim, HEADS, COLUMNS
        )
        edge_at = compute_offsets(edge, active, heads, dim, HEADS, COLUMNS)[0]
        score = tl.load(p + at, head_mask, 0.0) + node_score
        weight = _compute_weight(score, tl.load(max_score + at, head_mask, 0.0), head_mask, slope)
        weight /= tl.load(sums + at, head_mask, 1.0)
        dropped_weight = weight
        if seed is not None:
            dropped_weight = weight * _draw_dropout_scale(seed, edge_at, dropout)
        g = tl.load(grad + value_offsets, value_mask, 0.0).to(tl.float32)
        z_grad_sum += dropped_weight[:, :, None] * g
        grad_score = dropped_weight * tl.sum(g * value, 2) - weight * tl.load(
            mean + at, head_mask, 0.0
        )
        grad_score = tl.where(score > 0, grad_score, grad_score * slope)
        tl.store(grad_edge + edge_at, grad_score, head_mask)
        q_grad_sum += grad_score
        k += 1
    offsets, mask, row_offsets, row_mask = compute_offsets(
        slot, is_valid, heads, dim, HEADS, COLUMNS
    )
    tl.store(grad_z + row_offsets, z_grad_sum, row_mask)
    tl.store(grad_q + offsets, q_grad_sum, mask)
