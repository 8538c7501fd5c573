"""A typed number stays a number when it shares a column with text in another locale."""

import json

import pandas as pd
import pyarrow as pa
import pytest

import gnnrun
from gnnrun.io.formats.arrow import from_arrow, infer_array
from gnnrun.io.reader import read_table
from gnnrun.io.roles import ExpectedColumns
from gnnrun.preprocessing.tables.concatenation import concat_tables
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_labels,
    make_table,
    transform_dense,
)


def read_mixed_column(source, values):
    frame = pd.DataFrame({"id": range(len(values)), "v": pd.Series(values, dtype=object)})
    if source == "objects":
        return from_arrow(pa.table({"v": infer_array(values)}), "request")
    if source == "two tables":
        return concat_tables([from_arrow(pa.table({"v": [value]}), "part") for value in values])
    if source == "workbook":
        frame.to_excel("n.xlsx", index=False)
    expected = ExpectedColumns("node", ("id",), {}, (), False)
    return read_table("n.xlsx" if source == "workbook" else frame, expected, "utf-8", None)


@pytest.mark.parametrize("source", ["objects", "frame", "workbook", "two tables"])
@pytest.mark.parametrize("decimal", ["auto", "comma"])
def test_typed_number_beside_decimal_comma_text(source, decimal):
    encoders = fit_encoders(make_table(";", v=["2,5", "1"]), scale=False)
    table = read_mixed_column(source, [4.512, "3,7", "1.100"])
    assert transform_dense(table, encoders, decimal=decimal)[:, 0] == pytest.approx(
        [4.512, 3.7, 1100]
    )


@pytest.mark.parametrize("source", ["objects", "frame", "workbook"])
def test_typed_number_beside_names_keeps_its_spelling(source):
    assert read_mixed_column(source, [1.5, "1.5.2"]).columns["v"].to_pylist() == ["1.5", "1.5.2"]
    table = read_mixed_column(source, [1.5, "2"])
    assert fit_labels(table, label="v", label_kind="class")[0].names == ("2", "1.5")


@pytest.mark.parametrize("decimal", [".", ","])
def test_request_row_does_not_depend_on_the_formats_of_other_rows(decimal):
    days = pd.date_range("2024-01-01", periods=60).strftime("%m/%d/%Y")
    nodes = pd.DataFrame({"id": range(60), "x": [i / 8 for i in range(60)], "day": days})
    nodes.assign(y=nodes.x > 3).to_csv("n.csv", sep=";", decimal=decimal, index=False)
    pd.DataFrame({"src": range(59), "dst": range(1, 60)}).to_csv("e.csv", index=False)
    config = {"dataset.label": "y", "trainer.epochs": 1, "wandb.mode": "disabled"}
    service = gnnrun.train(config, nodes="n.csv", edges="e.csv").service()

    def predict_first(*rows):
        return service.answer(json.dumps({"nodes": rows}))["predictions"][0]

    row, other = {"id": 60, "x": 4.512, "day": "01/02/2024"}, {"id": 61, "day": "2024-02-13"}
    assert predict_first(row, other | {"x": "3,7"}) == pytest.approx(predict_first(row), abs=1e-6)
    with pytest.raises(gnnrun.errors.UserError, match="'13/02/2024', which is not a date"):
        predict_first(row, other | {"x": 1, "day": "13/02/2024"})
