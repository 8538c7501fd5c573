"""Labels of whole graphs."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnnrun
from tests.support import NO_WANDB

GRAPH = [NO_WANDB, "task=graph", "dataset.label=label", "model.hidden=16"]


def make_chains(sizes, seed=0):
    """Each graph's label is the sum of its atoms' masses."""
    graph = np.repeat(np.arange(len(sizes)), sizes)
    atom = np.arange(len(graph)) - np.searchsorted(graph, graph)
    element = np.random.default_rng(seed).choice(["C", "O", "S"], len(graph))
    nodes = pd.DataFrame({"graph": graph, "id": atom, "element": element})
    mass = nodes.element.map({"C": 1.25, "O": 1.5, "S": 3.125})
    edges = pd.DataFrame({"graph": graph, "src": atom, "dst": atom - 1})[atom > 0]
    return {"nodes": nodes.assign(label=mass.groupby(graph).transform("sum")), "edges": edges}


def test_learned_pooling_extrapolates_sums_to_larger_graphs():
    small, large = make_chains(np.arange(200) % 12 + 3), make_chains([22] * 10, seed=1)
    expected = large["nodes"].groupby("graph").label.first().to_numpy()
    errors = {}
    for pool in ("auto", "all"):
        trained = gnnrun.train([*GRAPH, "trainer.epochs=25", f"task.pool={pool}"], **small)
        predicted = gnnrun.load(trained.folder).predict(**large).prediction.to_numpy()
        errors[trained.run.config["task"]["pool"]] = np.abs(predicted / expected - 1).mean()
    assert errors["learned"] < 0.1 < errors["all"]


def test_prediction_is_independent_of_other_graphs():
    tables = make_chains(np.arange(40) % 12 + 3)
    trained = gnnrun.train([*GRAPH, "trainer.epochs=2"], **tables)
    alone = trained.predict(**{name: table[table.graph == 5] for name, table in tables.items()})
    together = trained.predict(**tables).set_index("graph").prediction
    assert alone.prediction[0] == pytest.approx(together[alone.graph[0]], rel=1e-5)


@pytest.mark.parametrize("label", ["size", "rating"])
def test_label_that_grows_with_the_graph_is_not_bounded(label):
    tables = make_chains(np.arange(120) % 6 + 3)
    graph = tables["nodes"].graph
    tables["nodes"]["label"] = graph % 6 + 3 if label == "size" else graph % 5 + 1
    trained = gnnrun.train([*GRAPH, "dataset.label_kind=number", "trainer.epochs=1"], **tables)
    predicted = trained.experiment.model.task.labels.predict(torch.tensor([[1000.0]])).item()
    assert predicted == 5 if label == "rating" else predicted > 1000
