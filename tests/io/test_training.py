"""Files in published layouts train a run, and that run reads new files in the same way."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from tests.io.support import save_file
from tests.preprocessing.tables.support import QUICK, make_molecules

SIZE = 40
RING = pd.DataFrame({"src": range(SIZE), "dst": (np.arange(SIZE) + 2) % SIZE})
NODES = pd.DataFrame({"id": range(SIZE), "x": np.sin(np.arange(SIZE)), "y": ["a", "b"] * 20})
SPLIT = np.repeat(["train", "val", "test"], [6, 10, 24])


def train_on_tables(**settings):
    options = {f"dataset.{key}": value for key, value in settings.items() if key != "task"}
    return gnnrun.train(
        {"dataset": "tables", "task": settings.get("task", "node")} | options | QUICK
    )


def save_csv(name, frame, **options):
    return save_file(name, frame.to_csv(index=False, **options))


def assert_same_test_scores(trained, *tables, **options):
    assert trained.evaluate(*tables, **options)["test"] == pytest.approx(trained.result["test"])


def test_masks_aliases_and_headerless_edges():
    masks = {f"{name}_mask": name == SPLIT for name in ("train", "val", "test")}
    nodes = save_csv("n.csv", NODES.rename(columns={"id": "node_id"}).assign(**masks))
    trained = train_on_tables(
        nodes=nodes, edges=save_csv("e.txt", RING, header=False, sep=" "), label="y"
    )
    baseline = gnnrun.train(
        QUICK | {"dataset.label": "y"}, nodes=NODES.assign(split=SPLIT), edges=RING
    )
    assert trained.result["test"] == baseline.result["test"]
    assert_same_test_scores(trained, nodes, RING.set_axis(["from", "to"], axis=1))
    pd.testing.assert_frame_equal(trained.predict(NODES, RING), trained.predict())


def test_examples_file_and_parquet_directory():
    Path("parts").mkdir()
    RING[:9].to_parquet("parts/a.parquet")
    RING[9:].to_parquet("parts/b.parquet")
    labels = save_csv("y.csv", NODES[["id", "y"]].assign(split=SPLIT)[::-1])
    nodes = save_csv("n.csv", NODES[["id", "x"]])
    trained = train_on_tables(nodes=nodes, edges="parts", examples=labels, label="y")
    assert_same_test_scores(trained)
    new = trained.predict(NODES[["id", "x"]][:3], RING[:1])
    assert new.id.tolist() == ["0", "1", "2"]
    RING[:1].to_parquet("parts/c.parquet")
    with pytest.raises(UserError, match="parts has changed"):
        trained.predict()


def test_graph_labels_from_examples_file():
    nodes, edges = make_molecules(20)
    labels = save_csv("y.csv", nodes[["graph", "kind"]].drop_duplicates())
    options = {"task": "graph", "edges": save_csv("e.csv", edges), "label": "kind"}
    separate = train_on_tables(
        nodes=save_csv("n.csv", nodes.drop(columns="kind")), examples=labels, **options
    )
    assert (
        separate.result["test"]
        == train_on_tables(nodes=save_csv("m.csv", nodes), **options).result["test"]
    )


def test_symlinked_triple_files_give_the_split():
    names = [f"{name}.txt" for name in ("train", "valid", "test")]
    triples = RING.assign(relation="r")[["src", "relation", "dst"]]
    for name, part in zip(names, (triples[:30], triples[30:35], triples[35:]), strict=True):
        Path(name).symlink_to(save_csv(f"blob{part.index[0]}", part, header=False, sep="\t"))
    trained = train_on_tables(task="link", edges=names, edge_header=list(triples))
    with_split = triples.assign(split=np.repeat(["train", "val", "test"], [30, 5, 5]))
    assert (
        trained.result["test"]
        == train_on_tables(task="link", edges=save_csv("e.csv", with_split)).result["test"]
    )
    assert_same_test_scores(trained)
    assert trained.predict(pairs="test.txt").equals(trained.predict(pairs=RING[35:]))


def test_networkx_graph_equals_its_graphml_file():
    graph = nx.from_pandas_edgelist(RING, "src", "dst")
    nx.set_node_attributes(graph, NODES.set_index("id").to_dict("index"))
    nx.write_graphml(graph, "g.graphml")
    trained = train_on_tables(edges="g.graphml", label="y")
    assert (
        trained.result["test"]
        == (gnnrun.train(QUICK | {"dataset.label": "y"}, graph=graph).result["test"])
    )
    for predicted in trained.predict(edges="g.graphml"), trained.predict(graph=graph):
        pd.testing.assert_frame_equal(predicted, trained.predict())


def test_src_type_and_dst_type_for_one_file():
    edges = save_csv("e.csv", RING.set_axis(["userId", "movieId"], axis=1))
    names = {"columns.src": "userId", "columns.dst": "movieId"}
    trained = train_on_tables(task="link", edges=edges, src_type="user", dst_type="movie", **names)
    best = trained.predict(edges=RING, queries=RING[:2][["src"]], k=1)
    assert (best.src_type + " " + best.dst_type).tolist() == ["user movie"] * 2
    assert trained.predict(pairs=save_csv("best.csv", best)).score.tolist() == pytest.approx(
        best.score
    )
