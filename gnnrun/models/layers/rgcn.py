from typing import Literal, override

from torch import Tensor

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.layers.relational import Decomposition, RelationalLayer, RelationWeights
from gnnrun.system.bounds import Count


class RGCN(RelationalLayer):
    """Relational graph convolution (Schlichtkrull et al. 2018):

        out_i = W_0 x_i + Σ_r Σ_{j in N_r(i)} W_r x_j / c_ir + b

    c_ir counts i's incoming edges of ``relation`` r, or all of them (``degree``), or is 1; edges
    with weights count by their weights. The paper has no bias. Edge features add U_r e_ij to each
    message W_r x_j.

    W_r is linear, so it is applied once for each (relation, target) segment, not for each edge:
    sources are averaged into segments, ``apply_edges`` multiplies each segment by its W_r, and
    ``update_all`` sums segments into targets.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        num_relations: int,
        weights: Decomposition = "full",
        bases: Count = 8,
        blocks: Count = 4,
        normalize: Literal["relation", "degree", "none"] = "relation",
        self_term: bool = True,
        edge_dim: int = 0,
    ) -> None:
        super().__init__(in_dim, out_dim, self_term)
        self.weights = RelationWeights(num_relations, in_dim, out_dim, weights, bases, blocks)
        self.normalize, self.takes_one_hot = normalize, weights != "block"
        self.edge_weights = "averaged" if normalize == "relation" else "summed"
        self.edge_dim = edge_dim
        if edge_dim:
            self.edge_maps = RelationWeights(num_relations, edge_dim, out_dim)

    @override
    def structures(self) -> tuple[str, ...]:
        weights = {"relation": ["into_segments.mean_weight"], "degree": ["mean_weight"], "none": []}
        return "into_segments.csc", "into_segments.csr", *weights[self.normalize]

    @override
    def compute_messages(self, graph: Graph, x: Tensor, edge_x: Tensor | None = None) -> Tensor:
        if self.normalize == "relation":
            weight: Tensor | None = graph.into_segments.mean_weight
        else:
            weight = graph.mean_weight if self.normalize == "degree" else graph.weight
        messages = self._compute_node_messages(graph, x, weight)
        if edge_x is None:
            return messages
        summed = ops.sum_edges(graph.into_segments, edge_x, weight)
        return messages + ops.apply_relation_linear(graph.dst_segments, summed, self.edge_maps())

    def _compute_node_messages(self, graph: Graph, x: Tensor, weight: Tensor | None) -> Tensor:
        if x.is_floating_point():
            summed = ops.aggregate(graph.into_segments, x, weight)  # [S, in]
            return ops.apply_relation_linear(graph.dst_segments, summed, self.weights())  # [S, out]
        # One-hot vectors can't be summed cheaply, so W_r x_j is looked up first.
        ids = ops.take(x, graph.src_segments.node)
        projected = ops.apply_relation_linear(graph.src_segments, ids, self.weights())
        return ops.aggregate(graph.between_segments, projected, weight)
