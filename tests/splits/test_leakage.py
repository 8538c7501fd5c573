"""Splits and predictions must not leak held-out examples."""

import logging
import random

import numpy as np
import pandas as pd
import pytest
import torch

import gnnrun
from gnnrun.errors import UserError
from gnnrun.storage.output_columns import get_node_ids
from tests.preprocessing.tables.support import (
    QUICK,
    export_frames,
    get_messages,
    make_random_graph,
    write_file,
)
from tests.support import NO_WANDB, build_experiment, train

LINKS = QUICK | {"task": "link"}


def to_pairs(triples):
    return {frozenset((src, dst)) for src, _, dst in triples.tolist()}


def build_link_dataset(edges, *overrides):
    write_file("e.csv", edges)
    return build_experiment("dataset=tables", "dataset.edges=e.csv", "task=link", *overrides)[1]


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("gnnrun"), "propagate", True)
    caplog.set_level(logging.INFO, "gnnrun")
    return caplog


def test_predict_excludes_held_out_links_by_default(log):
    nodes, edges = make_random_graph(0, num_nodes=40, num_edges=200)
    edges["split"] = np.resize(["train"] * 4 + ["val", "test"], len(edges))
    training, test = edges[edges.split == "train"], edges[edges.split == "test"]
    trained = gnnrun.train(LINKS, nodes=nodes, edges=edges)
    scores = trained.predict(nodes, edges, pairs=test)
    assert "use_held_out=true" in log.text
    assert scores.equals(trained.predict(nodes, training.drop(columns="split"), pairs=test))
    assert "are links of the graph" not in log.text
    with_held_out = trained.predict(nodes, edges, pairs=test, use_held_out=True)
    assert f"{len(test)} of these {len(test)} pairs are links of the graph" in log.text
    unsplit = trained.predict(nodes, edges.drop(columns="split"), pairs=test)
    np.testing.assert_allclose(with_held_out.score, unsplit.score, atol=1e-5)

    def count_test_links(table):
        listed = set(zip(table.src.astype(int), table.dst.astype(int), strict=True))
        return sum(pair in listed for pair in zip(test.src, test.dst, strict=True))

    assert count_test_links(trained.predict(nodes, edges, k=40)) == len(test)
    assert count_test_links(trained.predict(nodes, edges, k=40, use_held_out=True)) == 0
    assert count_test_links(trained.explain(nodes, edges)) == 0
    assert count_test_links(trained.explain(nodes, edges, use_held_out=True)) == len(test)


@pytest.mark.parametrize("directed", [False, True])
def test_validation_links_leave_training_graph_in_both_directions(directed):
    edges = make_random_graph(0)[1]
    edges["split"] = np.resize(["train"] * 9 + ["test"], len(edges))
    both = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})])
    dataset = build_link_dataset(both, "dataset.validation=0.2", f"dataset.directed={directed}")
    (train,), (val,) = dataset.train, dataset.val
    assert len(to_pairs(val.examples.links)) == round(0.2 * (edges.split == "train").sum())
    assert not to_pairs(val.examples.links) & to_pairs(train.graph.triples)
    assert val.graph is train.graph


def test_non_target_relation_keeps_its_edges():
    edges = make_random_graph(0)[1]
    edges["relation"] = np.resize(["buys", "other"], len(edges))
    edges["split"] = np.resize(["test"] + ["train"] * 9, len(edges))
    dataset = build_link_dataset(edges, "dataset.validation=0.2", "task.relation=buys")
    assert (dataset.train[0].graph.relations == 1).sum() == (edges.relation == "other").sum()


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "task.split_seed=3 dataset.directed=true",
        "task.relation=buys dataset.nodes=n.csv model=rgcn",
        "dataset.validation=0.2",
        "dataset.validation=0.2 dataset.columns.graph=part",
    ],
)
def test_held_out_link_features_do_not_change_training_loss(settings):
    nodes, edges = make_random_graph(0, num_nodes=40, num_edges=300)
    generator = np.random.default_rng(0)
    edges["amount"] = generator.normal(size=len(edges)).round(3)
    edges["how"] = generator.choice(["card", "wire"], len(edges))
    if "task.relation" in settings:
        write_file("n.csv", nodes.assign(type=np.resize(["user", "item"], len(nodes))))
        edges["relation"] = generator.choice(["buys", "other"], len(edges))
    if "validation" in settings:
        edges["split"] = np.resize(["train"] * 9 + ["test"], len(edges))
    if "graph" in settings:
        edges = edges[edges.src % 2 == edges.dst % 2].assign(part=lambda table: table.src % 2)
    dataset, trained_on = build_link_dataset(edges, *settings.split()), set()
    for data in dataset.train:
        ids = np.array(get_node_ids(data).to_pylist(), dtype=int)
        trained_on |= set(map(frozenset, ids[data.graph.triples[:, ::2]].tolist()))
    is_training = np.array(
        [frozenset(pair) in trained_on for pair in edges[["src", "dst"]].to_numpy()]
    )
    if "task.relation" not in settings:
        amount = dataset.schema.preprocessing["edge_columns"][0]["columns"][0]
        assert amount["mean"] == pytest.approx([edges.amount[is_training].mean()])

    def train_losses(table):
        write_file("e.csv", table)
        command = "dataset=tables", "dataset.edges=e.csv", "task=link", "trainer.epochs=2"
        run = train(*command, "model.hidden=8", *settings.split())
        return [record["train/loss"] for record in run.history]

    changed = edges.assign(
        amount=edges.amount.where(is_training, 50), how=edges.how.where(is_training, "cash")
    )
    assert (
        train_losses(changed)
        == train_losses(edges)
        != train_losses(edges.assign(amount=edges.amount**2))
    )


def test_link_defaults_do_not_depend_on_merged_rows():
    def resolve_dropout(amounts):
        src, dst = np.arange(15), np.arange(15, 30)
        edges = pd.DataFrame({"src": [*src, *dst], "dst": [*dst, *src], "amount": amounts})
        write_file("n.csv", pd.DataFrame({"id": range(31)}))
        write_file("e.csv", edges)
        files = "dataset.nodes=n.csv", "dataset.edges=e.csv"
        return build_experiment("dataset=tables", *files, "task=link")[0].config.encoder.dropout

    assert (
        resolve_dropout([*range(15), *range(15)])
        == resolve_dropout([*range(15), *range(14), 99])
        == 0.3
    )


def test_rows_of_weight_zero_are_no_links():
    edges = make_random_graph(0)[1]
    edges["weight"] = np.resize([1, 0, 0], len(edges))
    dataset = build_link_dataset(edges, "model=gcn")
    scored = sum(data.num_examples for (data,) in dataset.splits.values())
    assert scored == edges.weight.sum()
    assert dataset.train[0].graph.weight.min() == 1
    assert f"{len(edges) - scored} rows of weight 0 are no links." in get_messages(dataset)


def test_link_task_rejects_label():
    with pytest.raises(UserError, match="task=edge"):
        build_link_dataset(make_random_graph(0)[1].assign(label=0), "dataset.label=label")


@pytest.mark.parametrize("task", ["graph", "node"])
def test_split_keeps_duplicate_graphs_together(task):
    generator, nodes, edges = np.random.default_rng(0), [], []
    for graph in range(30):
        masses, label = generator.normal(size=4), generator.choice(["a", "b"])
        for copy in range(3):
            name, ids = f"{graph}_{copy}", generator.permutation(4)
            nodes += [(name, ids[k], masses[k], label, len(nodes) + k) for k in range(4)]
            edges += [(name, *generator.permutation(ids[k : k + 2])) for k in range(3)]
    write_file("n.csv", pd.DataFrame(nodes, columns=["graph", "id", "mass", "y", "row_id"]))
    write_file("e.csv", pd.DataFrame(edges, columns=["graph", "src", "dst"]))
    files = "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.label=y"
    _, dataset = build_experiment("dataset=tables", *files, f"task={task}")
    originals = [{s.name.split("_")[0] for s in graphs} for graphs in dataset.splits.values()]
    assert list(map(len, originals)) == [18, 6, 6]
    assert list(map(len, dataset.splits.values())) == [54, 18, 18]


def test_cora_as_tables_is_normalised_as_the_recipe_did(real_data):
    real_data("cora")
    trained = gnnrun.train(["dataset=cora", "recipe=paper", "trainer.epochs=3", NO_WANDB])
    nodes, edges = export_frames(build_experiment("dataset=cora", "recipe=none")[1])
    pd.testing.assert_frame_equal(trained.predict(nodes, edges), trained.predict(), atol=1e-6)


def test_predictions_are_valid_queries_and_pairs_in_either_spelling(cli):
    edges = make_random_graph(0, num_nodes=30, num_edges=90)[1].map(lambda node: f"@u{node}")
    write_file("e.csv", edges.rename(columns={"src": "source"}))
    files = "dataset=tables", "dataset.edges=e.csv", "dataset.columns.src=source"
    assert cli(*files, "task=link", "trainer.epochs=1", NO_WANDB, "run_dir=run")[0] == 0
    assert cli("predict", "run=run", "k=1", "output=top.csv")[0] == 0
    top = pd.read_csv("top.csv")
    assert top.src.str.startswith("'@u").all()
    write_file("spelled.csv", top.rename(columns={"src": "source"}))
    for target in ("pairs=top.csv", "pairs=spelled.csv", "queries=top.csv k=1"):
        code, _, error = cli("predict", "run=run", *target.split(), "output=repeated.csv")
        assert code == 0, error
        repeated = pd.read_csv("repeated.csv")
        pd.testing.assert_frame_equal(repeated, top[repeated.columns], atol=1e-5)


def test_inactive_option_is_rejected():
    nodes, edges = make_random_graph(0, num_nodes=30, num_edges=90)
    labelled = gnnrun.train(QUICK | {"dataset.label": "y"}, nodes=nodes, edges=edges)
    for option in ({"k": 3}, {"by": "dst"}, {"use_held_out": True}, {"same_graph": True}):
        with pytest.raises(UserError, match=f"{next(iter(option))}=.* has no effect"):
            labelled.predict(nodes, edges, **option)
    linked = gnnrun.train(LINKS, nodes=nodes, edges=edges)
    with pytest.raises(UserError, match="k= has no effect beside pairs="):
        linked.predict(nodes, edges, pairs=edges, k=3)
    marked = nodes.assign(split=np.resize(["train", "val", "test"], 30))
    for key, value in (("dataset.split_seed", 1), ("dataset.validation", 0.3)):
        with pytest.raises(UserError, match=f"{key}={value} has no effect"):
            gnnrun.train(QUICK | {"dataset.label": "y", key: value}, nodes=marked, edges=edges)


def test_api_preserves_global_generators_and_threads():
    def sample_generators(function):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        function()
        return torch.rand(1).item(), np.random.rand(), random.random(), torch.get_num_threads()

    def use_gnnrun():
        trained = gnnrun.train(QUICK | {"dataset.nodes": 20, "loader": "neighbor"})
        gnnrun.load(trained.folder).predict()

    assert sample_generators(use_gnnrun) == sample_generators(lambda: None)
