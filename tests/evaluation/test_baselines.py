"""The `baselines` command, on generated data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import gnnrun
from gnnrun.evaluation import trees
from gnnrun.evaluation.node_features import FeatureReducer, NodeFeaturizer
from gnnrun.storage.features import SparseRows
from tests.preprocessing.tables.support import make_molecules, make_shop, write_file
from tests.support import build_experiment

ALONE, WITH_NEIGHBOURS = "trees on features", "trees with neighbours"
FILES = ["dataset=tables", "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.label=y"]


@pytest.fixture(autouse=True)
def _limit_rounds(monkeypatch):
    monkeypatch.setattr(trees, "MAX_ROUNDS", 30)
    monkeypatch.setattr(trees, "FIXED_ROUNDS", 15)


def make_neighbour_labels(label_type="two classes", count=400):
    """A node's label follows from its one neighbour's feature, and not from its own."""
    x = np.random.default_rng(0).normal(size=count)
    neighbour_x = x[np.arange(count) ^ 1]
    y = {
        "two classes": (neighbour_x > 0).astype(int),
        "classes": np.array(["low", "middle", "high"])[np.digitize(neighbour_x, [-0.5, 0.5])],
        "several labels": np.stack([neighbour_x > 0, neighbour_x > 0.7], 1).astype(int).tolist(),
        "number": neighbour_x,
    }[label_type]
    split = np.resize(["train", "train", "val", "train", "test"], count)
    nodes = pd.DataFrame({"id": range(count), "x": x, "y": y, "split": split})
    edges = pd.DataFrame({"src": range(0, count, 2), "dst": range(1, count, 2)})
    return {"nodes": nodes, "edges": edges}


@pytest.mark.parametrize(
    ("label_type", "metric", "max_uninformed"),
    [
        ("two classes", "auroc", 0.65),
        ("classes", "accuracy", 0.5),
        ("several labels", "auroc", 0.65),
        ("number", "r2", 0.1),
    ],
)
def test_only_trees_with_neighbours_learn_a_neighbours_feature(label_type, metric, max_uninformed):
    results = gnnrun.baselines({"dataset.label": "y"}, **make_neighbour_labels(label_type))[
        "baselines"
    ]
    dummy, alone, with_neighbours = (result["test"][metric] for result in results.values())
    assert max(dummy, alone) < max_uninformed
    assert with_neighbours > 0.9


def test_test_labels_change_no_prediction():
    tables, settings = make_neighbour_labels(), {"dataset.label": "y"}
    first = gnnrun.baselines(settings, **tables)["baselines"][WITH_NEIGHBOURS]
    tables["nodes"].loc[tables["nodes"].split == "test", "y"] ^= 1
    second = gnnrun.baselines(settings, **tables)["baselines"][WITH_NEIGHBOURS]
    assert second["val"] == first["val"]
    assert second["test"]["accuracy"] == pytest.approx(1 - first["test"]["accuracy"])


def test_an_inductive_split_hides_held_out_nodes_from_training_features():
    def build_training_features(tables):
        write_file("n.csv", tables["nodes"])
        write_file("e.csv", tables["edges"])
        experiment, data = build_experiment(*FILES, "dataset.inductive=true")
        featurizer = NodeFeaturizer(data.schema, data.train)
        return experiment.model.task.build_tree_inputs(featurizer, data.train, True)

    tables = make_neighbour_labels()
    before = build_training_features(tables)
    tables["nodes"].loc[tables["nodes"].split != "train", "x"] += 1
    assert build_training_features(tables).equal(before)


def test_without_validation_or_without_the_test():
    tables = make_neighbour_labels()
    result = gnnrun.baselines({"dataset.label": "y", "trainer.test": False}, **tables)
    assert [each["test"] for each in result["baselines"].values()] == [None] * 3
    tables["nodes"]["split"] = tables["nodes"].split.replace("val", "train")
    result = gnnrun.baselines({"dataset.label": "y", "dataset.validation": 0}, **tables)
    assert result["baselines"][WITH_NEIGHBOURS]["test"]["auroc"] > 0.9


def test_graphs_and_heterographs():
    for (nodes, edges), task in ((make_molecules(100), "graph"), (make_shop(), "node")):
        result = gnnrun.baselines({"dataset.label": "kind", "task": task}, nodes=nodes, edges=edges)
        for name in (ALONE, WITH_NEIGHBOURS):
            assert result["baselines"][name]["test"]["auroc"] > 0.8


def test_trees_receive_edge_feature_sums():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(400, size=(1500, 2)), columns=["src", "dst"])
    edges["amount"] = rng.normal(size=1500)
    total = np.bincount(edges.dst, edges.amount, 400)
    nodes = pd.DataFrame({"id": range(400), "y": (total > 0).astype(int)})
    settings = {"dataset.label": "y", "dataset.directed": True}
    results = gnnrun.baselines(settings, nodes=nodes, edges=edges)["baselines"]
    assert list(results) == ["the commonest class", WITH_NEIGHBOURS]  # nodes have no features
    assert results[WITH_NEIGHBOURS]["test"]["auroc"] > 0.9


def test_wide_features_keep_the_column_that_varies_most():
    matrix = sparse.random_array((200, 500), density=0.02, random_state=0).toarray()
    matrix[:, 321] = np.linspace(-1, 1, 200)
    both = [
        FeatureReducer(x)(x) for x in (SparseRows.from_matrix(matrix), torch.tensor(matrix).float())
    ]
    for reduced in both:
        assert reduced.shape == (200, 128)
        assert reduced[:, 0] == pytest.approx(matrix[:, 321], abs=1e-6)


def test_neighbours_and_svd_find_communities_and_degree_does_not():
    rng = np.random.default_rng(0)
    src = rng.integers(200, size=1500)
    edges = pd.DataFrame({"src": src, "dst": src // 25 * 25 + rng.integers(25, size=1500)})
    results = gnnrun.baselines({"task": "link"}, edges=edges)["baselines"]
    hits = {name: result["test"]["hits@10"] for name, result in results.items()}
    assert hits["ranking by degree"] < 0.15
    assert min(hits["common neighbours"], hits["truncated SVD"]) > 0.5


def test_baselines_are_stored_beside_a_run_and_reported(cli):
    tables = make_neighbour_labels()
    write_file("n.csv", tables["nodes"])
    write_file("e.csv", tables["edges"])
    quick = ["model=mlp", "trainer.epochs=2", "wandb.mode=disabled"]
    run = gnnrun.train([*FILES, *quick, "run_dir=runs/mlp"])
    before = {path: path.read_bytes() for path in Path("runs/mlp").iterdir()}

    for arguments in (["run_dir=runs/mlp"], [*FILES, "run_dir=runs"], [*FILES, "run_dir=runs"]):
        code, out, error = cli("baselines", *arguments)
        assert code == 0, error
        assert f"A baseline wins. On your tables, the best baseline ({WITH_NEIGHBOURS})" in out
    assert before == {path: path.read_bytes() for path in before}
    (record,) = json.loads(Path("runs/baselines.json").read_text())
    dummy = record["baselines"]["the commonest class"]["test"]
    assert dummy == run.result["knowing_nothing"]["test"]["scores"]

    out = cli("baselines", *FILES, "dataset.inductive=true", "run_dir=runs/mlp")[1]
    assert "No finished run in runs/mlp has this data and split." in out
    assert len(json.loads(Path("runs/mlp/baselines.json").read_text())) == 2
    Path("runs/mlp/baselines.json").unlink()

    assert "A baseline wins." in cli("report", "runs=runs", "output=report.csv")[1]
    table = pd.read_csv("report.csv").set_index("run")
    assert table.status.to_dict().items() >= {(WITH_NEIGHBOURS, "baseline"), ("mlp", "1 finished")}
    assert table["rank"][WITH_NEIGHBOURS] == 1
    assert cli("report", "runs=runs", "output=report.html")[0] == 0
    assert "A baseline wins." in Path("report.html").read_text()

    run.run.record_result(run.result | {"val": {"auroc": 1.5}, "test": {"auroc": 1.5}})
    assert "is behind the best run (mlp)" in cli("report", "runs=runs", "output=report.csv")[1]


def test_foreign_baselines_file_is_not_overwritten(cli):
    write_file("baselines.json", '{"foreign": 1}')
    code, _, error = cli("baselines", "dataset.nodes=40", "run_dir=.")
    assert (code, Path("baselines.json").read_text()) == (1, '{"foreign": 1}')
    assert "baselines.json" in error
