"""Node tables that list a node at many times."""

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import QUICK, get_column_roles, load_tables, write_file

SENSORS, DAYS = 8, pd.date_range("2024-01-01", periods=40)
EDGES = pd.DataFrame({"src": range(SENSORS - 1), "dst": range(1, SENSORS)})
SETTINGS = QUICK | {"dataset.columns.time": "day", "dataset.label": "kind"}


def make_readings():
    """Return shuffled daily readings, whose label follows from the same row's ``load``."""
    rng = np.random.default_rng(0)
    readings = pd.MultiIndex.from_product([range(SENSORS), DAYS], names=["id", "day"]).to_frame(
        False
    )
    load, noise = rng.normal(size=(2, len(readings))).round(3)
    return readings.assign(load=load, kind=load + 0.1 * noise).sample(frac=1, random_state=0)


def test_example_receives_features_as_of_its_time():
    readings = make_readings()
    trained = gnnrun.train(SETTINGS | {"trainer.epochs": 8}, nodes=readings, edges=EDGES)
    assert trained.result["test"]["r2"] > 0.8
    assert trained.result["examples"]["test"] == SENSORS * 8

    past = readings[readings.day < DAYS[30]]
    predictions = trained.predict(readings, EDGES, at="2024-01-31").set_index("id").sort_index()
    expected = trained.predict(past, EDGES, at="2024-01-31").set_index("id").sort_index()
    pd.testing.assert_frame_equal(predictions, expected, atol=1e-5)
    latest = readings[readings.day == DAYS[-1]].sort_values("id")
    now = trained.predict(readings, EDGES).astype({"id": int}).sort_values("id")
    assert np.corrcoef(now.prediction, latest.load)[0, 1] > 0.9


def test_versions_share_static_columns_and_later_versions_are_not_fitted():
    readings = make_readings()
    write_file("sensors.csv", pd.DataFrame({"id": range(SENSORS), "height": range(SENSORS)}))
    overrides = "dataset.columns.time=day", "dataset.nodes=[sensors.csv,n.csv]"
    dataset = load_tables(readings, EDGES, *overrides)
    assert get_column_roles(dataset) == {"height": "number", "load": "number"}
    assert dataset.train[0].times.history[0].x.shape == (len(readings), 2)
    changed = readings.assign(load=readings.load.where(readings.day < DAYS[24], 99))
    assert load_tables(changed, EDGES, *overrides).schema == dataset.schema


def test_copy_of_label_in_versions_is_dropped():
    readings = make_readings()
    dataset = load_tables(readings.assign(copy=readings.kind), EDGES, "dataset.columns.time=day")
    assert get_column_roles(dataset)["copy"] == "a copy of the label"


def test_two_versions_at_one_time_are_rejected():
    readings = make_readings()
    with pytest.raises(UserError, match=r"is also on n\.csv, line 2, with the same time"):
        load_tables(pd.concat([readings, readings[:1]]), EDGES, "dataset.columns.time=day")


def test_service_uses_latest_versions_with_new_rows():
    readings = make_readings()
    trained = gnnrun.train(SETTINGS | {"trainer.epochs": 1}, nodes=readings, edges=EDGES)
    edge = {"src": 0, "dst": 5}
    response = trained.service(readings, EDGES).answer({"ids": ["0"], "edges": [edge]})
    expected = trained.predict(readings, pd.concat([EDGES, pd.DataFrame([edge])])).set_index("id")
    (row,) = response["predictions"]
    assert row["prediction"] == pytest.approx(expected.prediction["0"], abs=1e-5)
