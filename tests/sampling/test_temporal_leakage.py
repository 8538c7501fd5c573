"""Changing the data from an example's time onwards does not change its output."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from gnnrun.evaluation.node_features import NodeFeaturizer
from gnnrun.preprocessing.settings import File
from gnnrun.preprocessing.tables.pipeline import load_inference_tables
from gnnrun.sampling.sampler import NeighborSampler
from gnnrun.storage.feature_store import FeatureHistory, FeatureStore
from gnnrun.storage.graph_store import GraphStore
from gnnrun.storage.output_columns import get_node_ids
from tests.sampling.support import END, make_events, perturb_weights, train_temporal
from tests.support import MODELS, get_losses, make_graph

pytestmark = pytest.mark.slow

NUM_OLD_NODES = 40


def replace_future(tables, now, seed):
    """Change, remove or add all rows at ``now`` or later, but keep the examples at ``now``."""
    (nodes, edges, examples), random = tables, np.random.default_rng(seed)
    new_nodes, new_edges, new_examples = make_events(
        seed, now, range(NUM_OLD_NODES, NUM_OLD_NODES + 9), 150
    )
    nodes, is_later = nodes.copy(), nodes.when >= now
    nodes.loc[is_later, "size"] = random.normal(size=is_later.sum())
    nodes.loc[is_later, "when"] = random.integers(now, END, is_later.sum())
    nodes.loc[is_later, "kind"] = random.choice(["a", "b"], is_later.sum())
    examples = examples[examples.when <= now].copy()
    examples.loc[examples.when == now, "left"] = "yes"
    examples = pd.concat([examples, new_examples]).drop_duplicates(["id", "when"])
    return pd.concat([new_nodes, nodes]), pd.concat([new_edges, edges[edges.when < now]]), examples


def read_dataset(trained, tables, with_examples):
    """Return a dataset with every example of ``tables`` in its test split."""
    nodes, edges, examples = ([File(table)] for table in tables)
    settings = replace(trained._get_sources(None, None, None, None).settings, check_ranges=False)
    settings = replace(
        settings, nodes=nodes, edges=edges, examples=examples if with_examples else None
    )
    transformer, level = trained.predictor.transformer, trained.experiment.model.task.level
    return load_inference_tables(settings, transformer, level, True, ()).dataset


def to_ticks(trained, time):
    return trained.predictor.schema.clock.time_format.to_ticks(time)


def compute_outputs(trained, tables, now, batch_size, with_examples):
    """Return outputs by id and time, for the examples up to ``now`` of nodes from before it."""
    predictor, now = trained.predictor, to_ticks(trained, now)
    predictor.loader.batch_size, outputs = batch_size, {}
    with predictor.use_inference_mode():
        for _, out, data in predictor.encode(read_dataset(trained, tables, with_examples).test):
            nodes, time = data.examples.nodes, data.examples.time
            ids, is_old = (
                get_node_ids(data).take(nodes.numpy()).to_pylist(),
                data.times.nodes[nodes] < now,
            )
            for index in ((time <= now) & is_old).nonzero()[:, 0].tolist():
                outputs[ids[index], int(time[index])] = out[index]
    return outputs


@pytest.mark.parametrize(
    ("model", "with_examples"), [*((m, True) for m in MODELS), ("gcn", False), ("rgcn", False)]
)
def test_node_outputs_ignore_future(model, with_examples):
    seed = MODELS.index(model)
    tables = nodes, edges, examples = make_events(seed)
    examples.to_csv("examples.csv", index=False)
    settings = {"dataset__label": "kind", "dataset__label_delay": 0}
    if with_examples:
        settings = {"dataset__label": "left", "dataset__examples": "examples.csv"}
        settings |= {"dataset__label_delay": seed % 3, "dataset__directed": True}
    trained = perturb_weights(
        train_temporal(
            nodes, edges, model=model, loader__fanout=[3, 3, 5], model__layers=3, **settings
        )
    )
    for now in (9, 25):
        before = compute_outputs(trained, tables, now, 256, with_examples)
        after = compute_outputs(trained, replace_future(tables, now, now), now, 7, with_examples)
        assert len(before) > 10
        torch.testing.assert_close(
            before, {key: after[key] for key in before}, atol=1e-4, rtol=1e-4
        )
    changed = compute_outputs(
        trained, (nodes, edges[edges.when != 24], examples), 25, 256, with_examples
    )
    if with_examples and model != "mlp":
        assert any(not torch.allclose(before[key], changed[key], atol=1e-4) for key in before)


@pytest.mark.parametrize("model", MODELS)
def test_edge_outputs_ignore_future(model):
    seed, now = MODELS.index(model), 25

    def add_labels(tables):
        nodes, edges, _ = tables
        return nodes, edges.assign(bad=edges.amount > 1.5, stars=edges.weight).drop(
            columns="weight"
        )

    tables = make_events(seed)
    settings = {"dataset__label": "bad", "dataset__label_source": "amount", "task": "edge"}
    settings |= {"dataset__label_delay": seed % 2, "dataset__directed": seed % 3 > 0}
    nodes, edges = add_labels(tables)
    trained = perturb_weights(
        train_temporal(nodes, edges, model=model, loader__fanout=[3, 5], **settings)
    )
    before = trained.predict(nodes, edges)[(edges.when <= now).to_numpy()]

    # The edges at exactly that time are predicted again, with other labels.
    nodes, later = add_labels(replace_future(tables, now, seed))
    past = edges[edges.when <= now].copy()
    past.loc[past.when == now, ["bad", "amount"]] = True, 3.0
    trained.predictor.loader.batch_size = 7
    after = trained.predict(nodes, pd.concat([past, later[later.when >= now]]))[: len(past)]
    pd.testing.assert_frame_equal(before.reset_index(drop=True), after, atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_link_outputs_ignore_future(model):
    seed, now = MODELS.index(model), 25
    tables = make_events(seed)
    settings = {"task": "link", "dataset__directed": seed % 2 > 0, "task__periods": 5}
    trained = perturb_weights(train_temporal(*tables[:2], model=model, **settings))
    predictor, scores = trained.predictor, []
    for version in (tables, replace_future(tables, now, seed)):
        task, outputs = predictor.model.task, {}
        with predictor.use_inference_mode():
            for _, out, data in predictor.encode(
                task.prepare(read_dataset(trained, version, False)).test
            ):
                if data.times.now <= to_ticks(trained, now):  # each candidate's output, by its id
                    outputs[data.times.now] = dict(
                        zip(get_node_ids(data).to_pylist(), out, strict=True)
                    )
                    assert (data.times.nodes < data.times.now).all()
        scores.append(outputs)
    assert len(scores[0]) > 3
    torch.testing.assert_close(*scores, atol=1e-4, rtol=1e-4)


def test_tree_features_ignore_future():
    tables = nodes, edges, examples = make_events(0)
    examples.to_csv("examples.csv", index=False)
    settings = {"dataset__examples": "examples.csv", "dataset__label_delay": 2}
    trained = train_temporal(nodes, edges, dataset__label="left", **settings)
    rows = []
    for version in (tables, replace_future(tables, 25, 1)):
        (data,) = read_dataset(trained, version, True).test
        is_old = data.times.nodes[data.examples.nodes] < to_ticks(trained, 25)
        data = data.select_examples((data.examples.time < to_ticks(trained, 25)) & is_old)
        featurizer = NodeFeaturizer(trained.predictor.schema, [data])
        rows.append(
            trained.predictor.model.task.build_tree_inputs(featurizer, [data], True).numpy()
        )
    np.testing.assert_allclose(*rows, atol=1e-5)
    assert rows[0].std(0).astype(bool).sum() > 50


def make_tables(variant, seed):
    """Return labelled nodes and edges. Their values from time 25 on depend on ``seed``."""
    nodes, edges, _ = make_events(0)
    random = np.random.default_rng(1)
    if variant == "history":
        nodes = pd.DataFrame({"id": np.arange(400) % 40, "when": np.arange(400) // 40 * 4 + 1})
        nodes = nodes.assign(size=random.normal(size=400), kind=random.choice(["a", "b"], 400))
    if variant == "graphs":
        nodes = pd.concat([nodes.assign(graph="g"), nodes.assign(graph="h", size=-nodes["size"])])
        edges = pd.concat([edges.assign(graph="g"), edges[::2].assign(graph="h")])
    random = np.random.default_rng(seed)
    is_late_node, is_late_edge = nodes.when >= 25, edges.when >= 25
    nodes.loc[is_late_node, "size"] = random.normal(seed, 3, is_late_node.sum())
    nodes.loc[is_late_node, "kind"] = random.choice(["a", "b"], is_late_node.sum())
    edges.loc[is_late_edge, "amount"] = random.lognormal(seed, 1, is_late_edge.sum())
    edges.loc[is_late_edge, "dst"] = random.integers(40, size=is_late_edge.sum())
    return nodes, edges


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        ("standardize", {"model__standardize": True, "model__degrees": True, "model": "rgcn"}),
        ("neighbor", {"loader": "neighbor", "loader__fanout": 3, "loader__workers": 2}),
        ("graphs", {"model__standardize": True}),
        ("history", {"model__standardize": True}),
    ],
)
def test_training_and_earlier_predictions_ignore_future(variant, settings):
    settings |= {"dataset__label": "kind", "dataset__label_delay": 0}
    versions = [make_tables(variant, seed) for seed in (1, 2)]
    runs = [
        train_temporal(*tables, dataset__split_times=[25, 32], **settings) for tables in versions
    ]
    assert get_losses(runs[0].run) == pytest.approx(get_losses(runs[1].run), rel=1e-5)
    trained = perturb_weights(runs[0])
    pd.testing.assert_frame_equal(*(trained.predict(*v, at=25) for v in versions), atol=1e-5)
    first, second = (trained.predict(*tables).score_a for tables in versions)
    assert not np.allclose(first, second, atol=1e-3)


def test_only_seed_sees_its_feature_version_at_seed_time():
    graph = make_graph([(0, 1), (1, 0)], 2)
    history = FeatureHistory(
        torch.tensor([0, 1]), torch.tensor([5, 5]), torch.tensor([[10.0], [20]])
    )
    features = FeatureStore((torch.tensor([[1.0], [2]]),), (history,))
    store = GraphStore.from_graph(graph, time=torch.tensor([0, 0]))
    store = replace(store, node_time=torch.tensor([0, 0]), has_node_versions=True)
    seeds, time = torch.tensor([0, 1]), torch.tensor([5, 5])
    output = NeighborSampler(store, [-1]).sample(seeds, time, include_seed_time=True)
    x = features.get_features(0, output.nodes, output.feature_limit).flatten()
    assert x[:2].tolist() == [10, 20]
    assert x[output.blocks[0].src].tolist() == [2, 1]
