"""Finds nodes by id, in a time that does not grow with the graph."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gnnrun.errors import DataError
from gnnrun.graph.indexing import group_by_key
from gnnrun.io.lookup import factorize_column
from gnnrun.io.table import ColumnValues, Table
from gnnrun.preprocessing.settings import get_role_column, get_role_key
from gnnrun.preprocessing.tables.ids import match_known_ids


class NodeIndex:
    """A hash index of ``nodes``, which has ``id`` and, if ids repeat, ``type`` and ``graph``."""

    def __init__(self, nodes: pa.Table) -> None:
        codes, unique_ids = factorize_column(nodes["id"])
        self._codes = {node_id: code for code, node_id in enumerate(unique_ids.to_pylist())}
        self._offsets, self._order = group_by_key(codes, len(unique_ids))
        roles = [role for role in ("type", "graph") if role in nodes.column_names]
        self._qualifiers = {role: nodes[role].combine_chunks() for role in roles}
        has_time = "time" in nodes.column_names
        self._hint = " If 'at' is set, it must be later than the node's time." if has_time else ""

    def __contains__(self, node_id: str) -> bool:
        return node_id in self._codes

    def lookup_ids(self, ids: Iterable[str]) -> list[int]:
        """Return the indices of the nodes that have one of ``ids``, of any type and graph."""
        codes = [self._codes[node_id] for node_id in ids if node_id in self._codes]
        groups = (self._order[self._offsets[code] : self._offsets[code + 1]] for code in codes)
        return [index for group in groups for index in group.tolist()]

    def match_rows(self, table: Table) -> list[list[int]]:
        """Return for each row of ``table`` the nodes with its id, and its type and graph if set."""
        matches = [self.lookup_ids([node_id]) for node_id in get_query_ids(table).to_pylist()]
        for role, values in self._qualifiers.items():
            column = get_role_column(table, role)
            for row, expected in enumerate([] if column is None else column.to_pylist()):
                if expected:  # an empty value matches any node
                    matches[row] = [i for i in matches[row] if values[i].as_py() == expected]
        return matches

    def find_rows(self, table: Table) -> np.ndarray:
        """Return [K] the one node that each row of ``table`` names."""
        matches, ids = self.match_rows(table), get_query_ids(table)
        counts = np.array(list(map(len, matches)))
        message = "the id {} fits no node that this run predicts." + self._hint
        table.raise_on_invalid_rows(counts == 0, ids, message)
        message = "the id {} fits several nodes. Give its type or graph too."
        table.raise_on_invalid_rows(counts > 1, ids, message)
        return np.array([indices[0] for indices in matches], dtype=np.int64)


def get_query_ids(table: Table) -> ColumnValues:
    """Return the id column of ``table``, which must have one and at least one row."""
    ids = get_role_column(table, "id")
    if ids is None or not table.row_count:
        raise DataError(f"To name nodes, {table.name} needs a column 'id' and at least one row.")
    return ids


def match_id_spelling(table: Table, nodes: pa.Table) -> Table:
    """Return ``table`` with its ids, types and graphs spelled as in ``nodes``."""
    matched = {
        key: match_known_ids(table.columns[key], nodes[role])
        for role in ("id", "type", "graph")
        if (key := get_role_key(role)) in table.columns and role in nodes.column_names
    }
    return replace(table, columns=table.columns | matched)
