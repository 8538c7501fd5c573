"""Sums, maxima and attention over per-edge values. A target with no edge gets zeros."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.ops.aggregate import (
    add_endpoint_features,
    aggregate,
    prepare_edge_weights,
    validate_row_count,
)
from gnnrun.ops.attention import compute_softmax_terms
from gnnrun.ops.backend import get_kernels, uses_kernels
from gnnrun.ops.dropout import apply_dropout
from gnnrun.ops.transfer import placed, take
from gnnrun.ops.weighted_sum import WeightedSum


def sum_edges(graph: Graph, values: Tensor, weight: Tensor | None = None) -> Tensor:
    """Return [N, ...] out_i = Σ_j weight_ij values_ij.

    ``values`` is [E, D] with ``weight`` [E], or [E, H, D] with [E, H].
    """
    validate_row_count("values", values, graph.num_edges)
    if weight is not None:
        weight = prepare_edge_weights(graph, values, weight)
        if uses_kernels():
            return WeightedSum.apply(graph, values, weight, True)
        values = values * weight[..., None]
    zeros = values.new_zeros(graph.num_dst, *values.shape[1:])
    return zeros.index_add(0, placed(graph.dst, values.device), values)


def max_edges(graph: Graph, values: Tensor) -> Tensor:
    """Return [N, D] out_i = max_j values_ij, for each column of ``values`` [E, D]."""
    validate_row_count("values", values, graph.num_edges)
    index = placed(graph.dst, values.device)[:, None].expand_as(values)
    initial = values.new_full((graph.num_dst, values.shape[1]), -float("inf"))
    return initial.scatter_reduce(0, index, values, "amax").nan_to_num(float("nan"), neginf=0.0)


def edge_softmax(graph: Graph, scores: Tensor) -> Tensor:
    """Return the softmax of ``scores``, [E] or [E, H], over each target's incoming edges."""
    if scores.ndim == 1:
        return edge_softmax(graph, scores[:, None])[:, 0]
    return _compute_softmax(graph, scores, None, slope=1.0)[0]


class EdgeAttentionOutput(NamedTuple):
    nodes: Tensor  # [N, H, D] Σ_j α_ij z_j
    edges: Tensor  # [N, H, F] Σ_j α_ij e_ij
    logsumexp: Tensor  # [N, H] of each target's scores; undefined without an edge


def edge_attention(
    graph: Graph,
    z: Tensor,
    src_score: Tensor,
    dst_score: Tensor,
    edge_score: Tensor,
    edge_x: Tensor,
    slope: float = 0.2,
    dropout: float = 0.0,
) -> EdgeAttentionOutput:
    """Attend with α_ij = softmax_j LeakyReLU(dst_score_i + src_score_j + edge_score_ij).

    ``z`` is [N, H, D], the node scores are [N, H], ``edge_score`` is [E, H] and the edge features
    ``edge_x`` are [E, F]. A message that is linear in ``edge_x`` can be projected after the sum, so
    it needs no [E, H, D] tensor.
    """
    weights, logsumexp = _compute_softmax(graph, edge_score, (src_score, dst_score), slope)
    weights = apply_dropout(weights, dropout)
    return EdgeAttentionOutput(
        aggregate(graph, z, weights), sum_edges(graph, edge_x[:, None], weights), logsumexp
    )


def compute_edge_attention_weights(
    graph: Graph, src_score: Tensor, dst_score: Tensor, edge_score: Tensor, slope: float = 0.2
) -> Tensor:
    """Return [E, H] the weights α of `edge_attention`, in the graph's edge order."""
    return _compute_softmax(graph, edge_score, (src_score, dst_score), slope)[0]


def _compute_softmax(
    graph: Graph, edge_score: Tensor, node_scores: tuple[Tensor, Tensor] | None, slope: float
) -> tuple[Tensor, Tensor]:
    """Return the [E, H] weights and the [N, H] logsumexp. ``node_scores`` are for src and dst."""
    actual = [tuple(scores.shape) for scores in (edge_score, *(node_scores or ()))]
    sizes = graph.num_edges, graph.num_src, graph.num_dst
    expected = [(size, edge_score.shape[-1]) for size in sizes[: len(actual)]]
    if actual != expected:
        raise DataError(f"The scores have the shapes {actual}; the graph needs {expected}.")
    if uses_kernels():
        return get_kernels(edge_score).compute_edge_softmax(graph, edge_score, node_scores, slope)
    scores = (
        edge_score
        if node_scores is None
        else add_endpoint_features(graph, *node_scores) + edge_score
    )
    weights, max_score, sums = compute_softmax_terms(graph, F.leaky_relu(scores, slope))
    # Not clamp_min(1), which passes no gradient at 1: the sum of a target with one edge.
    return weights / take(sums, graph.dst), sums.where(sums > 0, 1.0).log() + max_score
