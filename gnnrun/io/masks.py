"""Read a split in the form of DGL and PyG: `train_mask`, `val_mask` and `test_mask`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.io.table import ColumnValues, Table, as_text, match_regex

MASK_SPLITS = {f"{name}_mask": name for name in ("train", "val", "valid", "validation", "test")}


def is_mask_column(name: str) -> bool:
    return name.casefold() in MASK_SPLITS


def convert_masks_to_split(table: Table, masks: Sequence[str]) -> ColumnValues:
    """Return each row's split: that of the one column of ``masks`` that is true, or ""."""
    split_index = np.zeros(table.row_count, dtype=np.int8)
    for index, name in enumerate(masks, start=1):
        values = pc.utf8_lower(as_text(table.columns[name]))
        is_true = match_regex(values, r"^(true|t|yes|y|1([.,]0+)?)$")
        table.raise_on_invalid_rows(
            ~(is_true | match_regex(values, r"^(false|f|no|n|0([.,]0+)?|)$")),
            values,
            f"{name} is {{}}, not true or false.",
            "To use it as a feature, list it in dataset.include.",
        )
        message = f"{name} is {{}}, and so is another mask."
        table.raise_on_invalid_rows(is_true & (split_index > 0), values, message)
        split_index[is_true] = index
    split_names = pa.array(["", *(MASK_SPLITS[name.casefold()] for name in masks)])
    return pa.chunked_array([split_names.take(split_index)])
