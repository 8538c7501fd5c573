"""Graph attention: a softmax over each target's incoming edges, and the weighted sum."""

import torch.nn.functional as F
from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.ops.aggregate import add_endpoint_features, update_all
from gnnrun.ops.backend import uses_cpu_kernels, uses_gpu_kernels
from gnnrun.ops.transfer import placed, take


def apply_attention(
    graph: Graph,
    z: Tensor,
    src_score: Tensor,
    dst_score: Tensor,
    slope: float = 0.2,
    dropout: float = 0.0,
    bias: Tensor | None = None,
) -> Tensor:
    """Return [N, H, D] out_i = Σ_j α_ij z_j + bias.

    α_ij = softmax_j LeakyReLU(dst_score_i + src_score_j), with negative ``slope`` and ``dropout``.
    ``z`` is [N, H, D], or [N, 1, D] if the heads share it. The scores are [N, H] and ``bias`` is
    [H, D]. A target with no edge gets only the bias.
    """
    _validate_shapes(graph, z, src_score, dst_score)
    row_shape = src_score.shape[1], z.shape[2]
    if bias is not None and bias.shape != row_shape:
        raise DataError(f"The bias has the shape {bias.shape}; the values need {row_shape}.")
    if uses_cpu_kernels(z):
        from gnnrun.ops import cpu

        scores = src_score, dst_score
        return cpu.apply_attention(graph, z, *scores, slope, dropout, bias, with_logsumexp=False)[0]
    if uses_gpu_kernels(z):
        from gnnrun.ops import gpu

        out = gpu.apply_attention(
            graph, z.expand(-1, src_score.shape[1], -1), src_score, dst_score, slope, dropout
        )[0]
    else:
        weights = F.dropout(compute_attention_weights(graph, src_score, dst_score, slope), dropout)
        out = update_all(graph, z, "sum", weights[:, :, None])
    return out if bias is None else out + bias


def apply_attention_with_logsumexp(
    graph: Graph, z: Tensor, src_score: Tensor, dst_score: Tensor, slope: float, dropout: float
) -> tuple[Tensor, Tensor]:
    """Return the result of `apply_attention`, and [N, H] the logsumexp of each target's scores.

    A softmax over those merges several softmaxes into one. It is undefined without an edge.
    """
    _validate_shapes(graph, z, src_score, dst_score)
    if uses_cpu_kernels(z):
        from gnnrun.ops import cpu

        return cpu.apply_attention(
            graph, z, src_score, dst_score, slope, dropout, None, with_logsumexp=True
        )
    if uses_gpu_kernels(z):
        from gnnrun.ops import gpu

        return gpu.apply_attention(
            graph, z.expand(-1, src_score.shape[1], -1), src_score, dst_score, slope, dropout
        )
    _, max_score, sums = compute_softmax_terms(
        graph, _compute_edge_scores(graph, src_score, dst_score, slope)
    )
    return apply_attention(graph, z, src_score, dst_score, slope, dropout), sums.log() + max_score


def compute_attention_weights(
    graph: Graph, src_score: Tensor, dst_score: Tensor, slope: float = 0.2
) -> Tensor:
    """Return [E, H] the weights α of `apply_attention`, in the graph's edge order."""
    scores = _compute_edge_scores(graph, src_score, dst_score, slope)
    if uses_gpu_kernels(scores):
        weights, _, sums = compute_softmax_terms(graph, scores)
        return weights / take(sums, graph.dst)
    from dgl.ops import edge_softmax

    return edge_softmax(placed(graph.bipartite, scores.device), scores) if len(scores) else scores


def compute_softmax_terms(graph: Graph, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return [E, H] exp(score - max), and each target's [N, H] maximum and sum of those terms."""
    dst, zeros = placed(graph.dst, scores.device), scores.new_zeros(graph.num_dst, scores.shape[1])
    index = dst[:, None].expand_as(scores)
    max_score = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    weights = (scores - take(max_score, dst)).exp()
    return weights, max_score, zeros.index_add(0, dst, weights)


def _compute_edge_scores(
    graph: Graph, src_score: Tensor, dst_score: Tensor, slope: float
) -> Tensor:
    return F.leaky_relu(add_endpoint_features(graph, src_score, dst_score), slope)


def _validate_shapes(graph: Graph, z: Tensor, src_score: Tensor, dst_score: Tensor) -> None:
    heads = src_score.shape[-1]
    value_heads = 1 if z.shape[1] == 1 else heads
    actual = z.shape[:2], src_score.shape, dst_score.shape
    expected = (graph.num_src, value_heads), (graph.num_src, heads), (graph.num_dst, heads)
    if actual != expected:
        raise DataError(f"Values and scores have the shapes {actual}; the graph needs {expected}.")
