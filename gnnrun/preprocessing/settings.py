"""The settings of ``dataset=tables``, and the assignment of roles to a table's columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from gnnrun.diagnostics import emit_info
from gnnrun.errors import ConfigError, DataError, suggest_names
from gnnrun.io.entry import File, RoleNames
from gnnrun.io.masks import convert_masks_to_split, is_mask_column
from gnnrun.io.reader import read_table
from gnnrun.io.roles import ExpectedColumns, parse_neo4j_types, resolve_role_names
from gnnrun.io.table import (
    ColumnValues,
    Table,
    as_text,
    is_list,
    make_constant_column,
    normalize_column_names,
    restore_duration_units,
)
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.schema import Schema
from gnnrun.system.bounds import Rate, Seed

NODE_ROLES = ("id", "type", "graph", "split")
EDGE_ROLES = ("src", "dst", "relation", "weight", "graph", "split", "src_type", "dst_type")

FileEntries = str | Sequence[str | File] | None


@dataclass(frozen=True, kw_only=True)
class TableSettings(ColumnOptions):
    """See ``configs/dataset/tables.yaml``."""

    nodes: FileEntries
    edges: FileEntries
    columns: RoleNames
    directed: bool | Literal["auto"]
    featureless: Literal["auto", "vectors", "structure"]
    validation: Rate | None
    split_seed: Seed
    inductive: bool
    encoding: str
    examples: FileEntries = None
    node_header: str | list[str] | None = None
    edge_header: str | list[str] | None = None
    src_type: str | None = None
    dst_type: str | None = None
    unknown_nodes: Literal["error", "add", "drop"] = "error"
    literal: bool = False
    duration_unit: Literal["seconds", "stored"] = "seconds"
    label_source: str | list[str] = field(default_factory=list)
    split_times: list[str] | None = None
    label_delay: str | None = None

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each dotted key that needs a table or a label which is not given to the reason."""
        requirements = {
            "label": (self.label, "label_kind unlabelled label_delay"),
            "nodes": (self.nodes, "node_header"),
            "nodes or dataset.examples": (self.nodes or self.examples, "columns.id columns.type"),
            "edges": (
                self.edges,
                "directed edge_header src_type dst_type columns.src columns.dst columns.relation "
                "columns.weight columns.src_type columns.dst_type",
            ),
        }
        return {
            f"dataset.{name}": f"It needs dataset.{required}."
            for required, (value, names) in requirements.items()
            for name in names.split()
            if value is None
        }

    def find_inactive_on_dataset(self, dataset: Dataset) -> dict[str, str]:
        """Map each dotted key that has no effect on ``dataset`` to the reason."""
        has_edge_labels = dataset.schema.labels and dataset.schema.labels.relations
        return {} if has_edge_labels else {"dataset.label_source": "It needs task=edge."}

    @property
    def timed(self) -> bool:
        """Whether the settings or a file's entry name a time column."""
        entries = chain(*map(parse_file_entries, (self.nodes, self.edges, self.examples)))
        has_global_time = self.columns.get("time") not in (None, "", "auto")
        return has_global_time or any(entry.columns.get("time") for entry in entries)

    def resolve_time_column(self, schema: Schema | None) -> "TableSettings":
        """Return the settings with what a run's ``schema`` chose for ``columns.time=auto``."""
        if self.columns.get("time") != "auto":
            return self
        name = schema.preprocessing.get("time_column", "") if schema else ""
        return replace(self, columns=self.columns | {"time": name})


def ensure_list(value: Any) -> list[Any]:
    """Return ``value`` as a list: empty for None, and with one item for a scalar."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def parse_file_entries(value: Any) -> list[File]:
    """Return the paths, data frames or entries in ``value`` as entries."""
    return [item if isinstance(item, File) else File(item) for item in ensure_list(value)]


def get_role_key(role: str) -> str:
    """Return the key of the column with ``role`` in a table. No file can have that column name."""
    return f"\0{role}"


def get_role_column(table: Table, role: str) -> ColumnValues | None:
    """Return the column of ``table`` that has ``role``, or None."""
    return table.columns.get(get_role_key(role))


def list_data_columns(table: Table) -> list[str]:
    """Return the names of the columns of ``table`` that have no role."""
    return [name for name in table.columns if not name.startswith("\0")]


def list_feature_columns(table: Table, settings: TableSettings) -> list[str]:
    """Return the data columns that are not labels, sorted so that their order has no effect."""
    label_names = ensure_list(settings.label) + ensure_list(settings.label_source)
    names = set(list_data_columns(table)) - set(map(table.find_column, label_names))
    return sorted(names, key=lambda name: (name.casefold(), name))


def with_weight_as_feature(table: Table) -> Table:
    """Return ``table`` with its weight as a data column, which is checked for label leakage."""
    if "weight" not in table.role_names:
        return table
    return rename_column(table, get_role_key("weight"), table.role_names["weight"])


def rename_column(table: Table, old_name: str, new_name: str) -> Table:
    """Return ``table`` with the column ``old_name``, if it has one, under ``new_name``."""
    columns = {new_name if name == old_name else name: v for name, v in table.columns.items()}
    numeric = {new_name} if old_name in table.numeric_columns else set()
    return replace(table, columns=columns, numeric_columns=table.numeric_columns | numeric)


def read_table_with_roles(
    file: File,
    settings: TableSettings,
    roles: tuple[str, ...],
    required: tuple[str, ...],
    table_kind: str,
    reserved_columns: Sequence[str] = (),
) -> Table:
    """Read ``file``, and return its table with each role's column under `get_role_key`.

    Args:
        file: The entry to read.
        settings: The ``dataset.*`` settings.
        roles: The roles that columns of this table may have.
        required: The roles that it must have; ``a|b`` requires either.
        table_kind: "node", "edge", "example", "queries" or "pairs".
        reserved_columns: Columns that a setting names for another use, which get no role.
    """
    expected = build_expected_columns(file, settings, required, table_kind)
    table = read_table(file.path, expected, file.encoding or settings.encoding, file.sheet)
    if settings.duration_unit == "stored":
        table = restore_duration_units(table)
    if (time := file.columns.get("time")) and table.find_column(time) is None:
        hint = suggest_names(time, table.columns)
        raise DataError(f"{table.name} has no time column {time!r}. {hint}")
    return assign_roles(table, file, expected, roles, reserved_columns)


def read_query_table(
    file: File, settings: TableSettings, table_kind: Literal["queries", "pairs"]
) -> Table:
    """Read the queries or pairs to predict. Pairs may name their columns as an edge file does."""
    required = ("src", "dst") if table_kind == "pairs" else ("src|dst|id",)
    roles = (*EDGE_ROLES, "id", "type")
    try:
        return read_table_with_roles(file, settings, roles, required, table_kind)
    except DataError:
        matching_entries, tables = [], []
        for entry in parse_file_entries(settings.edges) if table_kind == "pairs" else ():
            names = {role: name for role, name in entry.columns.items() if role != "time"}
            with suppress(DataError):
                renamed = replace(file, columns=names)
                tables.append(read_table_with_roles(renamed, settings, roles, required, table_kind))
                matching_entries.append(entry)
        if not tables:
            raise
    return add_constant_roles(tables[0], get_shared_constants(matching_entries))


def add_constant_roles(table: Table, constants: Mapping[str, str | None]) -> Table:
    """Return ``table`` with a constant column for each role in ``constants`` that it lacks."""
    added = {
        get_role_key(role): make_constant_column(value, table.row_count)
        for role, value in constants.items()
        if value is not None and get_role_column(table, role) is None
    }
    return replace(table, columns=table.columns | added)


def get_shared_constants(entries: Sequence[File]) -> dict[str, str]:
    """Return the relation and the endpoint types on which all edge file ``entries`` agree."""
    given = {r: {getattr(e, r) for e in entries} for r in ("relation", "src_type", "dst_type")}
    return {
        role: values.pop() for role, values in given.items() if len(values) == 1 and all(values)
    }


def build_expected_columns(
    file: File, settings: TableSettings, required: tuple[str, ...], table_kind: str
) -> ExpectedColumns:
    """Return what the reader needs to find the header of ``file`` and its ``required`` roles."""
    names = {role: name for role, name in (settings.columns | file.columns).items() if name}
    for role in names.keys() - {*NODE_ROLES, *EDGE_ROLES, "time"}:
        hint = suggest_names(role, NODE_ROLES + EDGE_ROLES)
        raise ConfigError(f"No column has the role {role}. {hint}")
    headers = {
        "node": settings.node_header,
        "edge": settings.edge_header,
        "pairs": settings.edge_header,
    }
    header = file.header or headers.get(table_kind) or []
    header = normalize_column_names(header.split(",") if isinstance(header, str) else header)
    return ExpectedColumns(table_kind, required, names, tuple(header), settings.literal)


def assign_roles(
    table: Table,
    file: File,
    expected: ExpectedColumns,
    roles: tuple[str, ...],
    reserved_columns: Sequence[str],
) -> Table:
    """Return ``table`` with the ``roles`` of its columns, and those that the ``file`` sets."""
    reserved = set(filter(None, map(table.find_column, reserved_columns)))
    constants = {
        role: getattr(file, role) for role in roles if getattr(file, role, None) is not None
    }
    names = resolve_role_names(table, expected, [r for r in roles if r not in constants], reserved)
    # The time has no default name: any table may have a feature called `time`.
    if "time" in expected.names and (time_name := table.find_column(expected.names["time"])):
        names["time"] = time_name
    if not expected.literal:
        constants = parse_neo4j_types(names, roles) | constants

    columns = {name: values for name, values in table.columns.items() if name not in names.values()}
    for role, name in names.items():
        columns[get_role_key(role)] = validate_role_column(table, role, name, expected.literal)
    numeric = {get_role_key(role) for role, name in names.items() if name in table.numeric_columns}
    table = replace(
        table, columns=columns, numeric_columns=table.numeric_columns | numeric, role_names=names
    )
    table = add_constant_roles(table, constants)
    if inferred := [
        f"{name!r} is the {role}"
        for role, name in names.items()
        if name.casefold() != expected.names.get(role, role).casefold()
    ]:
        emit_info("inferred_roles", f"{table.name}: {', '.join(inferred)} (dataset.columns).")
    infers_split = "split" in roles and not expected.literal
    return _with_implied_split(table, file, reserved) if infers_split else table


def validate_role_column(table: Table, role: str, name: str, literal: bool) -> ColumnValues:
    """Return the column ``name`` of ``table`` for ``role``: as text, unless it is a time."""
    values = table.columns[name]
    if is_list(values):
        raise DataError(f"{table.name}: the {role} column {name!r} holds lists.")
    if role in ("id", "src", "dst") and pa.types.is_floating(values.type) and not literal:
        max_exact_integer = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
        table.raise_on_invalid_rows(
            np.abs(values.to_numpy()) >= max_exact_integer,
            values,
            f"the {role} {{}} is stored as a float, which can't hold so many digits, so different "
            "ids may have become one. Export the ids again, as integers or as text.",
        )
    return values if values.type == pa.string() or role == "time" else as_text(values)


def _with_implied_split(table: Table, file: File, reserved: set[str]) -> Table:
    """Without a split column, take the split from the mask columns or else the file's name."""
    masks = [n for n in list_data_columns(table) if is_mask_column(n) and n not in reserved]
    columns = {name: values for name, values in table.columns.items() if name not in masks}
    if get_role_column(table, "split") is not None:
        message = f"it has a split, so these are not used: {', '.join(masks)}." if masks else None
    elif masks:
        columns[get_role_key("split")] = convert_masks_to_split(table, masks)
        message = f"the split is from {', '.join(masks)} (dataset.literal)."
    elif split := file.implied_split:
        columns[get_role_key("split")] = make_constant_column(split, table.row_count)
        message = f"by the files' names, it is the {split} split (split, in its entry)."
    else:
        return table
    if message:
        emit_info("implied_split", f"{table.name}: {message}")
    return replace(table, columns=columns)
