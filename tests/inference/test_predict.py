import json
import os
import shutil
from pathlib import Path

import dgl
import numpy as np
import pandas as pd
import pytest
import torch

import gnnrun
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import (
    QUICK,
    export_frames,
    make_molecules,
    make_shop,
    read_example_tables,
    write_file,
)
from tests.support import NO_WANDB, build_experiment

UNUSUAL_IDS = ["007", "7", "-1", "NA", "1e5", "=1+1", "@x", "-a", 'a,"b"', "治疗"]
TEAM = QUICK | {"dataset.label": "team"}


def read_output(path):
    return pd.read_csv(path, dtype=dict.fromkeys(["id", "src", "dst"], str), keep_default_na=False)


@pytest.fixture
def run_dir(cli):
    """A run that was trained on files."""
    for name, frame in zip(("n.csv", "e.csv"), read_example_tables(), strict=True):
        write_file(name, frame)
    files = "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.label=team"
    assert (
        cli(
            "dataset=tables", *files, NO_WANDB, "trainer.epochs=25", "run_dir=grid/model=gat,seed=0"
        )[0]
        == 0
    )
    return "grid/model=gat,seed=0"


def test_moved_run_predicts_without_training_files(cli, run_dir):
    assert not any(b"E0123" in path.read_bytes() for path in Path(run_dir).iterdir())
    shutil.move(run_dir, "moved")
    os.remove("n.csv")
    os.remove("e.csv")
    nodes, edges = read_example_tables("new_")
    expected = gnnrun.load("moved").predict(nodes, edges)

    renamed = dict(zip(nodes.id, UNUSUAL_IDS, strict=False))
    nodes, edges = nodes.replace(renamed).sample(frac=1, random_state=0), edges.replace(renamed)
    write_file("a.csv", nodes[nodes.columns[::-1]])
    write_file("b.csv", edges[["dst", "src"]].sample(frac=1, random_state=0))
    for output in ("out/p.parquet", "p.csv"):
        assert cli("predict", "run=moved", "nodes=a.csv", "edges=b.csv", f"output={output}")[0] == 0
    exact, text = pd.read_parquet("out/p.parquet"), read_output("p.csv")
    assert list(exact) == ["id", "prediction", "score_design", "score_research", "score_sales"]
    assert exact.id.tolist() == nodes.id.tolist()
    assert text.id.tolist() == [f"'{i}" if i in ("=1+1", "@x", "-a") else i for i in nodes.id]
    assert exact.equals(gnnrun.load("moved").predict("a.csv", "b.csv"))
    for table in (exact, text):
        np.testing.assert_allclose(table.iloc[:, 2:], expected.iloc[nodes.index, 2:], atol=1e-5)


def test_training_tables_are_read_again_and_verified(cli, run_dir, monkeypatch, tmp_path):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("evaluate", f"run=../{run_dir}", "output=s.json")[0] == 0
    scores, trained = json.loads(Path("s.json").read_text()), gnnrun.load(f"../{run_dir}")
    assert all(scores[key] == trained.result[key] for key in ("metric", "val", "test"))
    nodes, edges = read_example_tables()
    accuracy = (trained.predict(nodes, edges, same_graph=False).prediction == nodes.team).mean()
    renamed = [table.replace("^E", "F", regex=True) for table in (nodes, edges)]
    with pytest.raises(UserError, match="training graph with other node ids"):
        trained.evaluate(*renamed)
    scores = trained.evaluate(*renamed, same_graph=False)
    assert scores["test"]["accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.85
    assert not trained.predict(edges=edges[:50]).equals(trained.predict())

    write_file("../e.csv", edges[1:])
    assert f"{tmp_path}/e.csv has changed" in cli("predict", f"run=../{run_dir}", "output=p.csv")[2]
    os.remove("../n.csv")
    assert (
        f"{tmp_path}/n.csv, which this run was trained on, is gone"
        in cli("evaluate", f"run=../{run_dir}")[2]
    )
    assert os.listdir() == ["s.json"]


def test_output_never_replaces_input_and_is_atomic(cli, run_dir, monkeypatch):
    shutil.copy("n.csv", "new.csv")
    os.symlink("new.csv", "link.csv")
    for output in ("n.csv", "./new.csv", "link.csv"):
        assert (
            "would replace the input"
            in cli("predict", f"run={run_dir}", "nodes=new.csv", f"output={output}")[2]
        )
    assert "would replace" in cli("evaluate", f"run={run_dir}", f"output={run_dir}/result.json")[2]

    def fail_midway(table, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    write_file("p.csv", "earlier")
    before = set(os.listdir())
    monkeypatch.setattr("pyarrow.csv.write_csv", fail_midway)
    assert "No space left" in cli("predict", f"run={run_dir}", "output=p.csv")[2]
    assert (Path("p.csv").read_text(), set(os.listdir())) == ("earlier", before)


def test_new_categories_columns_relations_and_names(cli, run_dir):
    trained, (nodes, edges) = gnnrun.load(run_dir), read_example_tables("new_")
    assert trained.predict(nodes.assign(office="Mars", extra=1), edges).notna().all().all()
    with pytest.raises(UserError, match="no column 'trips'"):
        trained.predict(nodes.drop(columns="trips"), edges)
    with pytest.raises(UserError, match="no relation 'phones'"):
        trained.predict(nodes, edges.assign(relation="phones"))
    with pytest.raises(UserError, match="no node type 'robot'"):
        trained.predict(nodes.assign(type="robot"), edges[:0])
    write_file("a.csv", nodes.rename(columns={"id": "key"}))
    write_file("b.csv", edges)
    cli(
        "predict",
        f"run={run_dir}",
        "nodes=a.csv",
        "edges=b.csv",
        "dataset.columns.id=key",
        "output=p.csv",
    )
    assert (
        read_output("p.csv").prediction.tolist()
        == trained.predict(nodes, edges).prediction.tolist()
    )
    assert "Did you mean output" in cli("predict", f"run={run_dir}", "output=p.csv", "outptu=q")[2]


def test_node_embeddings_follow_ids_and_reject_new_ids():
    nodes, edges = read_example_tables()
    trained = gnnrun.train(TEAM, nodes=nodes[["id", "team"]], edges=edges)
    forward, backward = (trained.predict(n, edges).set_index("id") for n in (nodes, nodes[::-1]))
    pd.testing.assert_frame_equal(forward, backward.loc[forward.index], atol=1e-5)
    with pytest.raises(UserError, match=r"'E0501' is new.*dataset\.featureless=structure"):
        trained.predict(*read_example_tables("new_"))
    with pytest.raises(UserError, match="trained on data frames"):
        trained.predict()
    structural = gnnrun.train(
        TEAM | {"dataset.featureless": "structure"}, nodes=nodes[["id", "team"]], edges=edges
    )
    assert len(structural.predict(edges=read_example_tables("new_")[1])) == 120


def test_types_graphs_and_embeddings():
    config = QUICK | {"dataset.label": "kind"}
    typed = gnnrun.train(
        config | {"model": "rgcn"}, nodes=make_shop()[0], edges=make_shop()[1]
    ).predict(*make_shop())
    assert (list(typed)[:3], set(typed.type), len(typed)) == (
        ["id", "type", "prediction"],
        {"user"},
        30,
    )
    nodes, edges = make_molecules()
    for task, keys in (("node", ["id", "graph"]), ("graph", ["graph"])):
        trained = gnnrun.train(config | {"task": task}, nodes=nodes, edges=edges)
        table = trained.predict(nodes.drop(columns="kind"), edges, embeddings=True)
        assert list(table)[: len(keys) + 4] == [
            *keys,
            "prediction",
            "score_a",
            "score_b",
            "embedding_0",
        ]
        assert len(table) == len(nodes[keys].drop_duplicates())
        alone = trained.predict(nodes[nodes.graph == "g7"], edges[edges.graph == "g7"])
        np.testing.assert_allclose(alone.score_a, table[table.graph == "g7"].score_a, atol=1e-5)


def test_link_proposals_equal_best_scored_pairs(cli):
    nodes, edges = make_shop()
    write_file("n.csv", nodes)
    write_file("e.csv", edges)
    files = "dataset.nodes=n.csv", "dataset.edges=e.csv", "task=link", "task.relation=治疗"
    assert (
        cli("dataset=tables", "model=rgcn", *files, NO_WANDB, "trainer.epochs=2", "run_dir=run")[0]
        == 0
    )
    trained = gnnrun.load("run")
    assert trained.evaluate()["test"] == trained.result["test"]
    assert trained.evaluate(nodes, edges)["examples"]["test"] == trained.result["examples"]["test"]

    all_pairs = pd.MultiIndex.from_product([range(30), range(12)], names=["src", "dst"]).to_frame(
        index=False
    )
    all_pairs = all_pairs.sample(frac=1, random_state=0)
    scored = trained.predict(pairs=all_pairs)
    assert scored[["src", "dst"]].values.tolist() == all_pairs.astype(str).values.tolist()
    known = set(map(tuple, edges[edges.relation == "治疗"][["src", "dst"]].astype(str).values))
    new = scored[[pair not in known for pair in zip(scored.src, scored.dst, strict=True)]]
    for by in ("src", "dst"):
        assert cli("predict", "run=run", "k=3", f"by={by}", "output=top.csv")[0] == 0
        top = read_output("top.csv")
        assert not known & set(zip(top.src, top.dst, strict=True))
        assert (set(top.relation), set(top.dst_type), set(top["rank"])) == (
            {"治疗"},
            {"Side Effect"},
            {1, 2, 3},
        )
        best = new.groupby(by).score.nlargest(3)
        np.testing.assert_allclose(top.sort_values([by, "rank"]).score, best, atol=1e-5)
    assert trained.predict(queries=pd.DataFrame({"dst": [4]}), k=2).dst.tolist() == ["4", "4"]
    assert len(trained.predict(embeddings=True)) == 42
    with pytest.raises(UserError, match="row 1: '0 to 99' fits no link"):
        trained.predict(pairs=pd.DataFrame({"src": [0], "dst": [99]}))


def test_builtin_run_accepts_tables():
    settings = "dataset.nodes=30", "trainer.epochs=2", NO_WANDB
    trained, (nodes, edges) = gnnrun.train(settings), export_frames(build_experiment(*settings)[1])
    stored, new = (
        t.set_index(["graph", "id"]).sort_index()
        for t in (trained.predict(), trained.predict(nodes, edges))
    )
    pd.testing.assert_frame_equal(stored, new, atol=1e-5)
    assert trained.evaluate(nodes, edges)["test"] == trained.result["test"]


def test_dgl_graphs():
    torch.manual_seed(0)
    graph = dgl.rand_graph(50, 200)
    graph.ndata["feat"] = torch.randn(50, 3)
    graph.ndata["label"] = (graph.ndata["feat"][:, 0] > 0).long()
    for index, split in enumerate(("train", "val", "test")):
        graph.ndata[f"{split}_mask"] = torch.arange(50) % 3 == index
    trained = gnnrun.train(QUICK, graph=graph)
    accuracy = trained.predict(graph=graph).prediction.astype(int) == graph.ndata["label"].numpy()
    assert accuracy[2::3].mean() == pytest.approx(trained.result["test"]["accuracy"])
    assert not trained.experiment.schema.relations[0].symmetric

    typed = dgl.heterograph({("u", "buys", "i"): graph.edges(), ("i", "near", "i"): ([], [])})
    trained = gnnrun.train(QUICK | {"model": "rgcn", "task": "link"}, graph=typed)
    assert set(trained.predict(graph=typed, k=1).relation) == {"buys"}


def test_inspect_trains_nothing(cli):
    write_file("n.csv", make_shop()[0].assign(user_id=range(42)))
    write_file("e.csv", make_shop()[1])
    code, out, _ = cli(
        "inspect",
        "dataset=tables",
        "dataset.nodes=n.csv",
        "dataset.edges=e.csv",
        "dataset.label=kind",
    )
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0
    assert {
        "user 30 1 features",
        "train 1 18",
        "age user number",
    } <= set(rows)
    assert any(row.startswith("user_id user not used: id-like") for row in rows)
    assert any(row.startswith("治疗 user Side Effect") for row in rows)
    assert any(row.startswith("old ") and "%" in row for row in rows)
    assert sorted(os.listdir()) == ["e.csv", "n.csv"]


def test_new_files_use_training_formats():
    nodes, edges = read_example_tables()
    nodes = nodes.assign(pay=np.arange(300) * 7 + 45_121, zone=[10, 20, 30] * 100)
    nodes.loc[0, "pay"] = 1_234_567
    text = nodes.assign(pay=[f"{pay:,}".replace(",", ".") for pay in nodes.pay])
    write_file("n.csv", text)
    trained = gnnrun.train(TEAM | {"dataset.categorical": "zone"}, nodes="n.csv", edges=edges)
    write_file("later.csv", text[1:].astype({"zone": float}))
    expected = trained.predict(nodes[1:], edges[:0])
    pd.testing.assert_frame_equal(trained.predict("later.csv", edges[:0]), expected)
    floats = nodes.assign(years=1.231)
    comma = trained.predict(floats, edges, reading={"decimal": "comma"})
    pd.testing.assert_frame_equal(comma, trained.predict(floats, edges))


def test_missing_role_column_is_named():
    config = QUICK | {"dataset.label": "kind"}
    nodes, edges = make_molecules()
    trained = gnnrun.train(config | {"task": "graph"}, nodes=nodes, edges=edges)
    with pytest.raises(UserError, match="no column 'graph'"):
        trained.predict(*(t[t.graph == "g1"].drop(columns="graph") for t in (nodes, edges)))
    nodes, edges = make_shop()
    trained = gnnrun.train(config, nodes=nodes, edges=edges)
    with pytest.raises(UserError, match="no column 'relation'"):
        trained.predict(nodes, edges.drop(columns="relation"))
    with pytest.raises(UserError, match="no table has a column 'flod'"):
        trained.evaluate(nodes, edges, reading={"columns": {"split": "flod"}})


def test_relation_files_are_matched_by_name():
    nodes, edges = read_example_tables()
    write_file("likes.csv", edges[:200])
    write_file("hates.csv", edges[200:])
    write_file("n.csv", nodes)
    files = [gnnrun.File(f"{name}.csv", relation=name) for name in ("likes", "hates")]
    trained = gnnrun.train(TEAM | {"model": "rgcn", "dataset.nodes": "n.csv"}, edges=files)
    assert trained.predict(edges=["hates.csv", "likes.csv"]).equals(trained.predict())
    Path("new").mkdir()
    write_file("new/likes.csv", edges[:100])
    expected = trained.predict(edges=["new/likes.csv", "hates.csv"])
    assert trained.predict(edges="new/likes.csv").equals(expected)


def test_self_links_are_not_proposed():
    nodes, edges = read_example_tables()
    config = QUICK | {"task": "link", "task.decoder": "dot", "dataset.directed": True}
    trained = gnnrun.train(config, nodes=nodes.set_index("id", drop=False), edges=edges)
    top = trained.predict(nodes, edges, k=1)
    assert (len(top), (top.src == top.dst).sum()) == (300, 0)
    with pytest.raises(UserError, match="by=source is not valid"):
        trained.predict(nodes, edges, by="source")


def test_dgl_graph_ids_and_unusual_tensors():
    graph = dgl.rand_graph(30, 90)
    graph.ndata.update(
        feat=torch.randn(30, 2).bfloat16(), label=torch.arange(30) % 2, none=torch.ones(30, 0)
    )
    trained = gnnrun.train(QUICK, graph=graph)
    before = trained.predict(graph=graph)
    graph.ndata["id"] = torch.randperm(30)
    assert trained.predict(graph=graph).equals(before)
    graph.ndata["train_mask"] = torch.ones(30, 5)
    with pytest.raises(UserError, match="must be 1-dimensional"):
        trained.predict(graph=graph)
