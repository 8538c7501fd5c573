"""Converts time columns, and the settings that name a time, to the ticks of a `TimeFormat`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa

from gnnrun.errors import ConfigError, DataError
from gnnrun.io.table import Table, make_constant_column
from gnnrun.preprocessing.columns.column import Column
from gnnrun.preprocessing.columns.date_parser import (
    NUMERIC_FORMATS,
    TEXT_FORMATS,
    DateParser,
    cast_nonempty,
)
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.timestamp import DAY, infer_column_formats
from gnnrun.storage.time_format import ALWAYS, NEVER, UNITS_PER_SECOND, TimeFormat, is_unix_time

DURATION_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
SAMPLE_SIZE = 1_000  # rows that show a column of numbers not to be dates
UNIT_FACTOR = 10  # numeric times this far outside training's are in another unit

_CANDIDATES = [*TEXT_FORMATS, *NUMERIC_FORMATS]
# Numbers that encode a calendar in no known format: weeks, quarters, or fractions of a date.
_CALENDAR_NUMBER = r"^(19|20)\d\d(\.?([0-5]\d|[1-9])|[01]\d[0-3]\d(\d{9}|\d{12}|\.\d+))$"


def is_time_column(column: Column) -> bool:
    """Return whether ``column`` holds dates, or numbers that its name and values mark as times."""
    name, is_present = column.name.casefold(), ~column.is_missing
    if is_present.any() and column.is_number[is_present].all():
        if name in ("timestamp", "ts", "datetime", "date"):
            return True
        if re.search(r"time|date|epoch|_(at|on|ts)$", name):
            values = column.parse_numbers()[is_present]
            if TimeFormat.from_numbers(values).unit:
                return True
    try:
        formats = infer_column_formats(column, is_present, ColumnOptions())
    except DataError:  # dates, for which a setting must choose the format
        return True
    return formats is not None and not column.match_regex(r"^\d+:")[is_present].all()


def fit_time_format(columns: Sequence[Column], options: ColumnOptions) -> TimeFormat:
    """Infer the one format of all the time ``columns`` of a run: dates, or else numbers.

    Raises:
        DataError: If the format is ambiguous, or some columns hold dates and others numbers.
    """
    formats: list[str] = []
    parsers, numbers = [], [np.zeros(0)]
    for column in columns:
        if column.is_list:
            raise DataError(f"{column.table.name}: the time column holds lists.")
        parser = DateParser(column, options)
        column_formats = _infer_formats(parser, formats)
        if column_formats is None:
            values, is_missing = _parse_numbers(column)
            numbers.append(values[~is_missing])
        elif not parser.is_missing.all():
            parsers.append(parser)
            formats += [f for f in column_formats if f not in formats]
        if parsers and any(map(len, numbers)):
            others = "dates" if column_formats is None else "plain numbers"
            column.raise_on_invalid_rows(~column.is_missing, f"and the other times are {others}.")
    if not parsers:
        return TimeFormat.from_numbers(np.concatenate(numbers))
    has_nanoseconds = any(parser.nanoseconds.any() for parser in parsers)
    return TimeFormat(True, 10**9 if has_nanoseconds else 10**6, "s", tuple(formats))


def _infer_formats(parser: DateParser, preferred: Sequence[str]) -> tuple[str, ...] | None:
    """Return the formats of a time column of dates, or None if it holds numbers."""
    column, options = parser.column, parser.options
    row_count = column.table.row_count
    sample = column.take_rows(np.arange(0, row_count, row_count // SAMPLE_SIZE + 1))
    sample_parser, is_present = DateParser(sample, options), ~sample.is_missing
    formats = None
    if not is_present.any() or sample_parser.is_date(_CANDIDATES)[is_present].mean() > 0.5:
        formats = parser.infer_formats(_CANDIDATES, np.ones(row_count, dtype=bool), preferred)
    if formats is None and sample_parser.is_date(TEXT_FORMATS).any():
        return ()  # parsing names the values that are no dates
    if formats is None and options.time_format != "number" and is_present.any():
        sample.raise_on_invalid_rows(
            is_present & sample.match_regex(_CALENDAR_NUMBER)[is_present].all(),
            "which could be a date in an unknown format. Write dates as YYYY-MM-DD.",
            "If the times are plain numbers, set dataset.time_format=number.",
        )
    return formats


def _parse_numbers(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return the [N] values, which are int64 if all are integers, and the [N] missing mask."""
    if column.is_text or column.has_numeric_dtype:
        with suppress(pa.ArrowInvalid):
            values = cast_nonempty(column.values, pa.int64())
            return np.asarray(values.fill_null(0)), np.asarray(values.is_null())
    numbers = None
    if column.is_text and column.decimal != "comma":
        with suppress(pa.ArrowInvalid):  # many times faster than parsing the distinct values
            numbers = np.asarray(cast_nonempty(column.values, pa.float64()))
    if numbers is None:
        numbers = column.parse_numbers("A time is a date, a timestamp or a number.")
    column.raise_on_invalid_rows(np.abs(numbers) >= NEVER, "which is too large for a time.")
    is_missing = np.isnan(numbers)
    if column.is_text and is_missing.any() and not is_missing.all():  # integers beside NA
        present = _parse_numbers(column.take_rows(np.flatnonzero(~is_missing)))[0]
        numbers = np.zeros(len(numbers), present.dtype)
        numbers[~is_missing] = present
    return np.nan_to_num(numbers), is_missing


def parse_times(column: Column, time_format: TimeFormat, options: ColumnOptions) -> np.ndarray:
    """Return the [N] int64 ticks of the time ``column``, which are `ALWAYS` where it is empty.

    Raises:
        DataError: If a value is not in ``time_format``, or is in another unit.
    """
    if time_format.dates:
        parser, factor = DateParser(column, options), time_format.ticks_per_unit // 10**6
        values, is_missing = parser.parse_timestamps(time_format.formats), parser.is_missing
        values = np.where(is_missing, 0, values.astype(np.int64))
    else:
        if not column.has_numeric_dtype and column.table.row_count:
            first = column.take_rows(np.zeros(1, dtype=np.int64))
            is_date = DateParser(first, options).is_date(TEXT_FORMATS) & ~first.is_missing
            first.raise_on_invalid_rows(is_date, "and the other times are plain numbers.")
        (values, is_missing), factor = _parse_numbers(column), time_format.ticks_per_unit
        _validate_unit(column, values, is_missing, time_format, options)
    overflows = np.abs(values.astype(np.float64)) * factor >= NEVER
    column.raise_on_invalid_rows(overflows, "which is too far from the run's other times.")
    ticks = values * factor if values.dtype.kind == "i" else np.rint(values * factor)
    if time_format.dates and factor > 1:
        ticks += parser.nanoseconds
    return np.where(is_missing, ALWAYS, ticks.astype(np.int64))


def _validate_unit(
    column: Column,
    values: np.ndarray,
    is_missing: np.ndarray,
    time_format: TimeFormat,
    options: ColumnOptions,
) -> None:
    for unit in UNITS_PER_SECOND.keys() - {time_format.unit} if time_format.unit else ():
        column.raise_on_invalid_rows(
            is_unix_time(values, unit),
            f"a Unix time in {unit}, and the run's times are in another unit, {time_format.unit}.",
        )
    if options.check_ranges and time_format.bounds and not is_missing.all():
        (low, high), median = time_format.bounds, np.median(values[~is_missing])
        is_other_unit = median > UNIT_FACTOR * high > 0 or 0 < UNIT_FACTOR * median < low
        column.raise_on_invalid_rows(
            is_other_unit & ~is_missing & ((values > high) | (values < low)),
            f"and training's times ran from {low:.15g} to {high:.15g}: it may be in another unit.",
            "If it is right, set dataset.check_ranges=false.",
        )


def parse_time_setting(key: str, value: object, time_format: TimeFormat) -> int:
    """Return the ticks of the ``value`` of the setting ``key``. A time with no zone is in UTC.

    Dates and Unix times take ISO 8601. Times that are written as numbers also take a number.
    """
    text = str(value).strip()
    is_number = re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?", text)
    if is_number and not time_format.dates:
        return max(ALWAYS + 1, min(time_format.to_ticks(text), NEVER - 1))
    if time_format.unit is None:
        raise ConfigError(f"{key}: {text} is no number, and the times in these tables are numbers.")
    if re.match(r"\d{4}-", text) or (is_number and NUMERIC_FORMATS.keys() & time_format.formats):
        table = Table(key, {key: make_constant_column(text, 1)}, 1, lambda _: key)
        parser = DateParser(Column(table, key, "point"), ColumnOptions())
        if parser.is_date(time_format.formats)[0]:
            microseconds = int(parser.parse_timestamps(time_format.formats).astype(np.int64)[0])
            seconds = Decimal(1000 * microseconds + int(parser.nanoseconds[0])) / 10**9
            units = seconds * UNITS_PER_SECOND[time_format.unit]
            return parse_time_setting(key, f"{units:f}", replace(time_format, dates=False))
    raise ConfigError(
        f"{key}: {text} is not a date of the form YYYY-MM-DD, or a time of the form "
        "YYYY-MM-DDThh:mm:ss, which may end in a zone such as +01:00."
    )


def parse_duration(key: str, value: object, time_format: TimeFormat) -> int:
    """Return the ticks of the duration ``value`` of the setting ``key``.

    Dates and Unix times take a number with a unit, such as 30d. Numeric times take a plain number.
    """
    pattern = rf"(\d+\.?\d*(?:e\+?\d\d?)?) ?({'|'.join(DURATION_SECONDS)})?"
    if match := re.fullmatch(pattern, str(value).strip()):
        amount, suffix = Decimal(match[1]), match[2]
        if suffix and time_format.unit:
            amount *= DURATION_SECONDS[suffix] * UNITS_PER_SECOND[time_format.unit]
        if not amount or (time_format.unit if suffix else not time_format.dates):
            return min(time_format.to_ticks(str(amount)), NEVER - 1)
    expected = "a plain number, as the times are"
    if time_format.dates:
        expected = "such as 0, 90s, 15min, 12h, 30d or 2w, as the times are dates"
    raise ConfigError(f"{key}={value} is not valid. It must be {expected}.")
