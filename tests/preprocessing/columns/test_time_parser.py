"""Conversion of time columns and time settings to int64 ticks."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gnnrun
from gnnrun.errors import UserError
from gnnrun.preprocessing.columns import Column, ColumnOptions
from gnnrun.preprocessing.columns.time_parser import (
    fit_time_format,
    is_time_column,
    parse_duration,
    parse_time_setting,
    parse_times,
)
from gnnrun.storage.time_format import ALWAYS
from tests.preprocessing.columns.support import make_table

DAYS = [datetime(2023, 1, 1) + timedelta(days) for days in range(400)]
MONTHS = [day for day in DAYS if day.day == 1]
HOURS = [datetime(2023, 1, 1) + timedelta(hours=7 * step) for step in range(400)]
UNIX_SECONDS = 1_704_067_200 + 3_600 * np.arange(300)


def make_column(values, name="t"):
    return Column(make_table(**{name: values}), name, "auto")


def fit_format(*columns, **options):
    return fit_time_format(list(map(make_column, columns)), ColumnOptions(**options))


def parse_ticks(values, time_format=None):
    time_format = time_format or fit_format(values)
    return parse_times(make_column(values), time_format, ColumnOptions())


def format_all(times, pattern):
    return [time.strftime(pattern) for time in times]


@pytest.mark.parametrize(
    ("times", "pattern"),
    [
        *((DAYS, p) for p in ("%Y%m%d", "%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y", "%Y%j", "%Y.%m%d")),
        *((MONTHS, p) for p in ("%Y%m", "%Y.%m")),
        *((HOURS, p) for p in ("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d.%H%M%S")),
    ],
)
@pytest.mark.parametrize("dtype", ["text", "number", "number as text"])
def test_numeric_dates_equal_iso_dates(times, pattern, dtype):
    values = format_all(times, pattern)
    if dtype != "text":
        values = pa.array(map(float, values)) if dtype == "number" else list(map(float, values))
    assert parse_ticks(values).tolist() == parse_ticks(times).tolist()


@pytest.mark.parametrize(
    "pattern", ["%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%m.%d.%Y", "%Y%m%d 00:00"]
)
def test_dotted_dates_equal_iso_dates(pattern):
    assert parse_ticks(format_all(DAYS, pattern)).tolist() == parse_ticks(DAYS).tolist()


@pytest.mark.parametrize("pattern", ["%y%m%d", "%y.%m.%d", "%y/%m/%d"])
def test_ambiguous_year_position_requires_time_format(pattern):
    values = format_all(DAYS, pattern)
    with pytest.raises(UserError, match=r"line 2.*dataset\.time_format"):
        fit_format(values)
    time_format = fit_time_format([make_column(values)], ColumnOptions(time_format=pattern))
    assert parse_ticks(values, time_format).tolist() == parse_ticks(DAYS).tolist()


@pytest.mark.parametrize(
    "values",
    [
        [f"{year}{week:02}" for year in (2022, 2023) for week in range(1, 53)],
        [f"{year}.{month}" for year in (2022, 2023) for month in range(1, 13)],
        format_all(HOURS, "%Y%m%d%H%M%S000"),
    ],
    ids=["weeks", "unpadded months", "milliseconds"],
)
def test_unknown_calendar_format_raises_unless_declared_numbers(values):
    with pytest.raises(UserError, match=r"dataset\.time_format=number"):
        fit_format(values)
    assert not fit_format(values, time_format="number").dates


def test_invalid_date_among_digits_is_named():
    with pytest.raises(UserError, match="line 402: 't' is '20230231', which is not a date"):
        parse_ticks([*format_all(DAYS, "%Y%m%d"), "20230231"])


def test_spreadsheet_serials_equal_iso_dates():
    serials = [(time - datetime(1899, 12, 30)) / timedelta(days=1) for time in HOURS]
    assert parse_ticks(serials).tolist() == parse_ticks(HOURS).tolist()
    assert not fit_format(serials, time_format="number").dates


@pytest.mark.parametrize(
    "values",
    [range(400), range(1990, 2024), range(0, 10**6, 997), np.arange(400) / 8, UNIX_SECONDS],
)
def test_plain_numbers_stay_numbers(values):
    time_format = fit_format(values)
    assert not time_format.dates
    assert time_format.to_units(parse_ticks(values)).tolist() == list(values)


@pytest.mark.parametrize("dtype", ["text", "text with NA", "int64", "iso", "timestamp"])
def test_nanosecond_times_stay_distinct(dtype):
    expected = 1_700_000_000_000_000_000 + 50 * np.arange(600)
    timestamps = expected.astype("datetime64[ns]")
    values = {
        "text": expected,
        "text with NA": [*expected, "NA"],
        "int64": pa.array(expected),
        "iso": timestamps,
        "timestamp": pa.array(timestamps),
    }[dtype]
    ticks = parse_ticks(values)
    assert ticks.dtype == np.int64
    assert ticks.tolist() == [*expected, ALWAYS][: len(values)]
    assert fit_format(values).to_arrow(ticks[:600]).cast(pa.int64()).to_pylist() == list(expected)


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (UNIX_SECONDS, UNIX_SECONDS * 1000),
        (UNIX_SECONDS * 1000, UNIX_SECONDS),
        (UNIX_SECONDS, [*UNIX_SECONDS, UNIX_SECONDS[0] * 10**6]),
        (UNIX_SECONDS, UNIX_SECONDS // 86_400),
        (range(365), np.arange(365) * 24),
    ],
)
def test_another_unit_is_rejected(trained, new):
    with pytest.raises(UserError, match="another unit"):
        parse_ticks(new, fit_format(trained))


def test_later_times_in_the_same_unit_are_accepted():
    time_format = fit_format(range(100))
    assert time_format.to_units(parse_ticks([150.5, 900], time_format)).tolist() == [150.5, 900]


def test_columns_of_one_run_must_agree():
    with pytest.raises(UserError, match="the other times are dates"):
        fit_format(DAYS, range(5))
    with pytest.raises(UserError, match="the other times are plain numbers"):
        parse_ticks(DAYS, fit_format(range(5)))
    with pytest.raises(UserError, match="another unit"):
        parse_ticks(UNIX_SECONDS[:9] * 1000, fit_format(UNIX_SECONDS, UNIX_SECONDS[:9] * 1000))


def test_time_format_comes_from_the_run():
    time_format = fit_format(format_all(DAYS, "%m/%d/%Y"))
    assert parse_ticks(["01/02/2023", ""], time_format).tolist() == [parse_ticks(DAYS)[1], ALWAYS]
    with pytest.raises(UserError, match="'13/02/2023', which is not a date"):
        parse_ticks(["01/02/2023", "13/02/2023"], time_format)


@pytest.mark.parametrize("factor", [1, 10**3, 10**9])
def test_unix_times_take_settings_as_numbers_or_dates(factor):
    values = UNIX_SECONDS * factor
    time_format, ticks = fit_format(values), parse_ticks(values)
    assert parse_time_setting("at", "2024-01-02", time_format) == ticks[24]
    assert parse_time_setting("at", values[24], time_format) == ticks[24]
    assert parse_duration("delay", "1d", time_format) == ticks[24] - ticks[0]
    assert parse_duration("delay", 86_400 * factor, time_format) == ticks[24] - ticks[0]
    assert time_format.format_time(ticks[25]) == "2024-01-02T01:00:00"


def test_settings_must_match_the_time_format():
    dates, numbers = fit_format(format_all(DAYS, "%Y%m%d")), fit_format(range(9))
    assert parse_time_setting("at", 20230102, dates) == parse_ticks(DAYS)[1]
    for parse, value, time_format in [
        (parse_duration, 30, dates),
        (parse_duration, "30d", numbers),
        (parse_time_setting, 30, dates),
        (parse_time_setting, "2023-01-02", numbers),
    ]:
        with pytest.raises(UserError, match=f"^key.*{value}"):
            parse("key", value, time_format)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("when", DAYS, True),
        ("when", format_all(DAYS, "%Y%m%d"), True),
        ("when", ["01/02/2023", "03/02/2023"], True),
        ("timestamp", range(9), True),
        ("created_at", UNIX_SECONDS, True),
        ("amount", UNIX_SECONDS, False),
        ("travel_time", range(9), False),
        ("opens", ["9:30", "10:00"], False),
        ("city", ["Oslo", "Rome"], False),
    ],
)
def test_is_time_column(name, values, expected):
    assert is_time_column(make_column(values, name)) == expected


def train_on_times(times, **settings):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(15, size=(2, len(times)))
    edges = pd.DataFrame({"src": src, "dst": dst + 15, "time": times, "flag": src % 2})
    config = {"dataset.label": "flag", "dataset.columns.time": "time", "dataset.directed": True}
    config |= {"task": "edge", "trainer.epochs": 1, "model.hidden": 8, "wandb.mode": "disabled"}
    return gnnrun.train(config | settings, edges=edges), edges


def test_digit_dates_train_as_iso_dates():
    digits, iso = (
        train_on_times(format_all(DAYS, pattern), **{"dataset.label_delay": "30d"})
        for pattern in ("%Y%m%d", "%Y-%m-%d")
    )
    pd.testing.assert_frame_equal(*(run.predict(edges=edges) for run, edges in (digits, iso)))


def test_evaluate_rejects_milliseconds_after_training_on_seconds():
    trained, edges = train_on_times(UNIX_SECONDS, **{"dataset.label_delay": 0})
    with pytest.raises(UserError, match="another unit"):
        trained.evaluate(edges=edges.assign(time=1000 * edges.time))


def test_predict_returns_nanosecond_times_exactly():
    times = 1_700_000_000_000_000_000 + 50 * np.arange(200)
    trained, edges = train_on_times(times, **{"dataset.label_delay": 0})
    assert sorted(trained.predict(edges=edges).time) == times.tolist()
