"""The node table: all node files as one, with the nodes that only the edges name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.errors import DataError
from gnnrun.io.lookup import factorize_column, find_indices
from gnnrun.io.table import Table, as_text, make_constant_column
from gnnrun.preprocessing.settings import get_role_column, get_role_key, list_data_columns
from gnnrun.preprocessing.tables.concatenation import concat_tables, merge_rows_by_node
from gnnrun.preprocessing.tables.ids import find_similar_ids, match_known_ids

DEFAULT_NODE_TYPE = "node"  # where the tables name none
MAX_TYPES = 5_000
# For each role that holds node ids, the role that holds their types.
TYPE_ROLES = {"src": "src_type", "dst": "dst_type", "id": "type"}


class NodeTable:
    """N nodes: those of ``files``, then those that only ``edge_files`` name, then ``added``.

    Attributes:
        type: [N] the index in the sorted ``types``.
        graph: [N] the index in the sorted ``graphs``.
        num_listed: The number of nodes that ``files`` list.
        joined: Whether files with different columns describe some of the same nodes.
    """

    def __init__(
        self, files: list[Table], edge_files: list[Table], added: Sequence[Table] = ()
    ) -> None:
        self.files = files
        tables = [*files, *_infer_nodes_from_edges(files, edge_files), *added]
        self._build_index(concat_tables(tables))
        keys = self._compute_keys(self._id_codes, self.type, self.graph)
        # Files with the same columns must list different nodes.
        headers = [frozenset(list_data_columns(table)) for table in tables]
        header_index = np.repeat(list(map(headers.index, headers)), [t.row_count for t in tables])
        validate_unique_keys(self.table, keys * len(tables) + header_index, "id")
        self.joined = len(set(headers)) > 1 and len(np.unique(keys)) < self.size
        if self.joined:
            self._build_index(merge_rows_by_node(self.table, keys))
        self.num_listed = self.size - sum(table.row_count for table in tables[len(files) :])

    def lookup_nodes(self, table: Table, role: str) -> np.ndarray:
        """Return [K] the node that each row of ``table`` names in the column ``role``, or -1."""
        ids = table.columns[get_role_key(role)]
        types, graphs = get_role_column(table, TYPE_ROLES[role]), get_role_column(table, "graph")
        if graphs is not None and get_role_column(self.table, "graph") is None:
            raise DataError(f"{table.name} has a graph column, so {self.table.name} needs one too.")
        id_codes = find_indices(ids, self._unique_ids)
        if (id_codes < 0).any():
            id_codes = find_indices(match_known_ids(ids, self._unique_ids), self._unique_ids)
        if len(self._unique_ids) == self.size and types is None and graphs is None:
            return id_codes  # the ids are unique, so their codes are the row indices

        query_keys = self._compute_keys(
            id_codes,
            None if types is None else find_indices(types, self.types),
            None if graphs is None else find_indices(graphs, self.graphs),
        )
        node_keys = self._compute_keys(
            self._id_codes,
            None if types is None else self.type,
            None if graphs is None else self.graph,
        )
        keys, first, counts = np.unique(node_keys, return_index=True, return_counts=True)
        position = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
        is_found = keys[position] == query_keys
        missing_role = "graph" if graphs is None and len(self.graphs) > 1 else TYPE_ROLES[role]
        message = f"{role} {{}} fits several nodes. Add a {missing_role} column."
        table.raise_on_invalid_rows(is_found & (counts[position] > 1), ids, message)
        return np.where(is_found, first[position], -1)

    def find_nodes(self, table: Table, role: str) -> np.ndarray:
        """Return `lookup_nodes`, and raise a `DataError` if a node is unknown."""
        indices = self.lookup_nodes(table, role)
        if (indices < 0).any():
            self.reject_similar_ids(table, role, indices < 0)
            qualifiers = map(get_role_key, (TYPE_ROLES[role], "graph"))
            suffix = ", or not in that type or graph" if table.columns.keys() & qualifiers else ""
            table.raise_on_invalid_rows(
                indices < 0,
                table.columns[get_role_key(role)],
                f"{role} {{}} is not an id in {self.table.name}{suffix}. "
                + self._suggest_id_fix(table.columns[get_role_key(role)]),
            )
        return indices

    def _suggest_id_fix(self, ids: pa.ChunkedArray) -> str:
        """Return advice for ``ids`` of which some are unknown. Adding nodes may hide a mismatch."""
        ids = pc.unique(ids)
        for name in list_data_columns(self.table):
            values = as_text(self.table.columns[name])
            if len(pc.unique(values)) == self.size and (find_indices(ids, values) >= 0).all():
                return (
                    f"The column {name!r} has all of those values: set dataset.columns.id={name}."
                )
        for first in (0, 1):
            node_numbers, other_numbers = (
                pa.array(np.arange(self.size) + start).cast(pa.string())
                for start in (first, 1 - first)
            )
            is_numbered = (find_indices(node_numbers, self._unique_ids) >= 0).all()
            if is_numbered and (find_indices(ids, other_numbers) >= 0).all():
                return (
                    f"The nodes are numbered from {first}. If this file numbers them from "
                    f"{1 - first}, renumber one file. Otherwise set "
                    "dataset.unknown_nodes=add or dataset.unknown_nodes=drop."
                )
        return (
            "dataset.unknown_nodes=add makes such nodes, and dataset.unknown_nodes=drop leaves "
            "such rows out."
        )

    def reject_similar_ids(self, table: Table, role: str, is_unknown: np.ndarray) -> None:
        """Raise a `DataError` for an unknown id such as 7 beside the node 007: it is corrupted."""
        table = table.take_rows(np.flatnonzero(is_unknown))
        ids = table.columns[get_role_key(role)]
        similar = find_similar_ids(ids, self._unique_ids)
        is_corrupted = np.asarray(pc.and_not(pc.is_valid(similar), pc.is_in(ids, self._unique_ids)))
        if is_corrupted.any():
            table.raise_on_invalid_rows(
                is_corrupted,
                ids,
                f"{role} {{}} is not an id in {self.table.name}, but "
                f"{similar[int(is_corrupted.argmax())].as_py()!r} is. Write them alike; or, if "
                "they are two nodes, set dataset.unknown_nodes and dataset.literal=true.",
            )

    def extract_node_keys(self, table: Table, role: str) -> pa.Table:
        """Return the id, type and graph of the nodes that ``table`` names under ``role``."""
        columns = {get_role_key("id"): table.columns[get_role_key(role)]}
        for node_role, table_role, names in (
            ("type", TYPE_ROLES[role], self.types),
            ("graph", "graph", self.graphs),
        ):
            values = get_role_column(table, table_role)
            if values is None and len(names) > 1:
                raise DataError(
                    f"To add its unknown nodes, {table.name} needs a {table_role} column."
                )
            if get_role_column(self.table, node_role) is not None:
                default = make_constant_column(names[0], table.row_count)
                columns[get_role_key(node_role)] = default if values is None else values
        return pa.table(columns)

    def select_type(self, name: str) -> Table:
        """Return the rows of the node type ``name``, with only the columns that its files have."""
        index = self.types.index(name) if name in self.types else -1
        table = self.table.take_rows(np.flatnonzero(self.type == index))
        files = [file for file in self.files if name in _list_node_types(file)]
        names = {get_role_key("id")}.union(*(file.columns for file in files))
        template = files[0] if files else table
        return replace(
            template,
            columns={name: values for name, values in table.columns.items() if name in names},
            row_count=table.row_count,
            locate_row=table.locate_row,
            numeric_columns=template.numeric_columns.union(
                *(file.numeric_columns for file in files if self.joined)
            ),
        )

    def broadcast_within_graphs(self, values: np.ndarray, column: str, noun: str) -> np.ndarray:
        """Return [N] the one value of each node's graph. ``values`` [N] is -1 where missing.

        If a graph has several, the error shows ``column``, and calls it ``noun``.
        """
        by_graph, indices = np.full(len(self.graphs), -1), np.flatnonzero(values >= 0)[::-1]
        by_graph[self.graph[indices]] = values[indices]
        self.table.raise_on_invalid_rows(
            (values >= 0) & (values != by_graph[self.graph]),
            self.table.columns[column],
            f"the {noun} {{}} differs from an earlier row of its graph, which can have only one.",
        )
        return by_graph[self.graph]

    def _build_index(self, table: Table) -> None:
        self.table, self.size, self.ids = table, table.row_count, table.columns[get_role_key("id")]
        self._id_codes, self._unique_ids = factorize_column(self.ids)
        self.type, self.types = self._factorize_role("type", DEFAULT_NODE_TYPE)
        self.graph, self.graphs = self._factorize_role("graph", "")
        if len(self.types) > MAX_TYPES:
            raise DataError(f"{table.name} has more than the limit of {MAX_TYPES:,} types.")

    def _factorize_role(self, role: str, default: str) -> tuple[np.ndarray, list[str]]:
        values = get_role_column(self.table, role)
        if values is None:
            return np.zeros(self.size, dtype=np.int64), [default]
        names = sorted(pc.unique(values).to_pylist())
        return find_indices(values, names).astype(np.int64), names

    def _compute_keys(
        self, keys: np.ndarray, type_index: np.ndarray | None, graph_index: np.ndarray | None
    ) -> np.ndarray:
        """Combine the id codes ``keys`` with whichever indices are given; -1 if any is unknown."""
        for index, names in ((type_index, self.types), (graph_index, self.graphs)):
            if index is not None:
                combined = keys.astype(np.int64) * len(names) + index
                keys = np.where((keys < 0) | (index < 0), -1, combined)
        return keys


def validate_unique_keys(table: Table, keys: np.ndarray, role: str, qualifier: str = "") -> None:
    """Raise a `DataError` if two rows of ``table`` have equal ``keys`` [K], showing ``role``."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    is_repeat = first[inverse] != np.arange(len(keys))
    if is_repeat.any():
        location = table.locate_row(first[inverse[is_repeat.argmax()]])
        message = f"the {role} {{}} is also on {location}{qualifier}."
        table.raise_on_invalid_rows(is_repeat, get_role_column(table, role), message)


def build_unique_nodes(node_keys: Sequence[pa.Table], name: str) -> Table:
    """Return the distinct, sorted rows of ``node_keys`` as a featureless node table ``name``."""
    nodes = pa.concat_tables(node_keys)
    nodes = nodes.group_by(nodes.column_names).aggregate([])
    nodes = nodes.sort_by([(column, "ascending") for column in sorted(nodes.column_names)])
    columns = dict(zip(nodes.column_names, nodes.columns, strict=True))
    return Table(name, columns, len(nodes), lambda _: name)


def _list_node_types(file: Table) -> list[str]:
    types = get_role_column(file, "type")
    return [DEFAULT_NODE_TYPE] if types is None else pc.unique(types).to_pylist()


def _infer_nodes_from_edges(files: list[Table], edge_files: list[Table]) -> list[Table]:
    """Return a table of the nodes whose types have no node file, if there are any."""
    listed_types, node_keys = sorted({n for file in files for n in _list_node_types(file)}), []
    for table, role in product(edge_files, ("src", "dst")):
        types = get_role_column(table, TYPE_ROLES[role])
        if files and types is None:
            continue
        columns = {
            "id": get_role_column(table, role),
            "type": types,
            "graph": get_role_column(table, "graph"),
        }
        nodes = pa.table({get_role_key(r): c for r, c in columns.items() if c is not None})
        if types is not None:
            nodes = nodes.filter(find_indices(types, listed_types) < 0)
        if len(nodes):
            node_keys.append(nodes.group_by(nodes.column_names).aggregate([]))
    if not node_keys:
        return []
    for file in (file for file in files if get_role_column(file, "type") is None):
        raise DataError(
            f"The edges name node types, so {file.name} needs a type column, or a type in its "
            f"entry: [{{path: {file.name}, type: NAME}}]."
        )
    if len({tuple(nodes.column_names) for nodes in node_keys}) > 1:
        raise DataError("src_type, dst_type and graph must each be in all edge tables, or in none.")
    return [build_unique_nodes(node_keys, edge_files[0].name)]
