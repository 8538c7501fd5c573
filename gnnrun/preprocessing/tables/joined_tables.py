"""Reads all of the user's tables, and joins the node files and their labels into one table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.errors import ConfigError, DataError, pluralize, suggest_names, truncate_list
from gnnrun.io.lookup import find_indices
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import (
    EDGE_ROLES,
    NODE_ROLES,
    File,
    TableSettings,
    add_constant_roles,
    assign_roles,
    build_expected_columns,
    ensure_list,
    get_role_column,
    get_role_key,
    list_data_columns,
    parse_file_entries,
    read_table_with_roles,
    rename_column,
)
from gnnrun.preprocessing.tables.concatenation import concat_tables
from gnnrun.preprocessing.tables.foreign_keys import read_node_tables
from gnnrun.preprocessing.tables.id_spaces import validate_id_spaces
from gnnrun.preprocessing.tables.ids import ID_ROLES, normalize_ids
from gnnrun.preprocessing.tables.label_tables import join_node_labels, list_shared_id_columns
from gnnrun.preprocessing.tables.name_heuristics import infer_splits_from_paths
from gnnrun.preprocessing.tables.node_history import extract_node_history
from gnnrun.preprocessing.tables.node_table import NodeTable, build_unique_nodes
from gnnrun.preprocessing.tables.time_column import infer_time_column
from gnnrun.storage.schema import Source

COLUMN_NAME_SETTINGS = (
    "label", "label_source", "include", "exclude", "numeric", "categorical", "text", "tags",
)  # fmt: skip
SQL_NULL = r"\N"


class JoinedTables:
    """The tables that ``settings`` name.

    With ``edge_examples``, the examples tables name edges. With ``is_new_run``, what the settings
    leave open is inferred from the values: if ``infers_time``, also the time column.
    """

    node_tables: list[Table]
    edge_tables: list[Table]  # those of the edge files, then one for each foreign key
    example_tables: list[Table]
    timed_examples: Table | None = None  # examples with times, which may name a node many times
    node_history: Table | None = None  # the rows of node tables that list a node at many times

    def __init__(
        self,
        settings: TableSettings,
        edge_examples: bool = False,
        is_new_run: bool = False,
        infers_time: bool = False,
    ) -> None:
        self.settings, self.edge_examples = settings.resolve_time_column(None), edge_examples
        self.node_files, self.edge_files, self.example_files = (
            infer_splits_from_paths(parse_file_entries(entries), settings)
            for entries in (settings.nodes, settings.edges, settings.examples)
        )
        if not self.edge_files and not any(file.keys for file in self.node_files):
            raise ConfigError("dataset=tables needs dataset.edges=FILE, or node files with keys.")
        if any(file.keys for file in self.edge_files + self.example_files):
            raise ConfigError("keys are for the entries of dataset.nodes.")
        if (settings.src_type is None) != (settings.dst_type is None):
            raise ConfigError("Give both dataset.src_type and dataset.dst_type, or neither.")
        self._read_tables()
        if (
            is_new_run
            and (infers_time or settings.timed)
            and settings.columns.get("time") == "auto"
        ):
            self._infer_time_role()
        # A row with foreign keys is an event, which has no later versions.
        can_repeat = [not file.keys for file in self.node_files] or [True] * len(self.node_tables)
        node_tables, self.node_history = extract_node_history(
            self.node_tables, can_repeat, settings
        )
        self.nodes = NodeTable(node_tables, self.edge_tables)
        self._validate_id_spaces(is_new_run)
        if settings.unknown_nodes == "add":
            self._add_unknown_nodes()
        elif settings.unknown_nodes == "drop":
            self.edge_tables = list(map(self._drop_unknown_rows, self.edge_tables))
            self.example_tables = list(map(self._drop_unknown_rows, self.example_tables))
        label_names, history = ensure_list(settings.label), self.node_history
        if any(get_role_column(table, "time") is not None for table in self.example_tables):
            self.timed_examples = concat_tables(self.example_tables)
        elif self.example_tables and not edge_examples:
            self.nodes.table = join_node_labels(self.nodes, self.example_tables, label_names)
        elif history and not edge_examples and any(map(history.find_column, label_names)):
            self.timed_examples = history

    @property
    def tables(self) -> list[Table]:
        return self.node_tables + self.edge_tables + self.example_tables

    @property
    def sources(self) -> tuple[Source, ...]:
        """One for each entry of ``nodes``, ``edges`` and ``examples``, in that order."""
        return tuple(source for table in self.tables for source in table.sources)

    @property
    def _reserved_columns(self) -> list[str]:
        """The columns that a setting names. They get no role, even if called `type` or `date`."""
        return [name for key in COLUMN_NAME_SETTINGS for name in self.settings.get_list(key)]

    def has_role(self, role: str) -> bool:
        """Return whether the nodes or the edges have a column with ``role``."""
        tables = self.nodes.table, *self.edge_tables
        return any(get_role_column(table, role) is not None for table in tables)

    def validate_column_names(
        self, roles: Mapping[str, str], keys: Iterable[str] = COLUMN_NAME_SETTINGS
    ) -> None:
        """Raise a `ConfigError` if ``roles`` or the settings ``keys`` name an absent column.

        With no ``keys``, the tables are a trained run's, which need not have training's names.
        """
        missing = [
            (f"dataset.{key}", name)
            for key in keys
            for name in ensure_list(getattr(self.settings, key))
            if not any(table.find_column(name) for table in self.tables)
        ]
        missing += [
            (f"dataset.columns.{role}", name)
            for role, name in roles.items()
            if name and (name != role or role == "time") and not self._has_role_column(role, name)
        ]
        missing += [
            (f"columns.{role}, in an entry", name)
            for file in (self.node_files + self.edge_files + self.example_files if keys else ())
            for role, name in file.columns.items()
            if name and not self._has_role_column(role, name)
        ]
        for key, name in missing:
            known = [column for table in self.tables for column in list_data_columns(table)]
            if "columns." in key:
                known += [column for table in self.tables for column in table.role_names.values()]
            hint = f"For several, write [{name}]." if "," in name else suggest_names(name, known)
            raise ConfigError(f"{key}: no table has a column {name!r}. {hint}")

    def _has_role_column(self, role: str, name: str) -> bool:
        """Return whether a table has the column ``name``, and ``role`` from it or its entry."""
        return any(
            table.role_names[role].casefold() == name.strip().casefold()
            if role in table.role_names
            else get_role_column(table, role) is not None and table.find_column(name)
            for table in self.tables
        )

    def _read_tables(self, existing_tables: Sequence[Table] = ()) -> None:
        settings, reserved = self.settings, self._reserved_columns
        nodes, key_edges = read_node_tables(self.node_files, settings, reserved, existing_tables)
        edge_reserved = [name for name in reserved if not any(t.find_column(name) for t in nodes)]
        edges = [self._read_edges(file, edge_reserved) for file in self.edge_files]
        if not nodes and len(edges) == 1 and edges[0].nodes and settings.src_type is None:
            expected = build_expected_columns(File(None), settings, ("id",), "node")
            nodes = [assign_roles(edges[0].nodes, File(None), expected, NODE_ROLES, reserved)]
        elif not nodes and any(table.nodes for table in edges):
            message = "The graph files' nodes are not read. List them in dataset.nodes."
            emit_warning("unread_graph_nodes", message, "dataset.nodes")
        examples = [self._read_examples(file, edges) for file in self.example_files]
        edges += key_edges
        tables = nodes + edges + examples
        for table in tables:
            _validate_role_values(table, settings.literal)
        if not settings.literal:
            tables = normalize_ids(tables)
        self.node_tables = tables[: len(nodes)]
        self.edge_tables = tables[len(nodes) : len(nodes) + len(edges)]
        self.example_tables = tables[len(nodes) + len(edges) :]

    def _read_edges(self, file: File, reserved: list[str]) -> Table:
        """Return the table of ``file``, with its endpoint types and its direction."""
        settings = self.settings
        table = read_table_with_roles(file, settings, EDGE_ROLES, ("src", "dst"), "edge", reserved)
        src_type, dst_type = table.endpoint_types or (None, None)
        types = {
            "src_type": settings.src_type or src_type,
            "dst_type": settings.dst_type or dst_type,
        }
        table = add_constant_roles(table, types)
        directed = settings.directed if file.directed is None else file.directed
        if directed != "auto":
            return replace(table, directed=directed)
        if table.directed is not None:
            direction = "directed" if table.directed else "undirected"
            message = f"{table.name}: the file says that it is {direction} (dataset.directed)."
            emit_info("declared_direction", message, "dataset.directed")
        return table

    def _read_examples(self, file: File, edge_tables: list[Table]) -> Table:
        """An example names a node or a graph; or an edge, by its endpoints or by an id column."""
        read = partial(read_table_with_roles, file, self.settings, table_kind="example")
        read = partial(read, reserved_columns=self._reserved_columns)
        if not self.edge_examples:
            return read(NODE_ROLES, ("id|graph",))
        try:
            return read(EDGE_ROLES, ("src", "dst"))
        except DataError:
            table = read(EDGE_ROLES, ())
            if not list_shared_id_columns(table, edge_tables):
                raise
            return table

    def _infer_time_role(self) -> None:
        """Give the edges' sole time column that role, unless a split or graphs are given.

        If entries name times, the candidates are those of the examples tables that name none.
        """
        keys, is_timed = (get_role_key("split"), get_role_key("graph")), self.settings.timed
        if not is_timed and any(key in table.columns for table in self.tables for key in keys):
            return
        files = zip(self.edge_files, self.edge_tables, strict=False)
        files = zip(self.example_files, self.example_tables, strict=True) if is_timed else files
        candidates = [table for file, table in files if "time" not in file.columns]
        if not (name := infer_time_column(candidates, self.settings, self._reserved_columns)):
            return
        self.settings = replace(self.settings, columns=self.settings.columns | {"time": name})
        for entries, tables in (
            (self.node_files, self.node_tables),
            (self.edge_files, self.edge_tables),
            (self.example_files, self.example_tables),
        ):
            for index, table in enumerate(tables):
                is_disabled = index < len(entries) and "time" in entries[index].columns
                if (column := table.find_column(name)) and not is_disabled:
                    table = replace(table, role_names={**table.role_names, "time": column})
                    tables[index] = rename_column(table, column, get_role_key("time"))

    def _validate_id_spaces(self, check_values: bool) -> None:
        """One node file establishes that an id is one node. Several that share ids do not."""
        nodes = self.nodes
        if nodes.joined:
            names = truncate_list([table.name for table in self.node_tables])
            message = f"{names}: rows with the same id are one node (type, in an entry)."
            emit_info("joined_node_files", message)
        is_ambiguous = not self.node_tables or (nodes.joined and len(nodes.types) == 1)
        for table in self.edge_tables if is_ambiguous and not self.settings.literal else ():
            validate_id_spaces(table, check_values and len(nodes.graphs) == 1)

    def _find_unknown_nodes(self, table: Table) -> dict[str, np.ndarray]:
        """Return for each role of ``table`` that names nodes a mask of the unknown ones."""
        roles = [role for role in ID_ROLES if get_role_column(table, role) is not None]
        masks = {role: self.nodes.lookup_nodes(table, role) < 0 for role in roles}
        for role in () if self.settings.literal else roles:
            self.nodes.reject_similar_ids(table, role, masks[role])
        return masks

    def _add_unknown_nodes(self) -> None:
        node_keys = [
            self.nodes.extract_node_keys(table.take_rows(np.flatnonzero(is_unknown)), role)
            for table in self.edge_tables + self.example_tables
            for role, is_unknown in self._find_unknown_nodes(table).items()
            if is_unknown.any()
        ]
        if node_keys:
            added = build_unique_nodes(node_keys, self.edge_tables[0].name)
            self.nodes = NodeTable(self.nodes.files, self.edge_tables, [added])
            template = (
                "unknown node/nodes is/are added, with missing values (dataset.unknown_nodes)."
            )
            emit_warning("added_nodes", pluralize(added.row_count, template))

    def _drop_unknown_rows(self, table: Table) -> Table:
        masks = list(self._find_unknown_nodes(table).values())
        if not masks and self.edge_examples:  # they name edges by an id column
            return table
        if not masks:  # examples that are graphs
            masks = [find_indices(table.columns[get_role_key("graph")], self.nodes.graphs) < 0]
        is_unknown = np.logical_or.reduce(masks)
        if is_unknown.any():
            template = (
                "row/rows names/name unknown nodes, and is/are left out (dataset.unknown_nodes)."
            )
            emit_warning("dropped_rows", f"{table.name}: {pluralize(is_unknown.sum(), template)}")
        return table.take_rows(np.flatnonzero(~is_unknown))


def _validate_role_values(table: Table, literal: bool) -> None:
    for role in sorted({*NODE_ROLES, *EDGE_ROLES} - {"split"}):
        if (values := get_role_column(table, role)) is not None:
            table.raise_on_invalid_rows(pc.equal(values, ""), values, f"the {role} is empty.")
            is_null = not literal and pc.equal(values, SQL_NULL)
            table.raise_on_invalid_rows(is_null, values, f"the {role} is empty (\\N).")
