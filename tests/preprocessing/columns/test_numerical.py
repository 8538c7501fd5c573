"""Numbers, booleans and vectors: parsing, scaling and the range check."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from gnnrun.errors import UserError
from gnnrun.preprocessing.columns import column, make_passthrough_encoder
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_transform,
    make_table,
    transform_dense,
)

N = 60
RNG = np.random.default_rng(0)
LOGNORMAL, UNIFORM = RNG.lognormal(3, 2, 500), RNG.uniform(0, 100, 500)


def test_missing_numbers_are_imputed_and_counted(diagnostics):
    assert (
        fit_transform(make_table(v=["", "NA", "NaN", "\\N", *range(N)]))[:4].tolist()
        == [[0, 1]] * 4
    )
    assert [(d.code, d.message) for d in diagnostics] == [
        ("imputed_values", "Missing values were imputed in: v (4).")
    ]


def test_heavy_tail_is_compressed():
    x = fit_transform(make_table(v=np.logspace(0, 9, N)))[:, 0]
    assert np.abs(x).max() < 2
    assert x[N // 2] - x[N // 4] > 0.5


@pytest.mark.parametrize("template", ["{} {}", "{};{}", "{}|{}", "[{}, {}]", "[{} {}]", "({},{})"])
def test_vectors_are_parsed(template):
    table = make_table(v=[template.format(i + 0.5, -i) for i in range(N)])
    assert fit_transform(table, scale=False)[3].tolist() == [3.5, -3]


def test_vector_with_decimal_commas_does_not_depend_on_other_rows():
    encoders = [make_passthrough_encoder("x", 2)]
    table = make_table(x=["0,5 1,5", "[2.5, 3]"])
    assert transform_dense(table, encoders).tolist() == [[0.5, 1.5], [2.5, 3]]


def test_passthrough_encoder_only_normalizes():
    table = make_table(x=["1 3", "0 0"])
    assert transform_dense(table, [make_passthrough_encoder("x", 2)]).tolist() == [[1, 3], [0, 0]]
    normalizing = make_passthrough_encoder("x", 2, normalize=True)
    assert transform_dense(table, [normalizing]).tolist() == [[0.25, 0.75], [0, 0]]


@pytest.mark.parametrize(
    ("delimiter", "values", "expected"),
    [
        (",", ["1.100", "2"], 1.1),
        (";", ["1,100", "2"], 1.1),
        (",", ["1,100", "2.5"], 1100),
        ("\t", ["1.100", "2,5"], 1100),
        (";", ["1.5e3", "2,5"], 1500),
    ],
)
def test_decimal_mark_comes_from_the_column_or_the_delimiter(delimiter, values, expected):
    assert fit_transform(make_table(delimiter, v=values), scale=False)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("delimiter", "values", "other_values"),
    [
        *((delimiter, ["1.100", "4.512"], ["3,7", "1,25"]) for delimiter in (",", ";", "\t", None)),
        *((delimiter, ["1,100", "4,512"], ["3.7", "1.25"]) for delimiter in (",", ";")),
        (",", ["1,100", "4,512"], ["1", "2"]),
    ],
)
def test_ambiguous_decimal_mark_requires_the_setting(delimiter, values, other_values):
    table = make_table(delimiter, v=values, other=other_values)
    with pytest.raises(UserError, match=r"line 2.*'v'.*Set dataset\.decimal"):
        fit_encoders(table)
    decimal = "point" if "." in values[0] else "comma"
    x = fit_transform(table, decimal=decimal, scale=False, exclude="other")
    assert x[:, 0] == pytest.approx([1.1, 4.512])


def test_fit_rejects_mixed_decimal_marks():
    with pytest.raises(UserError, match="line 4: 'v' is '3,7', which is not a number"):
        fit_encoders(make_table(v=["1.5", "2.5", "3,7"]))


def test_other_columns_are_scanned_for_a_decimal_mark_once(monkeypatch):
    scanned, find_decimals = [], column._find_decimals
    monkeypatch.setattr(column, "_find_decimals", lambda t: scanned.append(t) or find_decimals(t))
    table = make_table(";", **{f"v{index}": ["8,240", "13,658"] for index in range(40)})
    assert fit_transform(table, scale=False)[0] == pytest.approx(8.24)
    assert len(scanned) == 1


@pytest.mark.parametrize(("trained", "expected"), [("2.5", 4.512), ("2,5", 4512)])
@pytest.mark.parametrize("other_row", ["3,7", "3.7", "3"])
def test_request_row_takes_decimal_mark_from_the_run(trained, expected, other_row):
    encoders = fit_encoders(make_table("\t", v=[trained, "1"]), scale=False)
    request = replace(make_table(None, v=["4.512", other_row]), independent_rows=True)
    x = transform_dense(request, encoders)[:, 0]
    assert x == pytest.approx([expected, float(other_row.replace(",", "."))])


@pytest.mark.parametrize(("delimiter", "values"), [(";", ["4.512", "3.7"]), (",", ["4.512"])])
def test_new_file_in_another_locale_is_not_read_as_thousands(delimiter, values):
    encoders = fit_encoders(make_table(";", v=["2,5", "1"]), scale=False)
    table = make_table(delimiter, v=values)
    with pytest.raises(UserError, match=r"line 2.*Set dataset\.decimal"):
        transform_dense(table, encoders)
    assert transform_dense(table, encoders, decimal="point")[0] == pytest.approx(4.512)


def test_typed_number_ignores_decimal_setting():
    encoders = fit_encoders(make_table(";", v=["2,5", "1"]), scale=False)
    x = transform_dense(make_table(None, v=pa.array([4.512])), encoders, decimal="comma")
    assert x[0] == pytest.approx(4.512)


def test_other_units_error_names_both_ranges():
    rates = np.linspace(1, 99, 200)
    encoders = fit_encoders(make_table(rate=[f"{rate:.1f}%" for rate in rates]))
    table = make_table(rate=rates.round(1))
    message = r"'rate' runs from 1 to 99, and in training it ran from 0\.01 to 0\.99.*check_ranges"
    with pytest.raises(UserError, match=message):
        transform_dense(table, encoders)
    assert transform_dense(table, encoders, check_ranges=False).shape == (200, 1)


@pytest.mark.parametrize(
    ("trained", "new", "is_rejected"),
    [
        (UNIFORM, UNIFORM / 100, True),
        (UNIFORM, UNIFORM * 10, True),
        (LOGNORMAL, LOGNORMAL * 100, True),
        (LOGNORMAL, LOGNORMAL / 1000, True),
        (UNIFORM / 100, [45.2], True),
        (UNIFORM, [0.3], False),
        (UNIFORM, [250], False),
        (UNIFORM, UNIFORM * 2 + 30, False),
        (UNIFORM, UNIFORM * 0, False),
        (LOGNORMAL, [LOGNORMAL.max() * 50], False),
        (LOGNORMAL, [*LOGNORMAL[:50], 1e12], False),
        (range(1, 2000), [1, 2, 3] * 20, False),  # the ages of new accounts, in days
        (1.7e9 + UNIFORM, 1.8e9 + UNIFORM, False),  # later times, in seconds
        ([0.1, 0.2, 0.3], UNIFORM, False),
    ],
)
def test_range_check_detects_other_units(trained, new, is_rejected):
    encoders = fit_encoders(make_table(v=trained))
    if is_rejected:
        with pytest.raises(UserError, match="training's units"):
            transform_dense(make_table(v=new), encoders)
    else:
        assert np.isfinite(transform_dense(make_table(v=new), encoders)).all()
