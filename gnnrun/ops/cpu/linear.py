"""Dense products with a narrow matrix, on the kernels of `relation_linear`.

At these widths they are faster than MKL and oneDNN, and a new row count needs no compilation.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnrun.ops.cpu.relation_linear import compute_weight_gradient, multiply_segments

RUN = 4096  # the most rows summed at a time into the weight's gradient; threads share the runs


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return [N, B * out] from ``x`` [N, B * in] and the diagonal blocks ``weight`` [B, out, in].

    ``bias`` is one row for all, or has a row for each.
    """
    return _Linear.apply(x, weight, bias)


def sum_outer_products(grad: Tensor, x: Tensor, shape: torch.Size) -> Tensor:
    """Return gradᵀ x, as the blocks of ``shape`` [B, out, in]."""
    # An even number of equal runs, so that two threads each read the rows that they just wrote.
    count = 2 * max(1, math.ceil(len(x) / (2 * RUN)))
    runs = np.arange(count + 1) * len(x) // count
    return compute_weight_gradient(runs, grad, x, shape).sum(0)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.bias_shape = None if bias is None else bias.shape
        return multiply_segments(np.array([0, len(x)]), x, weight.mT[None], bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grad.contiguous()
        needs_x_grad, needs_weight_grad, needs_bias_grad = ctx.needs_input_grad
        grad_x = grad_weight = None
        if needs_weight_grad:
            grad_weight = sum_outer_products(grad, x, weight.shape)
        if needs_x_grad:
            grad_x = multiply_segments(np.array([0, len(x)]), grad, weight[None], None)
        return grad_x, grad_weight, grad.sum_to_size(ctx.bias_shape) if needs_bias_grad else None
