"""Finds the features that are statistically indistinguishable from random numbers.

Such a feature is not merely useless: it identifies each node, so a model can memorize its training
labels. Each feature and a set of random columns get the same test statistics. A feature is noise
only if no statistic separates it from the random columns, so one that is unrelated to the label is
still kept if it correlates with the other features or the edges.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.storage.collation import batch_graphs
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import Features, SparseRows
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.moments import Moments
from gnnrun.storage.schema import Schema

MIN_NODES, MIN_EXAMPLES = 1_000, 100  # with fewer, the tests have too little power
MAX_NODES, MAX_EDGES = 200_000, 5_000_000  # with more, a model lacks the capacity to memorize
MAX_FEATURES = 64  # those with the highest variance are tested
MAX_CLASSES = 128  # further classes are merged with these, to bound the memory
MIN_DISTINCT_VALUES = 9  # a feature with fewer identifies few nodes
NUM_RANDOM_COLUMNS, NUM_HOPS, MAX_RELATIONS = 100, 3, 8
MIN_SPARSE_FEATURES, NUM_PERMUTATIONS = 100, 30


class _LabelledGraph(NamedTuple):
    graph: Graph
    nodes: Tensor  # [N] those of the labelled type
    train_nodes: Tensor  # [K] those with a training label
    y: Tensor  # [K, C] standardized


def find_noise_features(graphs: Sequence[GraphData], schema: Schema) -> dict[int, list[int]]:
    """Return the indices of the noise features in the training ``graphs``, by node type index."""
    if schema.labels is None or schema.has_edge_data or not _can_test(graphs):
        return {}
    data = batch_graphs(graphs)
    examples = data.get_examples(NodeExamples)
    (type_index, *other_types), y = (
        data.get_node_types(examples.nodes).unique().tolist(),
        examples.y,
    )
    node_type = schema.node_types[type_index]
    if other_types or y is None or not node_type.width or node_type.structural:
        return {}
    y = F.one_hot(y % MAX_CLASSES) if schema.labels.kind == "class" else y.view(len(y), -1)
    x, nodes = data.x[type_index], data.get_nodes_of_types([type_index])
    labelled = _LabelledGraph(data.graph, nodes, examples.nodes, _standardize_columns(y.float()))
    variance = Moments.from_features([x]).variance
    noise = sorted({*_find_dense_noise(x, variance, labelled), *_find_sparse_noise(x, labelled)})
    if not noise or not variance.index_fill(0, torch.tensor(noise), 0).any():
        return {}  # if every feature looks like noise, all are kept
    return {type_index: noise}


def _can_test(graphs: Sequence[GraphData]) -> bool:
    return (
        all(isinstance(data.examples, NodeExamples) for data in graphs)
        and sum(data.num_examples for data in graphs) >= MIN_EXAMPLES
        and MIN_NODES <= sum(data.graph.num_src for data in graphs) <= MAX_NODES
        and sum(data.graph.num_edges for data in graphs) <= MAX_EDGES
    )


def _find_dense_noise(x: Features, variance: Tensor, labelled: _LabelledGraph) -> list[int]:
    """Return the noise among the features that take many values and are seldom 0."""
    indices = variance.argsort(descending=True, stable=True)[:MAX_FEATURES]
    indices = indices[variance[indices] > 0]
    if isinstance(x, SparseRows):
        columns = torch.from_numpy(x.to_scipy()[:, indices.numpy()].toarray())
    else:
        columns = x[:, indices].float()
    distinct_counts = torch.tensor([len(column.unique()) for column in columns.T])
    is_tested = (distinct_counts >= MIN_DISTINCT_VALUES) & ((columns != 0).float().mean(0) > 0.5)
    if not is_tested.any():
        return []
    statistics = _compute_statistics(columns, is_tested, *labelled)
    tested, null = statistics[:-NUM_RANDOM_COLUMNS], statistics[-NUM_RANDOM_COLUMNS:]
    mean, std = null.mean(0), null.std(0).clamp_min(1e-9)
    z_scores = (tested - mean) / std
    is_noise = z_scores.amax(1) <= ((null - mean) / std).max()
    # Features that pass as random one by one may be informative together.
    joint_z_scores = z_scores[is_noise].sum(0) / max(int(is_noise.sum()), 1) ** 0.5
    return indices[is_tested][is_noise].tolist() if joint_z_scores.max() < 4 else []


def _find_sparse_noise(x: Features, labelled: _LabelledGraph) -> list[int]:
    """Return all of the features that are mostly 0, such as words, or none of them.

    They are noise if a permutation test finds no association with the labels within `NUM_HOPS`.
    """
    if not isinstance(x, SparseRows):
        return []
    is_sparse = torch.bincount(x.entries.src, minlength=x.shape[1]) < len(x) / 2
    if not MIN_SPARSE_FEATURES <= int(is_sparse.sum()) < len(is_sparse):
        return []
    graph, nodes, train_nodes, y = labelled
    features = x.to_scipy()[:, is_sparse.numpy()]
    adjacency = _make_mean_adjacency(graph.src, graph.dst, graph.num_src, symmetric=True)
    by_hop = [torch.zeros(graph.num_src, y.shape[1]).index_copy_(0, train_nodes, y)[:, :8].numpy()]
    for _ in range(NUM_HOPS):
        by_hop.append(adjacency.T @ by_hop[-1])
    targets = np.concatenate(by_hop, axis=1)[nodes.numpy()]
    targets -= targets.mean(0)
    squared_norms = np.maximum(features.power(2).sum(0), 1e-30)

    def compute_associations(order: np.ndarray) -> np.ndarray:
        """For each hop: the normalized sum and maximum over the features, and the raw sum."""
        products = np.square(features.T @ targets[order])
        raw = products.reshape(len(squared_norms), NUM_HOPS + 1, -1).sum(2)
        normalized = raw / squared_norms[:, None]
        return np.sqrt(np.concatenate([normalized.sum(0), normalized.max(0), raw.sum(0)]))

    rng = np.random.default_rng(0)
    null = np.array(
        [compute_associations(rng.permutation(len(x))) for _ in range(NUM_PERMUTATIONS)]
    )
    is_significant = compute_associations(np.arange(len(x))) > null.mean(0) + 3 * null.std(0)
    return [] if is_significant.any() else is_sparse.nonzero()[:, 0].tolist()


def _compute_statistics(
    x: Tensor, is_tested: Tensor, graph: Graph, nodes: Tensor, train_nodes: Tensor, y: Tensor
) -> Tensor:
    """Return [T + `NUM_RANDOM_COLUMNS`, S] the S test statistics of each column.

    ``x`` [N, D] has the features of ``nodes``, of which ``is_tested`` [D] selects T.
    """
    generator = torch.Generator().manual_seed(0x5EED)
    random_columns = torch.randn(len(x), NUM_RANDOM_COLUMNS, generator=generator)
    standardized = _standardize_columns(x)
    columns = _transform_quantiles(torch.cat([x[:, is_tested], random_columns], 1), generator)
    z = torch.zeros(graph.num_src, columns.shape[1]).index_copy_(0, nodes, columns)

    def compute_label_r2(values: Tensor) -> Tensor:
        return _compute_r2(values[train_nodes], y).mean(1)

    feature_r2 = _compute_r2(columns, standardized)
    feature_r2[torch.arange(int(is_tested.sum())), is_tested.nonzero()[:, 0]] = 0  # with itself
    degrees = torch.bincount(torch.cat([graph.src, graph.dst]), minlength=len(z))[nodes, None]
    degree_r2 = _compute_r2(columns, _standardize_columns(degrees.log1p()))[:, 0]
    statistics = [
        feature_r2.amax(1),
        degree_r2,
        *map(compute_label_r2, (z, z.abs(), (z * 4).cos())),
    ]
    # A feature may matter only in its product with another.
    train_x = standardized[torch.searchsorted(nodes, train_nodes)]
    products = (train_x[:, :, None] * y[:, None, :4]).flatten(1)
    statistics.append(_compute_r2(z[train_nodes], _standardize_columns(products)).amax(1))

    adjacency, smoothed = _make_mean_adjacency(graph.src, graph.dst, len(z), symmetric=True), z
    for hop in range(NUM_HOPS):
        smoothed = torch.from_numpy(adjacency @ smoothed.numpy())
        statistics.append(compute_label_r2(smoothed))
        if hop == 0:
            statistics.append((columns * smoothed[nodes]).mean(0).square())
            statistics += map(compute_label_r2, (z * smoothed, smoothed.abs()))
    relations = graph.relations.unique()
    for relation in relations if 1 < len(relations) <= MAX_RELATIONS else ():
        src, dst = graph.src[graph.relations == relation], graph.dst[graph.relations == relation]
        for ends in ((src, dst), (dst, src)):
            smoothed = torch.from_numpy(_make_mean_adjacency(*ends, len(z)) @ z.numpy())
            statistics.append(compute_label_r2(smoothed))
    return torch.stack(statistics, 1).sqrt()


def _transform_quantiles(x: Tensor, generator: torch.Generator) -> Tensor:
    """Map each column of ``x`` to a normal distribution by rank, breaking ties at random."""
    permutation = torch.randperm(len(x), generator=generator)
    order = permutation[x[permutation].T.contiguous().argsort(stable=True)].T
    quantiles = torch.special.ndtri((torch.arange(len(x)) + 0.5) / len(x))
    return torch.empty_like(x).scatter_(0, order, quantiles[:, None].expand_as(x))


def _standardize_columns(x: Tensor) -> Tensor:
    centred = (x - x.nanmean(0)).nan_to_num()
    return centred / centred.square().mean(0).sqrt().clamp_min(1e-12)


def _compute_r2(x: Tensor, standardized: Tensor) -> Tensor:
    """Return [A, B] the squared correlations of ``x`` [N, A] with ``standardized`` [N, B]."""
    return (_standardize_columns(x).T @ standardized / len(x)).square()


def _make_mean_adjacency(
    src: Tensor, dst: Tensor, num_nodes: int, symmetric: bool = False
) -> sparse.csr_array:
    """Return the row-normalized adjacency matrix, with reverse edges if ``symmetric``."""
    if symmetric:
        src, dst = torch.cat([src, dst]), torch.cat([dst, src])
    weights = 1 / np.bincount(dst, minlength=num_nodes).astype(np.float32)[dst.numpy()]
    return sparse.csr_array((weights, (dst.numpy(), src.numpy())), shape=(num_nodes, num_nodes))
