"""Compiles each kernel for an H100, with the arguments that the ops give it. Needs no GPU."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

import gnnrun  # noqa: F401
from gnnrun import ops
from gnnrun.ops import gpu
from gnnrun.ops.weighted_sum import WeightedSum
from tests.ops.test_paths import expand_two_hops, make_random_graph
from tests.support import EDGE_CASE_GRAPHS


def compile_only(kernel, grid, *arguments, **constants):
    given = dict(zip(kernel.arg_names, arguments, strict=False))
    # A launch also turns an integer 1 into a constant.
    constants |= {k: v for k, v in given.items() if v is None or (type(v) is int and v == 1)}
    types = {k: "constexpr" if k in constants else mangle_type(given[k]) for k in kernel.arg_names}
    compiled = triton.compile(ASTSource(kernel, types, constants), target=GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"]
    print(kernel.fn.__name__)
    for tensor in given.values():
        if isinstance(tensor, torch.Tensor) and tensor.dtype == torch.long:
            tensor.zero_()  # an index that the kernel would have filled


if __name__ == "__main__":
    gpu.chunks.launch_kernel = compile_only
    for name in ("weighted_sum", "pair_scores"):
        sys.modules[f"gnnrun.ops.{name}"].get_kernels = lambda _: gpu
    from gnnrun.ops.gpu import propagate
    from gnnrun.ops.gpu.probe import _store_one

    compile_only(_store_one, (1,), torch.zeros(1))
    hops = expand_two_hops(make_random_graph(0))[1].hops
    for weight in (None, torch.ones(len(hops.src))):
        propagate.forward(
            hops, torch.zeros(hops.num_src, 32), torch.zeros(hops.num_relations, 32), weight
        )
    graph = EDGE_CASE_GRAPHS["hubs"]
    for precision, heads, dim, dropout in (("float32", 4, 64, 0.0), ("bfloat16", 1, 1, 0.5)):
        z = torch.zeros(graph.num_src, heads, dim, requires_grad=True)
        x, slots = z[:, 0], graph.dst_segments
        by_edge = torch.zeros(graph.num_edges, heads, requires_grad=True)
        edge_x, edge_map = torch.zeros(graph.num_edges, dim // 2), z[: dim // 2]
        with ops.use_backend("auto", precision):
            outs = (
                gpu.apply_attention(graph, z, z[..., 0], z[..., 0], 0.2, dropout)[0],
                WeightedSum.apply(graph, x, graph.weights, False),
                WeightedSum.apply(graph, z, by_edge, False),
                WeightedSum.apply(graph, by_edge[:, None], by_edge, True),
                ops.pair_scores(graph, z, z, z[0], 0.2, edge_x, edge_map),
                gpu.apply_relation_linear(slots, x[: len(slots)], torch.zeros(1, 1, dim, dim)),
            )
        sum(out.sum() for out in outs).backward()
