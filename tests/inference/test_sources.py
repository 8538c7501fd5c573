"""Every omitted table is read again, and a copy of the training tables predicts identically."""

import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import QUICK, make_random_graph
from tests.support import ROOT

SETTINGS = QUICK | {"trainer.epochs": 1}


@pytest.mark.parametrize("labels_in_database", [False, True])
def test_copy_of_database_predicts_identically(labels_in_database):
    paths = {name: ROOT / f"examples/shop/{name}.csv" for name in ("customers", "orders")}
    tables = {name: pd.read_csv(path) for name, path in paths.items()}
    tables["orders"] = tables["orders"].drop(columns="product_id")[::10]
    tables["labels"] = pd.read_csv(ROOT / "examples/shop_leavers.csv")[::5]
    tables["labels"].to_csv("labels.csv", index=False)
    with closing(sqlite3.connect("shop.db")) as database:
        for name, table in tables.items():
            table.to_sql(name, database, index=False)
    nodes = [
        gnnrun.File("shop.db", "customers", sheet="customers", columns={"id": "customer_id"}),
        gnnrun.File(
            "shop.db",
            "orders",
            sheet="orders",
            columns={"id": "order_id"},
            keys={"customer_id": "customers"},
        ),
    ]
    source = "shop.db,sheet:labels" if labels_in_database else "labels.csv"
    overrides = [f"{key}={value}" for key, value in SETTINGS.items()]
    overrides += ["dataset.label=leaves", "dataset.columns.time=date", "dataset.label_delay=30d"]
    trained = gnnrun.train(
        [*overrides, f"dataset.examples=[{{path:{source},type:customers}}]"], nodes=nodes
    )
    expected = trained.predict()
    shutil.move("shop.db", "copy.db")
    pd.testing.assert_frame_equal(trained.predict("copy.db"), expected)
    assert not trained.predict("copy.db", reading={"examples": []}).equals(expected)


def test_copy_of_edges_keeps_isolated_nodes_and_edge_labels():
    nodes, edges = make_random_graph(0, num_edges=200)
    nodes[["id", "y"]].to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    edges.assign(y=edges.index % 2).to_csv("labels.csv", index=False)
    shutil.copy("edges.csv", "copy.csv")
    config = SETTINGS | {"dataset.label": "y", "dataset.featureless": "structure"}
    trained = gnnrun.train(config, nodes="nodes.csv", edges="edges.csv")
    pd.testing.assert_frame_equal(trained.predict(edges="copy.csv"), trained.predict())
    config |= {"task": "edge", "dataset.examples": "labels.csv"}
    trained = gnnrun.train(config, edges="edges.csv")
    for table in ("copy.csv", edges):
        pd.testing.assert_frame_equal(trained.predict(edges=table), trained.predict())


def test_labels_in_new_table_replace_training_examples():
    nodes, edges = make_random_graph(0)
    nodes[["id", "y"]].to_csv("labels.csv", index=False)
    config = SETTINGS | {"dataset.label": "y", "dataset.examples": "labels.csv"}
    trained = gnnrun.train(config, nodes=nodes.drop(columns="y"), edges=edges)
    assert trained.evaluate(nodes.drop(columns="y"), edges)["examples"] == {"test": 60}
    assert trained.evaluate(*make_random_graph(1, num_nodes=100))["examples"] == {"test": 100}
    nodes[:10].to_csv("labels.csv")
    with pytest.raises(UserError, match=r"labels\.csv has changed.*dataset\.examples="):
        trained.evaluate(nodes.drop(columns="y"), edges)
