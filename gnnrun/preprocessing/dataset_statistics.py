"""The statistics of the training split from which ``auto`` settings are resolved."""

from collections.abc import Sequence
from functools import cached_property

import torch
import torch.nn.functional as F

from gnnrun.preprocessing.noise import find_noise_features
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import Features, to_dense
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.moments import Moments, subsample_rows
from gnnrun.storage.schema import Labels

MANY_EXAMPLES, MANY_EXAMPLES_ON_SEVERAL_GRAPHS = 2_000, 5_000
MANY_FEATURES = 100
FEW_FEATURES, MAX_DISCRETE_VALUES = 64, 8
MIN_PAIRS, STANDARD_ERRORS = 20, 3


class DatasetStatistics:
    """Describes the training split of ``dataset``. The costly statistics are computed on demand.

    ``uses_labels`` says whether the task predicts the data set's labels.
    """

    def __init__(self, dataset: Dataset, uses_labels: bool) -> None:
        train, labels = dataset.train, dataset.schema.labels
        self.dataset, self.graph_count = dataset, len(train)
        self.example_count = sum(data.num_examples for data in train)
        self.node_count = sum(data.graph.num_src for data in train)
        self.mean_degree = sum(data.graph.num_edges for data in train) / max(self.node_count, 1)
        self.output_count = len(labels.names) if labels else 0  # classes, labels or numbers
        has_one_label = labels is not None and labels.kind == "class"
        self.label_count = self.example_count * (1 if has_one_label else self.output_count)
        self.has_labels = uses_labels and labels is not None and self.example_count > 0
        self.has_node_labels = any(isinstance(data.examples, NodeExamples) for data in train)
        self.has_many_examples = self.example_count >= (
            MANY_EXAMPLES_ON_SEVERAL_GRAPHS if len(train) > 1 else MANY_EXAMPLES
        )
        # Each example is computed from a neighbourhood of its own: the one before its time.
        self.has_separate_neighborhoods = dataset.schema.timed

    @cached_property
    def noise_features(self) -> dict[int, list[int]]:
        """For each node type's index, the features that are indistinguishable from noise."""
        return find_noise_features(self.dataset.train, self.dataset.schema)

    @cached_property
    def has_many_features(self) -> bool:
        """Whether a node type's effective dimension is high, with under 20 examples for each."""
        moments = (
            Moments.from_features(x).mask_features(self.noise_features.get(index, []))
            for index, x in self._features_by_type.items()
        )
        dim = max((of_type.effective_dim for of_type in moments), default=0)
        return dim >= MANY_FEATURES and self.example_count < 20 * dim

    @property
    def has_continuous_features(self) -> bool:
        """Whether a node type has few features, some of which take many values."""
        return any(map(_has_continuous_features, self._features_by_type.values()))

    @property
    def labelled_fraction(self) -> float:
        """The fraction of nodes with a training label if all splits share one graph; else 0."""
        dataset = self.dataset
        if not (dataset.has_one_graph and self.has_node_labels):
            return 0.0
        return self.example_count / len(dataset.train[0].get_labelled_type_nodes(dataset.schema))

    @cached_property
    def _features_by_type(self) -> dict[int, Sequence[Features]]:
        return {
            index: subsample_rows([data.x[index] for data in self.dataset.train])
            for index, node_type in enumerate(self.dataset.schema.node_types)
            if node_type.width and not node_type.structural
        }


def _has_continuous_features(blocks: Sequence[Features]) -> bool:
    return blocks[0].shape[1] <= FEW_FEATURES and any(
        len(column.unique()) > MAX_DISCRETE_VALUES
        for column in torch.cat(list(map(to_dense, blocks))).T
    )


def compute_label_correlations(data: GraphData, labels: Labels) -> list[float]:
    """Return the correlation of ``data``'s node labels across an edge, and across two edges.

    A correlation that is not statistically significant is omitted.
    """
    examples, graph = data.get_examples(NodeExamples), data.graph
    assert examples.y is not None
    y = F.one_hot(examples.y) if labels.kind == "class" else examples.y.view(len(examples), -1)
    y = (y - y.float().nanmean(0)).nan_to_num()
    y /= y.square().sum(1).mean().sqrt().clamp_min(1e-12)
    node_count = graph.num_src
    y_index = torch.full((node_count,), -1).index_copy_(0, examples.nodes, torch.arange(len(y)))
    # Each pair of nodes counts once in each direction, however many edges join it.
    ends = torch.stack([graph.src, graph.dst])[:, graph.src != graph.dst]
    src, dst = torch.cat([ends, ends.flip(0)], 1)
    keys = (src * node_count + dst)[y_index[src] >= 0].unique()
    src_y, dst = y[y_index[keys // node_count]], keys % node_count
    is_labelled = (y_index[dst] >= 0) & (keys // node_count < dst)  # one direction is enough
    one_hop = (src_y[is_labelled] * y[y_index[dst[is_labelled]]]).sum(1)

    counts = torch.bincount(dst, minlength=node_count)
    sums = y.new_zeros(node_count, y.shape[1]).index_add_(0, dst, src_y)
    squares = y.new_zeros(node_count).index_add_(0, dst, src_y.square().sum(1))
    two_hops = ((sums.square().sum(1) - squares) / (counts * (counts - 1)))[counts > 1]
    return [float(products.mean()) for products in (one_hop, two_hops) if _is_significant(products)]


def _is_significant(products: torch.Tensor) -> bool:
    """Return whether the mean of ``products`` differs from 0 by several standard errors."""
    return len(products) >= MIN_PAIRS and bool(
        products.mean().abs() > STANDARD_ERRORS * products.std() / len(products) ** 0.5
    )
