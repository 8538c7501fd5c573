"""`gnnrun.ops.self_and_neighbors`, with the second product accumulated into the first.

That saves a temporary and a pass over it, both forward and backward.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnnrun.graph import Graph
from gnnrun.ops.cpu.aggregate import compute_weighted_sum
from gnnrun.ops.cpu.linear import sum_outer_products
from gnnrun.ops.cpu.relation_linear import add_product, multiply_segments


def combine_self_and_neighbors(
    graph: Graph,
    x: Tensor,
    weight: Tensor,
    self_weight: Tensor,
    neighbor_weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    return _SelfAndNeighbors.apply(
        graph, x.contiguous(), weight, self_weight, neighbor_weight, bias
    )


def _multiply_dense(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    return multiply_segments(np.array([0, len(x)]), x, matrix[None, None], bias)


class _SelfAndNeighbors(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        graph: Graph,
        x: Tensor,
        weight: Tensor,
        self_weight: Tensor,
        neighbor_weight: Tensor,
        bias: Tensor | None,
    ) -> Tensor:
        (out_dim, in_dim), summed = self_weight.shape, None
        if in_dim <= out_dim:
            summed = compute_weighted_sum(graph, "csc", x, weight, False)
            out = _multiply_dense(summed, neighbor_weight.T, bias)
        else:
            out = compute_weighted_sum(
                graph, "csc", _multiply_dense(x, neighbor_weight.T), weight, False
            )
            if bias is not None:
                out += bias
        add_product(out, x[: graph.num_dst], self_weight.T)
        ctx.graph = graph
        ctx.save_for_backward(x, weight, self_weight, neighbor_weight, summed)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        graph, (x, weight, self_weight, neighbor_weight, summed) = ctx.graph, ctx.saved_tensors
        grad, shape, grad_x = grad.contiguous(), self_weight[None].shape, None
        needs_x_grad, needs_bias_grad = ctx.needs_input_grad[1], ctx.needs_input_grad[5]
        grad_self = sum_outer_products(grad, x[: graph.num_dst], shape)[0]
        if summed is None:
            grad_aggregated = compute_weighted_sum(graph, "csr", grad, weight, False)
            grad_neighbors = sum_outer_products(grad_aggregated, x, shape)[0]
            if needs_x_grad:
                grad_x = _multiply_dense(grad_aggregated, neighbor_weight)
        else:
            grad_neighbors = sum_outer_products(grad, summed, shape)[0]
            if needs_x_grad:
                grad_x = compute_weighted_sum(
                    graph, "csr", _multiply_dense(grad, neighbor_weight), weight, False
                )
        if grad_x is not None:
            add_product(grad_x[: graph.num_dst], grad, self_weight)
        return (
            None,
            grad_x,
            None,
            grad_self,
            grad_neighbors,
            grad.sum(0) if needs_bias_grad else None,
        )
