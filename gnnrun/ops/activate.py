"""The fused skip connection, norm, activation and dropout that follow a layer."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from gnnrun.errors import DataError
from gnnrun.ops.backend import uses_cpu_kernels

Activation = Literal["relu", "elu", "gelu", "none"]


def activate(
    x: Tensor,
    activation: Activation = "none",
    *,
    skip: Tensor | None = None,
    norm: nn.LayerNorm | None = None,
    dropout: float = 0.0,
    residual: Tensor | None = None,
) -> Tensor:
    """Return residual + dropout(activation(norm(x + skip))), in one pass on the CPU.

    ``x``, ``skip``, ``residual`` and the result are [N, D]. ``dropout`` is a probability.
    A pre-norm residual block is three calls: ``u = activate(h, norm=norm)``, then
    ``v = activate(layer(u), "relu", skip=linear(u))``, then
    ``activate(other_linear(v), dropout=rate, residual=h)``.
    """
    for addend in (skip, residual):
        if addend is not None and addend.shape != x.shape:
            raise DataError(f"x has the shape {list(x.shape)}; expected {list(addend.shape)}.")
    is_addition = norm is None and activation == "none" and dropout == 0
    if uses_cpu_kernels(x) and not is_addition and _can_use_kernel(x, norm):
        from gnnrun.ops import cpu

        if activation != "gelu":
            return cpu.apply_activation(x, activation, skip, norm, dropout, residual)
        x = F.gelu(activate(x, skip=skip, norm=norm))
        return activate(x, dropout=dropout, residual=residual)
    if skip is not None:
        x = x + skip
    if norm is not None:
        x = norm(x)
    if activation != "none":
        x = getattr(F, activation)(x)
    x = F.dropout(x, dropout)
    return x if residual is None else residual + x


def _can_use_kernel(x: Tensor, norm: nn.Module | None) -> bool:
    """Return whether ``x`` is a matrix, and ``norm`` is None or an affine LayerNorm of its rows."""
    if x.ndim != 2:
        return False
    if norm is None:
        return True
    return type(norm) is nn.LayerNorm and norm.bias is not None and norm.bias.shape == x.shape[1:]
