"""Resolves ``dataset.columns.time=auto``: finds the edge tables' sole time column."""

from collections.abc import Sequence

import numpy as np

from gnnrun.diagnostics import emit_info
from gnnrun.errors import DataError
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import Column
from gnnrun.preprocessing.columns.time_parser import is_time_column
from gnnrun.preprocessing.settings import TableSettings, list_data_columns

SAMPLE_SIZE = 1_000  # rows from which a column is recognised
MAX_MISSING_FRACTION = 0.1  # a date that more rows lack describes an outcome, not the row
MIN_DISTINCT_TIMES = 3  # one for each split


def list_time_columns(table: Table, settings: TableSettings) -> list[str]:
    """Return the names of the data columns of ``table`` that could be the time of its rows."""
    sample = table.take_rows(np.arange(0, table.row_count, table.row_count // SAMPLE_SIZE + 1))
    columns = (Column(sample, name, settings.decimal) for name in list_data_columns(sample))
    return [
        column.name
        for column in columns
        if sample.row_count >= MIN_DISTINCT_TIMES
        and not column.is_list
        and column.is_missing.mean() <= MAX_MISSING_FRACTION
        and len(column.unique_values) >= MIN_DISTINCT_TIMES
        and is_time_column(column)
    ]


def infer_time_column(
    tables: Sequence[Table], settings: TableSettings, reserved: Sequence[str]
) -> str:
    """Return the name of the sole time column of ``tables``, or "" if they have none.

    The ``reserved`` columns, which a setting names for another use, do not count.
    """
    names = {
        name.casefold(): name
        for table in tables
        for name in list_time_columns(table, settings)
        if name not in map(table.find_column, reserved)
    }
    noun = "examples" if settings.timed else "edges"
    if len(names) > 1:
        raise DataError(
            f"The {noun} have several time columns: {', '.join(map(repr, names.values()))}.",
            "Name the one to split by with dataset.columns.time, or set it to null for a random "
            "split.",
        )
    for name in names.values():
        message = f"{name!r} is the time of the {noun}"
        message += "." if settings.timed else "; dataset.columns.time=null splits at random."
        emit_info("time_column", message, "dataset.columns.time")
    return next(iter(names.values()), "")
