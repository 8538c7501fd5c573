"""Muon (Jordan et al. 2024) for the layers' matrices, and AdamW for every other parameter."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.models.base import BaseEncoder
from gnnrun.training.optimizer import Adam, Group

MOMENTUM = 0.85
# The root mean square of a step, in units of the learning rate. It is close to AdamW's, so both
# share one learning rate and one weight decay.
STEP_SIZE = 0.2
# Singular values above this fraction of the largest are mapped to between 0.3 and 1.
SMALLEST_SINGULAR_VALUE = 0.002


class Muon(Adam):
    """Updates each of ``matrices`` along its orthogonalized Nesterov momentum.

    Torch's own ``Muon`` takes no stack of matrices, and works in bfloat16, which is a hundred times
    slower on a CPU without instructions for it.
    """

    def __init__(self, groups: list[Group], matrices: Iterable[Tensor], **settings: Any) -> None:
        super().__init__(groups, **settings)
        self.matrices = set(matrices)

    def _update_separately(self, group: Group, parameter: Any) -> bool:
        if parameter not in self.matrices or parameter.grad.is_sparse:
            return super()._update_separately(group, parameter)
        state = self.state[parameter]
        if not state:
            state["step"] = parameter.new_zeros(())  # torch's Adam loads no state without it
            state["momentum"] = torch.zeros_like(parameter)
        state["step"] += 1
        state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM)
        direction = orthogonalize_matrices(parameter.grad.lerp(state["momentum"], MOMENTUM))
        scale = STEP_SIZE * math.sqrt(max(parameter.shape[-2:]))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.add_(direction, alpha=-group["lr"] * scale)
        return True


def orthogonalize_matrices(x: Tensor) -> Tensor:
    """Return ``x`` [..., A, B] with the same singular vectors, and singular values near 1.

    This is one step of the weighted Halley iteration (Nakatsukasa, Bai and Gygi 2010). It maps a
    singular value s to s (a + b s²) / (1 + c s²) at the cost of about four matrix products, where
    Muon's usual Newton-Schulz steps take fifteen.
    """
    if x.shape[-2] < x.shape[-1]:  # the Gram matrix should be the smaller of the two
        return orthogonalize_matrices(x.mT).mT
    a, b, c = _compute_halley_weights(SMALLEST_SINGULAR_VALUE)
    tiny = torch.finfo(x.dtype).tiny
    x = x / x.abs().amax((-2, -1), keepdim=True).clamp_min(tiny)  # so that no square underflows
    gram = x.mT @ x
    # No squared singular value is above this bound, and only a matrix of zeros has one below 1.
    bound = torch.linalg.matrix_norm(gram, keepdim=True).clamp_min(1)
    denominator = _add_identity(gram.mul_(c / bound), 1)
    # Its eigenvalues lie between 1 and 1 + c, so it needs no check, which would stall a GPU.
    factor, _ = torch.linalg.cholesky_ex(denominator)
    fraction = _add_identity(torch.cholesky_inverse(factor).mul_(a - b / c), b / c)
    fraction /= bound.sqrt()
    return ops.apply_linear(x, fraction.mT, exact=True) if x.ndim == 2 else x @ fraction


def _compute_halley_weights(smallest: float) -> tuple[float, float, float]:
    """Return the a, b and c that map singular values between ``smallest`` and 1 closest to 1."""
    d = (4 * (1 - smallest**2) / smallest**4) ** (1 / 3)
    root = math.sqrt(1 + d)
    a = root + math.sqrt(8 - 4 * d + 8 * (2 - smallest**2) / (smallest**2 * root)) / 2
    b = (a - 1) ** 2 / 4
    return a, b, a + b - 1


def _add_identity(matrices: Tensor, scale: float) -> Tensor:
    matrices.diagonal(dim1=-2, dim2=-1).add_(scale)
    return matrices


def get_hidden_matrices(encoder: BaseEncoder) -> list[nn.Parameter]:
    """Return the weight matrices [..., A, B] of the hidden layers and their skip connections.

    Muon suits neither an output layer nor an embedding table, which a layer on one-hot inputs is.
    """
    stages = list(encoder.stages)
    widths = [encoder.inputs.width, *encoder.widths]
    first = 1 if encoder.inputs.one_hot else 0
    end = len(stages) - 1 if isinstance(encoder.head, nn.Identity) else len(stages)
    return [
        parameter
        for depth in range(first, end)
        for module in stages[depth].modules()
        if not isinstance(module, nn.Embedding | nn.EmbeddingBag)
        for name, parameter in module.named_parameters(recurse=False)
        if _is_linear_map(name, parameter.shape, widths[depth], widths[depth + 1])
    ]


def _is_linear_map(name: str, shape: torch.Size, in_dim: int, out_dim: int) -> bool:
    """Return whether a parameter is a matrix named as a weight, or one of the layer's shape."""
    if len(shape) < 2 or min(shape[-2:]) == 1 or "bias" in name:
        return False
    return "weight" in name or sorted(shape[-2:]) == sorted((in_dim, out_dim))
