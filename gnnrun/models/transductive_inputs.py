"""Inputs that only the training graph's nodes have: their labels, and learned embeddings."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.errors import ConfigError
from gnnrun.models.inputs import NodeEmbedding
from gnnrun.models.label_inputs import LabelInputs
from gnnrun.storage.examples import LinkExamples, NodeExamples
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.hashes import hash_nodes
from gnnrun.storage.node_context import NodeContext
from gnnrun.storage.schema import Schema

EMBEDDING_DROPOUT = 0.25  # the probability that a training step zeroes a node's embedding


class TransductiveNodeInputs(nn.Module):
    """Stores ``num_nodes`` nodes by hash: all nodes with ``vectors``, or else the labelled ones.

    Any other node gets zeros, as do some of the stored nodes in each training step.
    """

    def __init__(
        self, schema: Schema, num_nodes: int, hidden: int, labels: bool, vectors: bool
    ) -> None:
        super().__init__()
        self.schema = schema
        self.hashes = nn.Buffer(torch.zeros(num_nodes, dtype=torch.long))  # sorted
        label_schema = schema.labels if labels else None
        self.labels = LabelInputs(label_schema, num_nodes, hidden) if label_schema else None
        self.vectors = NodeEmbedding(num_nodes, hidden) if vectors else None

    def fit(self, data: GraphData) -> None:
        """Store the nodes and the labels of the training graph ``data``."""
        (hashes,) = hash_nodes([data], self.schema)
        if isinstance(data.examples, LinkExamples):
            # A node without edges is only ever a negative, so its embedding would learn to rank
            # it last whatever its features. Like a new node, it gets none.
            endpoints = torch.cat([data.graph.src, data.graph.dst])
            hashes = hashes * torch.isin(torch.arange(len(hashes)), endpoints)
        stored = hashes[data.get_examples(NodeExamples).nodes] if self.vectors is None else hashes
        self.hashes.copy_(stored.sort().values)
        if self.labels is not None:
            examples = data.get_examples(NodeExamples)
            assert examples.y is not None
            self.labels.store_labels(self._lookup_indices(hashes[examples.nodes]), examples.y)

    def match_nodes(self, dataset: Dataset) -> Dataset:
        """Return ``dataset`` with each graph's ``transductive_index``, matched by node id."""
        indices: dict[object, Tensor] = {}  # the splits of one graph share their nodes

        def match_graph(data: GraphData) -> GraphData:
            key = id(data.x), id(data.ids), data.name
            if key not in indices:
                indices[key] = self._lookup_indices(hash_nodes([data], self.schema)[0])
            return replace(data, transductive_index=indices[key])

        splits = dataset.splits.items()
        return dataset.with_splits({split: map(match_graph, graphs) for split, graphs in splits})

    def _lookup_indices(self, hashes: Tensor) -> Tensor:
        """Return the index of each of ``hashes`` among the stored ones, or -1."""
        stored = self.hashes.cpu()
        indices = torch.searchsorted(stored, hashes).clamp_max(len(stored) - 1)
        return indices.where(stored[indices] == hashes, -1)

    def forward(self, context: NodeContext) -> Tensor:
        """Return [N, hidden] to add to the nodes' inputs."""
        assert context.transductive_index is not None
        indices, terms = context.transductive_index, []
        if self.labels is not None:
            assert context.masked_labels is not None
            terms.append(self.labels(indices.masked_fill(context.masked_labels, -1)))
        if self.vectors is not None:
            indices = ops.placed(indices, self.hashes.device)
            is_present = indices >= 0
            if self.training:
                is_present &= torch.rand(len(indices), device=indices.device) >= EMBEDDING_DROPOUT
            terms.append(self.vectors(indices.clamp_min(0)) * is_present[:, None])
        return sum(terms[1:], terms[0])


def count_transductive_nodes(dataset: Dataset, labels: bool, vectors: bool) -> int:
    """Return how many nodes a model with ``model.labels`` and ``model.vectors`` stores."""
    if not (labels or vectors):
        return 0
    if not dataset.has_one_graph:
        raise ConfigError(
            f"model.{'labels' if labels else 'vectors'}=true needs one graph for all splits. "
            "Here the held-out nodes are new to the model, so it could not use them."
        )
    (data,) = dataset.train
    if labels and not isinstance(data.examples, NodeExamples):
        raise ConfigError("model.labels=true is for labels of nodes, so it needs task=node.")
    return max(1, data.graph.num_src if vectors else data.num_examples)
