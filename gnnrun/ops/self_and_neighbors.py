"""A linear map of a weighted sum of neighbours, alone or beside a map of the node itself."""

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.ops.aggregate import aggregate, validate_row_count
from gnnrun.ops.backend import get_operand_dtype
from gnnrun.ops.linear import apply_linear, can_use_linear_kernel
from gnnrun.storage.features import Features, select_dst_rows


def project_and_sum(
    graph: Graph, x: Features, weight: Tensor, matrix: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Return Σ_j weight_ij W x_j + b, summing on whichever side of W [out, in] is narrower."""
    out_dim, in_dim = matrix.shape
    if isinstance(x, Tensor) and in_dim <= out_dim:
        return apply_linear(aggregate(graph, x, weight), matrix, bias)
    out = aggregate(graph, apply_linear(x, matrix), weight)
    return out if bias is None else out + bias


def combine_self_and_neighbors(
    graph: Graph,
    x: Features,
    weight: Tensor,
    self_weight: Tensor,
    neighbor_weight: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    """Return W_self x_i + Σ_j weight_ij W_neighbors x_j + b, for two matrices [out, in]."""
    has_valid_shapes = self_weight.shape == neighbor_weight.shape and graph.num_dst <= graph.num_src
    has_constant_weights = weight.ndim == 1 and not weight.requires_grad
    in_float32 = get_operand_dtype() == torch.float32
    if (
        isinstance(x, Tensor)
        and x.ndim == 2
        and has_valid_shapes
        and has_constant_weights
        and in_float32
        and can_use_linear_kernel(x, self_weight[None], bias)
    ):
        from gnnrun.ops import cpu

        validate_row_count("x", x, graph.num_src)
        validate_row_count("weight", weight, graph.num_edges)
        return cpu.combine_self_and_neighbors(graph, x, weight, self_weight, neighbor_weight, bias)
    aggregated = project_and_sum(graph, x, weight, neighbor_weight)
    return apply_linear(select_dst_rows(graph, x), self_weight, bias).add_(aggregated)
