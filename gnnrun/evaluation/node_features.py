"""Tabular node features for the tree baselines: a node's features and neighbourhood aggregates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnrun.sampling.fetcher import FeatureFetcher, InputSpec
from gnnrun.sampling.label_masking import drop_labels
from gnnrun.sampling.sampler import NeighborSampler
from gnnrun.sampling.settings import resolve_sampling
from gnnrun.sampling.training_view import get_training_view
from gnnrun.storage.collation import batch_graphs
from gnnrun.storage.edge_data import compute_edge_aggregates
from gnnrun.storage.features import Features, SparseRows, concat_features, to_dense
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema

MAX_FEATURES = 256  # of a node type; wider features get a `FeatureReducer`
REDUCED_DIM = 64  # SVD components, and equally many original columns
MAX_SVD_ROWS = 20_000
MAX_RELATIONS = 8  # with more, neighbours are averaged by node type instead of by relation
MAX_DEGREE_RELATIONS = 128  # with more, degrees are also counted by node type
BATCH_NODES = 50_000  # small graphs are merged to about this size
FANOUT, BATCH_EXAMPLES = 32, 1024  # where evaluation must sample


class FeatureReducer:
    """Keeps the columns of ``x`` [N, D] with the most variance, and its leading SVD components."""

    def __init__(self, x: Features) -> None:
        from sklearn.utils.extmath import randomized_svd

        indices = np.random.default_rng(0).permutation(len(x))[:MAX_SVD_ROWS]
        matrix = _to_matrix(x[torch.from_numpy(indices)])
        variance = (matrix * matrix).mean(0) - matrix.mean(0) ** 2
        self.columns = np.argsort(-variance, kind="stable")[:REDUCED_DIM]
        self.components = randomized_svd(matrix, REDUCED_DIM, random_state=0)[2].T

    def __call__(self, x: Features) -> np.ndarray:
        matrix = _to_matrix(x)
        selected = matrix[:, self.columns]
        selected = selected if isinstance(selected, np.ndarray) else selected.toarray()
        return np.hstack([selected, matrix @ self.components])


class NodeFeaturizer:
    """Builds dense features in which each node type has separate columns. Fitted on ``train``."""

    def __init__(self, schema: Schema, train: Sequence[GraphData]) -> None:
        self.schema, self.reducers = schema, {}
        self.dims = [0 if t.structural else t.width for t in schema.node_types]
        views = [get_training_view(data, schema) for data in train]
        for index in np.flatnonzero(np.array(self.dims) > MAX_FEATURES).tolist():
            if len(x := concat_features([data.x[index] for data in views])):
                self.reducers[index] = FeatureReducer(x)

    def iter_features(
        self, graphs: Sequence[GraphData], with_neighbours: bool
    ) -> Iterator[tuple[Tensor, GraphData]]:
        """Yield the examples of ``graphs`` in batches, after [N, F] for their ``output_nodes``."""
        if resolve_sampling(self.schema, 1, True, FANOUT, None).samples_in_evaluation:
            fetcher = FeatureFetcher(self.schema, InputSpec())
            for data in graphs:
                sampler = NeighborSampler(fetcher.get_store(data), [FANOUT] * with_neighbours)
                for indices in torch.arange(data.num_examples).split(BATCH_EXAMPLES):
                    subset = data.select_examples(indices)
                    yield self._build_sampled_features(subset, sampler, fetcher), subset
            return
        count = max(1, BATCH_NODES * len(graphs) // sum(data.num_nodes for data in graphs))
        for data in map(batch_graphs, batched(graphs, count)):
            yield self._build_exact_features(data, with_neighbours), data

    def _reduce_features(self, x_by_type: Sequence[Features]) -> list[np.ndarray]:
        reduced = [np.zeros((len(x), 0), dtype=np.float32) for x in x_by_type]
        for index in np.flatnonzero(self.dims).tolist():
            reduced[index] = np.asarray(self.reducers.get(index, to_dense)(x_by_type[index]))
        return reduced

    def _build_exact_features(self, data: GraphData, with_neighbours: bool) -> Tensor:
        """Add the degrees, the edge aggregates without labels, and the one- and two-hop means."""
        x_by_type = self._reduce_features(data.x)
        if with_neighbours:
            if (edge_data := drop_labels(data).edge_data) is not None:
                aggregates = compute_edge_aggregates(edge_data, data.graph, self.schema)
                by_type = zip(x_by_type, aggregates.split(list(map(len, data.x))), strict=True)
                x_by_type = [np.hstack(pair) for pair in by_type]
            x_by_type = _add_neighbour_means(x_by_type, _build_adjacencies(data, self.schema))
        nodes = torch.arange(data.num_nodes) if data.output_nodes is None else data.output_nodes
        indices_by_type, order = data.features.group_by_type(nodes)
        selections = zip(x_by_type, indices_by_type, data.offsets, strict=False)
        return _stack_types([x[nodes[i].numpy() - offset] for x, i, offset in selections], order)

    def _build_sampled_features(
        self, data: GraphData, sampler: NeighborSampler, fetcher: FeatureFetcher
    ) -> Tensor:
        """Add a model's edge aggregates, and one hop's means of the node and edge features."""
        batch = fetcher.fetch_batch(data, sampler.sample_examples(data))
        x = _stack_types(self._reduce_features(batch.x), batch.order)
        for block, edge_x in zip(batch.graphs, batch.edge_x, strict=True):  # at most one
            assert batch.edge_aggregates is not None
            x = torch.cat([x, batch.edge_aggregates], dim=1)
            messages, directions = torch.cat([x[block.src], edge_x], 1), 1 + self.schema.directed
            groups = block.dst * directions + (block.relations >= len(self.schema.relations))
            sums = torch.zeros(block.num_dst * directions, messages.shape[1])
            counts = torch.bincount(groups, minlength=len(sums)).clamp_min(1)
            means = sums.index_add_(0, groups, messages) / counts[:, None]
            x = torch.cat([x[: block.num_dst], means.view(block.num_dst, -1)], dim=1)
        return x if batch.output_rows is None else x[batch.output_rows]


def _stack_types(x_by_type: Sequence[np.ndarray], order: Tensor | None) -> Tensor:
    """Return the block-diagonal matrix with an indicator for each type, its rows in ``order``."""
    padded = (np.pad(x, ((0, 0), (0, 1)), constant_values=1) for x in x_by_type)
    stacked = torch.block_diag(*(torch.from_numpy(x).float() for x in padded))
    return stacked if order is None else stacked[order]


class Adjacency(NamedTuple):
    """The edges between two node types, of one relation and direction or of several."""

    src_type: int
    dst_type: int
    weights: sparse.csr_array  # [targets, sources]


def _build_adjacencies(data: GraphData, schema: Schema) -> list[Adjacency]:
    """Return one for each relation, and another for the reverse of each directed one."""
    graph, offsets, weights, adjacencies = data.graph, data.offsets, data.graph.weights, []
    counts = torch.bincount(graph.relations, minlength=len(schema.relations)).tolist()
    by_relation = graph.relations.argsort(stable=True).split(counts)
    for relation, edges in zip(schema.relations, by_relation, strict=True):
        src_type, dst_type = map(schema.get_type_index, (relation.src_type, relation.dst_type))
        index = graph.dst[edges] - offsets[dst_type], graph.src[edges] - offsets[src_type]
        shape = len(data.x[dst_type]), len(data.x[src_type])
        matrix = sparse.csr_array((weights[edges].numpy(), np.stack(index)), shape=shape)
        adjacencies.append(Adjacency(src_type, dst_type, matrix))
        if not relation.symmetric:
            adjacencies.append(Adjacency(dst_type, src_type, matrix.T.tocsr()))
    return adjacencies


def _merge_relations(adjacencies: list[Adjacency]) -> list[Adjacency]:
    by_types = defaultdict(list)
    for src_type, dst_type, weights in adjacencies:
        by_types[src_type, dst_type].append(weights)
    return [Adjacency(*types, sum(terms[1:], terms[0])) for types, terms in by_types.items()]


def _add_neighbour_means(
    x_by_type: list[np.ndarray], by_relation: list[Adjacency]
) -> list[np.ndarray]:
    """Append the degrees to ``x_by_type``, and then the means of both over one and two hops."""
    groups = by_relation if len(by_relation) <= 2 * MAX_RELATIONS else _merge_relations(by_relation)

    def average_neighbours(values: list[np.ndarray]) -> list[np.ndarray]:
        means = [[x[:, :0]] for x in values]
        for src_type, dst_type, weights in groups:
            total_weight = np.maximum(abs(weights).sum(1), 1e-12)[:, None]
            means[dst_type].append(weights @ values[src_type] / total_weight)
        return [np.hstack(columns) for columns in means]

    counted = by_relation if len(by_relation) <= 2 * MAX_DEGREE_RELATIONS else groups
    with_degrees = [
        np.hstack([x, *(a.weights.sum(1)[:, None] for a in counted if a.dst_type == index)])
        for index, x in enumerate(x_by_type)
    ]
    one_hop = average_neighbours(with_degrees)
    hops = zip(with_degrees, one_hop, average_neighbours(one_hop), strict=True)
    return [np.hstack(columns) for columns in hops]


def _to_matrix(x: Features) -> np.ndarray | sparse.csr_array:
    return x.to_scipy() if isinstance(x, SparseRows) else x.numpy()
