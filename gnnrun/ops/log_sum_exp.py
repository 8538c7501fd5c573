"""The logsumexp of a softmax over candidates."""

from typing import Any

import torch
from torch import Tensor

from gnnrun.ops.backend import uses_cpu_kernels
from gnnrun.ops.linear import apply_linear, sum_outer_products

MASKED_SCORE = -1e9  # not -inf, which gives NaN where every candidate is left out


def compute_logsumexp(
    queries: Tensor, candidates: Tensor, excluded_pairs: tuple[Tensor, Tensor], keep: bool = True
) -> Tensor:
    """Return [Q] log Σ_k exp(queries_q · candidates_k), without the (q, k) in ``excluded_pairs``.

    Without ``keep``, the CPU recomputes the [Q, K] scores in the backward pass, to save memory.
    """
    if uses_cpu_kernels(queries):
        return _LogSumExp.apply(queries, candidates, excluded_pairs, keep)
    scores = apply_linear(queries, candidates)
    return scores.index_put(excluded_pairs, scores.new_full((), MASKED_SCORE)).logsumexp(1)


def _compute_softmax(
    queries: Tensor, candidates: Tensor, excluded_pairs: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Return [Q, K] the softmax of the scores, and [Q] their logsumexp."""
    from gnnrun.ops import cpu

    probabilities = apply_linear(queries, candidates).contiguous()
    probabilities[excluded_pairs] = MASKED_SCORE
    return probabilities, cpu.apply_softmax_inplace(probabilities, MASKED_SCORE)


class _LogSumExp(torch.autograd.Function):
    """Turns the [Q, K] scores into their softmax in place; autograd would copy them five times."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        candidates: Tensor,
        excluded_pairs: tuple[Tensor, Tensor],
        keep: bool,
    ) -> Tensor:
        probabilities, out = _compute_softmax(queries, candidates, excluded_pairs)
        ctx.save_for_backward(queries, candidates, probabilities if keep else None)
        ctx.excluded_pairs = excluded_pairs
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, candidates, probabilities = ctx.saved_tensors
        if probabilities is None:
            probabilities, _ = _compute_softmax(queries, candidates, ctx.excluded_pairs)
        grad_queries = apply_linear(probabilities, candidates.T) * grad[:, None]
        return grad_queries, sum_outer_products(probabilities, queries * grad[:, None]), None, None
