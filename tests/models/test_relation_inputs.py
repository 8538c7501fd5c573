"""The relation scores of GAT and GATv2, against the dense equation and on two foreign keys."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import gnnrun
from gnnrun.models import GAT, GATv2
from tests.support import (
    NO_WANDB,
    assert_same,
    build_experiment,
    compute_dense_softmax,
    draw_graphs,
    to_dense_adjacency,
)

R = 4


@pytest.mark.parametrize("layer_type", [GAT, GATv2])
@given(graph=draw_graphs(R), self_loops=st.booleans())
def test_layer_equals_the_dense_equation(backend, layer_type, graph, self_loops):
    layer = layer_type(5, 6, heads=2, self_loops=self_loops, num_edge_types=R)
    x = torch.randn(graph.num_src, 5, requires_grad=True)
    z = layer.linear(x).view(-1, 2, 3)
    # Added self-loops are one more relation, whose score is 0.
    added_loops = torch.diag((to_dense_adjacency(graph).diagonal() == 0).float()) * self_loops
    counts = [*(to_dense_adjacency(graph, r) for r in range(R)), added_loops]
    relation_scores = F.pad(layer.relation_scores, (0, 0, 0, 1))[:, None, None]
    if layer_type is GAT:
        src_score, dst_score = (z * layer.a[:, None]).sum(3)
        scores = F.leaky_relu(dst_score[:, None] + src_score + relation_scores, 0.2)
    else:
        z_dst = layer.dst_linear(x).view_as(z)
        scores = (F.leaky_relu(z_dst[:, None] + z, 0.2) * layer.a).sum(3) + relation_scores
    weights = compute_dense_softmax(torch.cat(counts, 1), torch.cat(list(scores), 1))
    expected = torch.einsum("ijh,jhd->ihd", weights, z.repeat(R + 1, 1, 1)).flatten(1) + layer.bias
    assert_same(layer(graph, x), expected, [x, *layer.parameters()], 1e-3)

    column = graph.relations * graph.num_src + graph.src
    by_edge = weights[graph.dst, column] / torch.cat(counts, 1)[graph.dst, column, None]
    torch.testing.assert_close(layer.attention_weights(graph, x)[1][: graph.num_edges], by_edge)


@given(graph=draw_graphs(R))
def test_gat_relation_score_equals_an_edge_feature_that_only_enters_the_score(graph):
    """With U e = (c_r, 0, 0) and a_edge = (1, 0, 0), the feature e adds c_r to the score."""
    layer = GAT(5, 6, heads=2, edge_dim=R, num_edge_types=R)
    x, one_hot = torch.randn(graph.num_src, 5), F.one_hot(graph.relations, R).float()
    with torch.no_grad():
        layer.a_edge.zero_()[:, 0] = 1
        layer.edge_weight.zero_()[:, :, 0] = layer.relation_scores.T
    cancelled = layer.attention_weights(graph, x, -one_hot)[1]
    layer.relation_scores = None
    torch.testing.assert_close(cancelled, layer.attention_weights(graph, x, 0 * one_hot)[1])


@pytest.mark.parametrize(
    ("overrides", "has_scores"),
    [
        ("dataset=synthetic_hetero", True),
        ("dataset=synthetic_hetero model=gatv2", True),
        ("dataset=synthetic_hetero model.relation_inputs=false", False),
        ("dataset=synthetic_hetero model.attention=constant", False),
        ("dataset=synthetic", False),
        ("dataset=synthetic model.inverse=true", False),
    ],
)
def test_only_several_relations_add_parameters(overrides, has_scores):
    encoder = build_experiment(*overrides.split(), "dataset.nodes=24")[0].model.encoder
    assert any("relation_scores" in name for name in encoder.state_dict()) == has_scores


def make_league():
    """Return games whose label is whether the home team's budget is the larger one."""
    rng = np.random.default_rng(0)
    budget, (home, offset) = rng.normal(size=30), rng.integers(29, size=(2, 600))
    away, games = (home + offset + 1) % 30, 100 + np.arange(600)
    nodes = pd.concat(
        [
            pd.DataFrame({"id": range(30), "type": "team", "budget": budget}),
            pd.DataFrame(
                {
                    "id": games,
                    "type": "game",
                    "winner": np.where(budget[home] > budget[away], "home", "away"),
                }
            ),
        ]
    )
    edges = [
        pd.DataFrame({"src": games, "dst": teams, "relation": name})
        for name, teams in (("home", home), ("away", away))
    ]
    return {"nodes": nodes, "edges": pd.concat(edges)}


@pytest.mark.parametrize(
    ("override", "learns"),
    [("model=gat", True), ("model=gatv2", True), ("model.relation_inputs=false", False)],
)
def test_default_model_distinguishes_two_keys_to_one_table(override, learns):
    settings = [NO_WANDB, "dataset.label=winner", "trainer.epochs=60", override]
    auroc = gnnrun.train(settings, **make_league()).result["test"]["auroc"]
    assert auroc > 0.97 if learns else auroc < 0.7
