from typing import override

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.layers.attention import AttentionLayer
from gnnrun.models.layers.layer import AnyGraph, Linear, create_glorot_parameter, pad_self_loops
from gnnrun.storage.features import Features, select_dst_rows
from gnnrun.system.bounds import Count, Rate, Slope


class GATv2(AttentionLayer):
    """Dynamic graph attention (Brody, Alon & Yahav 2022). With z = W x, for each head:

        α_ij = softmax over j in N(i) of a · LeakyReLU(z_j + W_dst x_i + b_dst)
        out_i = Σ_j α_ij z_j + b

    In `GAT` every target ranks the sources in the same order; here the order depends on the target.
    Heads and shapes are as in `GAT`. W and W_dst are two matrices, as in the paper's equation,
    though most of its experiments tie them.

    Two terms are not in the paper. With ``relation_inputs`` and several relations, the relation
    score c_r of `AttentionLayer` is added to the argument of the softmax. With edge features,
    U e_ij is added to z_j in both lines. An added self-loop has e = 0.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        heads: Count = 4,
        concat: bool = True,
        output_heads: Count = 1,
        attention_dropout: Rate = 0.0,
        slope: Slope = 0.2,
        self_loops: bool = True,
        is_output: bool = False,
        edge_dim: int = 0,
        relation_inputs: bool = True,
        num_edge_types: int = 1,
    ) -> None:
        heads, concat = (output_heads, False) if is_output else (heads, concat)
        edge_types = num_edge_types if relation_inputs else 1
        super().__init__(out_dim, heads, concat, attention_dropout, slope, self_loops, edge_types)
        dim, self.edge_dim = heads * self.dim, edge_dim
        self.linear, self.dst_linear = Linear(in_dim, dim, bias=False), Linear(in_dim, dim)
        self.a = create_glorot_parameter(heads, self.dim, fans=self.dim + 1)
        self.bias = nn.Parameter(torch.zeros(out_dim))
        if edge_dim:
            shape = heads, edge_dim, self.dim
            self.edge_weight = create_glorot_parameter(*shape, fans=edge_dim + dim)

    @staticmethod
    def find_inactive_settings(heads: int) -> dict[str, str]:
        """Map each setting that has no effect beside the others to the reason."""
        return {"model.concat": "It needs model.heads above 1."} if heads == 1 else {}

    def forward(self, graph: AnyGraph, x: Features, edge_x: Tensor | None = None) -> Tensor:
        edges, weights, z, edge_x = self._compute_attention(Graph.from_dgl(graph), x, edge_x)
        weights = ops.apply_dropout(weights, self.attention_dropout * self.training)
        out = ops.aggregate(edges, z, weights)  # [N, H, D]
        if edge_x is not None:
            edge_sums = ops.sum_edges(edges, edge_x[:, None], weights)  # [N, H, F]
            out = ops.apply_linear_per_head(edge_sums, self.edge_weight.mT, out)
        return self.merge_heads(out) + self.bias

    @override
    def attention_weights(
        self, graph: Graph, x: Features, edge_x: Tensor | None = None
    ) -> tuple[Graph, Tensor]:
        return self._compute_attention(graph, x, edge_x)[:2]

    def _compute_attention(
        self, graph: Graph, x: Features, edge_x: Tensor | None
    ) -> tuple[Graph, Tensor, Tensor, Tensor | None]:
        """Return the attention graph, α [E, H], z [N, H, D] and ``edge_x`` for that graph."""
        edges, edge_map = self.get_attention_graph(graph), None
        if edge_x is not None:
            edge_x, edge_map = pad_self_loops(edges, edge_x), self.edge_weight.transpose(0, 1)
        z = self.linear(x).unflatten(1, self.a.shape)
        z_dst = self.dst_linear(select_dst_rows(edges, x)).unflatten(1, self.a.shape)
        pair_scores = ops.pair_scores(edges, z, z_dst, self.a, self.slope, edge_x, edge_map)
        scores = self.add_relation_scores(graph, pair_scores)
        assert scores is not None
        return edges, ops.edge_softmax(edges, scores), z, edge_x
