"""A softmax of per-edge scores over each target's edges.

Its tensors are only [E, H], so torch does the arithmetic, and `aggregate`'s kernel each reduction.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnnrun.graph import Graph
from gnnrun.ops.gpu.aggregate import reduce_max, sum_neighbors
from gnnrun.ops.gpu.chunks import Side, get_device_csr
from gnnrun.ops.transfer import take


def compute_edge_softmax(
    graph: Graph, edge_score: Tensor, node_scores: tuple[Tensor, Tensor] | None, slope: float
) -> tuple[Tensor, Tensor]:
    """Return [E, H] the weights, and [N, H] the logsumexp of each target's scores."""
    scores = (
        edge_score if node_scores is None else _AddEndpoints.apply(graph, *node_scores) + edge_score
    )
    return _Softmax.apply(graph, scores if slope == 1 else F.leaky_relu(scores, slope))


def _sum_by_node(graph: Graph, side: Side, by_edge: Tensor) -> Tensor:
    edges = get_device_csr(graph, side, by_edge.device)
    return sum_neighbors(edges.chunks, by_edge, edges.edges)


class _AddEndpoints(torch.autograd.Function):
    """Torch's own backward pass would sum with atomics."""

    @staticmethod
    def forward(ctx: Any, graph: Graph, src_score: Tensor, dst_score: Tensor) -> Tensor:
        ctx.graph = graph
        return take(src_score, graph.src) + take(dst_score, graph.dst)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        graph = ctx.graph
        return None, _sum_by_node(graph, "csr", grad), _sum_by_node(graph, "csc", grad)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, scores: Tensor) -> tuple[Tensor, Tensor]:
        edges = get_device_csr(graph, "csc", scores.device)
        max_score = reduce_max(edges.chunks, scores, edges.edges)[0]
        weights = (scores - take(max_score, graph.dst)).exp()
        sums = _sum_by_node(graph, "csc", weights).clamp_min(1)
        weights = weights / take(sums, graph.dst)
        ctx.graph = graph
        ctx.save_for_backward(weights)
        return weights, max_score + sums.log()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_logsumexp: Tensor) -> tuple[None, Tensor]:
        graph, (weights,) = ctx.graph, ctx.saved_tensors
        mean = _sum_by_node(graph, "csc", weights * grad) - grad_logsumexp
        return None, weights * (grad - take(mean, graph.dst))
