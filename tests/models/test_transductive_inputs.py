"""Training labels and learned embeddings as inputs. The graphs are generated."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import gnnrun
from gnnrun.errors import ConfigError
from gnnrun.evaluation.scoring import evaluate
from gnnrun.loaders import layerwise_inference
from tests.preprocessing.tables.support import QUICK, write_file
from tests.support import build_experiment

SAMPLED = {"loader": "neighbor", "loader.batch_size": 32}


def make_communities(seed=0, count=300, signal=0.0, inside=0.9):
    """Return four groups. ``inside`` is the homophily, and ``signal`` the features' strength."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(count) % 4
    src, dst = rng.integers(count, size=(2, 16 * count))
    keep = rng.random(len(src)) < np.where(group[src] == group[dst], inside, (1 - inside) / 3)
    nodes = {"id": np.arange(count), "y": [f"g{g}" for g in group]}
    for bit in range(2):
        nodes[f"x{bit}"] = signal * (group >> bit & 1) + rng.normal(size=count)
    nodes["split"] = np.array(["train", "train", "train", "val", "test"])[np.arange(count) % 5]
    return pd.DataFrame(nodes), pd.DataFrame({"src": src[keep], "dst": dst[keep]})


def train_on_tables(nodes, edges, **settings):
    config = {"dataset.label": "y", "wandb.mode": "disabled", "trainer.epochs": 80} | settings
    return gnnrun.train(config, nodes=nodes, edges=edges)


def build_on_tables(nodes, edges, *overrides):
    write_file("n.csv", nodes)
    write_file("e.csv", edges)
    files = "dataset=tables", "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.label=y"
    return build_experiment(*files, *overrides)


@pytest.mark.slow
def test_uninformative_features_do_not_lower_accuracy():
    nodes, edges = make_communities(count=1500)
    with_columns = train_on_tables(nodes, edges).result["test"]["accuracy"]
    without = train_on_tables(nodes.drop(columns=["x0", "x1"]), edges).result["test"]["accuracy"]
    assert with_columns >= without - 0.02
    assert with_columns > 0.95


def test_random_labels_score_at_chance_on_every_split():
    nodes, edges = make_communities(count=600, inside=0.25)
    run = train_on_tables(nodes, edges, **{"model.labels": True})
    is_correct = run.predict(nodes, edges)["prediction"] == nodes["y"]
    assert is_correct.groupby(nodes["split"]).mean().max() < 0.42
    assert run.result["test"]["accuracy"] < 0.37


@pytest.mark.parametrize("kind", ["class", "number", "several numbers"])
@pytest.mark.parametrize("loader", ["full", "neighbor"])
def test_label_reaches_neighbours_but_not_its_own_node(kind, loader, monkeypatch):
    monkeypatch.setattr(
        layerwise_inference, "CHUNK_SIZE", 2_000
    )  # so that the sampled run goes layer by layer
    nodes, edges = make_communities(count=60)
    overrides = [f"loader={loader}", "model.labels=true"]
    if kind != "class":
        nodes["y"], nodes["z"] = np.random.default_rng(1).normal(size=(2, 60))
    if kind == "several numbers":
        overrides.append("dataset.label=[y,z]")
    experiment, data = build_on_tables(nodes, edges, *overrides)
    labels, (graph_data,) = experiment.model.eval().encoder.label_inputs, data.train

    def embed_nodes():
        return torch.cat(
            [embeddings for embeddings, _ in experiment.loader.iter_embeddings([graph_data])]
        )

    before = embed_nodes()
    for example in range(0, graph_data.num_examples, 7):
        index = graph_data.transductive_index[graph_data.examples.nodes[example]]
        old = labels.y[index].clone()
        labels.y[index] = (old + 1) % 4
        is_changed = (embed_nodes() != before).any(1)
        assert is_changed.any()
        assert not is_changed[example]
        labels.y[index] = old


@pytest.mark.parametrize("loader", [("loader=full",), ("loader=neighbor", "loader.batch_size=5")])
def test_training_step_masks_the_labels_that_it_predicts(loader, monkeypatch):
    experiment, data = build_on_tables(*make_communities(count=60), "model.labels=true", *loader)
    model, (graph_data,), input_indices, targets = experiment.model, data.train, [], []
    model.encoder.label_inputs.register_forward_pre_hook(
        lambda _, inputs: input_indices.append(inputs[0])
    )
    loss = model.task.compute_loss
    monkeypatch.setattr(
        model.task, "compute_loss", lambda out, s: targets.append(s) or loss(out, s)
    )
    for _ in range(20):
        for step in experiment.loader.iter_train_batches(data.train):
            model(step.batch)
    for indices, step_data in zip(input_indices, targets, strict=True):
        assert not torch.isin(
            graph_data.transductive_index[step_data.examples.nodes], indices
        ).any()
    assert {bool((indices >= 0).any()) for indices in input_indices} == {True, False}


def test_only_training_labels_are_stored():
    experiment, data = build_on_tables(
        *make_communities(count=60), "model.labels=true", "model.vectors=true"
    )
    labels = experiment.model.encoder.label_inputs
    for split, (graph_data,) in data.splits.items():
        is_labelled = labels.is_labelled[graph_data.transductive_index[graph_data.examples.nodes]]
        assert is_labelled.tolist() == [split == "train"] * graph_data.num_examples


@pytest.mark.parametrize("settings", [{}, SAMPLED, {"model.labels": False, "model.vectors": True}])
def test_training_nodes_match_in_any_order_and_equal_ids_alone_do_not(settings):
    nodes, edges = make_communities()
    run = train_on_tables(nodes, edges, **QUICK | settings)
    expected = run.predict(nodes.drop(columns=["y", "split"]), edges)
    reordered = run.predict(nodes[::-1], edges)[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(expected, reordered, atol=1e-4)
    is_correct = (expected["prediction"] == nodes["y"])[nodes["split"] == "test"]
    assert is_correct.mean() == pytest.approx(run.result["test"]["accuracy"])
    assert run.evaluate(nodes, edges)["test"] == pytest.approx(run.result["test"])
    assert not expected.equals(run.predict(nodes, edges, same_graph=False))

    others, other_edges = make_communities(seed=1)
    renamed = others.assign(id=others["id"] + 1000), other_edges + 1000
    same_ids, new_ids = run.predict(others, other_edges), run.predict(*renamed)
    pd.testing.assert_frame_equal(same_ids.drop(columns="id"), new_ids.drop(columns="id"))


@pytest.mark.slow
def test_label_inputs_do_not_lower_accuracy_on_a_new_graph():
    nodes, edges = make_communities(signal=1.5)
    others, other_edges = make_communities(seed=1, signal=1.5, count=1000)
    scores = [
        train_on_tables(nodes, edges, **{"model.labels": labels}).evaluate(
            others.drop(columns="split"), other_edges
        )["test"]["accuracy"]
        for labels in (True, False)
    ]
    assert scores[0] > max(scores[1] - 0.03, 0.85)


def test_unmatched_nodes_get_no_label_inputs():
    nodes, edges = make_communities()
    run = train_on_tables(nodes, edges)
    _, data = build_on_tables(nodes, edges, "model.labels=false")
    assert data.test[0].transductive_index is None
    scores = evaluate(run.experiment.model, run.experiment.loader, data.test)
    assert scores.metrics["accuracy"] < run.result["test"]["accuracy"] - 0.25


@pytest.mark.parametrize("setting", ["labels", "vectors"])
def test_transductive_inputs_are_refused_for_inductive_splits(setting):
    with pytest.raises(ConfigError, match=f"model.{setting}=true needs one graph"):
        build_experiment("dataset.nodes=40", f"model.{setting}=true")


@pytest.mark.parametrize(
    ("inside", "label_interval", "labels", "hops"),
    [(0.9, 2, True, 0), (0.25, 2, False, 0), (0.9, 12, False, 4), (0.25, 12, False, 0)],
)
def test_auto_selects_labels_or_hops_by_label_density(inside, label_interval, labels, hops):
    nodes, edges = make_communities(count=1200, inside=inside)
    nodes["split"] = np.where(
        nodes["id"] % label_interval, nodes["split"].replace("train", "val"), "train"
    )
    encoder = build_on_tables(nodes, edges)[0].config.encoder
    assert (encoder.labels, encoder.hops) == (labels, hops)


def test_labels_are_stored_apart_from_the_weights_and_are_optional(diagnostics):
    nodes, edges = make_communities(signal=2.0)
    run = train_on_tables(nodes, edges, **{"model.labels": True, "trainer.epochs": 30})
    num_labels, directory = (nodes.split == "train").sum(), run.run.directory
    weights = load_file(directory / "model.safetensors")
    assert [k for k, v in weights.items() if num_labels in v.shape] == ["encoder.known.hashes"]
    assert load_file(directory / "labels.safetensors")["encoder.known.labels.is_labelled"].all()
    with_labels = gnnrun.load(directory).predict(nodes, edges)
    pd.testing.assert_frame_equal(with_labels, run.predict(nodes, edges))
    assert "training_labels_missing" not in {d.code for d in diagnostics}

    (directory / "labels.safetensors").unlink()
    without_labels = gnnrun.load(directory).predict(nodes, edges)
    assert "training_labels_missing" in {d.code for d in diagnostics}
    assert not without_labels.equals(with_labels)
    unmatched = run.predict(nodes, edges, same_graph=False)
    pd.testing.assert_frame_equal(without_labels, unmatched, atol=1e-5)
    assert (without_labels.prediction == nodes.y).mean() > 0.8
