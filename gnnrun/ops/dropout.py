"""Dropout on dense or sparse features."""

from dataclasses import replace

import torch.nn.functional as F

from gnnrun.ops.backend import uses_cpu_kernels
from gnnrun.storage.features import SparseRows, X


def apply_dropout(x: X, rate: float) -> X:
    """Zero each element of ``x`` with probability ``rate``, and divide the rest by 1 - ``rate``."""
    if rate == 0:
        return x
    if isinstance(x, SparseRows):
        return replace(x, values=apply_dropout(x.values, rate))
    if not uses_cpu_kernels(x):
        return F.dropout(x, rate)
    from gnnrun.ops import cpu

    return cpu.apply_dropout(x, rate)
