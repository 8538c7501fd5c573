"""The relation-specific step of every relational layer."""

import numpy as np
import torch
from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.graph import RelationSegments
from gnnrun.ops.aggregate import validate_row_count
from gnnrun.ops.backend import uses_cpu_kernels, uses_gpu_kernels
from gnnrun.ops.dgl_scope import lock_local_scope
from gnnrun.ops.transfer import placed


def apply_relation_linear(segments: RelationSegments, x: Tensor, weight: Tensor) -> Tensor:
    """Return [S, out] each segment's row of ``x`` [S, in] times its relation's matrix.

    ``weight`` is [R, B, in / B, out / B]: the B blocks on each matrix's diagonal. Integer ``x`` [S]
    means one-hot rows. On the CPU, the product runs inside DGL's ``apply_edges``.
    """
    validate_row_count("x", x, len(segments))
    offsets = segments.get_relation_offsets(len(weight))
    _, blocks, n_in, _ = weight.shape
    if x.is_floating_point() and x.shape[1] != blocks * n_in:
        raise DataError(f"x has {x.shape[1]} columns, and the layer takes {blocks * n_in}.")

    def multiply_by_relation(rows: Tensor) -> Tensor:
        if not rows.is_floating_point():
            index = placed(segments.relation, rows.device) * n_in + rows
            return weight.flatten(0, 2).index_select(0, index)
        if uses_gpu_kernels(rows):
            from gnnrun.ops import gpu

            return gpu.apply_relation_linear(segments, rows, weight)
        if uses_cpu_kernels(rows):
            from gnnrun.ops import cpu

            return cpu.apply_relation_linear(offsets, rows, weight)
        runs = rows.unflatten(1, (blocks, n_in)).split(np.diff(offsets).tolist())
        pairs = zip(runs, weight.unbind(), strict=True)
        return torch.cat([torch.einsum("sbi,bio->sbo", *pair) for pair in pairs]).flatten(1)

    if len(segments) == 0 or uses_gpu_kernels(x):  # DGL would skip the call, or can't hold the rows
        return multiply_by_relation(x)
    edges = placed(segments.to_nodes.bipartite, x.device)  # one for each segment
    with lock_local_scope(edges):
        edges.edata["x"] = x
        edges.apply_edges(lambda batch: {"message": multiply_by_relation(batch.data["x"])})
        return edges.edata["message"]
