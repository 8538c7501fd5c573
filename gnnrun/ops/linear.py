"""Dense products.

Torch multiplies matrices with MKL, which runs at half oneDNN's speed on AMD chips. A 1 x 1
convolution is the same product, and the public way to oneDNN. Narrow products use gnnrun's kernel.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from gnnrun.ops.aggregate import aggregate
from gnnrun.ops.backend import get_operand_dtype, uses_cpu_kernels
from gnnrun.storage.features import Features, SparseRows

# oneDNN compiles a routine for each new shape, which only a large product amortizes.
MIN_WORK = 25_000_000
MIN_WIDTH = 32
# The kernel takes matrices up to this width, if the work amortizes its launch.
MAX_KERNEL_DIM, MIN_KERNEL_WORK = 128, 500_000
DILATION = 2  # changes nothing in a 1 x 1 result, and keeps torch on oneDNN with one thread too


def apply_linear(
    x: Features, weight: Tensor, bias: Tensor | None = None, exact: bool = False
) -> Tensor:
    """Return [N, out] x Wᵀ + b, for ``weight`` [out, in]. Integer ``x`` [N] means one-hot rows.

    With ``exact``, operands are never rounded to bfloat16, which would tie ranked scores.
    """
    if isinstance(x, SparseRows):
        out = aggregate(x.entries, weight.T, x.values)
    elif not x.is_floating_point():
        out = weight.T.index_select(0, x)
    elif exact or get_operand_dtype() == torch.float32 or not _is_large(x, *weight.shape):
        return _multiply_dense(x, weight, bias)
    else:
        out = _multiply_dense(
            x.to(get_operand_dtype()), weight.to(get_operand_dtype()), None
        ).float()
    return out if bias is None else out + bias


def apply_linear_per_head(x: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    """Return [N, H, out] each head of ``x`` [N, H, in] times its matrix in ``weight`` [H, out, in].

    ``addend`` [N, H, out] is added to the result, in the same pass over the rows.
    """
    shape = len(x), *weight.shape[:2]
    has_valid_shapes = x.shape[1] == len(weight) and (addend is None or addend.shape == shape)
    if has_valid_shapes and can_use_linear_kernel(x.flatten(1), weight, None):
        from gnnrun.ops import cpu

        return cpu.apply_linear(
            x.flatten(1), weight, None if addend is None else addend.flatten(1)
        ).view(shape)
    out = torch.einsum("nhi,hoi->nho", x, weight)
    return out if addend is None else addend + out


def can_use_linear_kernel(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Return whether the kernel is faster for ``x`` [N, B * in] and ``weight`` [B, out, in]."""
    blocks, out_dim, in_dim = weight.shape
    if max(out_dim, in_dim) > MAX_KERNEL_DIM or len(x) * weight.numel() < MIN_KERNEL_WORK:
        return False
    has_valid_shapes = x.shape[1] == blocks * in_dim and (
        bias is None or bias.shape == (blocks * out_dim,)
    )
    return has_valid_shapes and uses_cpu_kernels(x) and x.dtype == torch.float32


def _multiply_dense(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.ndim == 2 and can_use_linear_kernel(x, weight[None], bias):
        from gnnrun.ops import cpu

        return cpu.apply_linear(x, weight[None], bias)
    if not _can_use_onednn(x, *weight.shape):
        return F.linear(x, weight, bias)
    image = F.conv2d(_as_image(x), weight[:, :, None, None], bias, dilation=DILATION)
    # As in torch's own matmul: autograd would answer a later in-place op on a view with a copy.
    channels_last = image.permute(0, 2, 3, 1).contiguous()
    return torch.ops.aten._unsafe_view(channels_last, (len(x), len(weight)))


def sum_outer_products(a: Tensor, b: Tensor) -> Tensor:
    """Return [A, B] aᵀ b, for ``a`` [N, A] and ``b`` [N, B], as in the gradient of a weight."""
    shape = a.shape[1], b.shape[1]
    if not _can_use_onednn(a, *shape):
        return a.T @ b
    out = conv2d_weight(_as_image(b), (*shape, 1, 1), _as_image(a), dilation=DILATION)
    return out.reshape(shape)


def _is_large(x: Tensor, out_dim: int, in_dim: int) -> bool:
    return len(x) * out_dim * in_dim >= MIN_WORK and min(out_dim, in_dim) >= MIN_WIDTH


def _can_use_onednn(x: Tensor, out_dim: int, in_dim: int) -> bool:
    return (
        _is_large(x, out_dim, in_dim)
        and uses_cpu_kernels(x)
        and torch.backends.mkldnn.is_available()
    )


def _as_image(x: Tensor) -> Tensor:
    """Return ``x`` as [1, D, 1, N] in channels-last layout, without a copy."""
    return x.contiguous().view(1, 1, *x.shape).permute(0, 3, 1, 2)
