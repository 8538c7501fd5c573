"""Infers which label values mean "no label", and whether the rest are classes, lists or numbers."""

import numpy as np
import pyarrow as pa

from gnnrun.io.lookup import find_indices
from gnnrun.preprocessing.columns.column import MIN_TYPE_FRACTION, Column
from gnnrun.preprocessing.columns.label_names import get_unique_values, split_names
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.parsing import (
    DATABASE_NULL,
    INTERVAL,
    NOT_AVAILABLE,
    normalize_text,
)

MAX_ARBITRARY_CLASSES = 20  # integers with no more distinct values are classes
MAX_CONSECUTIVE_CLASSES = 200  # and so are up to this many that count up from about 0

_AMBIGUOUS_WORDS = [*NOT_AVAILABLE, "unknown", "unlabelled", "unlabeled", "?"]
_NULL_LIST = r"^\[((nan|null|none|na)[\s,]*)+\]$"
_BINARY_LIST = r"^[\[( ]*(([01](\.0*)?|nan|null|none|na)([\s,;|\])]+|$))+$"


def find_unlabelled_rows(column: Column, options: ColumnOptions) -> np.ndarray:
    """Return the [N] mask of the rows with no label.

    Raises:
        DataError: If a value could also be a class, and ``options.unlabelled`` is not set.
    """
    markers = pa.array(["", DATABASE_NULL, *options.get_list("unlabelled")], pa.string())
    indices = find_indices(normalize_text(column.unique_values), normalize_text(markers))
    is_empty = (indices >= 0)[column.codes] | column.match_regex(_NULL_LIST)
    if column.is_list:  # an empty list is an example that has none of the labels
        return is_empty & ((column.list_lengths > 0) | np.asarray(column.values.is_null()))
    is_numeric = column.is_number | column.is_boolean | column.is_vector
    has_words = not (is_numeric | column.is_missing | is_empty).all()
    if not has_words:
        is_empty |= column.is_in(NOT_AVAILABLE)
    if options.unlabelled is None:
        is_ambiguous = column.is_in(_AMBIGUOUS_WORDS) if has_words else column.is_missing
        is_ambiguous = (is_ambiguous & ~is_empty) | _find_sentinel_rows(column, ~is_empty)
        if is_ambiguous.any():
            value = column.unique_values[column.codes[is_ambiguous.argmax()]]
            column.raise_on_invalid_rows(
                is_ambiguous,
                "which may be a label or mean that there is none.",
                f"List it, as dataset.unlabelled=[{value}], or keep it: dataset.unlabelled=[].",
            )
    return is_empty


def _find_sentinel_rows(column: Column, mask: np.ndarray) -> np.ndarray:
    """Return the [N] mask of -1, unless another label is negative or the only other one is 1."""
    is_minus_one = mask & column.match_regex(r"^-1([.,]0+)?$")
    others = mask & ~is_minus_one
    has_negatives = column.match_regex(r"^[-−]\.?\d")[others].any()
    is_binary = column.match_regex(r"^\+?1([.,]0+)?$")[others].all()
    return is_minus_one & (not has_negatives and not is_binary)


def infer_label_kind(column: Column, mask: np.ndarray, options: ColumnOptions) -> str:
    """Return "class", "multilabel" or "number" for the rows in ``mask`` [N] of one column."""
    if column.match_regex(INTERVAL)[mask].any():
        return "class"
    if has_vectors(column, mask) and column.match_regex(r"\.\d*[1-9]|\de-")[mask].any():
        return "number"
    if (
        column.is_list
        or column.match_regex("[|;]")[mask].any()
        or column.match_regex(r"^(\[.*\]|\{.*\})$")[mask].all()
        or (column.is_vector & column.match_regex(r"^\d[\d ,]*$"))[mask].any()
    ):
        return "multilabel"

    texts = get_unique_values(column, mask)
    is_numeric = column.is_number[mask].mean() >= MIN_TYPE_FRACTION
    items = {item for text in texts if "," in text for item in split_names(text, True)}
    if items and items <= set(texts):  # each comma-separated item also occurs alone
        if not is_numeric:
            return "multilabel"
        column.raise_on_invalid_rows(
            mask & column.match_regex(",") & (options.decimal == "auto"),
            "which may be two labels or one number.",
            "Set dataset.label_kind=multilabel or dataset.label_kind=number.",
        )
    has_named_class = len(texts) <= MAX_ARBITRARY_CLASSES and not column.is_number[mask].all()
    if not is_numeric or has_named_class or column.has_leading_zeros(mask):
        return "class"
    return "class" if _has_class_codes(parse_label_numbers(column, mask)[mask]) else "number"


def _has_class_codes(labels: np.ndarray) -> bool:
    values = np.unique(labels)
    if (values != values.round()).any():
        return False
    if len(values) <= MAX_ARBITRARY_CLASSES:
        return True
    span = values[-1] - values[0] + 1
    if not -1 <= values[0] <= 2 or span > MAX_CONSECUTIVE_CLASSES:
        return False
    # Some codes may be unused, or so rare that training has none of them.
    is_nearly_complete = len(labels) >= 3 * len(values) and len(values) >= 0.85 * span
    return is_nearly_complete or (len(values) == span and values[0] in (0, 1))


def has_vectors(column: Column, mask: np.ndarray) -> bool:
    """Return whether the rows in ``mask`` [N] are lists of numbers of one length."""
    has_lists = column.is_vector[mask].mean() >= MIN_TYPE_FRACTION
    return has_lists and column.get_modal_length(mask) is not None


def is_binary_list(column: Column) -> np.ndarray:
    """Return the [N] mask of the rows that list only 0, 1 and missing values."""
    return column.match_regex(rf"{_BINARY_LIST}|^\[((true|false|nan)[\s,]*)+\]$")


def parse_label_numbers(column: Column, mask: np.ndarray, dim: int | None = None) -> np.ndarray:
    """Return [N] numbers, or [N, dim] from lists. Rows outside ``mask`` [N] are NaN, unparsed."""
    subset = column.take_rows(np.flatnonzero(mask))
    advice = "Fix the value, list it in dataset.unlabelled, or set dataset.label_kind=class."
    parsed = subset.parse_numbers(advice) if dim is None else subset.parse_vectors(dim)
    is_missing = np.isnan(parsed) if dim is None else np.isnan(parsed).all(1)
    subset.raise_on_invalid_rows(is_missing, "which is not a number.", advice)
    values = np.full((len(mask), *parsed.shape[1:]), np.nan)
    values[mask] = parsed
    return values
