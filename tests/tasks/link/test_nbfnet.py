"""NBFNet through the link task, on generated graphs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnrun
from gnnrun import ops
from gnnrun.config.experiment import load_dataset, select_model_inputs
from gnnrun.errors import ConfigError, DataError
from gnnrun.preprocessing.graph_construction import build_graph, make_embedding_indices
from gnnrun.splits.link_examples import is_in_graph
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.reverse_edges import add_reverse_edges
from gnnrun.storage.schema import NodeType, Relation, Schema
from gnnrun.sweep.plan import SweepPlan
from gnnrun.system.data_directory import get_data_directory
from gnnrun.tasks.link.queries import Queries
from tests.sampling.support import END, make_events
from tests.support import (
    NO_WANDB,
    Killed,
    assert_same,
    assert_same_run,
    build_experiment,
    kill_at,
    train,
)

SMALL = ["model=nbfnet", "model.hidden=8", "model.layers=3"]


def make_planted_edges(seed, prefix=""):
    """A drug treats the disease of the gene that it binds. All other edges are random."""
    rng, size = np.random.default_rng(seed), 120
    gene, disease = rng.permutation(size), rng.permutation(size)
    nodes, rows = np.arange(size), []
    relations = [
        ("drug", nodes, "binds", "gene", gene),
        ("gene", nodes, "causes", "disease", disease),
        ("drug", nodes, "treats", "disease", disease[gene]),
    ]
    for src, name, dst in (
        ("drug", "alters", "gene"),
        ("gene", "marks", "disease"),
        ("drug", "mentions", "disease"),
    ):
        a, b = rng.integers(size, size=(2, 3 * size))
        relations.append((src, a, name, dst, b))
    for src, a, name, dst, b in relations:
        rows += [
            (f"{prefix}{src}{i}", name, f"{prefix}{dst}{j}") for i, j in zip(a, b, strict=True)
        ]
    return pd.DataFrame(rows, columns=["src", "relation", "dst"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nbfnet") / "run"
    overrides = "task.relation=treats", "dataset.directed=true", "trainer.epochs=8"
    config = ["model=nbfnet", *overrides, NO_WANDB, f"run_dir={directory}"]
    make_planted_edges(0).to_csv(directory.with_name("edges.csv"), index=False)
    return gnnrun.load(gnnrun.train(config, edges=directory.with_name("edges.csv")).folder)


def test_run_ranks_links_between_unseen_nodes(run):
    assert run.result["test"]["mrr"] > 0.9
    assert run.evaluate()["test"] == run.result["test"]
    assert not any("learned vector" in note for note in run.result["notes"])
    edges = make_planted_edges(1, "other ")
    assert run.evaluate(edges=edges)["test"]["mrr"] > 0.9
    treats = edges[edges.relation == "treats"][:20]
    top = run.predict(edges=edges.drop(treats.index), queries=treats[["src"]], k=1)
    assert (top.dst.to_numpy() == treats.dst.to_numpy()).mean() > 0.8
    paired = run.predict(edges=edges.drop(treats.index), pairs=top[["src", "dst"]])
    assert paired.score.tolist() == pytest.approx(top.score.tolist(), abs=1e-4)


def test_planted_path_ranks_first(run):
    predictor, config = run.predictor, run.experiment.config
    dataset = predictor.model.task.prepare(select_model_inputs(config, load_dataset(config)))
    data, names = dataset.test[0], dataset.schema.relation_names
    links = torch.cat([dataset.val[0].examples.links, data.examples.links])
    graph, correct = data.graph, 0
    with predictor.use_inference_mode():
        link_model = predictor.model.task.build_link_model(predictor.compute_outputs(data), data)
        for src, relation, dst in links.tolist():
            paths = link_model.find_paths(src, relation, dst, 3)
            for path in paths:
                assert (path.nodes[0], path.nodes[-1]) == (src, dst)
                ends = [set(row) for row in graph.triples[path.edges][:, ::2].tolist()]
                assert ends == [set(path.nodes[i : i + 2]) for i in range(len(path.edges))]
            correct += [names[r] for r in graph.relations[paths[0].edges]] == ["binds", "causes"]
    assert correct >= 0.9 * len(links)


def test_explain_attributes_score_drop_to_planted_path(run):
    edges, correct = make_planted_edges(1, "other "), 0
    for link in edges[edges.relation == "treats"][:10].itertuples():
        table = run.explain(edges=edges, src=link.src, dst=link.dst)
        (gene,) = edges.dst[(edges.src == link.src) & (edges.relation == "binds")]
        is_first = table.removed[0] == f"{link.src} —binds→ {gene} —causes→ {link.dst}"
        correct += is_first and (table.fall[1:] < table.fall[0] / 2).all()
    assert correct >= 9


def make_typed_dataset(width=0, seed=0):
    """Two types, of which one may have features. The undirected relation has weights."""
    rng = np.random.default_rng(seed)
    takes, knows = Relation("a", "takes", "b"), Relation("a", "knows", "a", True)
    a, b, c = rng.integers([[25], [15], [25]], size=(3, 40))
    schema = Schema(
        (NodeType("a", vectors=25), NodeType("b", width, 0 if width else 15)), (takes, knows)
    )
    graph = build_graph(schema, [25, 15], {takes: (a, b), knows: (a, c)}, {knows: rng.random(40)})
    x = (
        torch.from_numpy(rng.normal(size=(15, width))).float()
        if width
        else make_embedding_indices(15)
    )
    return Dataset(schema, (GraphData(graph, (make_embedding_indices(25), x)),), (), ())


def build_link_model(experiment, data):
    experiment.model.eval()
    return experiment.model.task.build_link_model(
        experiment.model.encoder(experiment.loader.make_batch(data)), data
    )


def build_untrained(dataset, *overrides):
    experiment, dataset = build_experiment(*SMALL, *overrides, dataset=dataset)
    for stage in experiment.model.encoder.stages:
        torch.nn.init.normal_(stage.gate, std=0.3)
    return experiment, dataset


def compute_dense_scores(model, graph, start, relation):
    """The model's equations for one query, with a state for every node."""
    size, query = graph.num_src, model.queries[relation]
    counts = torch.zeros(size, model.num_relations)
    counts.index_put_((graph.src, graph.relations), torch.tensor(1.0), accumulate=True)
    visited = torch.arange(size) == start
    state = counts.log1p() @ model.counted + visited[:, None] * query
    for stage in model.stages:
        vectors = (stage.mixture(query) @ stage.relations).view(model.num_relations, -1)
        sent = state * torch.sigmoid(state @ stage.gate)[:, None] * visited[:, None]
        messages = sent[graph.src] * vectors[graph.relations] * graph.weights[:, None]
        received = torch.zeros_like(state).index_add(0, graph.dst, messages)
        visited = visited.index_fill(0, graph.dst[visited[graph.src]], True)
        update = stage.norm(stage.update(torch.cat([state, received], 1))).relu()
        state = state + update * visited[:, None]
    return (state @ model.to_score + model.reaching[relation]) * visited


@pytest.mark.parametrize("backend", ["auto", "dgl"])
def test_scores_with_wide_frontier_equal_dense_equations(backend):
    experiment, dataset = build_untrained(make_typed_dataset())
    model, data = experiment.model.encoder, dataset.train[0]
    queries = Queries(*torch.tensor([[0, 0, 0], [3, 1, 0], [30, 0, 1], [3, 0, 0]]).T)
    with ops.use_backend(backend):
        scores = build_link_model(experiment, data).score_candidates(queries, range(40))
    graph = add_reverse_edges(data.graph, dataset.schema)
    index = zip(queries.node, [0, 1, 2, 0], strict=True)
    expected = torch.stack([compute_dense_scores(model, graph, *query) for query in index])
    assert (expected == 0).any()
    assert_same(scores, expected, model.parameters())


@pytest.mark.parametrize("width", [0, 3])
def test_loss_is_cross_entropy_over_all_negatives(width):
    experiment, dataset = build_untrained(
        make_typed_dataset(width), "model.frontier=6", "task.relation=takes"
    )
    task, data = experiment.model.task, dataset.train[0]
    link_model, known = build_link_model(experiment, data), task.get_known_triples(data)
    queries, answer = known.make_queries(
        torch.cat([data.examples.links, dataset.val[0].examples.links])
    )
    for index, nodes in known.group_by_type(queries, data):
        batch, column = queries.take(index), answer[index] - nodes.start
        filtered = torch.zeros(len(index), len(nodes), dtype=torch.bool)
        filtered[known.find_filtered(batch, torch.tensor(nodes))] = True
        filtered[torch.arange(len(index)), column] = False
        scores = link_model.score_candidates(batch, nodes).masked_fill(filtered, -torch.inf)
        expected = F.cross_entropy(scores, column, reduction="none")
        assert_same(
            link_model.compute_losses(batch, answer[index], nodes, known),
            expected,
            experiment.model.parameters(),
        )


def test_scores_with_narrow_frontier_ignore_node_order_and_other_queries():
    experiment, dataset = build_untrained(make_typed_dataset(), "model.frontier=8")
    data, number = dataset.train[0], torch.cat([torch.randperm(25), 25 + torch.randperm(15)])
    graph = data.graph.select_edges(torch.randperm(data.graph.num_edges))
    renumbered = replace(data, graph=replace(graph, src=number[graph.src], dst=number[graph.dst]))
    links = data.examples.links
    scores = build_link_model(experiment, data).score_links(links)
    link_model = build_link_model(experiment, renumbered)
    links = torch.stack([number[links[:, 0]], links[:, 1], number[links[:, 2]]], 1)
    torch.testing.assert_close(torch.cat(list(map(link_model.score_links, links.split(1)))), scores)
    undirected = links[links[:, 1] == 1]
    torch.testing.assert_close(
        link_model.score_links(undirected), link_model.score_links(undirected.flip(1))
    )


def train_on_isolated_pairs(features):
    """No link has a path beside it. Only the nodes' colours tell which belong together."""
    nodes = pd.DataFrame({"id": range(600), "colour": [f"c{i // 2 % 10}" for i in range(600)]})
    edges = pd.DataFrame({"src": range(0, 600, 2), "dst": range(1, 600, 2)})
    config = [*SMALL, "model.hidden=32", "trainer.lr=0.02", "trainer.epochs=4", NO_WANDB]
    return gnnrun.train(config, nodes=nodes if features else None, edges=edges).result["test"]


def test_features_rank_unvisited_nodes():
    assert train_on_isolated_pairs(features=True)["mrr"] > 0.025
    assert train_on_isolated_pairs(features=False)["mrr"] < 0.02


@pytest.mark.parametrize("setting", ["loader=full", "loader=neighbor", "dataset.columns.time=t"])
def test_random_links_score_at_chance(setting):
    src, dst = np.random.default_rng(0).integers(100, size=(2, 500))
    edges = pd.DataFrame(
        {"src": [*src, *dst], "dst": [*dst, *src], "relation": ["a"] * 500 + ["b"] * 500}
    )
    if "time" in setting:
        edges["t"] = np.tile(np.arange(500), 2)
    overrides = [
        *SMALL,
        setting,
        "dataset.directed=true",
        "trainer.epochs=2",
        "model.epoch_links=300",
    ]
    result = gnnrun.train([*overrides, NO_WANDB], edges=edges).result
    assert result["test"]["mrr"] < 0.1  # chance is 0.055


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_epoch_is_bounded_and_killed_run_resumes_identically(optimizer):
    overrides = *SMALL, "trainer.epochs=3", "model.epoch_links=20", f"trainer.optimizer={optimizer}"
    complete = train(*overrides, dataset=make_typed_dataset(3))
    assert all(15 <= record["train/examples"] <= 27 for record in complete.history)
    with pytest.raises(Killed):
        train(*overrides, run_dir="killed", dataset=make_typed_dataset(3), observers=kill_at(2))
    assert_same_run(complete, train(*overrides, run_dir="killed", dataset=make_typed_dataset(3)))


@given(seed=st.integers(0, 99), loader=st.sampled_from(["full", "neighbor"]))
@settings(max_examples=8)
def test_no_scored_link_is_in_propagated_graph(seed, loader):
    overrides = *SMALL, f"loader={loader}", "model.step_links=4", "model.epoch_links=null"
    experiment, dataset = build_experiment(*overrides, dataset=make_typed_dataset(3, seed))
    held_out = torch.cat([dataset.val[0].examples.links, dataset.test[0].examples.links])
    encoder, count = experiment.model.encoder, 0
    for step in experiment.loader.iter_train_batches(dataset.train):
        graph = experiment.model.task.build_link_model(encoder(step.batch), step.batch.data).graph
        scored = torch.cat([step.batch.data.examples.links, held_out])
        pairs = [set(map(frozenset, links[:, ::2].tolist())) for links in (graph.triples, scored)]
        assert not pairs[0] & pairs[1]
        count += step.num_examples
    assert count == dataset.train[0].num_examples


@pytest.mark.parametrize("seed", range(3))
def test_future_changes_no_prediction(seed):
    (nodes, edges, _), now = make_events(seed), 25
    overrides = [
        *SMALL,
        "dataset.columns.time=when",
        "task.periods=5",
        "trainer.epochs=1",
        NO_WANDB,
    ]
    trained = gnnrun.train([*overrides, f"dataset.directed={seed > 0}"], nodes=nodes, edges=edges)
    other_edges = make_events(seed + 10, start=now)[1]
    changed_edges = pd.concat([other_edges, edges[edges.when < now]])
    changed_nodes = nodes.assign(size=nodes["size"].where(nodes.when < now, -nodes["size"]))

    def predict_scores(nodes, edges, at):
        table = trained.predict(nodes, edges, at=at, k=40)
        return table.set_index(["src", "relation", "dst"]).score.sort_index()

    expected = predict_scores(nodes, edges, now)
    actual = predict_scores(changed_nodes, changed_edges, now)
    pd.testing.assert_series_equal(actual, expected, atol=1e-4)
    assert not predict_scores(nodes, edges, END).equals(expected)


def test_training_step_with_time_propagates_only_on_earlier_edges():
    make_events(0)[1].to_csv("e.csv", index=False)
    overrides = "dataset=tables", "dataset.edges=e.csv", "dataset.columns.time=when"
    experiment, dataset = build_experiment(
        *SMALL, *overrides, "task.periods=4", "model.epoch_links=64"
    )
    steps = list(experiment.loader.iter_train_batches(dataset.train))
    assert 32 <= sum(step.num_examples for step in steps) <= 96
    for step in steps:
        data = step.batch.data
        graph = experiment.model.task.build_link_model(
            experiment.model.encoder(step.batch), data
        ).graph
        assert 0 < data.num_examples <= 16
        assert (data.times.edges[graph.edge_ids] < data.times.now).all()
        assert not is_in_graph(graph, data.examples.links).any()


def test_paths_are_learned_with_time_and_with_neighbor_loader():
    edges = make_planted_edges(0)
    overrides = ["model=nbfnet", "model.layers=2", "task.relation=treats", "dataset.directed=true"]
    overrides += ["trainer.epochs=8", NO_WANDB]
    sampled = gnnrun.train([*overrides, "loader=neighbor"], edges=edges)
    edges["t"] = np.where(edges.relation == "treats", 100 + np.arange(len(edges)), 0)
    split_times = edges.t[edges.t > 0].quantile([0.6, 0.8]).round().astype(int).tolist()
    overrides += ["dataset.columns.time=t", f"dataset.split_times={split_times}"]
    timed = gnnrun.train(overrides, edges=edges)
    assert min(sampled.result["test"]["mrr"], timed.result["test"]["mrr"]) > 0.8


def test_run_on_featureless_builtin_dataset_evaluates_again(monkeypatch):
    monkeypatch.setattr("gnnrun.datasets.drug_disease", lambda: make_typed_dataset())
    run = gnnrun.train(
        [*SMALL, "dataset=drug_disease", "task.relation=takes", "trainer.epochs=1", NO_WANDB]
    )
    assert run.evaluate()["test"] == run.result["test"]
    assert len(run.predict(k=1)) == 25


def test_grail_run_accepts_headerless_triples(real_data):
    real_data("grail")
    run = gnnrun.train(
        [
            *SMALL,
            "dataset=grail",
            "dataset.split=WN18RR_v1",
            "trainer.epochs=1",
            "model.epoch_links=32",
            NO_WANDB,
        ]
    )
    edges = get_data_directory() / "grail/WN18RR_v1_ind/train.txt"
    reading = {"edge_header": ["src", "relation", "dst"]}
    assert run.evaluate(edges=edges, reading=reading)["examples"]["test"] > 100
    assert len(run.predict(edges=edges, reading=reading, k=1, relation="_hypernym")) == 922


def test_sweep_searches_only_active_settings():
    plan = SweepPlan.from_overrides(["model=nbfnet", "dataset=grail"])
    plan.validate_active_settings()
    assert "model.frontier" in plan.space
    assert "model.norm" not in plan.space


def test_unsupported_uses_are_rejected(run):
    with pytest.raises(ConfigError, match="Set task=link"):
        build_experiment(*SMALL, "task=node")
    with pytest.raises(ConfigError, match=r"loader\.fanout=3 has no effect"):
        gnnrun.train(
            [*SMALL, "loader=neighbor", "loader.fanout=3", NO_WANDB], edges=make_planted_edges(0)
        )
    with pytest.raises(ConfigError, match="no node embeddings"):
        run.predict(embeddings=True)
    with pytest.raises(ConfigError, match="src= and dst="):
        run.explain()
    with pytest.raises(ConfigError, match=r"task\.negatives=5 has no effect"):
        gnnrun.train([*SMALL, "task.negatives=5", NO_WANDB], edges=make_planted_edges(0))


def test_error_for_new_nodes_suggests_nbfnet():
    config = ["model=mlp", "task=link", "trainer.epochs=1", "model.hidden=4", NO_WANDB]
    with pytest.raises(DataError, match="model=nbfnet"):
        gnnrun.train(config, edges=make_planted_edges(0)).predict(
            edges=make_planted_edges(0, "new ")
        )


def test_explain_accepts_link_and_rejects_node(run):
    link = make_planted_edges(0).query("relation == 'treats'").iloc[0]
    assert len(run.explain(src=link.src, dst=link.dst)) > 0
    with pytest.raises(ConfigError, match="src="):
        run.explain(node=link.src)
