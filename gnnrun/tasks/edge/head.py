"""Maps the embeddings of an edge's endpoints, and its features, to its logits."""

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.models.layers.layer import Linear
from gnnrun.sampling.pair_features import compute_pair_features, get_pair_feature_dim
from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.reverse_edges import get_symmetric_mask
from gnnrun.storage.schema import Schema
from gnnrun.tasks.edge.factorization import RANK, VariationalFactorization


class EdgeHead(nn.Module):
    """A linear map of [ReLU(A h_src + B h_dst + U e + V t + b_r), P h_src ⊙ Q h_dst].

    e is the edge's features, and t its pair features. If nodes have learned embeddings, the product
    would memorise the training labels, so a `VariationalFactorization` replaces it. An undirected
    edge takes the mean over both orders of its endpoints.
    """

    def __init__(self, schema: Schema, hidden: int, out_dim: int) -> None:
        super().__init__()
        self.schema, self.hidden = schema, hidden
        self.pair_map: Linear | None = None
        self.is_undirected = get_symmetric_mask(schema)
        self.factors = VariationalFactorization(schema) if schema.has_embeddings else None
        self.as_src = Linear(hidden, hidden if self.factors else 2 * hidden, bias=False)
        self.as_dst = Linear(hidden, hidden if self.factors else 2 * hidden, bias=False)
        self.relations = nn.Parameter(torch.zeros(len(schema.relations), hidden))
        edge_dim = schema.edges.features
        self.features = Linear(edge_dim, hidden, bias=False) if edge_dim else None
        self.linear = Linear(hidden + (RANK if self.factors else hidden), out_dim)
        with torch.no_grad():
            # The factors have full weight from the first step. The other inputs begin as noise.
            self.linear.weight.sign_()
            self.linear.weight[:, : self.as_src.weight.shape[0]] = 0

    def enable_pair_features(self) -> None:
        dim = get_pair_feature_dim(self.schema)
        self.pair_map = Linear(dim, self.hidden, bias=False) if dim else None

    def compute_embeddings(self, out: Tensor, data: GraphData) -> Tensor:
        """Return [K, D] the examples' embeddings, from ``out`` [N, hidden] for the output nodes."""
        examples = data.get_examples(EdgeExamples)
        relation, (src, dst) = examples.links[:, 1], examples.endpoint_index
        as_src, as_dst = self.as_src(out), self.as_dst(out)
        if self.factors is not None:
            u, v = self.factors(data).chunk(2, dim=1)
            as_src, as_dst = torch.cat([as_src, u], dim=1), torch.cat([as_dst, v], dim=1)
        edge_term = ops.take(self.relations, relation)
        if self.features is not None:
            edge_term = edge_term + self.features(ops.placed(examples.x, out.device))
        if self.pair_map is not None:
            edge_term = edge_term + self.pair_map(
                ops.placed(compute_pair_features(data, self.schema), out.device)
            )

        def combine_endpoints(first: Tensor, second: Tensor) -> Tensor:
            dims = self.hidden, as_src.shape[1] - self.hidden
            a, p = ops.take(as_src, first).split(dims, dim=1)
            b, q = ops.take(as_dst, second).split(dims, dim=1)
            return torch.cat([(a + b + edge_term).relu(), p * q], dim=1)

        is_undirected = self.is_undirected[relation]
        if not is_undirected.any():
            return combine_endpoints(src, dst)
        flipped = combine_endpoints(dst.where(is_undirected, src), src.where(is_undirected, dst))
        return (combine_endpoints(src, dst) + flipped) / 2

    def forward(self, out: Tensor, data: GraphData) -> Tensor:
        return self.linear(self.compute_embeddings(out, data))
