"""Reads a request's new nodes and edges as the run's training files were read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import DataError, truncate_list
from gnnrun.io.lookup import find_indices
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import LabelEncoder
from gnnrun.preprocessing.settings import (
    EDGE_ROLES,
    File,
    ensure_list,
    get_role_column,
    get_role_key,
)
from gnnrun.preprocessing.tables.concatenation import concat_tables
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.pipeline import UNUSED_WEIGHTS_MESSAGE
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.serve.request import Request, Row, build_table
from gnnrun.serve.row_schema import RowSchema, ValidatedRow


class RequestTables(JoinedTables):
    """The new rows of ``request``, read but not yet joined to the server's ``tables``."""

    def __init__(self, request: Request, tables: JoinedTables) -> None:
        self.settings, self.edge_examples, self.example_files = tables.settings, False, []
        self.node_files, self._node_order = _build_entries("nodes", request.nodes)
        self.edge_files, _ = _build_entries("edges", request.edges)
        self._read_tables(tables.node_tables)

    def to_queries(self, node_types: Sequence[str], end: str) -> Table:
        """Return the new nodes of ``node_types`` in request order, as the ``end`` of links."""
        table, indices = concat_tables(self.node_tables), np.argsort(self._node_order)
        if (types := get_role_column(table, "type")) is not None:
            indices = indices[find_indices(types, list(node_types))[indices] >= 0]
        if not len(indices):
            raise DataError(
                f"No new node is of a type that this run predicts: {truncate_list(node_types)}. "
                "Say what to predict, with ids, queries or pairs."
            )
        roles = {"id": "id", "type": "type", f"{end}_type": "type", "graph": "graph"}
        columns = {
            get_role_key(query_role): values
            for query_role, role in roles.items()
            if (values := get_role_column(table, role)) is not None
        }
        return replace(table, columns=columns).take_rows(indices)

    def report_ignored_values(self, transformer: TableTransformer) -> None:
        """Emit diagnostics for weights that are not used, and for labels of unknown classes."""
        schema, edge_tables = transformer.schema, self.edge_tables[: len(self.edge_files)]
        weights = {
            t.role_names["weight"].casefold() for t in edge_tables if "weight" in t.role_names
        }
        encoders = [e for group in transformer.edge_columns for e in group.encoders if e.width]
        if weights - {e.name.casefold() for e in encoders} and "weight" not in transformer.roles:
            emit_warning("unused_weights", UNUSED_WEIGHTS_MESSAGE)
        if schema.labels is None or not schema.has_label_inputs:
            return
        for table in edge_tables if schema.labels.relations else self.node_tables:
            if all(map(table.find_column, ensure_list(self.settings.label))):
                encoder = LabelEncoder(table, self.settings)
                if encoder.is_labelled.any():
                    encoder.get_input_mask(schema.labels)


def _build_entries(name: str, rows: Sequence[ValidatedRow]) -> tuple[list[File], list[int]]:
    """Return a file entry for the ``rows`` of each schema, and the rows' indices in that order.

    Edges that differ in which optional roles they have go into separate entries.
    """
    groups: dict[tuple[RowSchema, tuple[bool, ...]], dict[int, Row]] = {}
    for index, (schema, values) in enumerate(rows):
        roles = EDGE_ROLES if name == "edges" else ()
        has_roles = tuple(schema.get_column_name(role) in values for role in roles)
        groups.setdefault((schema, has_roles), {})[index] = values
        if "time" in schema.roles and values[schema.get_column_name("time")] in (None, ""):
            emit_warning(
                "missing_time",
                f"{name}, row {index + 1}: the time is empty, so the row counts as always present. "
                "A node with foreign keys takes the latest time of the rows that they point to.",
            )
    entries = [
        replace(schema.entry, path=build_table(name, group), split=None, implied_split=None)
        for (schema, _), group in groups.items()
    ]
    return entries, [index for group in groups.values() for index in group]
