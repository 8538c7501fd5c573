"""Patterns and parsers for missing values, booleans, numbers and names in Arrow string arrays."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.io.table import match_regex

DATABASE_NULL = "\\n"  # \N in lower case, as MySQL and PostgreSQL export NULL
NOT_AVAILABLE = ["na", "n/a", "#n/a", "nan", "nat", "null", "<na>"]
MISSING = pa.array(["", "none", "-", "?", "unknown", "missing", DATABASE_NULL, *NOT_AVAILABLE])
TRUE, FALSE = pa.array(["true", "yes", "t", "y"]), pa.array(["false", "no", "f", "n"])

# For each value of dataset.decimal: the decimal mark and the thousands separator.
SEPARATORS = {"point": (".", ","), "comma": (",", ".")}
_OTHER_THOUSANDS_SEPARATORS = " \u00a0\u202f'’"
# No locale groups the digits of a mantissa, so this point is a decimal mark under either setting.
# `mark_typed_floats` relies on that.
_SCIENTIFIC = r"\d+\.\d+e[+-]?\d+"

DIGITS, ZERO_PADDED = r"^\d+$", r"^0\d+$"
_NULL_ITEM = "nan|null|none|na"
_ITEM = rf"({_NULL_ITEM}|[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)"
NUMBER_LIST = rf"^[\[({{]?\s*{_ITEM}([\s,;|]+{_ITEM})*[\s,;|]*[\])}}]?$"
INTERVAL = r"^(\([^,]+,[^,]+\]|\[[^,]+,[^,]+\))$"  # such as (0, 3], from pandas' cut and qcut


def normalize_text(text: pa.Array) -> pa.Array:
    """Return ``text`` in lower case and NFKC, with 10.0 written as 10."""
    text = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def strip_leading_zeros(text: pa.Array) -> pa.Array:
    """Return ``text`` with 02139 written as 2139, as a spreadsheet saves it."""
    return pc.replace_substring_regex(text, r"^0+(\d+)$", r"\1")


def find_duplicate_spellings(names: Iterable[str]) -> tuple[str, str] | None:
    """Return two of ``names`` that differ only in case or a final period, or None."""
    names = sorted(set(names))
    keys = [key.rstrip(".") for key in normalize_text(pa.array(names, pa.string())).to_pylist()]
    first_spellings: dict[str, str] = {}
    for name, key in zip(names, keys, strict=True):
        if first_spellings.setdefault(key, name) != name:
            return first_spellings[key], name
    return None


def strip_currency(text: pa.Array) -> pa.Array:
    """Return ``text`` without currency signs, and with (5) and U+2212 5 written as -5."""
    if not match_regex(text, "[^0-9.,e+-]").any():
        return text
    text = pc.replace_substring_regex(text, r"\s*[$€£¥]\s*", "")
    text = pc.replace_substring_regex(text, r"[\s\x{a0}]+%$", "%")
    return pc.replace_substring_regex(text, r"^−(.*)$|^\(([\d.,]+)\)$", r"-\1\2")


def is_number(text: pa.Array, decimal: str) -> np.ndarray:
    """Return the mask of ``text`` that is a number under ``decimal``, "point" or "comma"."""
    mark, thousands = SEPARATORS[decimal]
    integer = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_OTHER_THOUSANDS_SEPARATORS}]\d{{3}})+)"
    mantissa = rf"({integer}([{mark}]\d*)?|[{mark}]\d+)"
    return match_regex(text, rf"^[+-]?({mantissa}(e[+-]?\d+)?%?|{_SCIENTIFIC}|inf(inity)?)$")


def parse_numbers(text: pa.Array, decimal: str) -> np.ndarray:
    """Return the float64 values of ``text``, all of which must pass `is_number`."""
    if decimal == "point" and not match_regex(text, "[^0-9.-]").any():
        return np.asarray(text.cast(pa.float64()))
    divisor = np.where(np.asarray(pc.ends_with(text, "%")), 100, 1)
    ignored = f"({_SCIENTIFIC})|[{SEPARATORS[decimal][1]}{_OTHER_THOUSANDS_SEPARATORS}%+]"
    text = pc.replace_substring_regex(text, ignored, r"\1")
    return np.asarray(pc.replace_substring(text, ",", ".").cast(pa.float64())) / divisor


def split_number_lists(text: pa.Array) -> pa.Array:
    """Split ``text``, which must match `NUMBER_LIST`, into items that Arrow can cast to floats."""
    text = pc.utf8_trim(text, "[](){},;| \t\n\f\r")
    text = pc.replace_substring_regex(text, _NULL_ITEM, "nan")
    # In "0,5 1,5" and "0,5;1,5" the commas are decimal marks.
    has_decimal_commas = match_regex(text, r"^(-?\d+(,\d+)?[ ;|]+)+-?\d+(,\d+)?$")
    if has_decimal_commas.any():
        text = pc.if_else(has_decimal_commas, pc.replace_substring(text, ",", "."), text)
    return pc.split_pattern_regex(text, r"[\s,;|]+")
