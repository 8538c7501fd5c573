"""Parses dates with `pandas.to_datetime`, in a format that is inferred once and then stored.

A value is split into a date and a time of day. A format describes the date alone, with "-" for any
separator: "%d-%m-%Y" reads 13/02/2024, 13.02.2024 and 13/02/24.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.errors import ConfigError
from gnnrun.io.lookup import factorize_column, find_indices
from gnnrun.io.table import match_regex
from gnnrun.preprocessing.columns.column import MIN_TYPE_FRACTION, Column
from gnnrun.preprocessing.columns.options import ColumnOptions

NAT = np.datetime64("NaT", "us")
ORDER_FORMATS = {"day_first": "%d-%m-%Y", "month_first": "%m-%d-%Y"}
SPREADSHEET = "spreadsheet"  # days since 1899-12-30

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_YEAR = r"(19|20)\d\d"
_SHORT_DATE = r"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"  # 1.2.10 is a version

# Each format, and the pattern of the dates that it is tried on. These have one reading.
_UNAMBIGUOUS_FORMATS = {
    "%Y-%m-%d": r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?",
    "%Y-%m": rf"{_YEAR}-\d\d",
    "%d-%b-%Y": rf"{_DAY}[- ]{_MONTH},?[- ]\d\d(\d\d)?",
    "%b-%d-%Y": rf"{_MONTH} {_DAY},? \d\d(\d\d)?",
}
TEXT_FORMATS = {
    **dict.fromkeys(ORDER_FORMATS.values(), rf"\d\d?[-/.]\d\d?[-/.]\d{{4}}|{_SHORT_DATE}"),
    "%y-%m-%d": r"\d\d/\d\d/\d\d|\d\d\.\d\d\.\d\d",
}
# Dates that are also numbers, which may have lost a leading or a trailing zero.
NUMERIC_FORMATS = {
    "%Y%m%d": rf"({_YEAR}\d{{4}}|99991231)(\.0+)?",
    "%Y%m%d%H": rf"{_YEAR}\d{{6}}(\.0+)?",
    "%Y%m%d%H%M": rf"{_YEAR}\d{{8}}(\.0+)?",
    "%Y%m%d%H%M%S": rf"{_YEAR}\d{{10}}(\.0+)?",
    "%Y%m%d.%H%M%S": rf"{_YEAR}\d{{4}}(\.\d{{1,6}})?",
    "%Y%m": rf"{_YEAR}\d\d(\.0+)?",
    "%Y%j": rf"{_YEAR}\d{{3}}(\.0+)?",
    "%Y.%m": rf"{_YEAR}\.\d\d?",
    "%Y.%m%d": rf"{_YEAR}\.\d{{3,4}}",
    **dict.fromkeys(["%d%m%Y", "%m%d%Y"], rf"\d{{3,4}}{_YEAR}(\.0+)?"),
    **dict.fromkeys(["%d%m%y", "%m%d%y", "%y%m%d"], r"\d{5,6}(\.0+)?"),
    SPREADSHEET: r"[1-5]\d{4}([.,]\d+)?",
}
_PATTERNS = _UNAMBIGUOUS_FORMATS | TEXT_FORMATS | NUMERIC_FORMATS

# Hours ahead of UTC. The North American zones are those of RFC 5322.
_ZONE_OFFSETS = {
    "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
    "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "jst": 9, "kst": 9,
    "aest": 10, "aedt": 11,
}  # fmt: skip
_ZONE_NAME = r"(?:[a-z]{2,3}t|utc|msk|[a-z]+/[a-z_/]+)"
_TIME_OF_DAY = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<meridiem>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?"
    rf"(?: {_ZONE_NAME}| \([a-z ]+\)|\[[a-z_/]+\])?|(?P<zone_name>{_ZONE_NAME}))?"
)
# Layouts of logs, each with its replacement in the order of `_TIMESTAMP`.
_LOG_LAYOUTS = {
    # ctime, date(1) and Twitter: Wed Oct 10 20:19:24 +0000 2018
    r"^((?:[a-z]{3} )?[a-z]{3}) +(\d\d?) (\d\d?:\d\d.*) (\d{4})$": r"\1 \2 \4 \3",
    # The Common Log Format: 10/Oct/2018:20:19:24 +0200
    r"^(\d\d)/([a-z]{3})/(\d{4}):(.*)$": r"\1 \2 \3 \4",
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIMESTAMP = rf"^{_WEEKDAY}(?P<date>.*?)(?:(?:^|t|,? +(?:at )?){_TIME_OF_DAY})?$"
# Without a wildcard, so that RE2 rejects most text at its first characters.
_ANY_TIMESTAMP = _TIMESTAMP.replace(".*?", f"({'|'.join(_PATTERNS.values())})?")
_DATE_WORDS = (
    "dated?|dob|birthda(te|y)|born|joined|signup|registered|hired|created|updated|modified|opened"
    "|closed|started|ended|ordered|shipped|delivered|expir(es|y)|deadline|since|datum|fecha"
)
_DATE_NAME = re.compile(rf"(?i:(^|[\W_])({_DATE_WORDS})($|[\W_])|_(at|on)$)|[a-z](Date|At$)")


def is_named_like_date(name: str) -> bool:
    """Return whether the column ``name`` is like ``order_date``, ``paid_at`` or ``joined``."""
    return bool(_DATE_NAME.search(name))


def cast_nonempty(values: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    """Cast ``values`` to ``dtype``, with null for empty text, or raise `pyarrow.ArrowInvalid`."""
    if values.type == pa.string():
        values[:100].filter(pc.not_equal(values[:100], "")).cast(dtype)  # fails sooner
        values = pc.if_else(pc.equal(values, ""), None, values)
    return values.cast(dtype)


class DateParser:
    """Reads the N values of ``column`` as UTC timestamps, with the settings in ``options``."""

    def __init__(self, column: Column, options: ColumnOptions) -> None:
        self.column, self.options = column, options
        self._parsed_dates: dict[str, np.ndarray] = {}

    @cached_property
    def is_missing(self) -> np.ndarray:
        """[N] whether each value is missing, or is MySQL's zero date."""
        if self._typed_values is not None:
            return np.asarray(self._typed_values.is_null())
        return self.column.is_missing | self.column.match_regex("^0000-?00-?00")

    def is_date(self, formats: Iterable[str]) -> np.ndarray:
        """Return the [N] mask of the values that are unambiguous dates or match ``formats``."""
        if self._typed_values is not None:
            return ~self.is_missing
        return ~np.isnat(self._expand_dates(self._read_dates([*_UNAMBIGUOUS_FORMATS, *formats])[0]))

    def infer_formats(
        self, candidates: Iterable[str], mask: np.ndarray, preferred: Sequence[str] = ()
    ) -> tuple[str, ...] | None:
        """Infer which of the ``candidates`` reads the column's ambiguous dates.

        Args:
            candidates: Keys of `TEXT_FORMATS` and `NUMERIC_FORMATS`. The settings override them.
            mask: [N] the rows that decide whether the column holds dates.
            preferred: The formats of the run's other columns, which resolve a tie.

        Returns:
            A tuple of that format, which is empty if none is needed; or None for other columns.

        Raises:
            DataError: If two formats read the column equally well, with different results.
        """
        mask = mask & ~self.is_missing
        if self._typed_values is not None:
            return ()
        if not mask.any() or not pc.any(pc.not_equal(self._dates[1], "")).as_py():
            return None
        is_date = self.is_date(())
        counts = {f: self.is_date([f])[~is_date].sum() for f in self._apply_settings(candidates)}
        if SPREADSHEET in counts and not self._has_serial_dates(mask & ~is_date):
            del counts[SPREADSHEET]
        best = [f for f, count in counts.items() if count == max(counts.values()) > 0]
        if self.is_date(best)[mask].mean() < MIN_TYPE_FRACTION:
            return None
        # 12.09.24 is also valid with the year first, but that spreads a column over more years.
        best = [
            f
            for f in best
            if not f.startswith("%y") or self._measure_span(f) <= min(map(self._measure_span, best))
        ]
        best = [f for f in best if f in preferred] or best
        self._raise_on_conflicts(best, ~is_date)
        return tuple(best[:1])

    def parse_timestamps(self, formats: Sequence[str]) -> np.ndarray:
        """Return the [N] datetime64[us] values, NaT where missing. None depends on another row.

        ``formats`` are those of `infer_formats`. Without one, a date must have only one reading.

        Raises:
            DataError: If a value is not a date in those formats, or has several readings.
        """
        if self._typed_values is not None:
            return np.asarray(self._typed_values.cast(pa.timestamp("us"), safe=False))
        formats = self._apply_settings(formats or [*ORDER_FORMATS.values(), "%Y%m%d"])
        self._raise_on_conflicts(formats, ~self.is_missing)
        self.column.raise_on_invalid_rows(
            self._has_unknown_zone[self.column.codes],
            "whose time zone has no known offset.",
            "Write the zone as an offset such as +05:30, or list the column in dataset.exclude.",
        )
        timestamps = self._expand_dates(self._read_dates([*_UNAMBIGUOUS_FORMATS, *formats])[0])
        self.column.raise_on_invalid_rows(
            np.isnat(timestamps) & ~self.is_missing,
            "which is not a date like the others.",
            "Fix the value, or list its column in dataset.categorical or dataset.exclude.",
        )
        return timestamps

    @cached_property
    def nanoseconds(self) -> np.ndarray:
        """[N] what each value has beyond the microseconds of `parse_timestamps`."""
        if self._typed_values is None:
            return self._time_of_day[0][self.column.codes] % 1000
        if getattr(self._typed_values.type, "unit", None) != "ns":
            return np.zeros(self.column.table.row_count, dtype=np.int64)
        return np.fmod(np.asarray(self._typed_values.cast(pa.int64()).fill_null(0)), 1000)

    def _apply_settings(self, formats: Iterable[str]) -> list[str]:
        """Return ``formats``, overridden by dataset.date_order and dataset.time_format."""
        formats, time_format = list(formats), self.options.time_format
        if order_format := ORDER_FORMATS.get(self.options.date_order):
            numeric = [f for f in formats if f in NUMERIC_FORMATS]
            formats = [order_format, *(f for f in numeric if f[:2] != order_format[3:5])]
        if time_format in ("auto", "number"):
            return [f for f in formats if time_format == "auto" or f in TEXT_FORMATS]
        time_format = time_format if time_format in _PATTERNS else re.sub("[/.]", "-", time_format)
        time_format = re.sub("-%y$", "-%Y", time_format)
        if time_format not in _PATTERNS:
            raise ConfigError(
                f"dataset.time_format={self.options.time_format} is not valid. Choose from auto, "
                f"number, {', '.join(TEXT_FORMATS | NUMERIC_FORMATS)}."
            )
        is_text = time_format in TEXT_FORMATS
        return [time_format, *(f for f in formats if (f in TEXT_FORMATS) != is_text)]

    def _has_serial_dates(self, mask: np.ndarray) -> bool:
        """Return whether all rows in ``mask`` are serials: of 1982 to 2036, unless named a date."""
        name = self.column.table.role_names.get(self.column.name.strip("\0"), self.column.name)
        is_declared = is_named_like_date(name) or self.options.time_format == SPREADSHEET
        is_serial = self.is_date([SPREADSHEET]) & (is_declared | self.column.match_regex("^[34]"))
        return bool(is_serial[mask].all())

    def _measure_span(self, date_format: str) -> np.timedelta64:
        dates = self._parse_dates(date_format)
        return np.ptp(dates[~np.isnat(dates)])

    def _raise_on_conflicts(self, formats: Sequence[str], mask: np.ndarray) -> None:
        earliest, latest = map(self._expand_dates, self._read_dates(formats))
        if set(formats) & set(ORDER_FORMATS.values()) and "%y-%m-%d" not in formats:
            problem = "where the day or the month could come first."
            advice = "Set dataset.date_order=day_first or dataset.date_order=month_first."
        else:
            problem = "which is a date in several formats."
            advice = f"Set dataset.time_format to {' or '.join(formats)}, or to number."
        self.column.raise_on_invalid_rows(mask & (earliest < latest), problem, advice)

    @cached_property
    def _typed_values(self) -> pa.ChunkedArray | None:
        """The column as Arrow timestamps, if it is typed or is all in one form of ISO 8601."""
        values = self.column.values
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            return values
        # Arrow is many times faster than splitting the distinct values.
        for dtype in (pa.timestamp("us"), pa.timestamp("us", "UTC")) if self.column.is_text else ():
            with suppress(pa.ArrowInvalid):
                return cast_nonempty(values, dtype)
        return None

    @cached_property
    def _fields(self) -> pa.StructArray:
        """[U] the groups of `_TIMESTAMP`, which are empty for a value that can't be a date."""
        text = pc.replace_substring_regex(self.column.lowercase_values, "[\u00a0\u202f]", " ")
        for pattern, replacement in _LOG_LAYOUTS.items():
            text = pc.replace_substring_regex(text, pattern, replacement)
        return pc.extract_regex(pc.if_else(match_regex(text, _ANY_TIMESTAMP), text, ""), _TIMESTAMP)

    @cached_property
    def _has_unknown_zone(self) -> np.ndarray:
        """[U] whether a value has no offset, and a zone name that `_ZONE_OFFSETS` lacks."""
        return find_indices(self._fields.field("zone_name"), ["", *_ZONE_OFFSETS]) < 0

    @cached_property
    def _dates(self) -> tuple[np.ndarray, pa.Array]:
        """Each distinct value's [U] index among the distinct dates, and those dates as text."""
        dates = self._fields.field("date")
        has_only_time = pc.and_(pc.equal(dates, ""), pc.not_equal(self._fields.field("hour"), ""))
        return factorize_column(pc.if_else(has_only_time, "1970-01-01", dates))

    @cached_property
    def _time_of_day(self) -> tuple[np.ndarray, np.ndarray]:
        """[U] the nanoseconds from the date's midnight in UTC, and whether they are valid."""
        fields = self._fields
        hour, minute, second, zone_hour, zone_minute = (
            np.asarray(pc.utf8_lpad(fields.field(name), 1, "0").cast(pa.int64()))
            for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
        )
        fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(fields.field("fraction"), 9, "0"), 0, 9)
        meridiem = find_indices(fields.field("meridiem"), ["am", "pm"])
        is_duration = np.asarray(pc.equal(fields.field("date"), ""))  # such as 27:15
        is_valid = np.where(meridiem < 0, (hour <= 24) | is_duration, hour <= 12)
        is_valid &= ~(is_duration & self._has_unknown_zone)  # text such as "10:30 left"
        hour = np.where(meridiem < 0, hour, hour % 12 + 12 * meridiem)
        zone_indices = find_indices(fields.field("zone_name"), list(_ZONE_OFFSETS))
        hour -= np.array([*_ZONE_OFFSETS.values(), 0])[zone_indices]
        sign = np.where(np.asarray(pc.equal(fields.field("sign"), "-")), -1, 1)
        seconds = 3600 * (hour - sign * zone_hour) + 60 * (minute - sign * zone_minute) + second
        return seconds * 10**9 + np.asarray(fraction.cast(pa.int64())), is_valid

    def _expand_dates(self, dates: np.ndarray) -> np.ndarray:
        """Return the [N] timestamps, given a datetime64 for each distinct date."""
        nanoseconds, is_valid = self._time_of_day
        timestamps = dates[self._dates[0]] + (nanoseconds // 1000).astype("timedelta64[us]")
        return np.where(is_valid, timestamps, NAT)[self.column.codes]

    def _read_dates(self, formats: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the earliest and the latest reading of each distinct date under ``formats``."""
        readings = [np.full(len(self._dates[1]), NAT), *map(self._parse_dates, formats)]
        return np.fmin.reduce(readings), np.fmax.reduce(readings)

    def _parse_dates(self, date_format: str) -> np.ndarray:
        """Return each distinct date as datetime64[us], or NaT if it is not in ``date_format``."""
        if date_format not in self._parsed_dates:
            text = self._dates[1]
            dates, mask = (
                np.full(len(text), NAT),
                match_regex(text, f"^({_PATTERNS[date_format]})$"),
            )
            if mask.any():
                dates[mask] = _to_datetime(text.filter(mask), date_format)
            self._parsed_dates[date_format] = dates
        return self._parsed_dates[date_format]


def _to_datetime(text: pa.Array, date_format: str) -> np.ndarray:
    """Parse ``text``, which matches the pattern of ``date_format``. Invalid dates are NaT."""
    import pandas as pd

    if date_format == SPREADSHEET:
        days = np.asarray(pc.replace_substring(text, ",", ".").cast(pa.float64()))
        return pd.to_datetime(days, unit="D", origin="1899-12-30").round("ms").to_numpy()
    if date_format in NUMERIC_FORMATS:  # restore the zeros that a number loses
        integer, _, fraction = datetime(2000, 1, 1).strftime(date_format).partition(".")
        parts = pc.extract_regex(text, r"(?P<integer>\d+)\.?(?P<fraction>\d*)")
        text = pc.utf8_lpad(parts.field("integer"), len(integer), "0")
        if fraction:
            digits = pc.utf8_rpad(parts.field("fraction"), len(fraction), "0")
            text = pc.binary_join_element_wise(text, digits, ".")
    else:
        text = pc.replace_substring_regex(text, rf"{_MONTH}|(\d)(?:st|nd|rd|th|日)", r"\1\2")
        text = pc.replace_substring_regex(text, "[-/.,年月 ]+", "-")
    values = text.to_numpy(zero_copy_only=False)
    dates = pd.to_datetime(values, format=date_format, errors="coerce")
    if date_format in NUMERIC_FORMATS:  # strptime would also accept 202313 as 2023-1-3
        dates = dates.where(dates.strftime(date_format) == values)
    elif date_format.endswith("-%Y") and dates.hasnans:
        short_years = pd.to_datetime(values, format=date_format[:-1] + "y", errors="coerce")
        dates = dates.as_unit("us").where(dates.notna(), short_years)
    return dates.as_unit("us").to_numpy()
