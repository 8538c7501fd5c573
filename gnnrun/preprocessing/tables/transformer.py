"""The fitted transformation from tables to graphs and features, for training and inference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnrun.diagnostics import collect_diagnostics
from gnnrun.errors import DataError, suggest_names
from gnnrun.graph import Graph
from gnnrun.graph.indexing import group_by_key
from gnnrun.io.lookup import find_indices
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import (
    ColumnEncoder,
    dump_encoders,
    load_encoders,
    make_passthrough_encoder,
    transform_columns,
)
from gnnrun.preprocessing.graph_construction import EdgeRows, build_graph
from gnnrun.preprocessing.settings import File, TableSettings, get_role_key
from gnnrun.preprocessing.tables.edge_features import EdgeColumnGroup, encode_edge_columns
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.partitioning import GroupIndex, partition_graph
from gnnrun.splits import TRAIN
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.features import Features, SparseRows, as_features, to_dense
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.hashes import hash_rows
from gnnrun.storage.schema import NodeType, Schema

# The list columns that hold the features, for a model that was not trained on tables.
NODE_VECTOR_COLUMN, EDGE_VECTOR_COLUMN = "x", "edge_x"
MAX_DENSE_DIM = 128  # up to this width, the features of several graphs are batched faster if dense


@dataclass(frozen=True)
class GraphPartition:
    """One graph of the tables, and the table rows of its N nodes and M edge ids."""

    data: GraphData
    node_rows: np.ndarray  # [N] indices in the `NodeTable`
    edge_rows: np.ndarray  # [M] indices in the `EdgeTable`, of the held-out edges too


@dataclass(frozen=True)
class TableTransformer:
    """All that was fitted on the training tables. It is stored in ``Schema.preprocessing``."""

    schema: Schema
    columns: dict[str, tuple[ColumnEncoder, ...]]  # by node type
    ids: dict[str, list[str]]  # by node type with embeddings, the ids of their rows
    roles: list[str]  # which of type, graph, relation and weight the tables had
    edge_columns: tuple[EdgeColumnGroup, ...] = ()
    label_sources: EdgeColumnGroup | None = None

    @staticmethod
    def from_schema(schema: Schema) -> TableTransformer:
        """Load the transformer that `to_schema` stored in ``schema``."""
        stored = schema.preprocessing
        if not stored:
            return TableTransformer.from_vector_schema(schema)
        sources = stored.get("label_sources")
        return TableTransformer(
            schema,
            {name: load_encoders(records) for name, records in stored["columns"].items()},
            stored["ids"],
            stored["roles"],
            tuple(map(EdgeColumnGroup.from_dict, stored.get("edge_columns", ()))),
            sources and EdgeColumnGroup.from_dict(sources),
        )

    @staticmethod
    def from_vector_schema(schema: Schema, normalize: bool = False) -> TableTransformer:
        """Build a transformer that reads the features of ``schema`` from one list column.

        With ``normalize``, each node's features are scaled to sum to 1.
        """
        columns: dict[str, tuple[ColumnEncoder, ...]] = {
            t.name: (make_passthrough_encoder(NODE_VECTOR_COLUMN, t.width, normalize),)
            if t.width
            else ()
            for t in schema.node_types
        }
        if not schema.edges.features:
            return TableTransformer(schema, columns, {}, [])
        encoder = make_passthrough_encoder(EDGE_VECTOR_COLUMN, schema.edges.features)
        group = EdgeColumnGroup(list(range(len(schema.relations))), (encoder,))
        return TableTransformer(schema, columns, {}, [], (group,))

    def to_schema(self, **decisions: Any) -> Schema:
        """Return the schema with this transformer as JSON values in ``preprocessing``.

        ``decisions`` are further values to store, with which a run reads and splits tables again.
        """
        columns = {name: dump_encoders(encoders) for name, encoders in self.columns.items()}
        preprocessing = {"columns": columns, "ids": self.ids, "roles": self.roles, **decisions}
        if self.edge_columns:
            preprocessing["edge_columns"] = [group.to_dict() for group in self.edge_columns]
        if self.label_sources:
            preprocessing["label_sources"] = self.label_sources.to_dict()
        return replace(self.schema, preprocessing=preprocessing)

    def transform(
        self, tables: JoinedTables, edges: EdgeTable, encoded: Sequence[Features] | None = None
    ) -> list[GraphPartition]:
        """Return each graph of ``tables`` with its features, and without its held-out ``edges``.

        A caller that already has `encode_nodes` of each node type passes them as ``encoded``.
        """
        nodes, node_types = tables.nodes, self.schema.node_types
        names, graph_count = [node_type.name for node_type in node_types], len(nodes.graphs)
        for name in sorted(set(nodes.types) - set(names)):
            raise DataError(f"The model has no node type {name!r}. {suggest_names(name, names)}")
        if encoded is None:
            settings = _resolve_range_check(tables.node_files, tables.settings)
            encoded = [
                self.encode_nodes(nodes.select_type(t.name), t, settings) for t in node_types
            ]
        features = [
            to_dense(x) if graph_count > 1 and node_type.width <= MAX_DENSE_DIM else x
            for x, node_type in zip(encoded, node_types, strict=True)
        ]
        matrices = [x.to_scipy() if isinstance(x, SparseRows) else x for x in features]
        edge_data = self._encode_edges(tables, edges) if self.schema.has_edge_data else None

        type_index = np.array([names.index(name) for name in nodes.types])[nodes.type]
        by_type = GroupIndex.from_keys(type_index, len(names))
        edge_graphs = nodes.graph[edges.src] if graph_count > 1 else np.zeros(len(edges), np.int8)
        edges_by_graph = GroupIndex.from_keys(edge_graphs, graph_count)
        graphs, held_out_graphs = (
            [None] * graph_count
            if graph is None
            else partition_graph(graph, nodes.graph[by_type.order], graph_count)
            for graph in self._build_graphs(edges, edge_data, edges_by_graph.rank, by_type)
        )
        if edge_data is not None and graph_count > 1:
            edge_data = edge_data[torch.from_numpy(edges_by_graph.order)]

        # Within a graph, nodes are numbered type by type.
        type_count = len(names)
        by_graph = GroupIndex.from_keys(
            nodes.graph * type_count + type_index, graph_count * type_count
        )
        index_in_type = by_type.rank[by_graph.order]
        ids, partitions = nodes.ids.combine_chunks().take(by_graph.order), []
        for index, (graph, held_out) in enumerate(zip(graphs, held_out_graphs, strict=True)):
            assert graph is not None
            offsets = by_graph.offsets[index * type_count : (index + 1) * type_count + 1].tolist()
            type_slices = [slice(start, stop) for start, stop in pairwise(offsets)]
            edge_slice = slice(*edges_by_graph.offsets[index : index + 2].tolist())
            data = GraphData(
                graph,
                tuple(
                    _select_features(matrix, index_in_type[type_slice], graph_count > 1)
                    for matrix, type_slice in zip(matrices, type_slices, strict=True)
                ),
                ids=tuple(ids[type_slice] for type_slice in type_slices),
                name=nodes.graphs[index] or None,
                held_out=held_out if held_out and held_out.num_edges else None,
                edge_data=None if edge_data is None else edge_data[edge_slice],
            )
            node_rows = by_graph.order[offsets[0] : offsets[-1]]
            partitions.append(GraphPartition(data, node_rows, edges_by_graph.order[edge_slice]))
        return partitions

    def encode_nodes(self, table: Table, node_type: NodeType, settings: TableSettings) -> Features:
        """Return [N, D] features, or [N] embedding indices, for a ``table`` of one node type.

        For links between node types, a new node, such as a new user, has the index -1.
        """
        if node_type.structural or not (node_type.width or node_type.vectors):
            return torch.zeros(table.row_count, 0)
        if node_type.width and not table.row_count:
            return torch.zeros(0, node_type.width)
        if node_type.width:
            return transform_columns(table, self.columns[node_type.name], settings)
        if node_type.name not in self.ids:
            raise DataError(
                "This model learned one vector for each node of its built-in data set, so it can't "
                f"take other tables. Train on dataset=tables with {self.schema.inductive_settings}."
            )
        ids = table.columns[get_role_key("id")]
        indices = find_indices(ids, self.ids[node_type.name])
        accepts_new_nodes = self.schema.labels is None and len(self.schema.node_types) > 1
        table.raise_on_invalid_rows(
            (indices < 0) & (not accepts_new_nodes),
            ids,
            "the node {} is new, and this model learned one vector for each id that it was trained "
            f"on. Train with {self.schema.inductive_settings} to predict for new nodes.",
        )
        return torch.from_numpy(indices.astype(np.int64))

    @property
    def multigraph_relations(self) -> set[int]:
        """The relations whose rows stay parallel edges, even with no id or time."""
        featured = {r for group in self.edge_columns if group.width for r in group.relations}
        return featured | set(self.schema.labels.relations if self.schema.labels else ())

    def _encode_edges(self, tables: JoinedTables, edges: EdgeTable) -> EdgeData:
        """Its ``labels`` are only ``dataset.label_source``; the example builder adds the rest."""
        settings = _resolve_range_check(tables.edge_files, tables.settings)
        data = encode_edge_columns(edges, self.edge_columns, settings)
        if self.label_sources is None:
            return data
        sources = torch.zeros(len(edges), self.label_sources.width)
        if edges.has_any_column(settings.label):
            unchecked = replace(settings, check_ranges=False)  # held-out values must have no effect
            with collect_diagnostics():  # an unlabelled edge has no source, which is not reported
                sources = encode_edge_columns(edges, [self.label_sources], unchecked).x
        return replace(data, labels=sources)

    def _build_graphs(
        self, edges: EdgeTable, data: EdgeData | None, edge_ids: np.ndarray, nodes: GroupIndex
    ) -> tuple[Graph, Graph | None]:
        """Return the union of all input graphs, and that of the held-out edges if there are any.

        ``nodes`` are grouped by type. Edges that have ``data`` get the ``edge_ids`` [E].
        """
        offsets, order = group_by_key(edges.relation, len(self.schema.relations))
        by_relation, multigraph = np.split(order, offsets[1:-1]), self.multigraph_relations
        contents = None if data is None else hash_rows(data.x).numpy()
        if edges.identity is not None:
            contents = edges.identity if contents is None else contents + edges.identity
            multigraph |= set(np.unique(edges.relation[edges.identity != 0]).tolist())

        def build_subgraph(selected: list[np.ndarray]) -> Graph:
            endpoints, weights, edge_rows = {}, {}, {}
            for index, relation in enumerate(self.schema.relations):
                indices = selected[index]
                endpoints[relation] = nodes.rank[edges.src[indices]], nodes.rank[edges.dst[indices]]
                if edges.weight is not None and "weight" in self.roles:
                    weights[relation] = edges.weight[indices]
                if contents is not None:
                    hashes = contents[indices] if index in multigraph else None
                    edge_rows[relation] = EdgeRows(edge_ids[indices], hashes)
            counts = np.diff(nodes.offsets).tolist()
            graph = build_graph(self.schema, counts, endpoints, weights, edge_rows)
            return replace(graph, edge_id=None) if data is None else graph

        if edges.split is None:
            return build_subgraph(by_relation), None
        training = [indices[edges.split[indices] == TRAIN] for indices in by_relation]
        held_out = [indices[edges.split[indices] != TRAIN] for indices in by_relation]
        return build_subgraph(training), build_subgraph(held_out)


def _select_features(x: Tensor | np.ndarray, indices: np.ndarray, is_batched: bool) -> Features:
    """Return one graph's rows. Whether they are sparse must not depend on the other graphs."""
    if not isinstance(x, Tensor):
        return as_features(x[indices])
    selected = x.numpy()[indices]
    stays_dense = selected.ndim == 1 or (is_batched and selected.shape[1] <= MAX_DENSE_DIM)
    return torch.from_numpy(selected) if stays_dense else as_features(selected)


def _resolve_range_check(entries: Sequence[File], settings: TableSettings) -> TableSettings:
    """Turn the range check off if all ``entries`` are the tables that define the ranges."""
    has_new_table = not all(entry.trained_on for entry in entries)
    return replace(settings, check_ranges=settings.check_ranges and has_new_table)
