"""Examples whose labels are in the node table or in ``dataset.examples``: nodes and graphs."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import DataError
from gnnrun.preprocessing.columns import LabelEncoder
from gnnrun.preprocessing.settings import ensure_list
from gnnrun.preprocessing.tables.example_builders.base import ExampleBuilder
from gnnrun.preprocessing.tables.node_history import validate_unique_times
from gnnrun.preprocessing.tables.split_column import read_split_column
from gnnrun.preprocessing.tables.transformer import GraphPartition
from gnnrun.splits import TRAIN
from gnnrun.storage.edge_data import get_label_input_dim
from gnnrun.storage.examples import Examples, GraphExamples, NodeExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Labels, Schema, TemporalSchema
from gnnrun.storage.times import NodeLabels

MIN_DISTANCE_RATIO = 0.9  # see `NodeExampleBuilder._has_overlapping_windows`


class NodeExampleBuilder(ExampleBuilder):
    """An example is a node, at its time if it has one, or a timed row of ``dataset.examples``."""

    level = "node"

    def _list_examples(self) -> None:
        self.table, self.example_nodes = self.nodes.table, np.arange(self.nodes.size)
        if self.times is not None:
            self.example_time = self.times.nodes
            if self.tables.timed_examples is not None:
                self.table = self.tables.timed_examples
                self.example_nodes = self.nodes.find_nodes(self.table, "id")
                self.example_time = self.times.read_table(self.table)
                validate_unique_times(self.table, self.example_nodes, self.example_time)
                self.times.infer_delay(self.example_nodes, self.example_time)
        self.given_split = read_split_column(self.table)
        self.holds_out_graphs = self.has_several_graphs and self.times is None
        self._warn_unused_split(self.tables.edge_tables)

    @cached_property
    def label_encoder(self) -> LabelEncoder | None:
        for name in ensure_list(self.settings.label) if not self.is_inference else ():
            if self.table.find_column(name) is None and self.edges.has_any_column(name):
                raise DataError(
                    f"task={self.level} needs the label column {name!r} in a node table, and it is "
                    "a column of the edges. To predict a label of each edge, set task=edge."
                )
        return LabelEncoder(self.table, self.settings) if self.settings.label else None

    def fit_temporal_schema(
        self, split: np.ndarray, held_out_from: int | None, labels: Labels | None
    ) -> TemporalSchema | None:
        clock = super().fit_temporal_schema(split, held_out_from, labels)
        if clock is None or labels is None or clock.label_delay is None or self.labels_graphs:
            return clock
        if self.settings.label_delay == "auto" and self._has_overlapping_windows(split, labels):
            message = (
                "A node's successive labels are correlated, so they may look further ahead than "
                "the interval between them, and no label is an input. To use them, set "
                "dataset.label_delay to how far they look ahead."
            )
            emit_warning("overlapping_label_windows", message, "dataset.label_delay")
            return clock
        return replace(clock, node_labels=get_label_input_dim(labels))

    def _has_overlapping_windows(self, split: np.ndarray, labels: Labels) -> bool:
        """Return whether a label resembles its node's latest input label more than its others.

        With a delay of one interval, that input is two examples earlier. If it is the closer one,
        the two may describe the same period.
        """
        assert self.example_time is not None
        is_training = split == TRAIN
        values = self._encode_label_inputs(labels, True)[1].numpy()[is_training]
        nodes, time = self.example_nodes[is_training], self.example_time[is_training]
        distances = []
        for key in (time, np.random.default_rng(0).permutation(len(time))):
            order = np.lexsort((key, nodes))
            is_same_node = nodes[order[2:]] == nodes[order[:-2]]
            distances.append(np.abs(values[order[2:]] - values[order[:-2]])[is_same_node].sum())
        return bool(distances[0] < MIN_DISTANCE_RATIO * distances[1])

    def build_graphs(
        self, partitions: list[GraphPartition], schema: Schema, split: np.ndarray | None
    ) -> list[GraphData]:
        """With a label delay, each graph has all its labels; the sampler masks the recent ones."""
        graphs = super().build_graphs(partitions, schema, split)
        if schema.labels is None or schema.clock is None or not schema.clock.node_labels:
            return graphs
        has_labels = all(map(self.table.find_column, ensure_list(self.settings.label)))
        is_input, values = self._encode_label_inputs(schema.labels, has_labels)
        if not has_labels:
            message = (
                "This model uses earlier labels as inputs, and these tables have none. Give them "
                "in the node table or in dataset.examples."
            )
            emit_warning("missing_label_inputs", message, "dataset.examples")
        for index, indices in enumerate(self._group_by_graph(is_input)):
            data, time = graphs[index], self._get_time(indices)
            assert data.times is not None
            assert time is not None
            labels = NodeLabels(self._get_nodes(indices), time, values[indices])
            graphs[index] = replace(data, times=replace(data.times, labels=labels))
        return graphs

    def _encode_targets(self, labels: Labels) -> Tensor:
        types = [index for index, name in enumerate(self.nodes.types) if name in labels.types]
        self._warn_unlabelled(np.isin(self.nodes.type[self.example_nodes], types))
        return super()._encode_targets(labels)

    def _build_examples(
        self, data: GraphData, indices: np.ndarray, y: Tensor | None
    ) -> Examples | None:
        if y is None:
            return None
        return NodeExamples(self._get_nodes(indices), y[indices], time=self._get_time(indices))

    def _get_nodes(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(self.local_index[self.example_nodes[indices]])


class GraphExampleBuilder(NodeExampleBuilder):
    """A graph's label is on any or all of its nodes. Its time is that of its latest row."""

    level = "graph"
    labels_graphs = True
    required_roles = (*NodeExampleBuilder.required_roles, "graph")

    def _list_examples(self) -> None:
        if not self.has_several_graphs and not self.is_inference:
            raise DataError("task=graph needs a graph column that names several graphs.")
        if self.tables.timed_examples is not None:
            raise DataError(
                "With task=graph, a graph's time is that of its latest node or edge. Set "
                "columns: {time: null} in the entry of dataset.examples."
            )
        super()._list_examples()
        if self.times is not None:
            self.example_time = self.times.latest_by_graph[self.nodes.graph]

    def _encode_targets(self, labels: Labels) -> Tensor:
        y, encoder = ExampleBuilder._encode_targets(self, labels), self.label_encoder
        assert encoder is not None
        label_ids = np.full(len(y), -1)
        values = y[encoder.is_labelled].nan_to_num(np.inf).numpy()
        label_ids[encoder.is_labelled] = np.unique(values, axis=0, return_inverse=True)[1]
        self.nodes.broadcast_within_graphs(label_ids, encoder.first_column.name, "label")
        return y

    def _build_examples(
        self, data: GraphData, indices: np.ndarray, y: Tensor | None
    ) -> Examples | None:
        return None if y is None else GraphExamples(y[indices[:1]], min(len(indices), 1))
