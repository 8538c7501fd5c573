"""What `GAT` and `GATv2` share: the heads, the self-loops and the relation scores."""

from typing import override

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.errors import ConfigError
from gnnrun.graph import Graph
from gnnrun.models.layers.layer import Layer, pad_self_loops


class AttentionLayer(Layer):
    """Multi-head attention over each node's in-edges.

    The heads are concatenated, each ``out_dim / heads`` wide, or averaged, each ``out_dim`` wide.

    With ``num_edge_types`` above 1, each head learns a score c_r for each relation r, as in
    Simple-HGN (Lv et al. 2021). That paper computes c_r linearly from an embedding of r, and here
    it is the parameter itself. An added self-loop has c = 0.
    """

    local = takes_sparse = True

    def __init__(
        self,
        out_dim: int,
        heads: int,
        concat: bool,
        attention_dropout: float,
        slope: float,
        self_loops: bool,
        num_edge_types: int,
    ) -> None:
        super().__init__()
        self.heads, self.concat = heads, concat
        self.dim = get_head_dim(out_dim, heads) if concat else out_dim
        self.attention_dropout, self.slope, self.self_loops = attention_dropout, slope, self_loops
        # With zeros, two relations that have opposite effects would start at a saddle point.
        self.relation_scores = (
            nn.Parameter(torch.randn(num_edge_types, heads)) if num_edge_types > 1 else None
        )

    @override
    def structures(self) -> tuple[str, ...]:
        return ("with_self_loops.csc", "with_self_loops.csr") if self.self_loops else ("csc", "csr")

    def get_attention_graph(self, graph: Graph) -> Graph:
        """Return the edges that attention runs over: those of ``graph``, then added self-loops."""
        return graph.with_self_loops if self.self_loops else graph

    def add_relation_scores(self, graph: Graph, scores: Tensor | None) -> Tensor | None:
        """Return [E, H] ``scores`` plus c_r, for the edges of the attention graph of ``graph``."""
        if self.relation_scores is None:
            return scores
        by_edge = ops.take(self.relation_scores, graph.relations)
        by_edge = pad_self_loops(self.get_attention_graph(graph), by_edge)
        return by_edge if scores is None else scores + by_edge

    def merge_heads(self, out: Tensor) -> Tensor:
        """Return [N, out_dim] from [N, H, D]."""
        return out.flatten(1) if self.concat or self.heads == 1 else out.mean(1)


def get_head_dim(dim: int, heads: int) -> int:
    if dim % heads:
        raise ConfigError(f"model.hidden={dim} must be a multiple of model.heads={heads}.")
    return dim // heads
