from typing import Literal, override

from torch import Tensor

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.layers.attention import get_head_dim
from gnnrun.models.layers.layer import create_glorot_parameter
from gnnrun.models.layers.relational import RelationalLayer, RelationWeights, project_edge_features
from gnnrun.storage.features import select_dst_rows
from gnnrun.system.bounds import Count, Rate, Slope


class RGAT(RelationalLayer):
    """Relational graph attention (Busbridge et al. 2019). With z_rj = W_r x_j, for each head:

        e_rij = LeakyReLU(a_dst,r · z_ri + a_src,r · z_rj)
        out_i = W_0 x_i + Σ_r Σ_{j in N_r(i)} α_rij z_rj + b

    α is the softmax of e ``within`` each relation, or ``across`` all of i's edges. Heads are
    concatenated; an output layer has one. The self term W_0 is R-GCN's.

    With edge features f, U_r f_ij is added to z_rj in the message, and a_edge,r · U_r f_ij to the
    score.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        num_relations: int,
        heads: Count = 4,
        softmax: Literal["within", "across"] = "within",
        weights: Literal["full", "basis"] = "full",
        bases: Count = 8,
        attention_dropout: Rate = 0.0,
        slope: Slope = 0.2,
        self_term: bool = True,
        is_output: bool = False,
        edge_dim: int = 0,
    ) -> None:
        super().__init__(in_dim, out_dim, self_term)
        self.heads = 1 if is_output else heads
        self.dim = get_head_dim(out_dim, self.heads)
        self.softmax, self.slope, self.attention_dropout = softmax, slope, attention_dropout
        self.weights = RelationWeights(num_relations, in_dim, out_dim, weights, bases)
        self.a = create_glorot_parameter(2, num_relations, self.heads, self.dim, fans=self.dim + 1)
        self.edge_dim = edge_dim
        if edge_dim:  # each head is a diagonal block
            shape = num_relations, self.heads, edge_dim, self.dim
            self.edge_weight = create_glorot_parameter(*shape, fans=edge_dim + out_dim)
            self.a_edge = create_glorot_parameter(
                num_relations, self.heads, self.dim, fans=self.dim + 1
            )

    def compute_values_and_scores(self, graph: Graph, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return z [S, H, D] and a_src · z by source segment, and a_dst · z by target segment."""
        src, dst, weight = graph.src_segments, graph.dst_segments, self.weights()
        z = ops.apply_relation_linear(src, ops.aggregate(src.from_nodes, x), weight)
        src_score = ops.apply_relation_linear(src, z, self.a[0, ..., None])
        # A target needs only its score, so a_dst is folded into W_r: [R, 1, in, H]
        folded = (weight.unflatten(3, (self.heads, self.dim)) * self.a[1, :, None, None]).sum(4)
        x_dst = ops.aggregate(dst.from_nodes, select_dst_rows(graph, x))
        dst_score = ops.apply_relation_linear(dst, x_dst, folded)
        return z.view(len(src), self.heads, self.dim), src_score, dst_score

    @override
    def structures(self) -> tuple[str, ...]:
        return "between_segments.csc", "between_segments.csr"

    def compute_edge_scores(self, graph: Graph, edge_x: Tensor) -> Tensor:
        """Return [E, H] a_edge · U f, with a_edge folded into U."""
        folded = (self.edge_weight * self.a_edge[:, :, None]).sum(3)  # [R, H, F]
        return project_edge_features(graph, edge_x, folded.transpose(1, 2)[:, None].contiguous())

    @override
    def compute_messages(self, graph: Graph, x: Tensor, edge_x: Tensor | None = None) -> Tensor:
        if self.softmax == "within" and edge_x is None:
            edges, inputs = graph.between_segments, self.compute_values_and_scores(graph, x)
            dropout = self.attention_dropout if self.training else 0.0
            return ops.apply_attention(edges, *inputs, self.slope, dropout).flatten(1)
        out, logsumexp = self._aggregate_within_relations(graph, x, edge_x)
        if self.softmax == "across":
            out = out * self.compute_relation_weights(graph, logsumexp)[:, :, None]
        return out.flatten(1)

    def _aggregate_within_relations(
        self, graph: Graph, x: Tensor, edge_x: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return [S, H, D] each segment's attention output, and [S, H] its scores' log-sum-exp."""
        edges, inputs = graph.between_segments, self.compute_values_and_scores(graph, x)
        settings = self.slope, self.attention_dropout if self.training else 0.0
        if edge_x is None:
            return ops.apply_attention_with_logsumexp(edges, *inputs, *settings)
        attended = ops.edge_attention(
            edges, *inputs, self.compute_edge_scores(graph, edge_x), edge_x, *settings
        )
        edge_messages = ops.apply_relation_linear(
            graph.dst_segments, attended.edges.flatten(1), self.edge_weight
        )
        return attended.nodes + edge_messages.view_as(attended.nodes), attended.logsumexp

    @override
    def attention_weights(
        self, graph: Graph, x: Tensor, edge_x: Tensor | None = None
    ) -> tuple[Graph, Tensor]:
        edges, (_, src, dst) = graph.between_segments, self.compute_values_and_scores(graph, x)
        if edge_x is None:
            weights = ops.compute_attention_weights(edges, src, dst, self.slope)
        else:
            scores = src, dst, self.compute_edge_scores(graph, edge_x)
            weights = ops.compute_edge_attention_weights(edges, *scores, self.slope)
        if self.softmax == "across":
            _, logsumexp = self._aggregate_within_relations(graph, x, edge_x)
            weights = weights * ops.take(self.compute_relation_weights(graph, logsumexp), edges.dst)
        return graph, weights

    def compute_relation_weights(self, graph: Graph, logsumexp: Tensor) -> Tensor:
        """Return [S, H] each segment's weight in its target's softmax across relations."""
        zeros = logsumexp.new_zeros(graph.num_dst, self.heads)
        return ops.compute_attention_weights(
            graph.dst_segments.to_nodes, logsumexp, zeros, slope=1.0
        )
