"""Examples that are labelled rows of the edge tables. Their training labels are inputs too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse.linalg import lsqr
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import ConfigError, DataError, pluralize
from gnnrun.graph.indexing import compute_pair_keys
from gnnrun.preprocessing.columns import LabelEncoder
from gnnrun.preprocessing.graph_construction import has_reverse_row
from gnnrun.preprocessing.settings import ensure_list, with_weight_as_feature
from gnnrun.preprocessing.tables.edge_features import (
    EdgeColumnGroup,
    encode_edge_columns,
    get_edge_id_columns,
    select_edge_columns,
)
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.example_builders.base import ExampleBuilder
from gnnrun.preprocessing.tables.example_builders.edge_labels import join_edge_labels
from gnnrun.preprocessing.tables.transformer import GraphPartition
from gnnrun.splits import TRAIN, SplitInput, Splitter
from gnnrun.splits.links import LinkSplit
from gnnrun.storage.edge_examples import EdgeExamples, EdgeList
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.hashes import hash_rows
from gnnrun.storage.schema import Labels, Schema

__lazy_modules__ = ["scipy.sparse.linalg"]

MAX_REGRESSION_ROWS = 10_000  # for measuring how much of the label the edge features explain
MAX_RATING_R2 = 0.15  # the fraction of a rating's variance that a date or a price may explain


class EdgeExampleBuilder(ExampleBuilder):
    """Every row stays in the graph with its features. Only its label is held out."""

    level = "edge"
    labels_edges = infers_time = True

    def _join_edges(self, schema: Schema | None) -> EdgeTable:
        self.tables.edge_tables = list(map(with_weight_as_feature, self.tables.edge_tables))
        return super()._join_edges(schema)

    def _list_examples(self) -> None:
        if self.tables.example_tables:
            self.edges = join_edge_labels(self.tables, self.edges, self.times)
        self.example_nodes, self.example_time = self.edges.src, self.edges.time
        self.given_split = self.edges.read_given_split()
        self.holds_out_graphs = (
            self.has_several_graphs and self.given_split is None and self.times is None
        )
        if not self.holds_out_graphs:
            self._warn_unused_split(self.tables.node_tables)

    @cached_property
    def label_encoder(self) -> LabelEncoder:
        names = ensure_list(self.settings.label)
        if not names:
            raise ConfigError("task=edge needs dataset.label, which names a column of the edges.")
        if not self.edges.has_any_column(names):
            raise DataError(f"task=edge needs the label column {names[0]!r} in an edge table.")
        table = select_edge_columns(self.edges, np.arange(len(self.edges)), names)
        return LabelEncoder(table, self.settings)

    @cached_property
    def _pair_keys(self) -> np.ndarray:
        src, dst = (torch.from_numpy(end).long() for end in (self.edges.src, self.edges.dst))
        return compute_pair_keys(src, dst, self.nodes.size).numpy()

    def create_random_splitter(self, link_split: LinkSplit | None) -> tuple[Splitter, SplitInput]:
        """All edges between two nodes share a split."""
        splitter, examples = super().create_random_splitter(link_split)
        return splitter, replace(examples, groups=self._pair_keys)

    def fit_labels(self, encoder: LabelEncoder, is_training: np.ndarray) -> Labels:
        relations = tuple(np.unique(self.edges.relation[is_training]).tolist())
        # A held-out graph has no training label that could be an input.
        labels = encoder.fit(is_training, ())
        return replace(labels, relations=relations, are_inputs=not self.holds_out_graphs)

    def should_use_embeddings(
        self, labels: Labels | None, is_training: np.ndarray, columns: Sequence[EdgeColumnGroup]
    ) -> bool:
        """Only for ratings: numeric labels that the edge features explain little of."""
        if labels is None or labels.kind != "number":
            return False
        indices = np.flatnonzero(is_training)
        indices = indices[:: len(indices) // MAX_REGRESSION_ROWS + 1]
        x = encode_edge_columns(self.edges.select_edges(indices), columns, self.settings).x
        y = self.label_encoder.transform(labels)[indices].reshape(len(indices), -1)
        return _estimate_r2(x.numpy(), y.numpy()) < MAX_RATING_R2

    def build_graphs(
        self, partitions: list[GraphPartition], schema: Schema, split: np.ndarray | None
    ) -> list[GraphData]:
        """Each graph also lists the edges that can be labelled."""
        labels, id_columns = schema.labels, get_edge_id_columns(self.edges)
        assert labels is not None
        label_inputs = self._build_label_inputs(labels, split)
        self._edge_ids = np.empty(len(self.edges), dtype=np.int64)  # of an edge within its graph
        graphs = super().build_graphs(partitions, schema, split)
        for index, (partition, data) in enumerate(zip(partitions, graphs, strict=True)):
            assert data.edge_data is not None
            indices, inputs = partition.edge_rows, label_inputs[partition.edge_rows]
            self._edge_ids[indices] = np.arange(len(indices))
            # The columns of dataset.label_source are inputs only where the label is.
            sources = data.edge_data.labels.masked_fill(inputs[:, -1:] == 0, 0)
            edge_data = replace(data.edge_data, labels=torch.cat([sources, inputs], dim=1))
            indices = indices[np.isin(self.edges.relation[indices], labels.relations)]
            edge_list = EdgeList(
                self._select_edges(data, indices),
                torch.from_numpy(indices).long(),
                {name: values.take(indices) for name, values in id_columns.items()},
            )
            graphs[index] = replace(data, edge_data=edge_data, edge_list=edge_list)
        return graphs

    def _build_label_inputs(self, labels: Labels, split: np.ndarray | None) -> Tensor:
        """Return [E, L] the labels that are inputs, with zeros for the other edges.

        Without time, no label between the two nodes of a held-out edge is an input. With time and
        a label delay all are, and the sampler masks the recent ones.
        """
        uses_labels = labels.are_inputs if self.times is None else self.times.delay is not None
        has_labels = uses_labels and self.edges.has_any_column(self.settings.label)
        is_input, values = self._encode_label_inputs(labels, has_labels)
        if split is not None and self.times is None and is_input.any():
            is_input = is_input & (split == TRAIN)
            is_shared = is_input & np.isin(self._pair_keys, self._pair_keys[split > TRAIN])
            is_input &= ~is_shared
            if is_shared.any():
                template = (
                    "training row/rows is/are on a pair of nodes that has a held-out row too. The "
                    "given split is kept, and no label on such a pair is an input. If the split "
                    "follows time, train with dataset.columns.time and dataset.label_delay to use "
                    "a pair's earlier labels."
                )
                emit_warning("pair_in_two_splits", pluralize(is_shared.sum(), template))
        return values.masked_fill(torch.from_numpy(~is_input)[:, None], 0)

    def _encode_targets(self, labels: Labels) -> Tensor:
        self._warn_unlabelled(np.isin(self.edges.relation, labels.relations))
        return super()._encode_targets(labels)

    def _build_examples(
        self, data: GraphData, indices: np.ndarray, y: Tensor | None
    ) -> EdgeExamples:
        """An undirected edge that is listed in both directions, with one label, is one example."""
        assert y is not None
        examples = replace(self._select_edges(data, indices), y=y[indices])
        src, relation, dst = examples.links.numpy().T
        is_undirected = np.array([r.symmetric for r in self.edges.relations])[relation]
        if not is_undirected.any():
            return examples
        contents = hash_rows(torch.column_stack([examples.x, y[indices].float()])).numpy()
        contents += relation + (0 if self.edges.identity is None else self.edges.identity[indices])
        is_duplicate = is_undirected & has_reverse_row(src, dst, contents) & (src > dst)
        return examples.take(torch.from_numpy(~is_duplicate))

    def _select_edges(self, data: GraphData, indices: np.ndarray) -> EdgeExamples:
        assert data.edge_data is not None
        x = data.edge_data.x[self._edge_ids[indices]]
        return EdgeExamples(self._get_links(indices), x, time=self._get_time(indices))


def _estimate_r2(x: np.ndarray, y: np.ndarray) -> float:
    """Return the R² on the odd rows of ``y`` [K, C] of a ridge regression on the even rows."""
    if len(y) < 4 or not x.shape[1]:
        return 0.0
    x, y = x - x.mean(0), np.nan_to_num(y - np.nanmean(y, axis=0))
    y = y / np.maximum(y.std(0), np.finfo(np.float32).tiny)
    weights = np.stack([lsqr(x[::2], target, damp=1, iter_lim=50)[0] for target in y[::2].T], 1)
    return float(np.mean(y[1::2] ** 2) - np.mean((y[1::2] - x[1::2] @ weights) ** 2))
