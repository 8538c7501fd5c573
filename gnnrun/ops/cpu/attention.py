"""The autograd function of attention on the CPU.

Besides its inputs, it saves four numbers for each target and head. It saves neither its output nor
anything for each edge, since the backward pass recomputes the weights.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.cpu import attention_kernels as kernels
from gnnrun.ops.cpu.attention_kernels import GROUP, PEAK, SUM
from gnnrun.ops.cpu.attention_routines import (
    make_backward_routine,
    make_dots_routine,
    make_forward_routine,
)
from gnnrun.ops.cpu.launch import allocate_tensor, draw_seed, to_array
from gnnrun.ops.cpu.schedule import get_prefetch_distance, get_row_schedule
from gnnrun.ops.cpu.tiles import SMALL_TILE, make_value_tiles
from gnnrun.system.buffer_pool import release_buffers


def apply_attention(
    graph: Graph,
    z: Tensor,
    src_score: Tensor,
    dst_score: Tensor,
    slope: float,
    dropout: float,
    bias: Tensor | None,
    with_logsumexp: bool,
) -> tuple[Tensor, Tensor]:
    """Return the output, and the logsumexp of each target's scores, or else an empty tensor."""
    if z.requires_grad and z.shape[1] == 1:  # the kernel for z's gradient takes no shared values
        z = z.expand(-1, src_score.shape[1], -1)
    settings = float(slope), float(dropout), draw_seed() if dropout else 0
    return _Attention.apply(graph, z, src_score, dst_score, bias, settings, with_logsumexp)


def pad_head_groups(scores: Tensor) -> Tensor:
    """Return the scores, padded to a multiple of `GROUP` heads."""
    padding = -scores.shape[1] % GROUP
    return F.pad(scores, (0, padding)) if padding else scores.contiguous()


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        graph: Graph,
        z: Tensor,
        src_score: Tensor,
        dst_score: Tensor,
        bias: Tensor | None,
        settings: tuple[float, float, int],
        with_logsumexp: bool,
    ) -> tuple[Tensor, Tensor]:
        heads, dim = src_score.shape[1], z.shape[2]
        z, src_score = z.contiguous(), pad_head_groups(src_score)
        padded_heads = src_score.shape[1]
        stats = z.new_empty(graph.num_dst, 4, padded_heads)
        out = allocate_tensor(graph.num_dst, heads, dim)
        schedule = get_row_schedule(graph, "csc", heads * dim)
        bounds = schedule.partition_rows(heads * dim)
        kernels.forward(
            bounds,
            schedule.nodes,
            schedule.adjacency.indptr,
            schedule.adjacency.indices,
            get_prefetch_distance(len(z), z.shape[1] * dim),
            make_value_tiles(make_forward_routine, z.shape, heads),
            to_array(z),
            to_array(src_score),
            to_array(pad_head_groups(dst_score)),
            to_array(z.new_zeros(heads, dim) if bias is None else bias),
            *settings,
            allocate_scratch(bounds, schedule.max_degree, padded_heads),
            to_array(stats),
            to_array(out),
        )
        ctx.graph, ctx.settings = graph, settings
        ctx.save_for_backward(z, src_score, stats)
        if with_logsumexp:
            return out, stats[:, PEAK, :heads] + stats[:, SUM, :heads].log()
        return out, z.new_empty(0, heads)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_logsumexp: Tensor) -> tuple[Tensor | None, ...]:
        release_buffers()  # memory peaks here, and the pooled buffers don't fit
        graph, (z, src_score, stats) = ctx.graph, ctx.saved_tensors
        (_, heads, dim), padded_heads = grad.shape, src_score.shape[1]
        grad_z, grad_src = None, torch.empty_like(src_score)
        grad_dst = z.new_empty(graph.num_dst, padded_heads)
        by_edge = to_array(allocate_tensor(graph.num_edges, padded_heads))
        scores, width = (to_array(src_score), to_array(stats)), heads * dim
        sources, targets = (
            get_row_schedule(graph, "csr", width),
            get_row_schedule(graph, "csc", width),
        )
        target_bounds, source_bounds = targets.partition_rows(width), sources.partition_rows(width)
        if ctx.needs_input_grad[1]:
            grad_z = allocate_tensor(*z.shape)
            kernels.backward_values(
                source_bounds,
                sources.nodes,
                *sources.adjacency,
                get_prefetch_distance(len(grad), width),
                make_value_tiles(make_backward_routine, z.shape, heads, SMALL_TILE),
                to_array(z),
                *scores,
                *ctx.settings,
                to_array(grad),
                allocate_scratch(source_bounds, 2 * sources.max_degree, padded_heads),
                by_edge,
                to_array(grad_z),
            )
        else:
            kernels.backward_weights(
                target_bounds,
                targets.nodes,
                *targets.adjacency,
                get_prefetch_distance(*z.flatten(1).shape),
                make_value_tiles(make_dots_routine, z.shape, heads),
                to_array(z),
                *scores,
                *ctx.settings,
                to_array(grad),
                allocate_scratch(target_bounds, targets.max_degree, padded_heads),
                by_edge,
            )
        kernels.backward_softmax(
            target_bounds, targets.nodes, *targets.adjacency, *scores, ctx.settings[0],
            to_array(pad_head_groups(grad_logsumexp)), by_edge, to_array(grad_dst),
        )  # fmt: skip
        offsets, _, edges = sources.adjacency
        kernels.sum_by_node(
            source_bounds, sources.nodes, offsets, edges, by_edge, to_array(grad_src)
        )
        grad_bias = grad.sum(0) if ctx.needs_input_grad[4] else None
        return None, grad_z, grad_src[:, :heads], grad_dst[:, :heads], grad_bias, None, None


def allocate_scratch(bounds: np.ndarray, rows: int, heads: int) -> np.ndarray:
    """Allocate a buffer for each thread, padded so that no two share a cache line."""
    return np.empty((len(bounds) - 1, rows + 16, heads), dtype=np.float32)
