"""Sums and maxima over each target's incoming edges. A target with none gets zeros."""

from typing import Literal

from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.ops.backend import uses_gpu_kernels, uses_kernels
from gnnrun.ops.dgl_scope import lock_local_scope
from gnnrun.ops.transfer import placed, take
from gnnrun.ops.weighted_sum import WeightedSum, validate_heads


def aggregate(graph: Graph, x: Tensor, weight: Tensor | None = None) -> Tensor:
    """Return out_i = Σ_j weight_ij x_j over the edges j -> i of ``graph``.

    ``x`` is [N, D] with ``weight`` [E], or [N, H, D] with [E, H]. Heads share an [N, 1, D].
    The weights may require gradients. Without them, the CPU always calls DGL's ``update_all``.
    """
    validate_row_count("x", x, graph.num_src)
    if weight is not None:
        weight = prepare_edge_weights(graph, x, weight)
        if uses_kernels():
            return WeightedSum.apply(graph, x, weight, False)
        return update_all(graph, x, "sum", weight[..., None].to(x))
    if uses_gpu_kernels(x):
        from gnnrun.ops import gpu

        if x.ndim > 2:
            return gpu.aggregate_sum(graph, x.flatten(1)).unflatten(1, x.shape[1:])
        return gpu.aggregate_sum(graph, x)
    return update_all(graph, x, "sum")


def prepare_edge_weights(graph: Graph, x: Tensor, weight: Tensor) -> Tensor:
    """Validate the shape of ``weight`` against ``x``, and return it on the device of ``x``."""
    validate_row_count("weight", weight, graph.num_edges)
    validate_heads(x, weight)
    return weight.to(x) if weight.requires_grad else placed(weight, x.device)


def aggregate_max(graph: Graph, x: Tensor) -> Tensor:
    """Return [N, D] out_i = max_j x_j over the edges j -> i, for each column of ``x`` [N, D]."""
    validate_row_count("x", x, graph.num_src)
    if graph.num_edges and uses_gpu_kernels(x):
        from gnnrun.ops import gpu

        return gpu.aggregate_max(graph, x)
    return update_all(graph, x, "max")


def update_all(
    graph: Graph, x: Tensor, reduce: Literal["sum", "max"], weight: Tensor | None = None
) -> Tensor:
    import dgl.function as fn

    if graph.num_edges == 0:  # DGL skips the call, or gives node 0 a false gradient
        messages = x[:0] if weight is None else x[:0] * weight
        return messages.sum(0).expand(graph.num_dst, *messages.shape[1:])
    reducer = getattr(fn, reduce)("message", "out")
    block = placed(graph.bipartite, x.device)
    with lock_local_scope(block):
        block.srcdata["x"] = x.contiguous()
        if weight is None:
            block.update_all(fn.copy_u("x", "message"), reducer)
        else:
            block.edata["weight"] = weight
            block.update_all(fn.u_mul_e("x", "weight", "message"), reducer)
        return block.dstdata["out"]


def add_endpoint_features(graph: Graph, src: Tensor, dst: Tensor) -> Tensor:
    """Return [E, ...] src_j + dst_i for each edge j -> i."""
    if graph.num_edges == 0 or uses_gpu_kernels(src):
        return take(src, graph.src) + take(dst, graph.dst)
    import dgl.function as fn

    block = placed(graph.bipartite, src.device)
    with lock_local_scope(block):
        block.srcdata["src"], block.dstdata["dst"] = src.contiguous(), dst.contiguous()
        block.apply_edges(fn.u_add_v("src", "dst", "sum"))
        return block.edata["sum"]


def validate_row_count(name: str, tensor: Tensor, row_count: int) -> None:
    if len(tensor) != row_count:
        raise DataError(f"{name} has {len(tensor)} rows, and the graph needs {row_count}.")
