"""Read linked tables: each row is a node, and each foreign key an edge from that node.

A key is ``COLUMN: TYPE``, or ``COLUMN: TYPE(COLUMN)`` if it references a column other than the id.
Comma-separated columns form a composite key or id, whose values are joined by "|".
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.diagnostics import emit_info
from gnnrun.errors import ConfigError, DataError, suggest_names
from gnnrun.io.entry import File
from gnnrun.io.lookup import find_indices
from gnnrun.io.table import ColumnValues, Table, make_constant_column
from gnnrun.preprocessing.settings import (
    NODE_ROLES,
    TableSettings,
    get_role_column,
    get_role_key,
    list_data_columns,
    read_table_with_roles,
    validate_role_column,
)

NULL_KEYS = ["", r"\N", "NULL"]  # how databases export a null key


def read_node_tables(
    entries: Sequence[File],
    settings: TableSettings,
    reserved_columns: Sequence[str],
    existing_tables: Sequence[Table] = (),
) -> tuple[list[Table], list[Table]]:
    """Return the node table of each of the ``entries``, and an edge table for each foreign key.

    The ``reserved_columns`` get no role. Keys may also reference ``existing_tables``.
    """
    tables = [_read_node_table(entry, settings, reserved_columns) for entry in entries]
    tables_by_type: dict[str, list[Table]] = {entry.type: [] for entry in entries if entry.type}
    for table in (*existing_tables, *tables):
        if (types := get_role_column(table, "type")) is not None:
            for name in pc.unique(types).to_pylist():
                tables_by_type.setdefault(name, []).append(table)
    edge_tables = [
        _build_key_edges(table, name, target, tables_by_type, settings.literal)
        for entry, table in zip(entries, tables, strict=True)
        for name, target in (entry.keys or {}).items()
    ]
    node_tables = []
    for entry, table in zip(entries, tables, strict=True):
        used = {key for name in entry.keys or () for key in _find_key_columns(table, name)}
        used &= set(list_data_columns(table))
        columns = {name: values for name, values in table.columns.items() if name not in used}
        node_tables.append(replace(table, columns=columns))
    return node_tables, edge_tables


def _read_node_table(entry: File, settings: TableSettings, reserved: Sequence[str]) -> Table:
    if entry.keys is not None and entry.type is None:
        raise ConfigError("An entry with keys needs a type, such as {path: o.csv, type: order}.")
    id_name = entry.columns.get("id", "")
    is_composite = "," in id_name
    key_names = [n for name in (*(entry.keys or ()), id_name) for n in (name, *_split_names(name))]
    table = read_table_with_roles(
        entry,
        settings,
        NODE_ROLES,
        ("id",) if not is_composite and (id_name or entry.keys is None) else (),
        "node",
        [*reserved, *(name for name in key_names if name.casefold() != id_name.casefold())],
    )
    if is_composite and table.role_names.get("id", "").casefold() != id_name.casefold():
        table = replace(table, role_names={**table.role_names, "id": id_name})
        ids = join_key_values(replace(table, role_names={}), id_name, settings.literal)
    elif get_role_column(table, "id") is None:
        message = f"{table.name}: it has no id column, so its rows are numbered from 1."
        emit_info("numbered_rows", message, "dataset.columns.id")
        ids = pa.chunked_array([np.arange(1, table.row_count + 1)]).cast(pa.string())
    else:
        return table
    return replace(table, columns=table.columns | {get_role_key("id"): ids})


def _split_names(name: str) -> list[str]:
    return [part.strip() for part in name.split(",")]


def _find_key_columns(table: Table, name: str) -> list[str]:
    """Return the keys in ``table.columns`` of the column ``name``, or of its components."""
    by_role = {n.casefold(): get_role_key(role) for role, n in table.role_names.items()}
    for names in ([name], _split_names(name)):
        keys = [table.find_column(n) or by_role.get(n.casefold(), "") for n in names]
        if all(keys):
            return keys
    missing = names[keys.index("")]
    hint = suggest_names(missing, list_data_columns(table))
    raise DataError(f"{table.name} has no column {missing!r}, which a key names. {hint}")


def join_key_values(table: Table, name: str, literal: bool = False) -> ColumnValues:
    """Return the values of the key ``name`` as strings, with "" where a component is null."""
    keys = _find_key_columns(table, name)
    components = [validate_role_column(table, "dst", key, literal) for key in keys]
    is_null = np.any([find_indices(values, NULL_KEYS) >= 0 for values in components], axis=0)
    if len(components) > 1:  # an escaped "|" keeps different keys distinct
        components = [
            pc.replace_substring_regex(strip_decimal_zeros(values), r"[\\|]", r"\\\0")
            for values in components
        ]
    return pc.if_else(is_null, "", pc.binary_join_element_wise(*components, "|"))


def strip_decimal_zeros(values: ColumnValues) -> ColumnValues:
    """Return ``values`` with 7 for 7.0, which pandas writes in a column that has a null."""
    return pc.replace_substring_regex(values, r"^(-?\d{1,15})\.0+$", r"\1")


def _build_key_edges(
    table: Table, name: str, target: str, tables_by_type: dict[str, list[Table]], literal: bool
) -> Table:
    dst = join_key_values(table, name, literal)
    indices = np.flatnonzero(pc.not_equal(dst, ""))
    if target not in tables_by_type and (reference := re.fullmatch(r"(.+?)\((.+)\)", target)):
        target = reference[1]
        if target not in tables_by_type:
            hint = suggest_names(target, tables_by_type)
            raise ConfigError(f"The key {name!r} references {target!r}, which has no table. {hint}")
        key = get_role_key(f"referenced {reference[2]}")  # kept for the keys of later requests
        for other in (other for other in tables_by_type[target] if key not in other.columns):
            other.columns[key] = join_key_values(other, reference[2], literal)
        targets = [
            other.take_rows(np.flatnonzero(pc.equal(get_role_column(other, "type"), target)))
            for other in tables_by_type[target]
        ]
        dst = _resolve_reference(dst, targets, reference[2], key)
    elif target not in tables_by_type:
        if similar := get_close_matches(target, tables_by_type, n=1, cutoff=0.8):
            raise ConfigError(
                f"A key points to {target!r}, which is no type. Is it {similar[0]!r}?"
            )
        message = f"The type {target!r} has no table, so its nodes are those that keys name."
        emit_info("implicit_node_type", message)
    columns = {
        "src": get_role_column(table, "id"),
        "dst": dst,
        "src_type": get_role_column(table, "type"),
        "dst_type": make_constant_column(target, table.row_count),
        "relation": make_constant_column(name, table.row_count),
    }
    return Table(
        table.name,
        {get_role_key(role): values for role, values in columns.items()},
        table.row_count,
        lambda index: f"{table.locate_row(index)}, key {name!r}",
        directed=True,
    ).take_rows(indices)


def _resolve_reference(
    values: ColumnValues, targets: Sequence[Table], column: str, key: str
) -> ColumnValues:
    """Return for each of ``values`` the id of the row of ``targets`` that has it under ``key``.

    A value that matches no row becomes ``column=value``, an unknown id for dataset.unknown_nodes.
    """
    chunks = [pa.table({"key": t.columns[key], "id": get_role_column(t, "id")}) for t in targets]
    rows = pa.concat_tables(chunks) if chunks else pa.table({"key": values[:0], "id": values[:0]})
    rows = rows.filter(pc.not_equal(rows["key"], ""))
    keys = strip_decimal_zeros(rows["key"]).combine_chunks()
    for index in np.flatnonzero(find_indices(keys, keys) != np.arange(len(keys)))[:1]:
        raise DataError(
            f"{targets[0].name}: a key references {column!r}, and {keys[index].as_py()!r} is in "
            "more than one row."
        )
    ids = rows["id"].take(pc.index_in(strip_decimal_zeros(values), keys))
    return pc.coalesce(ids, pc.binary_join_element_wise(f"{column}=", values, ""))
