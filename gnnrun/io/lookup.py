"""Map column values to integer indices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.io.table import ColumnValues


def factorize_column(values: ColumnValues) -> tuple[np.ndarray, pa.Array]:
    """Return the [N] index of each of ``values`` among the unique values, and the unique values."""
    unique = pc.unique(values)
    return find_indices(values, unique), unique


def find_indices(values: ColumnValues | pa.Array, vocabulary: pa.Array | list[str]) -> np.ndarray:
    """Return the [N] index of each of ``values`` in ``vocabulary``, or -1 where it is absent."""
    vocabulary = pa.array(vocabulary, pa.string()) if isinstance(vocabulary, list) else vocabulary
    return np.asarray(pc.index_in(values, vocabulary).fill_null(-1))
