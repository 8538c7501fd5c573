"""Combine several tables: concatenate them, and merge the rows that describe the same node."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.errors import DataError
from gnnrun.io.table import ColumnValues, Table, as_text, is_list, is_number, mark_typed_floats
from gnnrun.preprocessing.settings import get_role_key


def concat_tables(tables: list[Table]) -> Table:
    """Return the rows of all ``tables``. A column that a table lacks is missing in its rows."""
    names = " and ".join(table.name for table in tables) or "the edge tables"
    if not (tables := [table for table in tables if table.row_count]):
        raise DataError(f"There are no rows in {names}.")
    if len(tables) == 1:
        return tables[0]
    offsets = np.cumsum([0, *(table.row_count for table in tables)])
    locators = [table.locate_row for table in tables]

    def locate_row(row: int) -> str:
        index = int(offsets.searchsorted(row, side="right")) - 1
        return locators[index](row - offsets[index])

    column_names = dict.fromkeys(name for table in tables for name in table.columns)
    numeric_columns = frozenset(
        name
        for name in column_names
        if all(name in table.numeric_columns for table in tables if name in table.columns)
    )
    return replace(
        tables[0],
        name=" or ".join(dict.fromkeys(table.name for table in tables)),
        columns={
            name: _concat_column(tables, name, name in numeric_columns) for name in column_names
        },
        numeric_columns=numeric_columns,
        row_count=int(offsets[-1]),
        locate_row=locate_row,
    )


def _concat_column(tables: list[Table], key: str, is_typed: bool) -> ColumnValues:
    columns = {i: table.columns[key] for i, table in enumerate(tables) if key in table.columns}
    name = key.lstrip("\0")
    if key in map(get_role_key, ("type", "graph")) and len(columns) < len(tables):
        raise DataError(f"The {name} must be given for all node tables, or for none.")
    if len({values.type for values in columns.values()}) > 1:
        if all(map(is_number, columns.values())):
            columns = {i: values.cast(pa.float64(), safe=False) for i, values in columns.items()}
        elif any(is_list(v) and v.type.value_type != pa.string() for v in columns.values()):
            raise DataError(f"The column {name!r} must have the same type in all node tables.")
        else:
            columns = {i: as_text(values) for i, values in columns.items()}
    for index, values in columns.items():
        if values.type == pa.string() and key in tables[index].numeric_columns and not is_typed:
            columns[index] = mark_typed_floats(values, np.full(len(values), key == name))
    dtype = next(iter(columns.values())).type
    missing = pa.scalar("" if dtype == pa.string() else None, dtype)
    chunks = (
        columns[index].chunks if index in columns else [pa.repeat(missing, table.row_count)]
        for index, table in enumerate(tables)
    )
    return pa.chunked_array([chunk for group in chunks for chunk in group], dtype)


def merge_rows_by_node(table: Table, node: np.ndarray) -> Table:
    """Return one row for each value of ``node`` [N], in the order of first occurrence.

    Each column takes the node's first value that is not missing. A conflict raises `DataError`.
    """
    _, first, group = np.unique(node, return_index=True, return_inverse=True)
    order, columns, locate_source = first.argsort(), {}, table.locate_row
    for key, values in table.columns.items():
        filled, selected = np.flatnonzero(is_filled(values)), first.copy()
        selected[group[filled[::-1]]] = filled[::-1]
        if len(repeats := filled[selected[group[filled]] != filled]):
            later, earlier = values.take(repeats), values.take(selected[group[repeats]])
            table.take_rows(repeats).raise_on_invalid_rows(
                pc.not_equal(as_text(later), as_text(earlier)),
                later,
                f"{key.lstrip(chr(0))!r} is {{}}, and another file gives this id another value. "
                "If the files describe different node types, give each entry its type.",
            )
        columns[key] = values.take(selected[order])

    def locate_row(row: int) -> str:
        return " and ".join(map(locate_source, np.flatnonzero(group == order[row]).tolist()))

    return replace(table, columns=columns, row_count=len(first), locate_row=locate_row)


def is_filled(values: ColumnValues) -> np.ndarray:
    """Return the [N] mask of the ``values`` that are not missing."""
    filled = pc.not_equal(values, "") if values.type == pa.string() else pc.is_valid(values)
    return np.asarray(filled, dtype=bool)
