"""Define `Table`, which every reader returns, and operations on its columns."""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.errors import DataError, pluralize
from gnnrun.storage.schema import Source
from gnnrun.storage.time_format import UNITS_PER_SECOND, UnixUnit

MAX_COLUMNS = 20_000
PANDAS_INDEX = "__index_level_0__"  # Arrow's name for an unnamed pandas index
UNNAMED_COLUMN = "Unnamed: 0"  # its name in a text file, from `normalize_column_names`
INTEGER_PATTERN = r"^[+-]?\d+$"
# Text that a column of numbers may hold: a number in any locale, or a marker of a missing value.
_NUMERIC_TEXT = (
    r"(?i)^([^\pL.]*(\.\d{3})*(\.\d*)?(e[+-]?\d+)?[^\pL.]*"
    r"|#?n/?a|<na>|nan|null|none|unknown|missing|\\n|true|false)$"
)

# Strings are trimmed, and are "" where missing. Columns of other types are null where missing.
ColumnValues: TypeAlias = pa.ChunkedArray


@dataclass(frozen=True)
class Table:
    """Named Arrow columns, with the source location of each row for error messages."""

    name: str
    columns: dict[str, ColumnValues]
    row_count: int
    locate_row: Callable[[int], str]  # returns a location such as "nodes.csv, line 7"
    delimiter: str | None = None  # of a text file
    numeric_columns: frozenset[str] = frozenset()  # stored as numbers, so "." is the decimal mark
    duration_units: Mapping[str, UnixUnit] = field(default_factory=dict)  # as the file stores them
    sources: tuple[Source, ...] = ()
    role_names: Mapping[str, str] = field(default_factory=dict)  # each role's name in the file
    independent_rows: bool = False  # validate each row on its own, as in a request
    # What an edge file declares about its graph; None where it declares nothing.
    directed: bool | None = None
    endpoint_types: tuple[str, str] | None = None  # of a bipartite graph
    nodes: "Table | None" = None

    def find_column(self, name: str) -> str | None:
        """Return the column name that equals ``name``, ignoring case, or None."""
        if name in self.columns:
            return name
        return next((c for c in self.columns if c.casefold() == name.strip().casefold()), None)

    def take_rows(self, indices: np.ndarray) -> "Table":
        """Return the rows at ``indices`` [K], which keep their source locations."""
        if len(indices) == self.row_count and (indices == np.arange(self.row_count)).all():
            return self
        locate_row = self.locate_row  # capturing `self` would keep its columns in memory
        return replace(
            self,
            columns={name: values.take(indices) for name, values in self.columns.items()},
            row_count=len(indices),
            locate_row=lambda index: locate_row(indices[index]),
        )

    def raise_on_invalid_rows(
        self, invalid: Any, values: ColumnValues, message: str, advice: str = ""
    ) -> None:
        """Raise `DataError` for the first row in the mask ``invalid`` [N], if there is one.

        That row's element of ``values`` replaces ``{}`` in ``message``.
        """
        indices = np.flatnonzero(invalid)
        if count := len(indices):
            message = message.replace("{}", repr(str(values[indices[0]].as_py())[:80]), 1)
            others = f" ({pluralize(count - 1, 'more row/rows')} like it)" if count > 1 else ""
            raise DataError(f"{self.locate_row(indices[0])}{others}: {message}", advice or None)


def restore_duration_units(table: Table) -> Table:
    """Return ``table`` with each duration column as integers in its file's unit, not in seconds."""
    ticks = {
        name: pc.round(pc.multiply(table.columns[name], UNITS_PER_SECOND[unit])).cast(pa.int64())
        for name, unit in table.duration_units.items()
    }
    nodes = table.nodes and restore_duration_units(table.nodes)
    return replace(table, columns=table.columns | ticks, duration_units={}, nodes=nodes)


def normalize_column_names(names: Sequence[str]) -> list[str]:
    """Return ``names`` trimmed, with pandas' placeholder for each empty name."""
    return [name.strip() or f"Unnamed: {index}" for index, name in enumerate(names)]


def validate_column_names(names: Sequence[str], location: str, advice: str = "") -> None:
    """Raise `DataError`, naming ``location``, if ``names`` are too many or have a duplicate."""
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{location} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{location} has two columns called {duplicates[0]!r}.", advice or None)


def make_constant_column(text: str, row_count: int) -> ColumnValues:
    """Return a column that has ``text`` in each of ``row_count`` rows."""
    return pa.chunked_array([pa.repeat(text, row_count)])


def is_list(values: ColumnValues) -> bool:
    return hasattr(values.type, "value_field")


def is_number(values: ColumnValues) -> bool:
    predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(predicate(values.type) for predicate in predicates)


def match_regex(values: ColumnValues | pa.Array, pattern: str) -> np.ndarray:
    """Return the [N] mask of the strings in ``values`` that contain the regular expression."""
    return np.asarray(pc.match_substring_regex(values, pattern), dtype=bool)


def contains_byte(values: ColumnValues, byte: bytes) -> bool:
    """Return False if no string in ``values`` contains ``byte``; much faster than `match_regex`.

    For a slice of a column, the result may be a false positive.
    """
    buffers = (chunk.buffers()[2] for chunk in values.chunks)
    return any(data and (np.frombuffer(data, np.uint8) == ord(byte)).any() for data in buffers)


def as_text(values: ColumnValues) -> ColumnValues:
    """Convert ``values`` to strings: 10.0 is "10", a UUID has dashes, and "|" joins list items."""
    if is_list(values):
        values = pc.binary_join(values.cast(pa.large_list(pa.string())), "|")
    elif values.type == pa.binary(16):
        ids = [value and str(uuid.UUID(bytes=value)) for value in values.to_pylist()]
        values = pa.chunked_array([ids], pa.string())
    elif pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        with suppress(pa.ArrowException):  # pandas stores integers with missing values as floats
            values = values.cast(pa.int64())
    return pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")


def mark_typed_floats(text: Any, is_float: Any) -> Any:
    """Write 4.512 as 4.512e0 where ``is_float`` [N], if the Arrow strings ``text`` are numbers.

    A float that shares a column with text becomes text. With an exponent, its point is never read
    as a thousands separator, whatever the decimal mark of the other values.
    """
    if not match_regex(text.drop_null(), _NUMERIC_TEXT).all():
        return text
    marked = pc.replace_substring_regex(text, r"^(-?\d+\.\d*[1-9])$", r"\1e0")
    return pc.if_else(np.asarray(is_float, dtype=bool), marked, text)
