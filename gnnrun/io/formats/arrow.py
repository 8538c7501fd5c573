"""Read tables whose columns have types: Parquet, Feather and data frames."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import DataError
from gnnrun.io.content import FileContent, validate_size
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import (
    PANDAS_INDEX,
    ColumnValues,
    Table,
    as_text,
    is_list,
    is_number,
    mark_typed_floats,
    normalize_column_names,
    validate_column_names,
)
from gnnrun.storage.schema import Source
from gnnrun.storage.time_format import UNITS_PER_SECOND

__lazy_modules__ = ["pyarrow.dataset"]

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_PARQUET_VALUE_BYTES = {"BOOLEAN": 0, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}  # otherwise 8


def read_parquet(content: FileContent) -> Table:
    return from_arrow(_read_parquet_file(content, 0), content.name)


def read_feather(content: FileContent) -> Table:
    if content.head.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(content.open_stream())
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        reader = batches = pa.ipc.open_stream(content.open_stream())
    return from_arrow(collect_batches(batches, reader.schema, content.name), content.name)


def list_data_files(directory: Path) -> list[Path]:
    """Return the files under ``directory``, without markers such as `_SUCCESS` and `.part.crc`."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file() and not any(name[0] in "._" for name in path.relative_to(directory).parts)
    )


def read_parquet_directory(directory: Path) -> Table:
    """Read the files under ``directory`` as one table. A Hive partition key becomes a column."""
    if (directory / "_delta_log").exists():
        raise DataError(f"{directory} is a Delta table, which keeps deleted rows. Export it first.")
    contents = [FileContent(str(path), path) for path in list_data_files(directory)]
    for content in contents:
        if not content.head.startswith(b"PAR1"):
            raise DataError(f"{directory} is a directory, and {content.name} is not Parquet.")
    metadata = (pyarrow.parquet.read_metadata(content.open_stream()) for content in contents)
    validate_size(sum(map(_estimate_parquet_size, metadata)), str(directory))
    tables: list[pa.Table] = []
    byte_count = 0
    for content, path in ((content, Path(content.name)) for content in contents):
        table = _read_parquet_file(content, byte_count)
        byte_count += table.nbytes
        for key, value in _parse_partition_keys(path.relative_to(directory)).items():
            if key not in table.column_names:
                table = table.append_column(key, pa.repeat(value or "", len(table)))
        if tables and (set(table.column_names) ^ set(tables[0].column_names)) - {PANDAS_INDEX}:
            raise DataError(f"{directory} is not one table: {path.name} has other columns.")
        tables.append(table)
    if not tables:
        raise DataError(f"{directory} is a directory with no Parquet file.")
    return from_arrow(pa.concat_tables(tables, promote_options="permissive"), str(directory))


def _parse_partition_keys(path: Path) -> dict[str, str | None]:
    """Parse the keys as strings: Arrow's type inference would turn 007 into 7."""
    keys = [(name.partition("=")[0], pa.string()) for name in path.parent.parts if "=" in name]
    expression = pyarrow.dataset.HivePartitioning(pa.schema(keys)).parse(f"/{path.as_posix()}")
    return dict(pyarrow.dataset.get_partition_keys(expression))


def _read_parquet_file(content: FileContent, byte_count: int) -> pa.Table:
    """Read one file of a table whose other files have used ``byte_count`` of the size limit."""
    metadata = pyarrow.parquet.read_metadata(content.open_stream())
    validate_size(byte_count + _estimate_parquet_size(metadata), content.name)
    # Dictionary-encoded strings stay encoded until their decoded size has been checked.
    encoded = {c.path_in_schema for c in _list_column_chunks(metadata) if c.has_dictionary_page}
    encoded -= {
        c.path_in_schema for c in _list_column_chunks(metadata) if "DELTA" in str(c.encodings)
    }
    file = pyarrow.parquet.ParquetFile(content.open_stream(), read_dictionary=sorted(encoded))
    return collect_batches(file.iter_batches(), file.schema_arrow, content.name, byte_count)


def _list_column_chunks(metadata: Any) -> list[Any]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [group.column(index) for group in groups for index in range(group.num_columns)]


def _estimate_parquet_size(metadata: Any) -> int:
    """Return a lower bound of the decoded size. Run-length encoding hides it from the pages."""
    return sum(
        max(c.total_uncompressed_size, c.num_values * _PARQUET_VALUE_BYTES.get(c.physical_type, 8))
        for c in _list_column_chunks(metadata)
    )


def _measure_decoded_size(values: pa.Array) -> int:
    if is_list(values):
        return 4 * len(values) + _measure_decoded_size(values.flatten())
    if pa.types.is_dictionary(values.type):
        with suppress(pa.ArrowNotImplementedError):  # a dictionary of numbers
            lengths = pc.binary_length(values.dictionary.cast(pa.large_binary()))
            return 4 * len(values) + int(pc.sum(lengths.take(values.indices), min_count=0).as_py())
    return int(values.get_total_buffer_size() if "view" in str(values.type) else values.nbytes)


def collect_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str, byte_count: int = 0
) -> pa.Table:
    """Concatenate the ``batches`` of the input ``name``, and stop at the size limit."""
    collected = []
    for batch in batches:
        byte_count += sum(map(_measure_decoded_size, batch.columns))
        validate_size(byte_count, name)
        collected.append(batch)
    table = pa.Table.from_batches(collected, schema)
    # pandas stores a RangeIndex in the metadata, not as a column.
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(table):
                table = table.append_column(str(index["name"]), pa.array(values, pa.int64()))
    return table


def read_frame(frame: Any, name: str, expected: ExpectedColumns) -> Table:
    """Read a pandas ``frame``, or any object with Arrow's stream interface, such as Polars'."""
    is_pandas = hasattr(frame, "reset_index")
    if is_pandas and frame.ndim != 2:
        raise DataError(f"{name.capitalize()} is a single column. Call its to_frame().")
    table = _convert_pandas_frame(frame, expected) if is_pandas else pa.table(frame)
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    source = Source(None, hashlib.sha256(stream.getvalue()).hexdigest())
    return replace(from_arrow(table, name), sources=(source,))


def _convert_pandas_frame(frame: Any, expected: ExpectedColumns) -> pa.Table:
    index, names = frame.index, [str(name) for name in frame.columns]
    levels = {
        str(name): index.get_level_values(level)
        for level, name in enumerate(index.names)
        if name is not None and str(name) not in names
    }
    is_default_index = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    has_required_columns = expected.matches_header(normalize_column_names(names))
    if list(index.names) == [None] and not is_default_index and not has_required_columns:
        levels[PANDAS_INDEX] = index
    columns = [*levels.values(), *(column for _, column in frame.items())]
    return pa.table(list(map(_convert_series, columns)), names=[*levels, *names])


def _convert_series(series: Any) -> pa.Array:
    # Arrow would expose the internal representation of intervals and periods.
    if not getattr(series.dtype, "categories", series).dtype.name.startswith(
        ("interval", "period")
    ):
        with suppress(*_CONVERSION_ERRORS):  # mixed types, or integers beyond 64 bits
            return pa.array(series, from_pandas=True)
    text = pa.array(series.astype(object).astype("string"))
    return mark_typed_floats(text, [isinstance(value, float) for value in series])


def infer_array(values: list[Any]) -> pa.Array:
    """Convert Python ``values`` to an array of their common type, or of strings if they differ."""
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    with suppress(*_CONVERSION_ERRORS):
        return pa.array(values, from_pandas=True)
    text = pa.array([None if value is None else str(value) for value in values])
    return mark_typed_floats(text, [isinstance(value, float) for value in values])


def from_arrow(table: pa.Table, name: str, row_noun: str = "row") -> Table:
    """Convert the Arrow ``table`` of the input ``name``. Messages call a row ``row_noun``."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()  # the field b of the column a becomes the column a.b
    names, columns = normalize_column_names(table.column_names), {}
    validate_column_names(names, name)
    for column_name, values in zip(names, table.columns, strict=True):
        try:
            columns[column_name] = _normalize_column(values)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            message = f"{name}: the column {column_name!r} holds {values.type}, which is not read."
            emit_warning("unsupported_column_type", message)
    return Table(
        name,
        columns,
        table.num_rows,
        lambda index: f"{name}, {row_noun} {index + 1}",
        numeric_columns=frozenset(
            column_name
            for column_name, values in columns.items()
            if is_number(values) and not pa.types.is_integer(values.type)
        ),
        duration_units={
            column_name: dtype.unit
            for column_name, dtype in zip(names, table.schema.types, strict=True)
            if pa.types.is_duration(dtype)
        },
    )


def _normalize_column(values: pa.ChunkedArray) -> ColumnValues:
    """Keep numbers, booleans, times, and lists of numbers or strings. Convert the rest to text."""
    if isinstance(values.type, pa.BaseExtensionType):
        values = pa.chunked_array([c.storage for c in values.chunks], values.type.storage_type)
    if pa.types.is_run_end_encoded(values.type):
        values = pc.run_end_decode(values)
    if pa.types.is_dictionary(values.type):
        # Arrow can't decode a dictionary of string views, which Polars writes.
        value_type = (
            pa.string() if values.type.value_type == pa.string_view() else values.type.value_type
        )
        values = values.cast(pa.dictionary(values.type.index_type, value_type)).cast(value_type)
    if is_list(values):
        return pa.chunked_array(
            list(map(_normalize_lists, values.chunks or [values.combine_chunks()]))
        )
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, values)
    if pa.types.is_duration(values.type):
        ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, UNITS_PER_SECOND[values.type.unit])
    predicates = pa.types.is_timestamp, pa.types.is_date, pa.types.is_boolean
    is_typed = is_number(values) or any(predicate(values.type) for predicate in predicates)
    return values if is_typed else as_text(values)


def _normalize_lists(lists: pa.Array) -> pa.Array:
    """Convert lists of numbers or booleans to lists of float64, and other lists to strings."""
    items = pa.chunked_array([lists.flatten()])
    is_numeric = is_number(items) or items.type in (pa.bool_(), pa.null())
    items = items.cast(pa.float64(), safe=False) if is_numeric else _normalize_column(items)
    items = items.cast(pa.float64() if is_number(items) else pa.string()).combine_chunks()
    offsets = np.append(0, np.cumsum(pc.list_value_length(lists).fill_null(0)))
    return pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())
