"""Edge columns as features, from the tables to predictions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gnnrun
from gnnrun.config.experiment import load_dataset
from gnnrun.errors import DataError
from gnnrun.loaders import layerwise_inference
from tests.preprocessing.tables.support import get_messages
from tests.support import MODELS, NO_DROPOUT, NO_WANDB, build_experiment, configure

FILES = ["dataset=tables", "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.label=y"]
SMALL = [NO_WANDB, "trainer.epochs=2", "model.hidden=8"]


def write_accounts(size=60, rows=400):
    """Write and return accounts and payments. A label is the sign of the sum received."""
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(size, size=(rows, 2)), columns=["src", "dst"])
    edges["amount"] = rng.lognormal(0, 1.5, rows).round(3) * rng.choice([-1, 1], rows)
    edges["how"] = rng.choice(["card", "wire"], rows)
    paid = np.bincount(edges.dst, edges.amount, size)
    nodes = pd.DataFrame({"id": range(size), "age": rng.normal(size=size), "y": paid > 0})
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    return nodes, edges


def list_edges(rows, header, *overrides):
    """Return each edge of the graph, as its endpoints and its row in the file."""
    Path("e.csv").write_text("\n".join([header, *rows.split()]))
    config = configure("dataset=tables", "dataset.edges=e.csv", *overrides)
    data = load_dataset(config).graphs[0]
    graph, ids = data.graph, data.ids[0].to_pylist()
    edges = zip(graph.src, graph.dst, graph.edge_ids.tolist(), strict=True)
    return sorted(f"{ids[src]}{ids[dst]}{row if data.edge_data else ''}" for src, dst, row in edges)


def test_featured_rows_are_parallel_edges_unless_listed_in_reverse():
    rows = "a,b,5 a,b,5 b,a,5 b,a,7 c,c,1"
    assert list_edges(rows, "src,dst,amount", "dataset.directed=true") == [
        "ab0", "ab1", "ba2", "ba3", "cc4",
    ]  # fmt: skip
    assert list_edges(rows, "src,dst,amount") == ["ab0", "ab1", "ab3", "ba1", "ba2", "ba3", "cc4"]


def test_each_relation_has_separate_features():
    Path("e.csv").write_text("src,dst,relation,size\na,b,r,1\nb,c,r,3\na,c,s,10\nb,c,s,30\n")
    dataset = load_dataset(configure("dataset=tables", "dataset.edges=e.csv", "task=link"))
    assert dataset.graphs[0].edge_data.x.tolist() == [[-1, 0], [1, 0], [0, -1], [0, 1]]
    assert "Edge features of 's': size (number)." in get_messages(dataset)


@pytest.mark.parametrize("model", [name for name in MODELS if name != "mlp"])
def test_full_sampled_and_layerwise_passes_receive_same_features(model, monkeypatch):
    write_accounts()
    settings = [*FILES, *NO_DROPOUT, f"model={model}", "dataset.directed=true"]
    experiment, dataset = build_experiment(*settings, "loader=neighbor", "loader.fanout=-1")
    encoder, data = experiment.model.encoder.eval(), dataset.train[0]
    with torch.no_grad():
        expected = encoder.compute_embeddings(
            experiment.loader.make_batch(data.with_examples(None))
        )
        step = next(experiment.loader.iter_train_batches([data])).batch
        torch.testing.assert_close(
            encoder.compute_embeddings(step), expected[step.data.output_nodes]
        )
        monkeypatch.setattr(layerwise_inference, "CHUNK_SIZE", 5000)
        ((embeddings, _),) = experiment.loader.iter_embeddings([data])
    torch.testing.assert_close(embeddings, expected[data.output_nodes])


def test_edge_aggregates_are_exact_under_sampling():
    _, edges = write_accounts()
    experiment, dataset = build_experiment(
        *FILES, "dataset.directed=true", "loader=neighbor", "loader.fanout=1"
    )
    batch = next(experiment.loader.iter_train_batches(dataset.train)).batch
    nodes = batch.data.output_nodes
    sums = batch.edge_aggregates[: len(nodes), 1].sinh().numpy()
    assert np.corrcoef(sums, np.bincount(edges.dst, edges.amount)[nodes])[0, 1] > 0.99999


@pytest.mark.parametrize("loader", ["full", "neighbor"])
def test_excluded_link_features_do_not_change_outputs(loader):
    write_accounts()
    settings = [*FILES[:3], "task=link", "dataset.directed=true", f"loader={loader}"]

    def compute_outputs(shifted_links):
        experiment, dataset = build_experiment(*settings)
        data, graph = dataset.train[0], dataset.train[0].graph
        keys = shifted_links[:, 0] * 60 + shifted_links[:, 2]
        shift = torch.zeros(len(data.edge_data), 1)
        shift[graph.edge_ids[torch.isin(graph.src * 60 + graph.dst, keys)]] = 5
        x, raw_numeric = data.edge_data.x + shift, data.edge_data.raw_numeric + shift
        data = replace(data, edge_data=replace(data.edge_data, x=x, raw_numeric=raw_numeric))
        torch.manual_seed(0)
        batch = next(experiment.loader.iter_train_batches([data])).batch
        return experiment.model.encoder.eval()(batch), batch.data.examples.links

    expected, links = compute_outputs(torch.zeros(0, 3, dtype=torch.long))
    torch.testing.assert_close(compute_outputs(links)[0], expected, atol=1e-3, rtol=0)


def test_trained_run_reads_edge_columns_of_new_tables():
    nodes, edges = write_accounts()
    run = gnnrun.train([*FILES, *SMALL, "dataset.directed=true"])
    predicted = run.predict()
    shuffled = edges.sample(frac=1, random_state=0)[["how", "dst", "amount", "src"]]
    pd.testing.assert_frame_equal(run.predict(nodes, shuffled), predicted, atol=1e-5)
    assert not run.predict(nodes, edges.assign(amount=-edges.amount)).equals(predicted)
    with pytest.raises(DataError, match="no column 'amount', which the model uses"):
        run.predict(nodes, edges.drop(columns="amount"))
    weights = run.explain(what="attention").groupby(["layer", "head", "dst"]).weight.sum()
    np.testing.assert_allclose(weights, 1, atol=1e-5)


def test_arrays_and_graph_objects_provide_edge_features():
    import dgl

    nodes, edges = write_accounts()
    amounts = edges.amount.to_numpy(np.float32)
    np.save("edges.npy", edges[["src", "dst"]].to_numpy())
    np.save("edge_x.npy", amounts)
    np.save("y.npy", nodes.y.to_numpy(int))
    data = load_dataset(
        configure("dataset=arrays", "dataset.folder=.", "dataset.directed=true")
    ).train[0]
    paid = np.bincount(data.graph.dst, data.edge_data.x[data.graph.edge_ids, 0])
    np.testing.assert_allclose(paid, np.bincount(edges.dst, amounts))

    graph = dgl.graph(([*edges.src, *edges.dst], [*edges.dst, *edges.src]))
    graph.ndata["label"] = torch.tensor(nodes.y).long()
    for back, is_symmetric in ((amounts, True), (-amounts, False)):
        graph.edata["amount"] = torch.tensor(np.concatenate([amounts, back]))
        schema = gnnrun.train(SMALL, graph=graph).run.schema
        assert (schema.edges.features, schema.relations[0].symmetric) == (1, is_symmetric)
