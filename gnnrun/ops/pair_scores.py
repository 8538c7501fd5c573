"""GATv2's edge score, in which the two endpoints are added before the nonlinearity."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.ops.aggregate import add_endpoint_features
from gnnrun.ops.backend import get_kernels, uses_kernels
from gnnrun.ops.transfer import placed

CPU_CHUNK, GPU_CHUNK = 2**17, 2**24  # elements in a temporary tensor of the backward pass


def pair_scores(
    graph: Graph,
    src: Tensor,
    dst: Tensor,
    a: Tensor,
    slope: float = 0.2,
    edge_x: Tensor | None = None,
    edge_map: Tensor | None = None,
) -> Tensor:
    """Return [E, H] a · LeakyReLU(src_j + dst_i + edge_x_ij edge_map), for each edge j -> i.

    ``src`` and ``dst`` are [N, H, D], and ``a`` is [H, D]. The edge features ``edge_x`` [E, F] and
    their ``edge_map`` [F, H, D] are optional. The kernels allocate no [E, H, D] tensor.
    """
    edge_x = src.new_zeros(graph.num_edges, 0) if edge_x is None else edge_x
    edge_map = src.new_zeros(0, *a.shape) if edge_map is None else edge_map
    row_shape, edge_dim = a.shape[-2:], len(edge_map)
    actual = [tuple(tensor.shape) for tensor in (src, dst, a, edge_x, edge_map)]
    expected = [(graph.num_src, *row_shape), (graph.num_dst, *row_shape), tuple(row_shape)]
    expected += [(graph.num_edges, edge_dim), (edge_dim, *row_shape)]
    if actual != expected or a.ndim != 2:
        raise DataError(
            f"pair_scores: the inputs have the shapes {actual}; the graph needs {expected}."
        )
    if uses_kernels():
        tensors = (tensor.contiguous() for tensor in (src, dst, edge_x, edge_map, a))
        return _PairScores.apply(graph, float(slope), *tensors)
    vectors = add_endpoint_features(graph, src, dst) + torch.einsum("ef,fhd->ehd", edge_x, edge_map)
    return (F.leaky_relu(vectors, slope) * a).sum(2)


class _PairScores(torch.autograd.Function):
    """An edge's vector v is recomputed wherever the backward pass needs it.

    Let m be the gradient of the edge's score times LeakyReLU's slope at v. Then v's gradient is
    a m, and a's is the sum of m v. As v is a sum of three terms, both follow from the sums of m by
    source, by target and by feature.
    """

    @staticmethod
    def forward(ctx: Any, graph: Graph, slope: float, *tensors: Tensor) -> Tensor:
        ctx.graph, ctx.slope, (*terms, a) = graph, slope, tensors
        ctx.save_for_backward(*tensors)
        return get_kernels(a).compute_pair_scores(graph, *terms, slope, a)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (src, dst, edge_x, edge_map, a), grad = ctx.saved_tensors, grad.contiguous()
        slope_sums, shared_arguments = (
            get_kernels(a).sum_slopes,
            (edge_x, edge_map, ctx.slope, grad),
        )
        grad_src = slope_sums(ctx.graph, "csr", src, dst, *shared_arguments)
        grad_dst = slope_sums(ctx.graph, "csc", dst, src, *shared_arguments)
        grad_x, grad_map = _compute_edge_gradients(ctx, grad)
        grad_a, chunk_size = torch.zeros_like(a), _get_chunk_size(a)
        for term, sums in ((src, grad_src), (dst, grad_dst), (edge_map, grad_map)):
            for term_chunk, sum_chunk in zip(
                term.split(chunk_size), sums.split(chunk_size), strict=True
            ):
                grad_a += (term_chunk * sum_chunk).sum(0)
                sum_chunk.mul_(a)
        return None, None, grad_src, grad_dst, grad_x, grad_map, grad_a


def _compute_edge_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
    """Return the gradient of ``edge_x`` if required, and [F, H, D] the sums of m by feature.

    These are dense products, which torch computes for one chunk of edges at a time.
    """
    src, dst, edge_x, edge_map, a = ctx.saved_tensors
    grad_x = torch.zeros_like(edge_x) if ctx.needs_input_grad[4] else None
    sums, chunk_size = torch.zeros_like(edge_map), _get_chunk_size(a)
    if len(edge_map) == 0:
        return grad_x, sums
    sources, targets = (placed(end, a.device) for end in (ctx.graph.src, ctx.graph.dst))
    to_features = (edge_map * a).flatten(1).T
    for start in range(0, len(grad), chunk_size):
        chunk = slice(start, start + chunk_size)
        v = src.index_select(0, sources[chunk]).add_(dst.index_select(0, targets[chunk]))
        v.flatten(1).addmm_(edge_x[chunk], edge_map.flatten(1))
        m = v.gt_(0).mul_(1 - ctx.slope).add_(ctx.slope).mul_(grad[chunk, :, None]).flatten(1)
        sums.flatten(1).addmm_(edge_x[chunk].T, m)
        if grad_x is not None:
            grad_x[chunk] = m @ to_features
    return grad_x, sums


def _get_chunk_size(a: Tensor) -> int:
    return max(1, (CPU_CHUNK if a.is_cpu else GPU_CHUNK) // a.numel())
