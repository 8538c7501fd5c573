"""NBFNet's messages: a source's state times the embedding of the edge's relation."""

from typing import Any

import torch
from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.graph.frontier import QueryEdges
from gnnrun.ops.aggregate import validate_row_count
from gnnrun.ops.backend import uses_cpu_kernels, uses_gpu_kernels
from gnnrun.ops.dgl_scope import lock_local_scope
from gnnrun.ops.transfer import placed, take


def propagate_messages(
    hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None = None
) -> Tensor:
    """Return out_i = Σ weight_e x_j ⊙ vectors_r over the edges e = (j, r, i) of ``hops``.

    ``x`` is [N, D], ``vectors`` is [R, D] and ``weight`` is [E].
    """
    validate_row_count("x", x, hops.num_src)
    validate_row_count("vectors", vectors, hops.num_relations)
    if weight is not None:
        validate_row_count("weight", weight, len(hops.src))
    if x.shape[1:] != vectors.shape[1:]:
        raise DataError(f"x has {x.shape[1]} columns, and the vectors have {vectors.shape[1]}.")
    if uses_cpu_kernels(x):
        from gnnrun.ops.cpu import propagate as cpu_kernels

        return _Propagate.apply(cpu_kernels, hops, x, vectors, weight)
    if uses_gpu_kernels(x):
        from gnnrun.ops.gpu import propagate as gpu_kernels

        return _Propagate.apply(gpu_kernels, hops, x, vectors, weight)
    return _propagate_with_dgl(hops, x, vectors, weight)


def _propagate_with_dgl(
    hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None
) -> Tensor:
    import dgl.function as fn

    if hops.graph.num_edges == 0:  # DGL skips the calls
        no_messages = (
            x[:0] * vectors[:0] if weight is None else x[:0] * vectors[:0] * weight[:, None]
        )
        return no_messages.sum(0).expand(hops.num_dst, -1)

    def compute_message(edges: Any) -> dict[str, Tensor]:
        product = edges.src["x"] * vectors.index_select(0, edges.data["relation"])
        return {"message": product if weight is None else product * edges.data["weight"]}

    block = placed(hops.graph.bipartite, x.device)
    with lock_local_scope(block):
        block.srcdata["x"], block.edata["relation"] = x, placed(hops.graph.relations, x.device)
        if weight is not None:
            block.edata["weight"] = weight[:, None]
        block.apply_edges(compute_message)
        block.update_all(fn.copy_e("message", "message"), fn.sum("message", "out"))
        return block.dstdata["out"]


class _Propagate(torch.autograd.Function):
    """Runs the module ``kernels`` of the tensors' device."""

    @staticmethod
    def forward(
        ctx: Any, kernels: Any, hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None
    ) -> Tensor:
        ctx.kernels, ctx.hops = kernels, hops
        ctx.save_for_backward(x, vectors, weight)
        return kernels.forward(hops, x, vectors, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, vectors, weight = ctx.saved_tensors
        grad_x, grad_vectors = ctx.kernels.backward(ctx.hops, x, vectors, weight, grad)
        grad_weight = None
        if ctx.needs_input_grad[-1]:  # only to explain one link, so it needs no kernel
            graph = ctx.hops.graph
            messages = take(x, graph.src) * take(vectors, graph.relations)
            grad_weight = (messages * take(grad, graph.dst)).sum(1)
        return None, None, grad_x, grad_vectors, grad_weight
