"""Detection of the columns that leak the label."""

import numpy as np
import pytest

from gnnrun.preprocessing.columns import ColumnOptions, drop_leaking_columns
from tests.preprocessing.columns.support import fit_encoders, get_roles, make_table

N = 120
ALL = np.ones(N, dtype=bool)
COPY, THRESHOLD = "a copy of the label", "a threshold on it gives the label"


def test_bijection_of_the_label_is_dropped():
    y = np.arange(N) % 3
    table = make_table(
        name=np.array(["sales", "design", "research"])[y],
        code=np.array([7, 2, 5])[y],
        incomplete=np.where(np.arange(N) % 5, y, ""),
        nearly=np.where(np.arange(N) == 0, 1, y),
        finer=np.arange(N) % 6,
        coarser=y == 0,
        serial=range(N),
    )
    kept = {"nearly": "number", "finer": "number", "coarser": "boolean", "serial": "number"}
    copies = dict.fromkeys(["name", "code", "incomplete"], COPY)
    assert get_roles(fit_encoders(table, label=(ALL, y))) == kept | copies
    assert get_roles(fit_encoders(table, label=(ALL, y), include="code"))["code"] == "number"


def test_only_training_labels_are_used():
    y, train_mask = np.arange(N) % 2, np.arange(N) < 60
    table = make_table(copy=y, other=np.where(train_mask, np.arange(N) % 3, y))
    for held_out in (y, 1 - y):
        encoders = fit_encoders(table, label=(train_mask, np.where(train_mask, y, held_out)))
        assert get_roles(encoders) == {"copy": COPY, "other": "number"}


@pytest.mark.parametrize("y", [np.arange(20) % 2, (np.arange(N) < 3).astype(int)])
def test_match_on_few_rows_is_ignored(y):
    assert get_roles(fit_encoders(make_table(v=y), label=(ALL[: len(y)], y))) == {"v": "number"}


def test_thresholded_rating_is_dropped_and_measurement_is_reported():
    rng = np.random.default_rng(0)
    rating = rng.integers(-10, 11, N)
    y = (rating < 0).astype(int)
    measured, strong = rating + rng.random(N), rating + rng.integers(-2, 3, N)
    encoders = fit_encoders(
        make_table(rating=rating, measured=measured, strong=strong), label=(ALL, y)
    )
    assert get_roles(encoders) == {"rating": THRESHOLD, "measured": "number", "strong": "number"}
    assert ["separates the classes" in encoder.describe() for encoder in encoders] == [
        False,
        True,
        False,
    ]


def test_number_that_separates_several_classes_is_reported():
    rating = np.arange(N) // 10
    table = make_table(rating=rating, overlapping=(np.arange(N) + 5) // 10, mixed=rating % 6)
    encoders = fit_encoders(table, label=(ALL, rating // 4))
    assert [encoder.separates_classes for encoder in encoders] == [True, False, False]
    (encoder,) = fit_encoders(make_table(v=np.arange(N) / 7), label=(ALL, np.arange(N) // 2))
    assert not encoder.separates_classes  # classes so small may be ordered by coincidence


def test_label_in_other_units_is_dropped():
    rng = np.random.default_rng(0)
    y = rng.normal(500, 100, N)
    table = make_table(euros=(0.9 * y + 3).round(2), strong=y + rng.normal(0, 2, N))
    assert get_roles(fit_encoders(table, label=(ALL, y))) == {"euros": COPY, "strong": "number"}


def test_copy_of_one_or_all_targets_is_dropped():
    y = np.random.default_rng(0).integers(2, size=(N, 3)).astype(float)
    table = make_table(
        one=y[:, 1] > 0,
        words=np.where(y[:, 2], "spam", "ham"),
        flags=y.astype(int).tolist(),
        total=y.sum(1),
    )
    assert get_roles(fit_encoders(table, label=(ALL, y))) == dict.fromkeys(table.columns, COPY) | {
        "total": "number"
    }
    y[::7, 1] = np.nan
    assert get_roles(fit_encoders(table, label=(ALL, y)))["one"] == COPY


def test_column_whose_missingness_is_the_label_is_dropped():
    left = np.arange(N) % 10 == 0
    days = [f"2024-03-{row % 28 + 1:02}" for row in range(N)]
    table = make_table(
        left_on=np.where(left, days, ""),
        plan=np.where(left, "", np.arange(N) % 7),
        called_on=np.where(np.arange(N) % 5 == 0, days, ""),
    )
    label, reason = (ALL, left.astype(int)), "whether it is empty gives the label"
    assert get_roles(fit_encoders(table, label=label)) == {
        "left_on": reason,
        "plan": reason,
        "called_on": "date",
    }
    assert get_roles(fit_encoders(table, label=label, include="left_on"))["left_on"] == "date"


def test_drop_leaking_columns_checks_one_row_for_each_example():
    table = make_table(copy=np.arange(40) % 2, other=np.arange(40) % 3)
    node_indices = np.arange(N) % 40
    examples, y = table.take_rows(node_indices), node_indices % 2
    encoders = drop_leaking_columns(examples, fit_encoders(table), ColumnOptions(), ALL, y)
    assert get_roles(encoders) == {"copy": COPY, "other": "number"}
    assert encoders[0].leaks_label


def test_column_that_subdivides_two_classes_is_dropped():
    rng = np.random.default_rng(0)
    y, variant = rng.integers(2, size=(2, N))
    statuses = np.array(["active", "trial", "closed", "cancelled"])
    table = make_table(
        status=statuses[2 * y + variant],
        overlapping=statuses[y + variant],
        refund=y * rng.uniform(5, 99, N),
        balance_change=y * rng.normal(size=N),
    )
    assert get_roles(fit_encoders(table, label=(ALL, y))) == {
        "status": "each of its values has one class",
        "overlapping": "category",
        "refund": THRESHOLD,
        "balance_change": "whether it is 0 gives the label",
    }
