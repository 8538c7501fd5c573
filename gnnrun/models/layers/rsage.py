from typing import Literal, override

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.layers.relational import (
    Decomposition,
    RelationalLayer,
    RelationWeights,
    project_edge_features,
)
from gnnrun.system.bounds import Count


class RSAGE(RelationalLayer):
    """GraphSAGE with an aggregator for each relation: W_0 x_i + Σ_r W_r m_ir + b.

    m_ir is the elementwise maximum of ReLU(P_r x_j + p_r) over j in N_r(i), or the ``mean`` of x_j,
    which makes it an R-GCN. Edge features add U_r e_ij to each message: to W_r x_j, or P_r x_j.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        num_relations: int,
        aggregator: Literal["mean", "max"] = "max",
        weights: Decomposition = "full",
        bases: Count = 8,
        blocks: Count = 4,
        self_term: bool = True,
        edge_dim: int = 0,
    ) -> None:
        super().__init__(in_dim, out_dim, self_term)
        self.edge_weights = "averaged" if aggregator == "mean" else "ignored"
        self.weights = RelationWeights(num_relations, in_dim, out_dim, weights, bases, blocks)
        self.pool = None
        if aggregator == "max":
            self.pool = RelationWeights(num_relations, in_dim, in_dim, weights, bases, blocks)
            self.pool_bias = nn.Parameter(torch.zeros(num_relations, in_dim))
        self.edge_dim = edge_dim
        if edge_dim:
            message_dim = out_dim if self.pool is None else in_dim
            self.edge_maps = RelationWeights(num_relations, edge_dim, message_dim)

    @override
    def structures(self) -> tuple[str, ...]:
        if self.pool is None:
            return "into_segments.csc", "into_segments.csr", "into_segments.mean_weight"
        return ("between_segments",)

    @override
    def compute_messages(self, graph: Graph, x: Tensor, edge_x: Tensor | None = None) -> Tensor:
        dst = graph.dst_segments
        if self.pool is None:
            edges, weight = graph.into_segments, graph.into_segments.mean_weight
            messages = ops.apply_relation_linear(
                dst, ops.aggregate(edges, x, weight), self.weights()
            )
            if edge_x is None:
                return messages
            mean = ops.sum_edges(edges, edge_x, weight)
            return messages + ops.apply_relation_linear(dst, mean, self.edge_maps())
        src, edges = graph.src_segments, graph.between_segments
        projected = ops.apply_relation_linear(src, ops.aggregate(src.from_nodes, x), self.pool())
        if edge_x is None:
            maxima = ops.aggregate_max(edges, projected)
        else:
            edge_messages = project_edge_features(graph, edge_x, self.edge_maps())
            maxima = ops.max_edges(edges, ops.take(projected, edges.src) + edge_messages)
        # The bias and ReLU are monotonic, so they can follow the maximum.
        pooled = (maxima + ops.take(self.pool_bias, dst.relation)).relu()
        return ops.apply_relation_linear(dst, pooled, self.weights())
