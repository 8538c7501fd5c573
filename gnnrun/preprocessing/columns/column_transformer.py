"""Fits an encoder to each column of a table, and concatenates the encoders' features."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np
import pydantic
from scipy import sparse

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import ConfigError, DataError, truncate_list
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns.base import ColumnEncoder, ColumnProfile, DroppedColumn
from gnnrun.preprocessing.columns.categorical import CategoricalEncoder, MultiCategoricalEncoder
from gnnrun.preprocessing.columns.column import Column, make_decimal_finder
from gnnrun.preprocessing.columns.numerical import (
    BooleanEncoder,
    EmbeddingEncoder,
    NumericalEncoder,
)
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.target_leakage import LeakageDetector
from gnnrun.preprocessing.columns.text import TfidfEncoder
from gnnrun.preprocessing.columns.text_embedding import TextEmbeddingEncoder
from gnnrun.preprocessing.columns.timestamp import TimestampEncoder
from gnnrun.storage.features import MAX_SPARSE_DENSITY, Features, as_features

# A column gets the first encoder whose `fit` accepts it. The last accepts every column.
COLUMN_ENCODERS: list[type[ColumnEncoder]] = [
    DroppedColumn,
    MultiCategoricalEncoder,
    EmbeddingEncoder,
    BooleanEncoder,
    TimestampEncoder,
    NumericalEncoder,
    TextEmbeddingEncoder,
    TfidfEncoder,
    CategoricalEncoder,
]
# The encoders that are tried instead for a column that one of these dataset settings lists.
EXPLICIT_ENCODERS: dict[str, list[type[ColumnEncoder]]] = {
    "numeric": [DroppedColumn, NumericalEncoder],
    "categorical": [DroppedColumn, CategoricalEncoder],
    "tags": [DroppedColumn, MultiCategoricalEncoder],
    "text": [DroppedColumn, TextEmbeddingEncoder, TfidfEncoder],
}

MAX_DENSE_VALUES = 2**31  # in the features of one table


def fit_columns(
    table: Table,
    names: Iterable[str],
    train_mask: np.ndarray,
    options: ColumnOptions,
    label: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[ColumnEncoder, ...]:
    """Infer the type of each column in ``names``, and fit its encoder.

    Args:
        table: The table, with N rows.
        names: The columns to encode.
        train_mask: [N] the rows on which statistics may be fitted.
        options: The ``dataset.*`` settings.
        label: The [N] mask of the rows with a training label, and y [N] or [N, C]. If it is
            given, columns that leak the label are dropped, as by `drop_leaking_columns`.
    """
    detector = LeakageDetector(*label, _find_columns(table, options, "include")) if label else None
    encoders = []
    for profile, encoder_classes in _iter_profiles(table, names, train_mask, options):
        encoder = next(filter(None, (cls.fit(profile) for cls in encoder_classes)))
        if detector:
            encoder = detector.check_column(profile, encoder)
        if label and isinstance(encoder, NumericalEncoder):
            encoder = encoder.refit_for_label(profile, *label)
        encoders.append(encoder)
    return tuple(encoders)


def drop_leaking_columns(
    table: Table,
    encoders: Sequence[ColumnEncoder],
    options: ColumnOptions,
    label_mask: np.ndarray,
    y: np.ndarray,
) -> tuple[ColumnEncoder, ...]:
    """Return ``encoders``, with a `DroppedColumn` for each column that leaks the label.

    Args:
        table: The columns of the encoders, with one row for each of K examples.
        encoders: The result of `fit_columns`.
        options: The ``dataset.*`` settings. A column in ``options.include`` is kept.
        label_mask: [K] the examples with a training label.
        y: [K] class indices, or [K] or [K, C] floats with NaN where missing.
    """
    detector = LeakageDetector(label_mask, y, _find_columns(table, options, "include"))
    profiles = _iter_profiles(table, [encoder.name for encoder in encoders], label_mask, options)
    pairs = zip(profiles, encoders, strict=True)
    return tuple(detector.check_column(profile, encoder) for (profile, _), encoder in pairs)


def _find_columns(table: Table, options: ColumnOptions, setting: str) -> set[str | None]:
    return set(map(table.find_column, options.get_list(setting)))


def _iter_profiles(
    table: Table, names: Iterable[str], train_mask: np.ndarray, options: ColumnOptions
) -> Iterator[tuple[ColumnProfile, list[type[ColumnEncoder]]]]:
    """Yield each column's profile, and the encoders to try on it."""
    settings = "include", "exclude", *EXPLICIT_ENCODERS
    listed = {setting: _find_columns(table, options, setting) for setting in settings}
    get_table_decimals = make_decimal_finder(table)
    for name in names:
        types = [setting for setting in EXPLICIT_ENCODERS if name in listed[setting]]
        if len(types) > 1:
            raise ConfigError(f"{name!r} is in both dataset.{types[0]} and dataset.{types[1]}.")
        profile = ColumnProfile(
            Column(table, name, options.decimal, get_table_decimals),
            train_mask,
            options,
            is_excluded=name in listed["exclude"],
            is_included=name in listed["include"] or bool(types),
            has_explicit_type=bool(types),
        )
        yield profile, EXPLICIT_ENCODERS[types[0]] if types else COLUMN_ENCODERS


def transform_columns(
    table: Table, encoders: Sequence[ColumnEncoder], options: ColumnOptions
) -> Features:
    """Return the [N, D] features of ``table``, where D is the sum of the ``encoders``' widths.

    Imputed and unknown values are reported as diagnostics.

    Raises:
        DataError: If a column is absent, or has a value that its encoder rejects.
    """
    blocks, affected_columns = [], defaultdict(list)
    for encoder in (encoder for encoder in encoders if encoder.width):
        name = table.find_column(encoder.name)
        if name is None:
            raise DataError(f"{table.name} has no column {encoder.name!r}, which the model uses.")
        encoded = encoder.transform(Column(table, name, options.decimal), options)
        blocks.append(encoded.features)
        for warning, row_count in encoded.warning_counts.items():
            if row_count:
                affected_columns[warning].append(f"{name} ({row_count:,})")
    for (code, message), columns in sorted(affected_columns.items()):
        emit_warning(code, f"{message}: {truncate_list(columns)}.")
    return _concat_features(blocks, table)


def _concat_features(blocks: list[Any], table: Table) -> Features:
    size = table.row_count * sum(block.shape[1] for block in blocks)
    nonzero_count = sum(b.nnz if sparse.issparse(b) else np.count_nonzero(b) for b in blocks)
    if nonzero_count < MAX_SPARSE_DENSITY * size:
        return as_features(sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr"))
    if size > MAX_DENSE_VALUES:
        raise DataError(
            f"{table.name} gives {size:,} feature values; the limit is {MAX_DENSE_VALUES:,}."
        )
    return as_features(np.hstack([b.toarray() if sparse.issparse(b) else b for b in blocks]))


def dump_encoders(encoders: Iterable[ColumnEncoder]) -> list[dict[str, Any]]:
    """Return ``encoders`` as JSON values, for ``run.json``."""
    return [{"role": encoder.column_type, **asdict(encoder)} for encoder in encoders]


def load_encoders(records: Iterable[dict[str, Any]]) -> tuple[ColumnEncoder, ...]:
    """Return the encoders that `dump_encoders` serialized as ``records``."""
    return tuple(_get_validator(record["role"]).validate_python(record) for record in records)


@cache
def _get_validator(column_type: str) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(next(c for c in COLUMN_ENCODERS if c.column_type == column_type))
