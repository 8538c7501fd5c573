"""The server's tables, and the join of a request's rows to all or part of them."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.diagnostics import collect_diagnostics
from gnnrun.graph.indexing import concat_ranges, group_by_key
from gnnrun.inference.predictor import Predictor
from gnnrun.io.lookup import find_indices
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import (
    ensure_list,
    get_role_column,
    get_role_key,
    list_data_columns,
)
from gnnrun.preprocessing.tables.edge_features import encode_edge_columns
from gnnrun.preprocessing.tables.node_index import NodeIndex, get_query_ids
from gnnrun.preprocessing.tables.node_table import NodeTable
from gnnrun.preprocessing.tables.pipeline import TransformResult, transform_tables
from gnnrun.serve.request_tables import RequestTables
from gnnrun.storage.features import Features, SparseRows, concat_features, select_rows, to_dense
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.overlay_store import gather_rows


class TableCache:
    """Keeps the tables of ``result``, with the node features already encoded.

    A node is identified by its row in the node table, and a request's new nodes follow the last
    row. ``check_ranges`` applies to new rows only.
    """

    def __init__(self, result: TransformResult, predictor: Predictor, check_ranges: bool) -> None:
        self.request_settings = replace(result.tables.settings, check_ranges=check_ranges)
        self.transformer, self.level = predictor.transformer, predictor.model.task.level
        self.node_types, nodes = predictor.schema.node_types, result.tables.nodes
        self.node_count, self.listed_count = nodes.size, nodes.num_listed
        self.tables = copy(result.tables)
        self.tables.settings = replace(result.tables.settings, check_ranges=False)
        self.tables.edge_tables = list(map(_combine_chunks, result.tables.edge_tables))
        self.nodes = replace(_combine_chunks(self._drop_features(nodes.table)), name="the graph")
        self.tables.node_tables = [self.nodes]
        del self.tables.nodes  # each request builds its own
        keys = {role: get_role_column(self.nodes, role) for role in ("id", "type", "graph")}
        self.index = NodeIndex(pa.table({role: v for role, v in keys.items() if v is not None}))
        self.has_one_graph = keys["graph"] is None
        self.graph_rows = {part.data.name: part.node_rows for part in result.partitions}

        rows = np.concatenate(list(self.graph_rows.values()))
        self.node_index = rows.argsort()  # in the graph, if there is only one
        by_type = zip(*(partition.data.x for partition in result.partitions), strict=True)
        self.x = [x[0] if len(x) == 1 else concat_features(x) for x in by_type]
        self.feature_row, types = np.empty_like(rows), self._get_type_indices(nodes)[rows]
        for index, x in enumerate(self.x):
            self.feature_row[rows[types == index]] = np.arange(len(x))

        self.edges = replace(result.edges, tables=self.tables.edge_tables)
        self._edge_groups = [group_by_key(e, nodes.size) for e in (self.edges.src, self.edges.dst)]

    def join_graphs(self, new: RequestTables, names: Sequence[str] | None = None) -> Dataset:
        """Return the stored graphs with ``names``, or all of them, with the ``new`` rows."""
        self._find_adjacent_nodes(new)
        if names is None:
            return self._transform_rows(
                new, np.arange(self.node_count), self.tables.edge_tables
            ).dataset
        graphs = [self.graph_rows[name] for name in names if name in self.graph_rows]
        rows = np.unique(np.concatenate([self.node_index[:0], *graphs]))
        return self._transform_rows(
            new, rows, self._select_edges(self._get_incident_edges(rows))
        ).dataset

    def join_locally(self, new: RequestTables, queries: Table) -> tuple[Dataset, Tensor, Tensor]:
        """Return the part of the joined graph that the ``new`` rows change, with the ``queries``.

        Returns:
            A data set with one graph, and the ``node_index`` and ``changed`` of its `GraphDelta`.
        """
        changed = complete = self._find_adjacent_nodes(new)
        if any(node_type.structural for node_type in self.node_types):
            changed = self._add_neighbors(changed)  # the features include the neighbours' degrees
            complete = self._add_neighbors(changed)
        edges = self._get_incident_edges(complete)
        queried = np.array(self.index.lookup_ids(get_query_ids(queries).to_pylist()), np.int64)
        endpoints = self.edges.src[edges], self.edges.dst[edges]
        rows = np.unique(np.concatenate([complete, queried, *endpoints]))
        result = self._transform_rows(new, rows, self._select_edges(edges))
        joined_rows = self._get_joined_rows(new, rows)[result.partitions[0].node_rows]
        is_new = joined_rows >= self.node_count
        index = np.where(is_new, joined_rows, self.node_index.take(joined_rows, mode="clip"))
        changed = np.flatnonzero(is_new | np.isin(joined_rows, changed))
        return result.dataset, torch.from_numpy(index), torch.from_numpy(changed)

    def _find_adjacent_nodes(self, new: RequestTables) -> np.ndarray:
        """Return the stored nodes that ``new`` edges name. New ids must be new, and ends exist."""
        new_ids, rows = set(), []
        for table in new.node_tables:
            ids = table.columns[get_role_key("id")]
            message = "the id {} is in the graph already. Ask for it in ids."
            table.raise_on_invalid_rows(list(map(bool, self.index.match_rows(table))), ids, message)
            new_ids.update(ids.to_pylist())
        for table in new.edge_tables:
            for end in ("src", "dst"):
                ids = table.columns[get_role_key(end)]
                is_unknown = [i not in new_ids and i not in self.index for i in ids.to_pylist()]
                message = end + " {} is neither in the graph nor in nodes."
                table.raise_on_invalid_rows(is_unknown, ids, message)
                rows += self.index.lookup_ids(ids.to_pylist())
        return np.unique(np.array(rows, dtype=np.int64))

    def _get_incident_edges(self, rows: np.ndarray) -> np.ndarray:
        edges = [
            order[concat_ranges(offsets[rows], offsets[rows + 1])]
            for offsets, order in self._edge_groups
        ]
        return np.unique(np.concatenate(edges))

    def _add_neighbors(self, rows: np.ndarray) -> np.ndarray:
        edges = self._get_incident_edges(rows)
        return np.unique(np.concatenate([rows, self.edges.src[edges], self.edges.dst[edges]]))

    def _select_edges(self, edges: np.ndarray) -> list[Table]:
        return [
            table.take_rows(self.edges.row[edges[self.edges.table[edges] == index]])
            for index, table in enumerate(self.tables.edge_tables)
        ]

    def _get_joined_rows(self, new: RequestTables, rows: np.ndarray) -> np.ndarray:
        """Return the rows of the joined node table: listed ``rows``, new ones, unlisted ones."""
        new_rows = self.node_count + np.arange(sum(table.row_count for table in new.node_tables))
        is_listed = rows < self.listed_count
        return np.concatenate([rows[is_listed], new_rows, rows[~is_listed]])

    def _transform_rows(
        self, new: RequestTables, rows: np.ndarray, edge_tables: Sequence[Table]
    ) -> TransformResult:
        """Transform the stored nodes ``rows`` and stored ``edge_tables``, with the ``new`` rows."""
        tables, is_listed = copy(self.tables), rows < self.listed_count
        new_nodes = map(self._drop_features, new.node_tables)
        tables.node_tables = [self.nodes.take_rows(rows[is_listed]), *new_nodes]
        tables.nodes = NodeTable(tables.node_tables, [], [self.nodes.take_rows(rows[~is_listed])])
        # The tables of foreign keys follow those of the files.
        first_new, new_count = len(tables.edge_files), len(new.edge_files)
        tables.edge_files = tables.edge_files + new.edge_files
        tables.edge_tables = [
            *edge_tables[:first_new],
            *new.edge_tables[:new_count],
            *edge_tables[first_new:],
            *new.edge_tables[new_count:],
        ]
        x = self._get_features(new, self._get_joined_rows(new, rows), tables.nodes)
        with collect_diagnostics():  # a client is told only about its own rows
            result = transform_tables(tables, self.transformer, self.level, encoded_features=x)
        if self.transformer.edge_columns:  # encoded again, for the range check and the diagnostics
            is_new = (result.edges.table >= first_new) & (
                result.edges.table < first_new + new_count
            )
            new_edges = result.edges.select_edges(np.flatnonzero(is_new))
            encode_edge_columns(new_edges, self.transformer.edge_columns, self.request_settings)
        new.report_ignored_values(self.transformer)
        return result

    def _get_features(
        self, new: RequestTables, rows: np.ndarray, nodes: NodeTable
    ) -> list[Features]:
        """Return by node type the features of ``nodes``, which are the joined ``rows``."""
        types = self._get_type_indices(nodes)

        def get_type_features(index: int) -> Features:
            type_rows, x, node_type = rows[types == index], self.x[index], self.node_types[index]

            def encode_new_nodes(_: Tensor) -> Features:
                table = NodeTable(new.node_tables, []).select_type(node_type.name)
                added = self.transformer.encode_nodes(table, node_type, self.request_settings)
                is_sparse = isinstance(x, SparseRows)
                return SparseRows.from_matrix(to_dense(added).numpy()) if is_sparse else added

            def select_stored(mask: Tensor) -> Features:
                return select_rows(x, torch.from_numpy(self.feature_row[type_rows[mask.numpy()]]))

            is_new = torch.from_numpy(type_rows >= self.node_count)
            return gather_rows(is_new, select_stored, encode_new_nodes)

        return list(map(get_type_features, range(len(self.x))))

    def _get_type_indices(self, nodes: NodeTable) -> np.ndarray:
        """Return each node's index among the model's node types."""
        names = [node_type.name for node_type in self.node_types]
        return find_indices(pa.array(nodes.types), names)[nodes.type]

    def _drop_features(self, table: Table) -> Table:
        """Keep only the columns with a role, and the label: earlier labels may be inputs."""
        if self.tables.node_history is not None:  # its versions are encoded with these columns
            return table
        labels = map(table.find_column, ensure_list(self.tables.settings.label))
        features = set(list_data_columns(table)) - set(labels)
        return replace(table, columns={k: v for k, v in table.columns.items() if k not in features})


def _combine_chunks(table: Table) -> Table:
    """Arrow concatenates a column's chunks each time that rows are taken from it."""
    columns = {k: pa.table({"": v}).combine_chunks()[0] for k, v in table.columns.items()}
    return replace(table, columns=columns)
