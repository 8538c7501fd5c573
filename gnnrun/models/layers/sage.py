from typing import Literal, override

from torch import Tensor

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.layers.layer import AnyGraph, Layer, Linear
from gnnrun.storage.features import Features, select_dst_rows


class SAGE(Layer):
    """GraphSAGE (Hamilton, Ying & Leskovec 2017): W_self x_i + W m_i + b.

    m_i is the neighbours' mean, weighted by their edges, or with ``max`` the elementwise maximum of
    ReLU(W_pool x_j + b_pool). Unlike the paper, it does not scale the output to unit length.
    Edge features add U e_ij to each message: to W x_j, or to W_pool x_j.
    """

    local = takes_sparse = True

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        aggregator: Literal["mean", "max"] = "mean",
        edge_dim: int = 0,
    ) -> None:
        super().__init__()
        self.edge_weights = "averaged" if aggregator == "mean" else "ignored"
        self.own = Linear(in_dim, out_dim)
        self.neighbors = Linear(in_dim, out_dim, bias=False)
        self.pool = Linear(in_dim, in_dim) if aggregator == "max" else None
        self.edge_dim = edge_dim
        if edge_dim:
            self.edge_linear = Linear(edge_dim, in_dim if self.pool else out_dim, bias=False)

    def forward(self, graph: AnyGraph, x: Features, edge_x: Tensor | None = None) -> Tensor:
        graph = Graph.from_dgl(graph)
        if self.pool is None:
            matrices = self.own.weight, self.neighbors.weight
            out = ops.combine_self_and_neighbors(
                graph, x, graph.mean_weight, *matrices, self.own.bias
            )
            if edge_x is None:
                return out
            return out + self.edge_linear(ops.sum_edges(graph, edge_x, graph.mean_weight))
        if edge_x is None:
            aggregated = self.neighbors(ops.aggregate_max(graph, self.pool(x).relu()))
        else:
            messages = ops.take(self.pool(x), graph.src) + self.edge_linear(edge_x)
            aggregated = self.neighbors(ops.max_edges(graph, messages).relu())
        return self.own(select_dst_rows(graph, x)).add_(aggregated)

    @override
    def structures(self) -> tuple[str, ...]:
        return ("csc", "csr", "mean_weight") if self.pool is None else ()
