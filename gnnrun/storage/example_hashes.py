"""Hashes that identify nodes and examples across tables. Stored runs depend on their values."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.examples import LinkExamples, concat_labels
from gnnrun.storage.features import select_rows
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.hashes import (
    hash_graph_data,
    hash_labels,
    hash_names,
    hash_nodes,
    hash_rows,
    hash_values,
)
from gnnrun.storage.reverse_edges import get_symmetric_mask
from gnnrun.storage.schema import Schema

MIN_DISTINCT_FRACTION = 0.95  # of the rows of features, for features to identify a row
STRUCTURE_HASH_HOPS = 4
ROW_CHUNK_SIZE = 2**10  # feature rows that are hashed at a time


class ExampleHashes:
    """The hashes of the nodes and examples of ``graphs``, with one tensor for each graph.

    A node is identified by its graph, type and id, unless ``nodes`` gives other [N] hashes.
    """

    def __init__(
        self, graphs: Sequence[GraphData], schema: Schema, nodes: Sequence[Tensor] | None = None
    ) -> None:
        self.graphs, self.schema = graphs, schema
        self.nodes = nodes or (hash_nodes(graphs, schema) if graphs else [])

    @cached_property
    def examples(self) -> list[Tensor]:
        """[K] by node, pair of nodes or graph name, and by time."""
        names = hash_names([data.name for data in self.graphs])
        return list(map(self._hash_examples, self.graphs, self.nodes, names))

    def _hash_examples(self, data: GraphData, nodes: Tensor, name: Tensor) -> Tensor:
        if data.examples is None:
            return nodes[:0]
        keys = data.examples.compute_keys(nodes, name)
        if data.examples.time is None or self.schema.clock is None:
            return keys
        # Stored runs hold hashes of float64 units, and not of ticks.
        return keys + hash_values(self.schema.clock.time_format.to_units(data.examples.time))

    @cached_property
    def exact(self) -> list[Tensor]:
        """As `examples`, but distinct for the rows of one pair, and for graphs with one name."""
        if any(isinstance(data.examples, LinkExamples | EdgeExamples) for data in self.graphs):
            attributes = map(self._hash_edge_attributes, self.graphs, self.nodes)
            return list(map(torch.add, self.examples, attributes))
        if all(data.name is None for data in self.graphs):
            return self.examples
        return list(map(torch.add, self.examples, hash_graph_data(self.graphs)))

    def _hash_edge_attributes(self, data: GraphData, nodes: Tensor) -> Tensor:
        """Hash the relation, the direction and the features of each link or edge example."""
        if not isinstance(examples := data.examples, LinkExamples | EdgeExamples):
            return nodes[:0]
        src, relation, _ = examples.links.T
        is_undirected = get_symmetric_mask(self.schema)[relation]
        keys = hash_values(nodes[src].masked_fill(is_undirected, 0) + relation)
        return keys + hash_rows(examples.x) if isinstance(examples, EdgeExamples) else keys

    @property
    def labels(self) -> Tensor | None:
        """[K] each example's label, over all graphs."""
        y = concat_labels([data.examples for data in self.graphs if data.examples is not None])
        return None if y is None else hash_labels(y)

    def hash_edges(self, max_count: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the hashes of the sources and the targets of all edges, or about ``max_count``."""
        edge_count = sum(data.graph.num_edges for data in self.graphs)
        step = 1 if max_count is None else edge_count // max_count + 1
        pairs = list(zip(self.graphs, self.nodes, strict=True))
        src = concat_hashes([nodes[data.graph.src[::step]] for data, nodes in pairs])
        return src, concat_hashes([nodes[data.graph.dst[::step]] for data, nodes in pairs])

    def hash_features(self, masks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the hashes of the nodes in ``masks`` that have features, and of those features."""
        nodes, features = [], []
        for data, keys, mask in zip(self.graphs, self.nodes, masks, strict=True):
            for x, start in zip(data.x, data.offsets, strict=False):
                index = mask[start : start + len(x)].nonzero()[:, 0]
                if len(x.shape) == 2 and x.shape[1] and len(index):
                    nodes.append(keys[start + index])
                    features += [hash_rows(select_rows(x, i)) for i in index.split(ROW_CHUNK_SIZE)]
        return concat_hashes(nodes), concat_hashes(features)

    def hash_example_features(self) -> tuple[Tensor, Tensor]:
        """Return `hash_features` of the examples that are nodes without a time."""
        return self.hash_features(list(map(torch.isin, self.nodes, self.examples)))


def iter_content_hashes(dataset: Dataset) -> Iterator[Tensor]:
    """Yield hashes of the last graph of ``dataset`` that do not depend on its node ids.

    They are, in turn, those of the node features, the edge features and each node's neighbourhood.
    Each has only the values that occur once. Features that often repeat are skipped.
    """
    data = dataset.graphs[-1].with_held_out_edges()

    def hash_node_features() -> Tensor:
        nodes = torch.arange(data.num_nodes)
        return ExampleHashes([data], dataset.schema, [nodes]).hash_features([nodes >= 0])[1]

    def hash_edge_features() -> Tensor:
        return concat_hashes([] if data.edge_data is None else [hash_rows(data.edge_data.x)])

    def hash_structure() -> Tensor:
        """Run Weisfeiler-Lehman refinement on the simple undirected graph, with held-out links."""
        links = [
            e.links if e.split_links is None else e.split_links
            for e in (other.examples for other in dataset.val + dataset.test)
            if isinstance(e, LinkExamples)
        ]
        src, _, dst = torch.cat([data.graph.triples, *links]).T
        pairs = torch.cat([src * data.num_nodes + dst, dst * data.num_nodes + src]).unique()
        src, dst = pairs // data.num_nodes, pairs % data.num_nodes
        hashes = torch.ones(data.num_nodes, dtype=torch.long)
        for _ in range(STRUCTURE_HASH_HOPS):
            hashes = hash_values(hashes.index_add(0, dst, hash_values(hashes)[src]))
        return hashes[dst.unique()]

    for compute_hashes, min_fraction in (
        (hash_node_features, MIN_DISTINCT_FRACTION),
        (hash_edge_features, MIN_DISTINCT_FRACTION),
        (hash_structure, 0.0),
    ):
        values, counts = compute_hashes().unique(return_counts=True)
        if len(values) > 1 and len(values) >= min_fraction * counts.sum():
            yield values[counts == 1]


def concat_hashes(hashes: Sequence[Tensor]) -> Tensor:
    """Concatenate any number of int64 tensors."""
    return torch.cat([torch.empty(0, dtype=torch.long), *hashes])


def compute_membership_masks(hashes: Sequence[Tensor], stored: Tensor | None) -> Sequence[Tensor]:
    """Return for each of ``hashes`` the mask of its values that are in ``stored``."""
    values = concat_hashes(hashes)
    return torch.isin(values, values[:0] if stored is None else stored).split(
        list(map(len, hashes))
    )
