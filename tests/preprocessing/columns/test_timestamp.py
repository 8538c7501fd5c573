"""Parsing and encoding of dates and times."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.errors import UserError
from gnnrun.preprocessing.columns import Column, ColumnOptions
from gnnrun.preprocessing.columns.date_parser import TEXT_FORMATS, DateParser
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_transform,
    get_roles,
    make_table,
    transform_dense,
)

DAYS = [date(2023, 1, 1) + timedelta(days) for days in range(0, 730, 5)]
SERIALS = [(day - date(1899, 12, 30)).days for day in DAYS]


def parse_seconds(values, **options):
    parser = DateParser(Column(make_table(t=values), "t", "auto"), ColumnOptions(**options))
    formats = parser.infer_formats(TEXT_FORMATS, np.ones(len(values), dtype=bool))
    timestamps = parser.parse_timestamps(formats)
    return ((timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "s")).tolist()


@pytest.mark.parametrize(
    ("pattern", "date_order"),
    [
        ("%Y-%m-%d %H:%M:%S", "auto"),
        ("%Y-%m-%dT%H:%M:%S.000Z", "auto"),
        ("%Y/%m/%d %H:%M:%S UTC", "auto"),
        ("%Y年%m月%d日 %H:%M:%S", "auto"),
        ("%a, %d %b %Y %H:%M:%S +0000", "auto"),
        ("%B %d, %Y at %I:%M:%S %p", "auto"),
        ("%d-%b-%y %H:%M:%S", "auto"),
        ("%d.%m.%Y %H:%M:%S", "day_first"),
        ("%m/%d/%y %I:%M:%S %p", "month_first"),
    ],
)
@given(st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), min_size=1))
def test_parse_inverts_strftime(pattern, date_order, times):
    times = [time.replace(microsecond=0, tzinfo=UTC) for time in times]
    values = [time.strftime(pattern) for time in times]
    assert parse_seconds(values, date_order=date_order) == [time.timestamp() for time in times]


def test_parse_handles_zones_typed_values_and_missing_values():
    noon = datetime(2024, 3, 1, 12, tzinfo=UTC)
    assert (
        parse_seconds(["2024-03-01T17:30+05:30", "2024-03-01 04:00-08"]) == [noon.timestamp()] * 2
    )
    assert parse_seconds(pa.array([noon], pa.timestamp("ns", "Asia/Tokyo"))) == [noon.timestamp()]
    assert np.isnan(parse_seconds(["", "NaT", "\\N", "0000-00-00"])).all()
    typed, text = (fit_transform(make_table(t=values)) for values in (pa.array(DAYS), DAYS))
    assert typed.tolist() == text.tolist()


def test_parse_accepts_mixed_spellings_and_times_without_a_date():
    spellings = ["2024-09-01", "1st Sept. 2024", "September 1, 2024", "2024-09", "2024.9.1"]
    assert set(parse_seconds(spellings)) == {datetime(2024, 9, 1, tzinfo=UTC).timestamp()}
    assert parse_seconds(["0:30", "1:05 pm", "27:15", "0:00:01,5"]) == [1800, 47100, 98100, 1.5]


def test_fit_infers_date_order_from_the_column_or_raises():
    expected = parse_seconds(["2024-02-01", "2024-02-13"])
    assert parse_seconds(["01/02/2024", "13/02/2024"]) == expected
    assert parse_seconds(["2/1/2024", "2/13/2024"]) == expected
    with pytest.raises(UserError, match=r"line 2.*dataset\.date_order=day_first"):
        fit_encoders(make_table(t=["01/02/2024", "03/02/2024"]))


def test_transform_takes_date_order_from_the_run_and_not_from_other_rows():
    encoders = fit_encoders(make_table(t=[day.strftime("%m/%d/%Y") for day in DAYS]))
    assert "month first" in encoders[0].describe()
    expected = transform_dense(make_table(t=["2024-01-02"]), encoders)
    assert transform_dense(make_table(t=["01/02/2024"]), encoders).tolist() == expected.tolist()
    day_first = make_table(t=["01/02/2024", "13/02/2024"])
    with pytest.raises(UserError, match="line 3: 't' is '13/02/2024', which is not a date"):
        transform_dense(day_first, encoders)
    iso = transform_dense(make_table(t=["2024-02-01", "2024-02-13"]), encoders)
    assert transform_dense(day_first, encoders, date_order="day_first").tolist() == iso.tolist()


def test_transform_rejects_ambiguous_date_if_training_had_no_date_order():
    encoders = fit_encoders(make_table(t=DAYS))
    assert transform_dense(make_table(t=["13/02/2024"]), encoders).any()
    with pytest.raises(UserError, match=r"line 2.*dataset\.date_order"):
        transform_dense(make_table(t=["01/02/2024", "13/02/2024"]), encoders)


@pytest.mark.parametrize("invalid", ["02/13/2024", "31/02/2024", "soon"])
def test_fit_names_invalid_date(invalid):
    with pytest.raises(UserError, match=f"line 7: 't' is '{invalid}', which is not a date"):
        fit_encoders(make_table(t=["13/02/2024", "14/02/2024"] * 2 + ["15/02/2024", invalid]))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("t", [day.strftime("%Y%m%d") for day in DAYS]),
        ("t", pa.array([float(day.strftime("%Y%m%d")) for day in DAYS])),
        ("t", [day.strftime("%d.%m.%y") for day in DAYS]),
        ("order_date", [day.strftime("%d%m%Y") for day in DAYS]),
        ("order_date", SERIALS),
        ("joined", SERIALS),
        ("ShippedDate", pa.array(SERIALS)),
    ],
)
def test_numeric_dates_encode_as_iso_dates(name, values):
    expected = fit_transform(make_table(t=DAYS)).tolist()
    assert fit_transform(make_table(**{name: values})).tolist() == expected


def test_numbers_that_are_not_named_like_dates_stay_numbers():
    digits = [day.strftime("%Y%m%d") for day in DAYS]
    table = make_table(salary=SERIALS, population=range(20_000_000, 20_000_146), date=digits)
    assert set(get_roles(fit_encoders(table, numeric="date")).values()) == {"number"}


def test_features_are_a_trend_and_the_cycles_that_vary():
    (encoder,), x = fit_encoders(make_table(t=DAYS)), fit_transform(make_table(t=DAYS))
    assert encoder.cycles == {"weekday": list(range(7)), "month": list(range(12))}
    assert np.diff(x[:, 0]) == pytest.approx(x[1, 0] - x[0, 0], abs=1e-5)
    assert x[:, 1:8].argmax(1).tolist() == [day.weekday() for day in DAYS]
    assert x[:, 8:].argmax(1).tolist() == [day.month - 1 for day in DAYS]
    hours = [datetime(2024, 5, 1) + timedelta(hours=count) for count in range(48)]
    assert fit_encoders(make_table(t=hours))[0].cycles == {"hour": list(range(24))}


def test_trend_clips_later_dates_and_sentinels():
    encoders = fit_encoders(make_table(t=DAYS))
    trend = transform_dense(make_table(t=[DAYS[-1], "2025-02-01", "2090-01-01"]), encoders)[:, 0]
    assert trend[0] < trend[1] < trend[2] < 3
    with_sentinel = fit_transform(make_table(t=[*DAYS, "9999-12-31"]))[:, 0]
    assert with_sentinel[-2] - with_sentinel[0] > 3


@pytest.mark.parametrize(
    "text",
    [
        "Fri Mar 01 13:00:00 +0100 2024",
        "Fri Mar  1 12:00:00 2024",
        "Fri Mar  1 12:00:00 UTC 2024",
        "Fri Mar  1 04:00:00 AM PST 2024",
        "01/Mar/2024:14:00:00 +0200",
        "2024-03-01 07:00:00 EST",
        "2024-03-01 17:30:00 +0530 IST",
        "2024-03-01 12:00:00 +0000 UTC",
        "2024-03-01T13:00+01:00[Europe/Paris]",
        "Fri Mar 01 2024 13:00:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_log_layouts_and_zone_names_are_dates(text):
    assert parse_seconds([text]) == [datetime(2024, 3, 1, 12, tzinfo=UTC).timestamp()]
    table = make_table(t=[text, text.replace("2024", "2023")])
    assert get_roles(fit_encoders(table)) == {"t": "date"}


def test_zone_name_with_no_known_offset_is_an_error():
    with pytest.raises(UserError, match="time zone has no known offset"):
        parse_seconds(["2024-03-01 17:30 IST"])
    table = make_table(t=["10:30 left", "11:00 left"] * 5)
    assert get_roles(fit_encoders(table)) == {"t": "category"}
