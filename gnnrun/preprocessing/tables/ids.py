"""Repairs or rejects ids that a spreadsheet, a float or gnnrun's CSV output has changed."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.io.table import INTEGER_PATTERN, ColumnValues, Table, contains_byte, match_regex
from gnnrun.preprocessing.settings import get_role_column, get_role_key

ID_ROLES = ("id", "src", "dst")

_FLOAT = r"^(-?\d+)\.0+$"
_FRACTION = r"^-?\d+\.\d*[1-9]0*$"
_SCIENTIFIC = r"^-?\d([.,]\d+)?[eE]\+\d{1,3}$"
_DATE = r"^\d{1,2}-(Mar|Sep|Oct|Dec)$"  # spreadsheets convert the genes MARCH1 and SEPT2 to these
_ROUNDED_ID_MESSAGE = (
    "the id {} looks like a number that a spreadsheet or a float has rounded, so different ids may "
    "have become one. Export the ids again, as text. dataset.literal=true takes them as written."
)


def match_known_ids(ids: ColumnValues, known: ColumnValues | pa.Array) -> ColumnValues:
    """Return ``ids`` in the spelling of the ``known`` ids. One that is known never changes.

    CSV output puts an apostrophe before text that resembles a formula, and floats turn 7 into 7.0.
    """
    is_known = pc.is_in(ids, known)
    if pc.all(is_known, min_count=0).as_py():
        return ids
    restored = pc.replace_substring_regex(ids, r"^'([=+\-@].*)$|^(-?\d{1,15})\.0+$", r"\1\2")
    return pc.if_else(pc.and_not(pc.is_in(restored, known), is_known), restored, ids)


def find_similar_ids(ids: ColumnValues, known: pa.Array) -> pa.ChunkedArray:
    """Return for each of ``ids`` a ``known`` one that differs only by case, zeros or separators."""
    canonical = (
        pc.replace_substring_regex(pc.utf8_lower(values), r"^0+|\.0+$|[, ]", "")
        for values in (ids, known)
    )
    return pc.take(known, pc.index_in(*canonical))


def normalize_ids(tables: Sequence[Table]) -> list[Table]:
    """Return ``tables`` with 7 for 7.0 and 100000 for 1e+05. Reject ids that have lost digits."""
    tables = list(map(_expand_exponent_ids, tables))
    columns = [(table, ids) for table in tables for ids in _get_id_columns(table).values()]
    for table, ids in columns:
        _report_date_like_ids(table, ids)
    if not any(contains_byte(ids, b".") and match_regex(ids, _FLOAT).any() for _, ids in columns):
        return tables
    for table, ids in columns:
        table.raise_on_invalid_rows(match_regex(ids, r"^-?\d{16,}\.0+$"), ids, _ROUNDED_ID_MESSAGE)
    # 1.0 is a name if there are ids like 1.5, none like 1, or a node file lists both 1 and 1.0.
    node_ids = [ids for table in tables if (ids := get_role_column(table, "id")) is not None]
    are_names = (
        any(match_regex(ids, _FRACTION).any() for _, ids in columns)
        or not any(match_regex(ids, INTEGER_PATTERN).any() for _, ids in columns)
        or any(len(pc.unique(_strip_decimal_zeros(ids))) < len(pc.unique(ids)) for ids in node_ids)
    )
    return tables if are_names else list(map(_normalize_float_ids, tables))


def _get_id_columns(table: Table) -> dict[str, ColumnValues]:
    return {key: table.columns[key] for key in map(get_role_key, ID_ROLES) if key in table.columns}


def _strip_decimal_zeros(ids: ColumnValues) -> ColumnValues:
    return pc.replace_substring_regex(ids, _FLOAT, r"\1")


def _normalize_float_ids(table: Table) -> Table:
    changed = {
        key: _strip_decimal_zeros(ids)
        for key, ids in _get_id_columns(table).items()
        if match_regex(ids, _FLOAT).any()
    }
    if changed:
        emit_info("float_ids", f"{table.name}: ids such as 7.0 are read as 7 (dataset.literal).")
    return replace(table, columns=table.columns | changed)


def _expand_exponent_ids(table: Table) -> Table:
    for key, ids in _get_id_columns(table).items():
        if contains_byte(ids, b"+") and (is_scientific := match_regex(ids, _SCIENTIFIC)).any():
            unique_ids = pc.unique(ids.filter(is_scientific))
            integers = pa.array(map(_expand_exponent, unique_ids.to_pylist()), pa.string())
            expanded = pc.take(integers, pc.index_in(ids, unique_ids))
            is_rounded = pc.and_(is_scientific, pc.is_null(expanded))
            table.raise_on_invalid_rows(is_rounded, ids, _ROUNDED_ID_MESSAGE)
            table = replace(table, columns=table.columns | {key: pc.coalesce(expanded, ids)})
            message = f"{table.name}: ids such as 1e+05 are read as 100000 (dataset.literal)."
            emit_info("exponent_ids", message)
    return table


def _expand_exponent(text: str) -> str | None:
    """Return the integer that ``text`` certainly denotes, or None if digits may be missing."""
    number = Decimal(text.replace(",", "."))
    _, digits, exponent = number.as_tuple()
    has_every_digit = int(exponent) <= 0 and abs(number) < 10**15 and number == int(number)
    # R writes round numbers like this, and spreadsheets start to round only at twelve digits.
    is_round = len(digits) == 1 and abs(number) < 10**11
    return str(int(number)) if has_every_digit or is_round else None


def _report_date_like_ids(table: Table, ids: ColumnValues) -> None:
    if contains_byte(ids, b"-"):
        short_ids = ids.filter(pc.less_equal(pc.binary_length(ids), len("10-Sep")))
        if len(dates := short_ids.filter(match_regex(short_ids, _DATE))):
            message = f"{table.name}: a spreadsheet may have made the id {dates[0]} from a name."
            emit_warning("date_like_ids", message)
