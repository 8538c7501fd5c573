"""Detection of noise features, on generated graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gnnrun.preprocessing.dataset_statistics import compute_label_correlations
from gnnrun.preprocessing.graph_construction import (
    build_homogeneous_graph,
    build_homogeneous_schema,
    build_numbered_labels,
)
from gnnrun.preprocessing.noise import find_noise_features
from gnnrun.splits import build_transductive_dataset
from gnnrun.storage.features import as_features
from gnnrun.storage.graph_data import GraphData
from tests.support import build_experiment

NODES = 3_000


def make_dataset(rule, width=8, words=0):
    """Return a rng graph labelled by ``rule(x, mean)``, where ``mean`` averages neighbours."""
    rng = np.random.default_rng(0)
    schema = build_homogeneous_schema(width, build_numbered_labels("class", 2))
    graph = build_homogeneous_graph(schema, NODES, *rng.integers(NODES, size=(2, 2 * NODES)))
    x = torch.from_numpy(rng.normal(size=(NODES, width)).astype(np.float32))
    x[:, width - words :] = (x[:, width - words :] > 2).float()

    def average_neighbors(values):
        return torch.zeros(NODES).index_add(0, graph.dst, graph.mean_weight * values[graph.src])

    y = (rule(x, average_neighbors) > 0).long()
    nodes = dict(
        zip(("train", "val", "test"), np.split(np.arange(NODES), [2000, 2500]), strict=True)
    )
    return build_transductive_dataset(schema, GraphData(graph, (as_features(x.numpy()),)), y, nodes)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, mean: x[:, 0] + 0.3 * x[:, 1] + 0.3 * x[:, 2],
        lambda x, mean: x[:, 0] + 2 * x[:, 1] * x[:, 2],
        lambda x, mean: x[:, 0] + x[:, 1].square() - x[:, 2].square(),
        lambda x, mean: x[:, 0] + mean(x[:, 1]) + 2 * mean(mean(mean(x[:, 2]))),
        lambda x, mean: x[:, 0] + 2 * x[:, 1] * mean(x[:, 1]) + x[:, 2],
    ],
)
def test_only_unused_features_are_noise(rule):
    data = make_dataset(rule)
    assert find_noise_features(data.train, data.schema) == {0: [3, 4, 5, 6, 7]}


def test_features_are_kept_if_all_look_like_noise():
    data = make_dataset(lambda x, mean: x[:, 0] * x[:, 1] * x[:, 2])
    assert find_noise_features(data.train, data.schema) == {}


def test_many_weak_features_are_kept():
    data = make_dataset(lambda x, mean: x[:, 0] + 0.08 * x[:, 1:].sum(1), width=40)
    assert find_noise_features(data.train, data.schema) == {}


@pytest.mark.parametrize("bins", [0, 8])
def test_noise_is_reported_and_does_not_affect_outputs(bins):
    dataset = make_dataset(lambda x, mean: x[:, :7].sum(1))
    experiment, data = build_experiment(f"model.bins={bins}", dataset=dataset)
    assert "model.drop_noise=false: x[7]." in data.diagnostics[-1].message
    inputs, (x,) = experiment.model.eval().encoder.inputs, data.train[0].x
    for column, has_effect in ((6, True), (7, False)):
        changed = x.index_fill(1, torch.tensor([column]), 0.5)
        assert inputs((x,), None).equal(inputs((changed,), None)) != has_effect


def test_binning_makes_piecewise_linear_targets_linear():
    experiment, data = build_experiment(
        "model.bins=8", dataset=make_dataset(lambda x, mean: x.sum(1))
    )
    (x,), inputs = data.train[0].x, experiment.model.eval().encoder.inputs
    features, target = inputs.maps[0].encode_bins(x), x[:, :1].abs()
    features = torch.cat([features, torch.ones(NODES, 1)], 1).double()
    fitted = features @ torch.linalg.lstsq(features, target.double(), driver="gelsd").solution
    assert (fitted - target).abs().max() < 0.02


def test_label_agreement_requires_homophily():
    independent = make_dataset(lambda x, mean: x[:, 0])
    homophilous = make_dataset(lambda x, mean: mean(mean(x[:, 0])) + mean(x[:, 0]))
    assert compute_label_correlations(independent.train[0], independent.schema.labels) == []
    (graph_data,) = homophilous.train
    along_edges, around_nodes = compute_label_correlations(graph_data, homophilous.schema.labels)
    src, dst, y = graph_data.graph.src, graph_data.graph.dst, graph_data.examples.y
    both = (src < len(y)) & (dst < len(y)) & (src != dst)
    assert along_edges == pytest.approx(np.corrcoef(y[src[both]], y[dst[both]])[0, 1], abs=0.01)
    assert 0.1 < around_nodes < along_edges


@pytest.mark.parametrize(
    ("rule", "is_noise"),
    [
        (lambda x, mean: x[:, 0], True),
        (lambda x, mean: x[:, 0] + 3 * x[:, 1], False),
        (lambda x, mean: x[:, 0] + 9 * mean(x[:, 1]), False),
    ],
)
def test_sparse_features_are_noise_unless_one_is_informative(rule, is_noise):
    data = make_dataset(rule, width=301, words=300)
    expected = {0: list(range(1, 301))} if is_noise else {}
    assert find_noise_features(data.train, data.schema) == expected


def test_edgeless_graph_is_tested():
    data = make_dataset(lambda x, mean: x[:, :7].sum(1))
    (graph_data,) = data.train
    edgeless = replace(graph_data, graph=graph_data.graph.select_edges(torch.arange(0)))
    assert find_noise_features([edgeless], data.schema) == {0: [7]}
    assert compute_label_correlations(edgeless, data.schema.labels) == []
