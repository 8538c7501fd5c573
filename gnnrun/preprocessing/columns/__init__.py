"""Column encoders, which turn the columns of a table into features and labels.

To add a column type, see `ColumnEncoder`.
"""

from gnnrun.preprocessing.columns.base import ColumnEncoder, ColumnProfile, EncodedColumn
from gnnrun.preprocessing.columns.column import Column
from gnnrun.preprocessing.columns.column_transformer import (
    COLUMN_ENCODERS,
    drop_leaking_columns,
    dump_encoders,
    fit_columns,
    load_encoders,
    transform_columns,
)
from gnnrun.preprocessing.columns.labels import LabelEncoder
from gnnrun.preprocessing.columns.numerical import make_passthrough_encoder
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.parsing import find_duplicate_spellings

__all__ = [
    "COLUMN_ENCODERS",
    "Column",
    "ColumnEncoder",
    "ColumnOptions",
    "ColumnProfile",
    "EncodedColumn",
    "LabelEncoder",
    "drop_leaking_columns",
    "dump_encoders",
    "find_duplicate_spellings",
    "fit_columns",
    "load_encoders",
    "make_passthrough_encoder",
    "transform_columns",
]
