"""Integers with leading zeros are categories."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gnnrun
from gnnrun.errors import UserError
from gnnrun.preprocessing.columns import dump_encoders, load_encoders
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_labels,
    fit_transform,
    get_roles,
    make_table,
    transform_dense,
)
from tests.preprocessing.tables.support import QUICK, write_file

ZIPS = ["02139", "10001", "00501"] * 20
SERIALS = [f"{7 * n:05}" for n in range(60)]


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (ZIPS, "category"),
        ([*ZIPS, "", "NA", "02139-4307"], "category"),
        ([f"{month:02}" for month in range(1, 13)] * 5, "category"),
        (SERIALS, "id-like"),
        (["0", "10", "200"] * 20, "number"),
        (["01", "02", "2.5"] * 20, "number"),
        (["01", "02", "-03"] * 20, "number"),
    ],
)
def test_leading_zeros_make_integers_categorical(values, role):
    assert get_roles(fit_encoders(make_table(v=values))) == {"v": role}


def test_only_training_rows_decide_the_type():
    assert get_roles(
        fit_encoders(make_table(v=["1", "2", "03"]), np.array([True, True, False]))
    ) == {"v": "number"}


def test_numeric_setting_overrides_leading_zeros():
    for values in (ZIPS, SERIALS):
        assert "dataset.numeric" in fit_encoders(make_table(v=values))[0].describe()
        x = fit_transform(make_table(v=values), numeric="v")
        np.testing.assert_array_equal(x, fit_transform(make_table(v=map(int, values))))
    with pytest.raises(UserError, match="line 2: 'v' is 'red', which is not a number"):
        fit_encoders(make_table(v=["red", "1"]), numeric="v")


@pytest.mark.parametrize(
    "values",
    [ZIPS[:3], [2139, 10001, 501], pa.array([2139, 10001, 501]), ["2139.0", "10001", "0501"]],
)
def test_new_table_matches_without_leading_zeros(values):
    encoders = load_encoders(dump_encoders(fit_encoders(make_table(v=ZIPS))))
    assert transform_dense(make_table(v=values), encoders).tolist() == [
        [0, 1, 0],
        [0, 0, 1],
        [1, 0, 0],
    ]


def test_codes_that_differ_only_in_zeros_stay_distinct():
    encoders = fit_encoders(make_table(v=["01", "001"] * 20))
    assert transform_dense(make_table(v=["001", "01", "1"]), encoders).tolist() == [
        [1, 0],
        [0, 1],
        [0, 0],
    ]


def test_stored_category_requires_exact_zeros():
    encoders = load_encoders(
        [{"role": "category", "name": "v", "width": 2, "levels": ["01", "02"]}]
    )
    assert transform_dense(make_table(v=["01", "1"]), encoders).tolist() == [[1, 0], [0, 0]]


def test_padded_rating_is_detected_as_a_leak():
    rating = np.arange(100) % 10 + 1
    label = np.ones(100, dtype=bool), (rating > 5).astype(int)
    encoders = fit_encoders(make_table(v=[f"{stars:02}" for stars in rating]), label=label)
    assert get_roles(encoders) == {"v": "a threshold on it gives the label"}


def test_padded_label_is_classes():
    labels, _ = fit_labels(make_table(y=SERIALS * 3))
    assert (labels.kind, sorted(labels.names)) == ("class", SERIALS)
    assert fit_labels(make_table(y=SERIALS * 3), label_kind="number")[0].kind == "number"


def test_train_predict_and_serve_parse_codes_identically():
    nodes = pd.DataFrame({"id": range(60), "zip": ZIPS, "y": ["a", "b"] * 30})
    edges = pd.DataFrame({"src": range(59), "dst": range(1, 60), "branch": ZIPS[:59]})
    write_file("n.csv", nodes)
    write_file("e.csv", edges)
    run = gnnrun.train(QUICK | {"dataset.label": "y"}, nodes="n.csv", edges="e.csv")
    assert (run.run.schema.node_types[0].width, run.run.schema.edges.features) == (3, 3)
    stripped = run.predict(pd.read_csv("n.csv"), pd.read_csv("e.csv"))
    pd.testing.assert_frame_equal(stripped, run.predict())

    def serve_code(code):
        new = {"nodes": [{"id": 60, "zip": code}], "edges": [{"src": 0, "dst": 60, "branch": code}]}
        return run.service().answer(json.dumps(new))["predictions"]

    assert serve_code("02139") == serve_code(2139) != serve_code(10001)
