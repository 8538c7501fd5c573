"""In-memory tables, so that these tests need no file and no reader."""

import numpy as np
import pyarrow as pa

from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import ColumnOptions, LabelEncoder, fit_columns, transform_columns
from gnnrun.storage.features import to_dense


def make_table(delimiter=",", **columns):
    """Return a table in which Arrow arrays keep their type, and other columns are text."""
    arrays = {
        name: pa.chunked_array(
            [values if isinstance(values, pa.Array) else pa.array(map(str, values), pa.string())]
        )
        for name, values in columns.items()
    }
    row_count = len(next(iter(arrays.values())))
    return Table("n.csv", arrays, row_count, lambda row: f"n.csv, line {row + 2}", delimiter)


def fit_encoders(table, train_mask=None, label=None, **options):
    train_mask = np.ones(table.row_count, dtype=bool) if train_mask is None else train_mask
    return fit_columns(table, table.columns, train_mask, ColumnOptions(**options), label)


def transform_dense(table, encoders, **options):
    return to_dense(transform_columns(table, encoders, ColumnOptions(**options))).numpy()


def fit_transform(table, **options):
    return transform_dense(table, fit_encoders(table, **options), **options)


def get_roles(encoders):
    """Return each column's role, or the reason why it is dropped."""
    return {encoder.name: getattr(encoder, "reason", encoder.column_type) for encoder in encoders}


def make_label_encoder(table, **options):
    return LabelEncoder(table, ColumnOptions(**{"label": "y"} | options))


def fit_labels(table, train_mask=None, **options):
    """Return the fitted `Labels`, and y."""
    encoder = make_label_encoder(table, **options)
    train_mask = np.ones(table.row_count, dtype=bool) if train_mask is None else train_mask
    labels = encoder.fit(train_mask, ["node"])
    return labels, encoder.transform(labels).numpy()
