"""The steps that all example builders share, with or without time, on one graph or several."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.errors import ConfigError, DataError, pluralize
from gnnrun.graph.indexing import group_by_key
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import LabelEncoder
from gnnrun.preprocessing.settings import get_role_column
from gnnrun.preprocessing.tables.edge_features import (
    EdgeColumnGroup,
    hash_edge_keys,
    list_edge_keys,
)
from gnnrun.preprocessing.tables.edge_table import EdgeTable, join_edges
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.temporal import TableTimes
from gnnrun.preprocessing.tables.transformer import GraphPartition
from gnnrun.splits import TEST, TRAIN, VAL, RandomSplitter, SplitInput, Splitter
from gnnrun.splits.links import LinkSplit
from gnnrun.storage.edge_data import encode_label_inputs, get_label_input_dim
from gnnrun.storage.examples import Examples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Labels, Schema, TemporalSchema
from gnnrun.storage.time_format import ALWAYS


class ExampleBuilder(ABC):
    """Lists the K rows of ``tables`` that may be examples, and builds `Examples` from them.

    ``schema`` is that of the run which the tables are for, or None before fitting. With
    ``is_inference`` the tables are for a trained run to score or to predict on.
    """

    level: ClassVar[str]
    required_roles: ClassVar[tuple[str, ...]] = ("type", "relation", "weight")  # if training had it
    labels_edges: ClassVar[bool] = False
    labels_graphs: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    infers_time: ClassVar[bool] = False  # whether dataset.columns.time=auto looks for a column

    # Set by `_list_examples`.
    example_nodes: np.ndarray  # [K] the row in the node table; for an edge, its source's
    example_time: np.ndarray | None = None  # [K] in ticks, or `ALWAYS`
    given_split: np.ndarray | None  # [K] the split codes that the tables give
    holds_out_graphs: bool  # whether entire graphs are held out, rather than single examples

    def __init__(
        self, tables: JoinedTables, schema: Schema | None = None, is_inference: bool = False
    ) -> None:
        self.tables, self.nodes, self.settings = tables, tables.nodes, tables.settings
        self.is_inference, self.has_several_graphs = is_inference, len(self.nodes.graphs) > 1
        if schema is not None and schema.timed != self.settings.timed:
            preposition = "with" if schema.timed else "without"
            raise ConfigError(f"This run was trained {preposition} dataset.columns.time.")
        self.edges = self._join_edges(schema)
        self.times = None
        if self.settings.timed:
            self.times = TableTimes(tables, self.edges, schema.clock if schema else None)
            self.edges = replace(self.edges, time=self.times.edges)
        self.edge_keys: list[str] = (
            schema.preprocessing.get("edge_keys", [])
            if schema
            else list_edge_keys(self.edges, self.settings)
        )
        self.edges = replace(self.edges, identity=hash_edge_keys(self.edges, self.edge_keys))
        self._list_examples()

    def _join_edges(self, schema: Schema | None) -> EdgeTable:
        return join_edges(self.tables, schema.relations if schema else None)

    @abstractmethod
    def _list_examples(self) -> None:
        """Set `example_nodes`, `example_time`, `given_split` and `holds_out_graphs`."""

    @cached_property
    def label_encoder(self) -> LabelEncoder | None:
        """The label columns, with a row for each of the K candidates; None without labels."""
        return None

    @cached_property
    def is_eligible(self) -> np.ndarray:
        """[K] a mask of the candidates that have a label, and a time if the run needs one."""
        if self.label_encoder is None:
            return np.ones(len(self.example_nodes), dtype=bool)
        return self._require_time(self.label_encoder.is_labelled)

    def _require_time(self, candidates: np.ndarray) -> np.ndarray:
        if self.example_time is None:
            return candidates
        eligible = candidates & (self.example_time > ALWAYS)
        if candidates.any() and not eligible.any():
            raise DataError(
                f"With dataset.columns.time, the labelled {self.level}s need a time. Add that "
                "column to their table, or list each with its time in dataset.examples."
            )
        if count := int((candidates & ~eligible).sum()):
            template = f"labelled {self.level}/{self.level}s has/have no time, and is/are not used."
            emit_warning("examples_without_time", pluralize(count, template))
        return eligible

    def get_strata(self) -> np.ndarray | None:
        """Return the [K] classes whose proportions a random split keeps, if any."""
        if self.label_encoder is None or self.given_split is not None:
            return None
        return self.label_encoder.get_strata()

    def create_random_splitter(self, link_split: LinkSplit | None) -> tuple[Splitter, SplitInput]:
        """Return the splitter and its input, where neither times nor graphs define the split."""
        examples = SplitInput(self.is_eligible, self.given_split, self.get_strata())
        return RandomSplitter(seed=self.settings.split_seed), examples

    def mark_held_out_edges(self, split: np.ndarray | None) -> EdgeTable:
        """Return the edges, with those marked that ``split`` [K] removes from the input graph."""
        return self.edges

    def fit_labels(self, encoder: LabelEncoder, is_training: np.ndarray) -> Labels:
        """Return the labels' type and classes, fitted on the candidates in ``is_training`` [K]."""
        types = np.unique(self.nodes.type[self.example_nodes[is_training]])
        return encoder.fit(is_training, [self.nodes.types[index] for index in types])

    def fit_temporal_schema(
        self, split: np.ndarray, held_out_from: int | None, labels: Labels | None
    ) -> TemporalSchema | None:
        """Return the time scales before ``held_out_from``, or None for tables without time."""
        if self.times is None or self.example_time is None or held_out_from is None:
            return None
        if labels is not None and self.times.delay is None and not self.labels_graphs:
            message = (
                "No label is an input. Earlier labels are often the best predictor: say how soon "
                "one is known with dataset.label_delay."
            )
            emit_info("no_label_inputs", message, "dataset.label_delay")
        return self.times.fit_schema(self.example_time, split, held_out_from)

    def should_use_embeddings(
        self, labels: Labels | None, is_training: np.ndarray, columns: Sequence[EdgeColumnGroup]
    ) -> bool:
        """Return whether node embeddings suit featureless nodes better than structural features."""
        return True

    def build_graphs(
        self, partitions: list[GraphPartition], schema: Schema, split: np.ndarray | None
    ) -> list[GraphData]:
        """Return each graph with its times and its label inputs, and with no examples.

        The labels that ``split`` [K] holds out are not inputs.
        """
        self.local_index = np.empty(self.nodes.size, dtype=np.int64)  # of a node within its graph
        for partition in partitions:
            self.local_index[partition.node_rows] = np.arange(len(partition.node_rows))
        if self.times is None:
            return [partition.data for partition in partitions]
        return self.times.attach_timestamps(partitions, schema, self.labels_graphs)

    def build_splits(
        self, partitions: list[GraphPartition], schema: Schema, split: np.ndarray
    ) -> list[list[GraphData]]:
        """Return the graphs of the train, val and test splits, with the examples of ``split``."""
        # If everything is in the test split, the task masks the labels of what it scores.
        graphs = self.build_graphs(partitions, schema, None if (split == TEST).all() else split)
        y = None if schema.labels is None else self._encode_targets(schema.labels)
        splits: list[list[GraphData]] = []
        for code in (TRAIN, VAL, TEST):
            splits.append([])
            selected = self._group_by_graph(self.is_eligible & (split == code))
            for data, indices in zip(graphs, selected, strict=True):
                if len(indices) or len(graphs) == 1:
                    examples = self._build_examples(data, indices, y)
                    if len(indices) or examples is not None:
                        splits[code].append(data.with_examples(examples))
        return splits

    @abstractmethod
    def _build_examples(
        self, data: GraphData, indices: np.ndarray, y: Tensor | None
    ) -> Examples | None:
        """Return the candidates ``indices`` as examples on ``data``. ``y`` is [K, ...]."""

    def _encode_targets(self, labels: Labels) -> Tensor:
        assert self.label_encoder is not None
        return self.label_encoder.transform_examples(labels)

    def _encode_label_inputs(self, labels: Labels, is_present: bool) -> tuple[np.ndarray, Tensor]:
        """Return a [K] mask of the labels that can be inputs, and those [K, L] inputs.

        There are none unless the label columns are ``is_present``, which inference does not need.
        """
        count = len(self.example_nodes)
        if not (is_present and self.label_encoder and self.label_encoder.is_labelled.any()):
            return np.zeros(count, dtype=bool), torch.zeros(count, get_label_input_dim(labels))
        is_input = self.is_eligible
        if self.is_inference:  # a class that the run does not have is no input
            is_input = is_input & self.label_encoder.get_input_mask(labels)
        return is_input, encode_label_inputs(self.label_encoder.transform(labels), labels)

    def _warn_unlabelled(self, is_expected: np.ndarray) -> None:
        assert self.label_encoder is not None
        if count := int((is_expected & ~self.label_encoder.is_labelled).sum()):
            template = f"{self.level}/{self.level}s has/have no label, and is/are not scored."
            emit_info("unlabelled_examples", pluralize(count, template))

    def _get_time(self, indices: np.ndarray) -> Tensor | None:
        return None if self.example_time is None else torch.from_numpy(self.example_time[indices])

    def _get_links(self, indices: np.ndarray) -> Tensor:
        """Return the edges ``indices`` as [K, 3] local source, relation and destination."""
        edges, local_index = self.edges, self.local_index
        src, dst = local_index[edges.src[indices]], local_index[edges.dst[indices]]
        return torch.from_numpy(np.column_stack([src, edges.relation[indices], dst]))

    def _group_by_graph(self, mask: np.ndarray) -> list[np.ndarray]:
        """Return, for each graph, the indices of its candidates that are in ``mask`` [K]."""
        indices = np.flatnonzero(mask)
        graph_index = self.nodes.graph[self.example_nodes[indices]]
        offsets, order = group_by_key(graph_index, len(self.nodes.graphs))
        return np.split(indices[order], offsets[1:-1])

    def _warn_unused_split(self, tables: Sequence[Table]) -> None:
        for table in tables:
            if get_role_column(table, "split") is not None:
                message = f"The split column of {table.name} is not used by task={self.level}."
                emit_warning("unused_split_column", message)
