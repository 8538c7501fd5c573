from typing import override

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.layers.layer import AnyGraph, Layer, Linear, pad_self_loops
from gnnrun.storage.features import Features


class GCN(Layer):
    """Graph convolution (Kipf & Welling 2017): D^-1/2 (A + I) D^-1/2 x W + b.

    A holds the edges' weights, and I adds a self-loop only where A has none. On a directed graph
    D holds the in-degrees. With edge features, the message from j is W x_j + U e_ij.
    """

    local = takes_sparse = True
    edge_weights = "summed"

    def __init__(self, in_dim: int, out_dim: int, edge_dim: int = 0) -> None:
        super().__init__()
        self.linear = Linear(in_dim, out_dim, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_dim))
        self.edge_dim = edge_dim
        if edge_dim:
            self.edge_linear = Linear(edge_dim, out_dim, bias=False)

    def forward(self, graph: AnyGraph, x: Features, edge_x: Tensor | None = None) -> Tensor:
        graph = Graph.from_dgl(graph)
        edges, weight = graph.with_self_loops, graph.symmetric_weight
        out = ops.project_and_sum(edges, x, weight, self.linear.weight, self.bias)
        if edge_x is None:
            return out
        return out + self.edge_linear(ops.sum_edges(edges, pad_self_loops(edges, edge_x), weight))

    @override
    def structures(self) -> tuple[str, ...]:
        return "with_self_loops.csc", "with_self_loops.csr", "symmetric_weight"
