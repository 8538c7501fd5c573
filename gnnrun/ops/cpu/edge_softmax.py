"""A softmax of per-edge scores over each target's edges.

As in `attention_kernels`, a short vector holds a group of heads, and sums are in float64.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnnrun.graph import Graph
from gnnrun.ops.cpu.attention import allocate_scratch, pad_head_groups
from gnnrun.ops.cpu.attention_kernels import GROUP, SCORES_AHEAD, apply_leaky_slope, sum_by_node
from gnnrun.ops.cpu.launch import allocate_tensor, compile_kernel, to_array
from gnnrun.ops.cpu.memory import (
    disable_unrolling,
    get_pointer,
    load_vector,
    prefetch_floats,
    shift_pointer,
    store_vector,
)
from gnnrun.ops.cpu.schedule import get_row_schedule
from gnnrun.ops.cpu.simd import broadcast_scalar, compute_exp, take_maximum, to_float32, to_float64


def compute_edge_softmax(
    graph: Graph, edge_score: Tensor, node_scores: tuple[Tensor, Tensor] | None, slope: float
) -> tuple[Tensor, Tensor]:
    """Return [E, H] the weights, and [N, H] the logsumexp of each target's scores."""
    heads = edge_score.shape[1]
    if node_scores is None:
        node_scores = torch.zeros(graph.num_src, heads), torch.zeros(graph.num_dst, heads)
    weights, logsumexp = _Softmax.apply(
        graph, *map(pad_head_groups, (edge_score, *node_scores)), float(slope)
    )
    if heads % GROUP:
        return weights[:, :heads].contiguous(), logsumexp[:, :heads]
    return weights, logsumexp


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        graph: Graph,
        edge_score: Tensor,
        src_score: Tensor,
        dst_score: Tensor,
        slope: float,
    ) -> tuple[Tensor, Tensor]:
        heads = edge_score.shape[1]
        weights, max_score, sums = (
            allocate_tensor(*edge_score.shape),
            *torch.empty(2, graph.num_dst, heads),
        )
        schedule = get_row_schedule(graph, "csc", heads)
        bounds = schedule.partition_rows(8 * heads)
        _run_forward(
            bounds, schedule.nodes, *schedule.adjacency, to_array(edge_score), to_array(src_score),
            to_array(dst_score), slope, allocate_scratch(bounds, schedule.max_degree, heads),
            to_array(weights), to_array(max_score), to_array(sums),
        )  # fmt: skip
        ctx.graph, ctx.slope = graph, slope
        # The scores are needed only for their signs, which a slope of 1 ignores.
        ctx.save_for_backward(weights, weights if slope == 1 else edge_score, src_score, dst_score)
        return weights, max_score + sums.log()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_logsumexp: Tensor) -> tuple[Tensor | None, ...]:
        graph, (*_, src_score, dst_score), heads = ctx.graph, ctx.saved_tensors, grad.shape[1]
        grad_edge, grad_src, grad_dst = (
            allocate_tensor(*grad.shape),
            None,
            torch.empty_like(dst_score),
        )
        schedule = get_row_schedule(graph, "csc", heads)
        _run_backward(
            schedule.partition_rows(8 * heads),
            schedule.nodes,
            *schedule.adjacency,
            *map(to_array, ctx.saved_tensors),
            ctx.slope,
            to_array(grad),
            to_array(grad_logsumexp),
            to_array(grad_edge),
            to_array(grad_dst),
        )
        if ctx.needs_input_grad[2]:
            schedule, grad_src = get_row_schedule(graph, "csr", heads), torch.empty_like(src_score)
            offsets, _, edges = schedule.adjacency
            bounds = schedule.partition_rows(heads)
            sum_by_node(
                bounds, schedule.nodes, offsets, edges, to_array(grad_edge), to_array(grad_src)
            )
        return None, grad_edge, grad_src, grad_dst, None


@compile_kernel
def _run_forward(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    edges: np.ndarray,
    edge_score: np.ndarray,
    src_score: np.ndarray,
    dst_score: np.ndarray,
    slope: float,
    scratch: np.ndarray,
    weights: np.ndarray,
    max_score: np.ndarray,
    sums: np.ndarray,
) -> None:
    heads, final = edge_score.shape[1], len(edges) - 1
    for shard in prange(len(bounds) - 1):
        score_buffer, src, edge_index = (
            get_pointer(scratch[shard]),
            get_pointer(sources),
            get_pointer(edges),
        )
        for row in range(bounds[shard], bounds[shard + 1]):
            i, first, last = nodes[row], offsets[row], offsets[row + 1]
            for h in range(0, heads, GROUP):
                of_edge, of_src = (
                    shift_pointer(get_pointer(edge_score), h),
                    shift_pointer(get_pointer(src_score), h),
                )
                of_dst = load_vector(get_pointer(dst_score), i * heads + h, GROUP)
                out = shift_pointer(get_pointer(weights), h)
                running_max = broadcast_scalar(-np.inf if last > first else 0.0, GROUP)
                for k in range(first, last):
                    disable_unrolling()
                    prefetch_index = min(k + SCORES_AHEAD, final)
                    prefetch_floats(of_edge, edge_index[prefetch_index] * heads, 1)
                    prefetch_floats(out, edge_index[prefetch_index] * heads, 1)
                    prefetch_floats(of_src, src[prefetch_index] * heads, 1)
                    score = load_vector(of_src, src[k] * heads, GROUP) + of_dst
                    score = score + load_vector(of_edge, edge_index[k] * heads, GROUP)
                    score = apply_leaky_slope(score, score, slope)
                    store_vector(score_buffer, (k - first) * GROUP, score)
                    running_max = take_maximum(score, running_max)
                summed = to_float64(broadcast_scalar(0.0, GROUP))
                for k in range(last - first):
                    disable_unrolling()
                    weight = compute_exp(load_vector(score_buffer, k * GROUP, GROUP) - running_max)
                    store_vector(score_buffer, k * GROUP, weight)
                    summed = summed + to_float64(weight)
                denominator = take_maximum(broadcast_scalar(1.0, GROUP), to_float32(summed))
                scale = broadcast_scalar(1.0, GROUP) / denominator
                for k in range(first, last):
                    disable_unrolling()
                    store_vector(
                        out,
                        edge_index[k] * heads,
                        load_vector(score_buffer, (k - first) * GROUP, GROUP) * scale,
                    )
                store_vector(get_pointer(max_score), i * heads + h, running_max)
                store_vector(get_pointer(sums), i * heads + h, denominator)


@compile_kernel
def _run_backward(
    bounds: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    edge_score: np.ndarray,
    src_score: np.ndarray,
    dst_score: np.ndarray,
    slope: float,
    grad: np.ndarray,
    grad_logsumexp: np.ndarray,
    grad_edge: np.ndarray,
    grad_dst: np.ndarray,
) -> None:
    heads, final = weights.shape[1], len(edges) - 1
    for shard in prange(len(bounds) - 1):
        src, edge_index, out = get_pointer(sources), get_pointer(edges), get_pointer(grad_edge)
        alpha, grad_ptr, of_edge = get_pointer(weights), get_pointer(grad), get_pointer(edge_score)
        for row in range(bounds[shard], bounds[shard + 1]):
            i, first, last = nodes[row], offsets[row], offsets[row + 1]
            for h in range(0, heads, GROUP):
                of_src, summed = (
                    shift_pointer(get_pointer(src_score), h),
                    to_float64(broadcast_scalar(0.0, GROUP)),
                )
                for k in range(first, last):
                    disable_unrolling()
                    prefetch_index = min(k + SCORES_AHEAD, final)
                    prefetch_floats(of_src, src[prefetch_index] * heads, 1)
                    at, prefetch_offset = (
                        edge_index[k] * heads + h,
                        edge_index[prefetch_index] * heads + h,
                    )
                    prefetch_floats(alpha, prefetch_offset, 1)
                    prefetch_floats(grad_ptr, prefetch_offset, 1)
                    prefetch_floats(of_edge, prefetch_offset, 1)
                    prefetch_floats(out, prefetch_offset, 1)
                    summed = summed + to_float64(
                        load_vector(alpha, at, GROUP) * load_vector(grad_ptr, at, GROUP)
                    )
                mean = to_float32(summed) - load_vector(
                    get_pointer(grad_logsumexp), i * heads + h, GROUP
                )
                of_dst = load_vector(get_pointer(dst_score), i * heads + h, GROUP)
                summed = to_float64(broadcast_scalar(0.0, GROUP))
                for k in range(first, last):
                    disable_unrolling()
                    at = edge_index[k] * heads + h
                    score = (
                        load_vector(of_src, src[k] * heads, GROUP)
                        + of_dst
                        + load_vector(of_edge, at, GROUP)
                    )
                    centred = load_vector(alpha, at, GROUP) * (
                        load_vector(grad_ptr, at, GROUP) - mean
                    )
                    gradient = apply_leaky_slope(score, centred, slope)
                    store_vector(out, at, gradient)
                    summed = summed + to_float64(gradient)
                store_vector(get_pointer(grad_dst), i * heads + h, to_float32(summed))
