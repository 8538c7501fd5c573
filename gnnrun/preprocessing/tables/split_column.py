"""Reads the split that a table gives. The splits that gnnrun makes are in `gnnrun.splits`."""

import numpy as np
import pyarrow.compute as pc

from gnnrun.io.lookup import find_indices
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import get_role_column
from gnnrun.splits import NO_SPLIT, TEST, TRAIN, VAL

CODES = {"": NO_SPLIT, "train": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}


def read_split_column(table: Table) -> np.ndarray | None:
    """Return the [K] split codes of the rows of ``table``, or None if it has no split column."""
    column = get_role_column(table, "split")
    if column is None:
        return None
    indices = find_indices(pc.utf8_lower(column), list(CODES))
    message = "the split {} is not train, val, valid, validation or test."
    table.raise_on_invalid_rows(indices < 0, column, message)
    return np.array(list(CODES.values()), dtype=np.int8)[indices]
