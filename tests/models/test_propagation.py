import pytest
import torch
from hypothesis import given

import gnnrun
from gnnrun.errors import ConfigError
from gnnrun.models.propagation import APPNPPropagation
from tests.support import (
    NO_WANDB,
    TINY,
    assert_same,
    build_experiment,
    draw_graphs,
    make_graph,
    to_dense_adjacency,
)


@given(graph=draw_graphs(weighted=True))
def test_hops_equal_the_dense_equation(graph):
    x = torch.randn(graph.num_src, 3, requires_grad=True)
    edges = to_dense_adjacency(graph.with_self_loops)
    scale = edges.sum(1).rsqrt().nan_to_num(posinf=0)
    step = scale[:, None] * edges * scale
    expected = sum(step.matrix_power(k) for k in range(4)) @ x / 4
    assert_same(APPNPPropagation(3, dropout=0.5).eval()(graph, x), expected, [x])


def test_training_drops_entire_node_vectors():
    torch.manual_seed(0)
    out = APPNPPropagation(2, dropout=0.5)(make_graph([], 50), torch.ones(50, 4))
    assert {tuple(row) for row in out.tolist()} == {(0,) * 4, (2,) * 4}


def test_output_subset_has_the_full_receptive_field():
    settings = "dataset.graphs=1", "dataset.nodes=200", "model.layers=1", "model.hops=3"
    experiment, data = build_experiment(*settings, "model.inputs=raw")
    encoder, (graph_data,) = experiment.model.encoder.eval(), data.train
    subset = experiment.loader.make_batch(graph_data.select_examples(torch.arange(2)))
    before_hops = encoder.stages[0](graph_data.graph, graph_data.x[0])
    expected = APPNPPropagation(3, dropout=0)(graph_data.graph, before_hops)[
        graph_data.examples.nodes[:2]
    ]
    torch.testing.assert_close(encoder.compute_embeddings(subset), expected)


def test_a_run_with_hops_scores_predicts_and_explains():
    trained = gnnrun.train([*TINY, NO_WANDB, "model.hops=2"])
    assert trained.evaluate()["test"] == pytest.approx(trained.result["test"])
    assert len(trained.predict())
    assert len(trained.explain())


def test_sampling_refuses_hops():
    with pytest.raises(ConfigError, match=r"model\.hops"):
        build_experiment("model.hops=2", "loader=neighbor", "dataset.graphs=1")
