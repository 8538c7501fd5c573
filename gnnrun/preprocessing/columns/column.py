"""One column of a table, parsed as numbers, booleans or lists. Typed values are kept as typed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.io.lookup import factorize_column, find_indices
from gnnrun.io.table import Table, as_text, is_list, match_regex
from gnnrun.preprocessing.columns import parsing
from gnnrun.preprocessing.columns.parsing import FALSE, MISSING, NUMBER_LIST, SEPARATORS, TRUE

# A column in which this fraction of the values has one type is of that type. The rest are errors.
MIN_TYPE_FRACTION = 0.8

_DURATION = r"^-?\d{1,5} days?(,? \+?\d\d?:[0-5]\d:[0-5]\d(\.\d{1,9})?)?$"
_LIST_ADVICE = "Fix the value, or list its column in dataset.tags or dataset.exclude."


@dataclass(frozen=True)
class NumberFormat:
    """How training's table wrote a column's numbers, which decides how 1,234 and 1.234 are read.

    Attributes:
        decimal: "point" or "comma"; None if no number in training had a decimal mark.
        delimiter: The delimiter of the training file; None if it was not a text file.
        is_duration: Whether the column had text such as "4 days 08:55:00", which is in seconds.
    """

    decimal: str | None = None
    delimiter: str | None = None
    is_duration: bool = False


class Column:
    """The column ``name`` of ``table``, with N rows and U distinct values.

    Text is parsed once for each distinct value: ``result[column.codes]`` expands a [U] result on
    `unique_values` to [N].

    Args:
        table: The table that has the column.
        name: The column's exact name.
        decimal: The value of ``dataset.decimal``.
        get_table_decimals: The result of `make_decimal_finder`, for columns that share one.
    """

    def __init__(
        self,
        table: Table,
        name: str,
        decimal: str,
        get_table_decimals: Callable[[], set[str]] | None = None,
    ) -> None:
        self.table, self.name, self.values = table, name, table.columns[name]
        self.is_text, self.is_list = self.values.type == pa.string(), is_list(self.values)
        self.has_numeric_dtype = _is_numeric_dtype(self.values.type)
        self.has_vector_dtype = self.is_list and (
            _is_numeric_dtype(self.values.type.value_type)
            or pa.types.is_boolean(self.values.type.value_type)
        )
        is_typed = self.has_numeric_dtype or name in table.numeric_columns
        self.decimal = "point" if is_typed else decimal
        self._get_table_decimals = get_table_decimals or make_decimal_finder(table)
        self._parsed_numbers: dict[str, np.ndarray] = {}  # [U] for each decimal mark

    def take_rows(self, indices: np.ndarray) -> "Column":
        """Return the column of the rows at ``indices``."""
        table = replace(self.table, columns={self.name: self.values}).take_rows(indices)
        return Column(table, self.name, self.decimal, self._get_table_decimals)

    def raise_on_invalid_rows(self, invalid: np.ndarray, problem: str, advice: str = "") -> None:
        """Raise a `DataError` with the file, line and value of the first row in ``invalid`` [N]."""
        message = f"{self.name.strip(chr(0))!r} is {{}}, {problem}"
        self.table.raise_on_invalid_rows(invalid, self.values, message, advice)

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, pa.Array]:
        if not self.has_vector_dtype:
            return factorize_column(self.values if self.is_text else as_text(self.values))
        lists = self.values.cast(pa.list_(pa.string())).combine_chunks()
        items = lists.values.fill_null("nan")  # a null item would make its joined list null
        lists = pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null())
        text = pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")
        return factorize_column(text.fill_null(""))

    @property
    def codes(self) -> np.ndarray:
        """[N] each row's index in `unique_values`."""
        return self._factorized[0]

    @cached_property
    def unique_values(self) -> pa.Array:
        """[U] the distinct values as text, without the exponent of `mark_typed_floats`."""
        values = self._factorized[1]
        if not pc.any(pc.ends_with(values, "e0")).as_py():
            return values
        return pc.replace_substring_regex(values, r"^(-?\d+\.\d+)e0$", r"\1")

    @cached_property
    def lowercase_values(self) -> pa.Array:
        """[U] `unique_values` in lower case."""
        return pc.utf8_lower(self.unique_values)

    def match_regex(self, pattern: str) -> np.ndarray:
        """Return the [N] mask of the rows whose lower-case value contains the RE2 ``pattern``."""
        return match_regex(self.lowercase_values, pattern)[self.codes]

    def is_in(self, words: pa.Array | list[str]) -> np.ndarray:
        """Return the [N] mask of the rows whose lower-case value is one of ``words``."""
        return (find_indices(self.lowercase_values, words) >= 0)[self.codes]

    @cached_property
    def is_missing(self) -> np.ndarray:
        """[N] whether each value is null, empty, or a marker such as NA."""
        if self.has_vector_dtype:
            return self.list_lengths == 0
        if self.has_numeric_dtype:
            return np.asarray(pc.is_null(self.values, nan_is_null=True))
        return self.is_in(MISSING)

    @cached_property
    def is_number(self) -> np.ndarray:
        """[N] whether each value is a number, under either decimal mark unless one is set."""
        if self.has_numeric_dtype or self.has_vector_dtype:
            return ~self.is_missing & self.has_numeric_dtype
        return (self._is_valid["point"] | self._is_valid["comma"])[self.codes]

    @cached_property
    def is_boolean(self) -> np.ndarray:
        """[N] whether each value is a word for true or false."""
        if self.has_numeric_dtype or self.has_vector_dtype:
            return np.zeros(self.table.row_count, dtype=bool)
        return self.is_in(pa.concat_arrays([TRUE, FALSE]))

    @cached_property
    def is_duration(self) -> np.ndarray:
        """[N] whether each value is text such as "4 days 08:55:00", as pandas writes a duration."""
        if not self.is_text:
            return np.zeros(self.table.row_count, dtype=bool)
        return self.match_regex(_DURATION)

    @cached_property
    def is_vector(self) -> np.ndarray:
        """[N] whether each value is a list of numbers that can't be read as one number."""
        if self.has_vector_dtype:
            return ~self.is_missing
        if not self.has_separator.any():
            return self.has_separator
        return self.has_separator & self.match_regex(NUMBER_LIST) & ~self.is_number

    @cached_property
    def has_separator(self) -> np.ndarray:
        """[N] whether each value has a bracket or a list separator. Most columns have none."""
        if self.has_numeric_dtype:
            return np.zeros(self.table.row_count, dtype=bool)
        return self.match_regex(r"[\[({\s,;|]")

    @cached_property
    def list_lengths(self) -> np.ndarray:
        """[N] the number of items in each value."""
        if self.is_list:
            return np.asarray(pc.list_value_length(self.values).fill_null(0))
        lengths = pc.count_substring_regex(self.lowercase_values, r"[^\s,;|\[\](){}]+")
        return np.asarray(lengths)[self.codes]

    def get_modal_length(self, mask: np.ndarray) -> int | None:
        """Return the length of nearly all the lists in ``mask`` [N], or None if they differ."""
        counts = np.bincount(self.list_lengths[mask], minlength=1)
        return int(counts.argmax()) if counts.max() >= MIN_TYPE_FRACTION * mask.sum() else None

    def has_leading_zeros(self, mask: np.ndarray) -> bool:
        """Return whether the numbers in ``mask`` [N] are all digits, and some are like 02139."""
        if not self.is_text or not self.match_regex(parsing.ZERO_PADDED)[mask].any():
            return False
        return bool(self.match_regex(parsing.DIGITS)[mask & self.is_number].all())

    @cached_property
    def _number_text(self) -> pa.Array:
        return parsing.strip_currency(pc.utf8_lower(self._factorized[1]))

    @cached_property
    def _is_valid(self) -> dict[str, np.ndarray]:
        """For each decimal mark, [U] whether a value is a number under it and the setting."""
        return {
            decimal: parsing.is_number(self._number_text, decimal)
            if self.decimal in ("auto", decimal)
            else np.zeros(len(self.unique_values), dtype=bool)
            for decimal in SEPARATORS
        }

    @cached_property
    def _is_ambiguous(self) -> np.ndarray:
        """[U] whether the two decimal marks give two different numbers, as for 1,234."""
        is_valid_twice = self._is_valid["point"] & self._is_valid["comma"]
        return is_valid_twice & match_regex(self._number_text, "^[^e]*[.,][^e]*$")

    @cached_property
    def evident_decimal(self) -> str | None:
        """The decimal mark that is set, or that reads more values than the other; or None."""
        if self.decimal != "auto":
            return self.decimal
        point, comma = self._is_valid.values()
        if (point == comma).all():
            return None
        return "point" if point.sum() >= comma.sum() else "comma"

    @property
    def matches_decimal(self) -> np.ndarray:
        """[N] whether each value is a number under `evident_decimal`."""
        return self._is_valid[self.evident_decimal or "point"][self.codes]

    def infer_number_format(self) -> NumberFormat:
        """Infer the decimal mark from this column, or else from the file's delimiter.

        Raises:
            DataError: If the column mixes both marks, or has only values such as 1.100 while the
                delimiter or another column suggests that they are thousands.
        """
        decimal = self.evident_decimal
        if self.decimal == "auto" and self.table.independent_rows:
            return NumberFormat()
        if self.decimal == "auto" and decimal:
            problem = "which is not a number like the others: it has another decimal mark."
            self.raise_on_invalid_rows(self.is_number & ~self.matches_decimal, problem)
        if decimal is None and self._is_ambiguous.any():
            decimal = _get_default_decimal(self.table.delimiter)
            self._raise_on_ambiguous(decimal, bool(self._get_table_decimals() - {decimal}))
        return NumberFormat(decimal, self.table.delimiter)

    def _raise_on_ambiguous(self, decimal: str, is_contradicted: bool) -> None:
        """Reject 1,234 if ``decimal`` reads it as thousands, and either form if contradicted."""
        is_thousands = match_regex(self._number_text, f"[{SEPARATORS[decimal][1]}]")
        self.raise_on_invalid_rows(
            (self._is_ambiguous & (is_thousands | is_contradicted))[self.codes],
            "whose mark could be a decimal or a thousands mark.",
            "Set dataset.decimal=point or dataset.decimal=comma.",
        )

    def parse_numbers(
        self, advice: str = "", number_format: NumberFormat | None = None
    ) -> np.ndarray:
        """Return the [N] float64 values, with NaN where missing, and 1 and 0 for true and false.

        Given ``number_format``, no value depends on another row. Without it, the format is
        inferred from the column. ``advice`` ends the error for a value that is not a number.
        """
        if self.has_numeric_dtype:
            values = np.asarray(self.values.cast(pa.float64(), safe=False)).copy()
        elif number_format and number_format.is_duration:
            import pandas as pd

            problem = "which is not a duration like the others."
            self.raise_on_invalid_rows(~self.is_duration & ~self.is_missing, problem, advice)
            is_duration = match_regex(self.lowercase_values, _DURATION)
            text = pc.if_else(is_duration, self.lowercase_values, None)
            values = np.asarray(pd.to_timedelta(text.to_pylist()).total_seconds())[self.codes]
        else:
            decimal = self._select_decimal(number_format or self.infer_number_format())
            invalid = ~(self.is_number | self.is_missing | self.is_boolean)
            self.raise_on_invalid_rows(invalid, "which is not a number like the others.", advice)
            values = np.where(self.is_missing, np.nan, self._parse_unique(decimal)[self.codes])
        self._raise_on_overflow(values[:, None])
        return values

    def _select_decimal(self, number_format: NumberFormat) -> str:
        """Return the mark for ambiguous values, unless this file seems to be in another locale."""
        if self.decimal != "auto":
            return self.decimal
        decimal = number_format.decimal or _get_default_decimal(self.table.delimiter)
        is_other_file = self.table.delimiter not in (None, number_format.delimiter)
        is_contradicted = self.evident_decimal not in (None, decimal)
        is_contradicted &= not self.table.independent_rows
        if is_contradicted or is_other_file or number_format.decimal is None:
            self._raise_on_ambiguous(decimal, is_contradicted)
        return decimal

    def _parse_unique(self, decimal: str) -> np.ndarray:
        """Return the [U] values. One that only the other mark can read is read with that mark."""
        if decimal not in self._parsed_numbers:
            values = (find_indices(self.lowercase_values, TRUE) >= 0).astype(np.float64)
            for mark, is_valid in self._is_valid.items():
                mask = is_valid if mark == decimal else is_valid & ~self._is_valid[decimal]
                if mask.any():
                    values[mask] = parsing.parse_numbers(self._number_text.filter(mask), mark)
            self._parsed_numbers[decimal] = values
        return self._parsed_numbers[decimal]

    def parse_vectors(self, dim: int | None = None) -> np.ndarray:
        """Return the [N, D] float64 lists, NaN where missing. D is ``dim`` or the modal length."""
        is_present = ~self.is_missing
        if self.has_vector_dtype:
            lists = self.values.filter(is_present)
        else:
            is_present &= ~self.match_regex(r"^\[\s*\]$")
            invalid = is_present & ~self.match_regex(NUMBER_LIST)
            self.raise_on_invalid_rows(invalid, "which is not a list of numbers.", _LIST_ADVICE)
            lists = parsing.split_number_lists(self.lowercase_values.take(self.codes[is_present]))
        lengths = np.zeros(self.table.row_count, dtype=np.int64)
        lengths[is_present] = pc.list_value_length(lists)
        dim = dim or int(np.bincount(lengths[is_present], minlength=1).argmax())
        invalid = is_present & (lengths != dim)
        self.raise_on_invalid_rows(invalid, f"where {dim} numbers are expected.", _LIST_ADVICE)
        values = np.full((self.table.row_count, dim), np.nan)
        items = np.asarray(pc.list_flatten(lists).cast(pa.float64(), safe=False))
        values[is_present] = items.reshape(int(is_present.sum()), dim)
        self._raise_on_overflow(values)
        return values

    def _raise_on_overflow(self, values: np.ndarray) -> None:
        overflows = (np.abs(values) > np.finfo(np.float32).max).any(1)
        self.raise_on_invalid_rows(overflows, "which is too large.")


def make_decimal_finder(table: Table) -> Callable[[], set[str]]:
    """Return a function that gives the decimal marks evident in ``table``, scanning it once."""
    return cache(lambda: _find_decimals(table))


def _find_decimals(table: Table) -> set[str]:
    # Columns with a role, such as the ids, have names that begin with a null character.
    names = [name for name in table.columns.keys() - table.numeric_columns if name[:1] != "\0"]
    return {
        column.evident_decimal
        for column in (Column(table, name, "auto") for name in names)
        if column.is_text
        and column.evident_decimal
        and (column.is_number | column.is_missing).all()
    }


def _get_default_decimal(delimiter: str | None) -> str:
    """Spreadsheets delimit fields with semicolons where the decimal mark is a comma."""
    return "comma" if delimiter == ";" else "point"


def _is_numeric_dtype(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
