"""The inputs of attention: each node's values, and its scores as a source and as a target."""

from torch import Tensor

from gnnrun.ops.backend import uses_cpu_kernels
from gnnrun.ops.linear import apply_linear
from gnnrun.storage.features import Features


def compute_values_and_scores(
    x: Features, weight: Tensor, a: Tensor, num_dst: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return z = W x [N, H, D], a[0] · z [N, H], and a[1] · z for the first ``num_dst`` nodes."""
    _, heads, dim = a.shape
    z = apply_linear(x, weight).view(len(x), heads, dim)
    narrow = isinstance(x, Tensor) and 4 * x.shape[1] < heads * dim
    if uses_cpu_kernels(z) and not narrow:
        from gnnrun.ops import cpu

        return cpu.compute_values_and_scores(z, a, num_dst)
    return z, *compute_node_scores(x, weight, a, num_dst)


def compute_node_scores(
    x: Features, weight: Tensor, a: Tensor, num_dst: int
) -> tuple[Tensor, Tensor]:
    """Return the scores of `compute_values_and_scores` from one narrow product, without z."""
    _, heads, dim = a.shape
    folded = a.transpose(0, 1) @ weight.view(heads, dim, -1)  # [H, 2, in]
    src_score, dst_score = apply_linear(x, folded.transpose(0, 1).flatten(0, 1)).chunk(2, dim=1)
    return src_score, dst_score[:num_dst]
