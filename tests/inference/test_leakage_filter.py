"""`evaluate` never scores what a run has seen, and scores all that it has not."""

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import QUICK, export_frames, make_molecules
from tests.support import NO_WANDB, build_experiment

LABELLED = QUICK | {"dataset.label": "y"}
LINKS = QUICK | {"task": "link"}


def generate_graph(seed, nodes=300, edges=900, features=True, positives=0.5):
    """Return nodes numbered from 0, and edges. Labels, features and edges are independent."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": range(nodes), "y": (rng.random(nodes) < positives).astype(int)})
    if features:
        table[["a", "b"]] = rng.normal(size=(nodes, 2)).round(3)
    src, dst = np.sort(rng.integers(nodes, size=(2, edges)), axis=0)
    pairs = pd.DataFrame({"src": src, "dst": dst}).query("src != dst").drop_duplicates()
    return table, pairs.reset_index(drop=True)


def count_test_examples(result):
    return result["examples"].get("test", 0)


@pytest.mark.parametrize("features", [True, False])
@pytest.mark.parametrize("edited", [0, 0.12, 1])
def test_edited_labels_do_not_hide_seen_nodes(features, edited):
    nodes, edges = generate_graph(0, features=features)
    trained = gnnrun.train(LABELLED, nodes=nodes, edges=edges)
    is_flipped = np.random.default_rng(1).random(300) < edited
    result = trained.evaluate(nodes.assign(y=nodes.y ^ is_flipped.astype(int)), edges[::-1])
    assert count_test_examples(result) == 60
    assert (
        "240 examples that this run was trained or validated on are not scored." in result["notes"]
    )


def test_grown_graph_is_recognised_by_features_or_edges():
    nodes, edges = generate_graph(0)
    trained = gnnrun.train(LABELLED, nodes=nodes, edges=edges)
    later, later_edges = generate_graph(1, nodes=400)
    grown = pd.concat([nodes.assign(y=later.y[:300]), later[300:]])
    assert count_test_examples(trained.evaluate(grown, later_edges)) == 160
    assert count_test_examples(trained.evaluate(later, pd.concat([edges, later_edges]))) == 160


@pytest.mark.parametrize("positives", [0.03, 0.5])
def test_other_graph_with_same_ids_is_scored_completely(positives):
    nodes, edges = generate_graph(0, positives=positives)
    trained = gnnrun.train(LABELLED, nodes=nodes, edges=edges)
    other = generate_graph(1, positives=positives)
    result = trained.evaluate(*other)
    assert count_test_examples(result) == 300
    assert any("scored as another graph" in note for note in result["notes"])
    assert count_test_examples(trained.evaluate(*other, same_graph=True)) == 60


@pytest.mark.parametrize("ids", [np.arange(400)[::-1], np.array([f"n{i}" for i in range(400)])])
def test_renamed_nodes_are_recognised_by_features(ids):
    nodes, edges = generate_graph(0, nodes=400)
    trained = gnnrun.train(LABELLED, nodes=nodes[:300], edges=edges[edges.dst < 300])
    renamed = nodes.assign(id=ids), edges.assign(src=ids[edges.src], dst=ids[edges.dst])
    result = trained.evaluate(*renamed)
    assert count_test_examples(result) == 160
    assert any(note.startswith("240 examples have other ids") for note in result["notes"])
    assert count_test_examples(trained.evaluate(*renamed, same_graph=False)) == 400


def test_renamed_classes_are_rejected():
    nodes, edges = generate_graph(0)
    trained = gnnrun.train(LABELLED, nodes=nodes, edges=edges)
    renamed = nodes.assign(y=nodes.y.map({0: "low", 1: "high"}))
    with pytest.raises(UserError, match=r"'high', 'low'.*none of the model's classes \('0', '1'"):
        trained.evaluate(renamed, edges)
    assert len(trained.predict(renamed, edges)) == 300


def test_repeated_features_identify_no_node():
    (nodes, edges), (others, other_edges) = generate_graph(0), generate_graph(1)
    trained = gnnrun.train(LABELLED, nodes=nodes.round(), edges=edges)
    assert count_test_examples(trained.evaluate(others.round(), other_edges)) == 300


def test_matching_labels_alone_require_same_graph():
    nodes, edges = generate_graph(0)
    trained = gnnrun.train(LABELLED, nodes=nodes, edges=edges)
    others, other_edges = generate_graph(1)
    with pytest.raises(UserError, match=r"100% of the labels.*same_graph=true.*same_graph=false"):
        trained.evaluate(others.assign(y=nodes.y), other_edges)
    for same_graph, count in ((True, 60), (False, 300)):
        result = trained.evaluate(others.assign(y=nodes.y), other_edges, same_graph=same_graph)
        assert count_test_examples(result) == count


def test_training_rows_marked_val_are_dropped():
    nodes, edges = generate_graph(0)
    splits = np.repeat(["train", "val", "test"], 100)
    trained = gnnrun.train(LABELLED, nodes=nodes.assign(split=splits), edges=edges)
    result = trained.evaluate(nodes.assign(split=np.repeat(["val", "test"], 150)), edges)
    assert result["examples"] == {"val": 50, "test": 100}


def test_builtin_training_nodes_are_recognised_in_tables():
    settings = "dataset.nodes=30", "trainer.epochs=1", NO_WANDB
    trained, (nodes, edges) = gnnrun.train(settings), export_frames(build_experiment(*settings)[1])
    for prefix in ("", "renamed "):
        tables = (table.assign(graph=prefix + table.graph) for table in (nodes, edges))
        result = trained.evaluate(next(tables).drop(columns="split"), next(tables))
        assert result["test"] == pytest.approx(trained.result["test"])


def test_graphs_are_recognised_by_content():
    nodes, edges = make_molecules()
    config = QUICK | {"dataset.label": "kind", "task": "graph"}
    trained = gnnrun.train(config, nodes=nodes, edges=edges)
    renamed = (table.assign(graph="new " + table.graph) for table in (nodes, edges))
    assert (
        count_test_examples(trained.evaluate(*renamed))
        == count_test_examples(trained.evaluate(nodes, edges))
        == 8
    )
    others = nodes.assign(mass=nodes.mass + 0.5)
    others["kind"] = np.where(others.graph.str[1:].astype(int) < 20, "a", "b")
    assert count_test_examples(trained.evaluate(others, edges)) == 40


def test_training_links_are_dropped_from_new_split():
    _, edges = generate_graph(0)
    split = np.resize(["train"] * 8 + ["val", "test"], len(edges))
    trained = gnnrun.train(LINKS, edges=edges.assign(split=split))
    assert trained.evaluate(edges=edges.assign(split=split))["test"] == trained.result["test"]
    new_split = np.resize(["train"] * 7 + ["test"] * 3, len(edges))
    result = trained.evaluate(edges=edges.assign(split=new_split))
    assert count_test_examples(result) == (split == "test").sum()
    assert f"{(new_split == 'test').sum() - count_test_examples(result)} examples" in " ".join(
        result["notes"]
    )


def test_reverse_of_test_link_stays_seen():
    _, edges = generate_graph(0)
    reverse = edges[:50].rename(columns={"src": "dst", "dst": "src"}).assign(split="test")
    edges = pd.concat([edges.assign(split="train"), reverse], ignore_index=True)
    edges.loc[100:150, "split"] = "val"
    trained = gnnrun.train(LINKS | {"dataset.directed": True}, edges=edges)
    edges.loc[:49, "split"] = "test"
    assert count_test_examples(trained.evaluate(edges=edges)) == 50


def test_training_graph_under_test_name_is_dropped():
    nodes, edges = make_molecules()
    split = np.array(["train", "train", "val", "test", "train"])[
        nodes.graph.str[1:].astype(int) % 5
    ]
    config = QUICK | {"dataset.label": "kind", "task": "graph"}
    trained = gnnrun.train(config, nodes=nodes.assign(split=split), edges=edges)
    first, second = nodes.graph[split == "train"].iloc[0], nodes.graph[split == "test"].iloc[0]
    swapped = (table.replace({"graph": {first: second, second: first}}) for table in (nodes, edges))
    assert (
        count_test_examples(trained.evaluate(*swapped)) == count_test_examples(trained.result) - 1
    )


def test_new_links_are_scored_without_split():
    nodes, edges = generate_graph(0)
    trained = gnnrun.train(LINKS, nodes=nodes, edges=edges[:600])
    result = trained.evaluate(nodes, edges)
    assert count_test_examples(result) == count_test_examples(trained.result) + len(edges) - 600


def test_node_embeddings_reject_other_graph_with_same_ids():
    nodes, edges = generate_graph(0, features=False)
    trained = gnnrun.train(LABELLED, nodes=nodes, edges=edges)
    other = generate_graph(1, nodes=250, features=False)
    for method in (trained.predict, trained.evaluate, trained.explain):
        with pytest.raises(UserError, match=r"match only \d% of the edges.*same_graph=true"):
            method(*other)
    assert len(trained.predict(*other, same_graph=True)) == 250
    assert len(trained.predict(nodes, edges[:40])) == 300
    assert len(trained.predict(nodes, pd.concat([edges, other[1]]))) == 300


@pytest.mark.parametrize("ids", [np.arange(400)[::-1], np.array([f"n{i}" for i in range(400)])])
@pytest.mark.parametrize(
    ("task", "feature"),
    [("edge", None), ("edge", "edge"), ("link", None), ("link", "node"), ("node", None)],
)
def test_renamed_training_graph_requires_same_graph(task, feature, ids):
    def generate_tables(seed, names):
        nodes, edges = generate_graph(seed, features=feature == "node")
        rng = np.random.default_rng(seed)
        if task == "edge":
            edges["y"] = rng.integers(2, size=len(edges))
        if feature == "edge":
            edges["amount"] = rng.normal(size=len(edges))
        nodes = nodes.assign(id=names[nodes.id]).drop(columns=[] if task == "node" else "y")
        return nodes, edges.assign(src=names[edges.src], dst=names[edges.dst])

    config = (LINKS if task == "link" else LABELLED) | {"task": task, "trainer.epochs": 1}
    nodes, edges = generate_tables(0, np.arange(300))
    trained = gnnrun.train(config | {"dataset.featureless": "structure"}, nodes=nodes, edges=edges)
    renamed = [table.sample(frac=1, random_state=0) for table in generate_tables(0, ids)]
    with pytest.raises(UserError, match=r"training graph with other node ids.*same_graph=false"):
        trained.evaluate(*renamed)
    assert count_test_examples(trained.evaluate(*renamed, same_graph=False)) > 0
    assert count_test_examples(trained.evaluate(*generate_tables(1, ids))) > 0
