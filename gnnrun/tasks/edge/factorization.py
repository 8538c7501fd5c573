"""A matrix factorization beside the encoder, whose layers would learn one too slowly."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.features import to_dense
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema

RANK = 16  # the factors of a node as a source, and as a target
GAIN = 12  # each factor gets gradients from few edges, so it needs a higher learning rate
MIN_STD = 0.01


class VariationalFactorization(nn.Module):
    """Each factor is a normal distribution, which training samples from (Lim & Teh 2007).

    Each dimension's prior is fitted too, so unneeded dimensions shrink to zero, and neither the
    rank nor a weight decay has to be tuned.
    """

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.has_embeddings = [bool(node_type.vectors) for node_type in schema.node_types]
        *offsets, size = 0, *accumulate(node_type.vectors or 1 for node_type in schema.node_types)
        self.type_offsets = torch.tensor(offsets)
        self.mean = nn.Parameter(0.25 / GAIN * torch.randn(size, 2 * RANK))
        self.std = nn.Parameter(torch.full((size, 2 * RANK), 0.1 / GAIN))

    def forward(self, data: GraphData) -> Tensor:
        """Return [N, 2 * RANK] for the output nodes. A type without embeddings shares one row."""
        nodes = data.get_examples(EdgeExamples).output_nodes
        types = data.get_node_types(nodes)
        indices = self.type_offsets[types]
        for index, (ids, offset) in enumerate(zip(data.x, data.offsets, strict=False)):
            if self.has_embeddings[index]:
                indices[types == index] += to_dense(ids)[nodes[types == index] - offset]
        factors = ops.take(self.mean, indices)
        if self.training:
            noise = ops.placed(torch.randn(factors.shape), factors.device)
            factors = factors + noise * ops.take(self.std, indices)
        return GAIN * factors

    def compute_kl_divergence(self) -> Tensor:
        """Return the divergence from the best-fitting priors, in nats."""
        variance = self.std.square() + (MIN_STD / GAIN) ** 2
        by_type = (self.mean.square() + variance).tensor_split(self.type_offsets[1:].tolist())
        prior_term = sum(len(moments) * moments.mean(0).log().sum() for moments in by_type)
        return (prior_term - variance.log().sum()) / 2
