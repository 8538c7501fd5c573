"""The autograd function of a weighted sum over each target's edges, for both devices' kernels.

Values are [N, D] with weights [E], or [N, H, D] with weights [E, H]. Heads share values that are
[N, 1, D]. With ``is_per_edge`` the values have a row for each edge, and not for each source.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.ops.backend import get_kernels
from gnnrun.ops.transfer import take


def validate_heads(x: Tensor, weight: Tensor) -> None:
    without_heads = x.ndim == 2 and weight.ndim == 1
    with_heads = x.ndim == 3 and weight.ndim == 2 and x.shape[1] in (1, weight.shape[1])
    if not (without_heads or with_heads):
        raise DataError(
            f"The values have the shape {tuple(x.shape)}, and the weights {tuple(weight.shape)}. "
            "Give [N, D] and [E], or [N, H, D] and [E, H]."
        )


class WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, x: Tensor, weight: Tensor, is_per_edge: bool) -> Tensor:
        ctx.graph, ctx.is_per_edge, ctx.shape = graph, is_per_edge, x.shape
        ctx.save_for_backward(x if ctx.needs_input_grad[2] else None, weight)
        return get_kernels(x).compute_weighted_sum(graph, "csc", x, weight, is_per_edge)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        graph, kernels, grad = ctx.graph, get_kernels(grad), grad.contiguous()
        (x, weight), grad_x, grad_weight = ctx.saved_tensors, None, None
        if x is not None:
            grad_weight = kernels.compute_edge_dots(graph, x, grad, ctx.is_per_edge).view_as(weight)
        if ctx.needs_input_grad[1]:
            if ctx.is_per_edge:
                grad_x = take(grad, graph.dst) * weight[..., None]
            else:
                grad_x = kernels.compute_weighted_sum(graph, "csr", grad, weight, False)
            grad_x = grad_x.sum_to_size(ctx.shape)
        return None, grad_x, grad_weight, None
