import numpy as np
import pandas as pd
import pytest
import torch.nn.functional as F

import gnnrun
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import QUICK, make_shop, read_example_tables

TEAM, KIND = (QUICK | {"dataset.label": label} for label in ("team", "kind"))


def test_attention_weights_have_their_edge_ids():
    nodes, edges = read_example_tables()
    trained = gnnrun.train(TEAM, nodes=nodes, edges=edges)
    edges = pd.concat([edges, pd.DataFrame({"src": ["E0003"], "dst": ["E0003"]})])
    nodes, edges = (frame.sample(frac=1, random_state=0) for frame in (nodes, edges))
    table = trained.explain(nodes, edges)
    np.testing.assert_allclose(table.groupby(["layer", "head", "dst"]).weight.sum(), 1, atol=1e-5)

    experiment = trained.experiment
    batch = experiment.loader.make_batch(
        trained._load_graphs(trained._get_sources(nodes, edges, None, None), None, False)[0]
    )
    row = {name: index for index, name in enumerate(nodes.id)}
    for node in ("E0003", "E0100"):
        layer, graph, x, _ = next(experiment.model.encoder.iter_layer_inputs(batch, row[node]))
        src_score, dst_score = (
            s[:, 1].detach() for s in layer.compute_values_and_scores(graph, x)[1:]
        )
        sources = sorted({node, *edges.src[edges.dst == node], *edges.dst[edges.src == node]})
        expected = F.leaky_relu(
            src_score[[row[n] for n in sources]] + dst_score[row[node]], 0.2
        ).softmax(0)
        actual = (
            trained.explain(nodes, edges, node=node)
            .query("layer == 1 and head == 2")
            .sort_values("src")
        )
        assert actual.src.tolist() == sources
        np.testing.assert_allclose(actual.weight, expected, atol=1e-5)


def test_gatv2_weights_sum_to_one():
    nodes, edges = read_example_tables()
    trained = gnnrun.train(TEAM | {"model": "gatv2"}, nodes=nodes, edges=edges)
    weights = trained.explain(nodes, edges).groupby(["layer", "head", "dst"]).weight
    np.testing.assert_allclose(weights.sum(), 1, atol=1e-5)
    assert weights.std().max() > 0


def test_global_attention_and_model_without_weights():
    nodes, edges = read_example_tables()
    trained = gnnrun.train(TEAM | {"model.attention": "global"}, nodes=nodes, edges=edges)
    weights = trained.explain(nodes, edges, node="E0001").groupby(["layer", "head"]).weight
    assert (weights.size() == 300).all()
    np.testing.assert_allclose(weights.sum(), 1, atol=1e-5)
    with pytest.raises(UserError, match="no node 'nobody'"):
        trained.explain(nodes, edges, node="nobody")
    with pytest.raises(UserError, match="model=gcn has no attention"):
        gnnrun.train(TEAM | {"model": "gcn"}, nodes=nodes, edges=edges).explain(nodes, edges)


@pytest.mark.parametrize("model", ["rgcn", "rgat", "rsage"])
def test_relation_contributions(model):
    nodes, edges = make_shop()
    trained = gnnrun.train(KIND | {"model": model}, nodes=nodes, edges=edges)
    trained.experiment.model.encoder.layers[0].weights.weight.data[0] = 0  # a.b
    table = trained.explain(nodes, edges, what="relations")
    assert set(table.relation) == {"a.b", "治疗", "a.b (inverse)", "治疗 (inverse)", "(self)"}
    np.testing.assert_allclose(table.groupby(["layer", "type", "id"]).share.sum(), 1, atol=1e-5)
    first = table[table.layer == 1]
    assert ((first.contribution == 0) == (first.relation == "a.b")).all()
    with pytest.raises(UserError, match="2 nodes have the id '3'"):
        trained.explain(nodes, edges, node="3")
    if model == "rgat":
        groups = trained.explain(nodes, edges).groupby(
            ["layer", "head", "dst", "dst_type", "relation"]
        )
        np.testing.assert_allclose(groups.weight.sum(), 1, atol=1e-5)
