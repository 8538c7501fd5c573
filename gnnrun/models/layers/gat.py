from typing import Any, Literal, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.config import NO_EDGE_INPUTS, EncoderConfig
from gnnrun.models.layers.attention import AttentionLayer
from gnnrun.models.layers.layer import AnyGraph, Linear, create_glorot_parameter, pad_self_loops
from gnnrun.storage.features import Features
from gnnrun.system.bounds import Count, Rate, Slope

EDGE_COST = 8  # a multiply-add along an edge takes about as long as this many in a dense product


class GAT(AttentionLayer):
    """Graph attention (Veličković et al. 2018). With z = W x, for each head:

        α_ij = softmax over j in N(i) of LeakyReLU(a_dst · z_i + a_src · z_j)
        out_i = Σ_j α_ij z_j + b

    x is [N, in_dim] and the output [N, out_dim]. An output layer averages ``output_heads`` heads.

    N(i) is the nodes with an edge into i for ``masked`` attention, and all nodes of i's graph for
    ``global``, which uses no edges. ``constant`` is masked with equal weights. ``value_dropout``
    drops entries of z after scoring, as the authors' code does; the paper does not mention it.

    Two terms are not in the paper. With ``relation_inputs`` and several relations, masked attention
    adds the relation score c_r of `AttentionLayer` inside the LeakyReLU. With edge features, U e_ij
    is added to z_j in the message, and a_edge · U e_ij to the score. An added self-loop has e = 0.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        heads: Count = 4,
        concat: bool = True,
        output_heads: Count = 1,
        attention: Literal["masked", "global", "constant"] = "masked",
        attention_dropout: Rate = 0.0,
        value_dropout: Rate = 0.0,
        slope: Slope = 0.2,
        self_loops: bool = True,
        is_output: bool = False,
        edge_dim: int = 0,
        relation_inputs: bool = True,
        num_edge_types: int = 1,
    ) -> None:
        heads, concat = (output_heads, False) if is_output else (heads, concat)
        edge_types = num_edge_types if relation_inputs and attention == "masked" else 1
        super().__init__(out_dim, heads, concat, attention_dropout, slope, self_loops, edge_types)
        self.attention, self.value_dropout = attention, value_dropout
        self.local, self.edge_dim = (False, 0) if attention == "global" else (True, edge_dim)
        self.linear = Linear(in_dim, heads * self.dim, bias=False)
        has_scores, fans = attention != "constant", self.dim + 1
        # [2, H, D] a_src and a_dst
        self.a = create_glorot_parameter(2, heads, self.dim, fans=fans) if has_scores else None
        self.bias = nn.Parameter(torch.zeros(out_dim))
        if self.edge_dim:
            shape = heads, edge_dim, self.dim
            self.edge_weight = create_glorot_parameter(*shape, fans=edge_dim + heads * self.dim)
            self.a_edge = create_glorot_parameter(*shape[::2], fans=fans) if has_scores else None

    @staticmethod
    def find_inactive_settings(
        encoder: EncoderConfig, attention: str, heads: int
    ) -> dict[str, str]:
        """Map each setting that has no effect beside the others to the reason."""
        inactive = {"model.concat": "It needs model.heads above 1."} if heads == 1 else {}
        if attention != "masked":
            inactive["model.relation_inputs"] = "It needs model.attention=masked."
        if attention == "constant":
            reason = "Constant attention has no scores. It needs model.attention=masked or global."
            inactive["model.slope"] = reason
        if attention == "global":
            reason = "Global attention uses no edges. It needs model.attention=masked or constant."
            inactive |= encoder.find_inactive_without_edges(reason) | {"model.self_loops": reason}
        return inactive

    @staticmethod
    def resolve_auto_settings(attention: str) -> dict[str, Any]:
        """Return the ``auto`` values that this layer overrides."""
        return NO_EDGE_INPUTS if attention == "global" else {}

    def forward(self, graph: AnyGraph, x: Features, edge_x: Tensor | None = None) -> Tensor:
        graph = Graph.from_dgl(graph)
        if edge_x is None and isinstance(x, Tensor) and self.should_aggregate_first(graph, x):
            return self._aggregate_then_project(graph, x)
        z, src_score, dst_score = self.compute_values_and_scores(graph, x)
        z, scores = ops.apply_dropout(z, self.value_dropout * self.training), (src_score, dst_score)
        dropout = self.attention_dropout * self.training
        # The same bias on every head equals that bias on their mean.
        bias = self.bias.view(-1, self.dim).expand(self.heads, -1)
        if self.attention == "global":
            out = ops.apply_global_attention(graph.graph_index, z, *scores, self.slope, dropout)
            return self.merge_heads(out + bias)
        edges = self.get_attention_graph(graph)
        edge_x = None if edge_x is None else pad_self_loops(edges, edge_x)
        edge_scores = self._compute_edge_scores(graph, edge_x)
        if edge_scores is None:
            out = ops.apply_attention(edges, z, *scores, self.slope, dropout, bias)
            return self.merge_heads(out)
        weights = ops.compute_edge_attention_weights(edges, *scores, edge_scores, self.slope)
        weights = ops.apply_dropout(weights, dropout)
        out = ops.aggregate(edges, z, weights)  # [N, H, D]
        if edge_x is None:
            return self.merge_heads(out) + self.bias
        # The bias is the weight of a constant feature, which saves a pass over the outputs.
        edge_sums = F.pad(ops.sum_edges(edges, edge_x[:, None], weights), (0, 1), value=1.0)
        edge_weight = torch.cat([self.edge_weight.mT, bias[:, :, None]], dim=2)
        return self.merge_heads(ops.apply_linear_per_head(edge_sums, edge_weight, out))

    def should_aggregate_first(self, graph: Graph, x: Tensor) -> bool:
        """Return whether to apply W to each target's sum of ``x``, instead of to each source.

        The result is the same, and cheaper on a sampled bipartite block, which has several sources
        for each target. A gradient for ``x`` would cancel the saving.
        """
        drops_values = self.training and self.value_dropout > 0
        is_fused = self.attention == "masked" and self.relation_scores is None
        if not is_fused or drops_values or x.requires_grad or not x.is_cpu:
            return False
        saves_work = EDGE_COST * graph.num_edges < (graph.num_src - graph.num_dst) * self.dim
        saves_memory = graph.num_dst * x.shape[1] <= graph.num_src * self.dim
        return saves_work and saves_memory

    def _aggregate_then_project(self, graph: Graph, x: Tensor) -> Tensor:
        assert self.a is not None
        weight, dropout = self.linear.weight, self.attention_dropout * self.training
        scores = ops.compute_node_scores(x, weight, self.a, graph.num_dst)
        edges, head_weights = self.get_attention_graph(graph), weight.unflatten(0, self.a.shape[1:])
        sums = ops.apply_attention(edges, x[:, None], *scores, self.slope, dropout)
        return self.merge_heads(ops.apply_linear_per_head(sums, head_weights)) + self.bias

    @override
    def structures(self) -> tuple[str, ...]:
        return () if self.attention == "global" else super().structures()

    @override
    def attention_weights(
        self, graph: Graph, x: Features, edge_x: Tensor | None = None
    ) -> tuple[Graph, Tensor] | None:
        if self.attention == "global":
            return None
        edges, scores = (
            self.get_attention_graph(graph),
            self.compute_values_and_scores(graph, x)[1:],
        )
        edge_x = None if edge_x is None else pad_self_loops(edges, edge_x)
        edge_scores = self._compute_edge_scores(graph, edge_x)
        if edge_scores is None:
            return edges, ops.compute_attention_weights(edges, *scores, self.slope)
        return edges, ops.compute_edge_attention_weights(edges, *scores, edge_scores, self.slope)

    def _compute_edge_scores(self, graph: Graph, edge_x: Tensor | None) -> Tensor | None:
        """Return [E, H] a_edge · U e + c_r on the attention graph; None if it has neither term."""
        if edge_x is None:
            return self.add_relation_scores(graph, None)
        if self.a_edge is None:
            return edge_x.new_zeros(len(edge_x), self.heads)
        folded = (self.edge_weight * self.a_edge[:, None]).sum(2)
        return self.add_relation_scores(graph, ops.apply_linear(edge_x, folded))

    def compute_values_and_scores(self, graph: Graph, x: Features) -> tuple[Tensor, Tensor, Tensor]:
        """Return z [N, H, D], a_src · z [N, H] and a_dst · z [graph.num_dst, H]."""
        if self.a is not None:
            return ops.compute_values_and_scores(x, self.linear.weight, self.a, graph.num_dst)
        zeros = self.bias.new_zeros(len(x), self.heads)
        return self.linear(x).view(len(x), self.heads, self.dim), zeros, zeros[: graph.num_dst]
