"""The plain layers, against the dense equations and against DGL's own layers."""

from dataclasses import replace

import dgl
import dgl.nn
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call

from gnnrun.graph import Graph
from gnnrun.models import GAT, GCN, MLP, SAGE
from gnnrun.storage.features import SparseRows
from tests.support import (
    EDGE_CASE_GRAPHS,
    assert_same,
    draw_graphs,
    make_graph,
    to_block,
    to_dense_adjacency,
)

LAYERS = {
    "gat": lambda: GAT(5, 6, heads=2),
    "gat without loops": lambda: GAT(5, 6, heads=2, self_loops=False),
    "constant": lambda: GAT(5, 6, heads=2, attention="constant"),
    "global": lambda: GAT(5, 6, heads=2, attention="global"),
    "gcn": lambda: GCN(5, 6),
    "sage": lambda: SAGE(5, 6),
    "sage max": lambda: SAGE(5, 6, "max"),
    "mlp": lambda: MLP(5, 6),
}


def make_features(graph):
    return torch.randn(graph.num_src, 5, requires_grad=True)


@pytest.mark.parametrize("node_4", [(0.0, 0.0), (50.0, -7.0)])
def test_gat_matches_hand_computed_example(backend, node_4):
    x = torch.tensor([(0.1, 0.2), (0.2, 0.2), (0.25, 0.2), node_4, (0.3, 0.8), (0.5, 0.6)])
    graph = make_graph([(1, 0), (2, 0), (4, 0), (5, 0), (0, 3)], 6)
    layer = GAT(2, 2, heads=1, self_loops=False)
    layer.linear.weight.data, layer.a.data = torch.eye(2), torch.ones(2, 1, 2)
    _, src_score, dst_score = layer.compute_values_and_scores(graph, x)
    assert (src_score[[1, 2, 4, 5], 0] + dst_score[0]).tolist() == pytest.approx(
        [0.7, 0.75, 1.4, 1.4]
    )
    weights = layer.attention_weights(graph, x)[1][:4, 0]
    assert weights.tolist() == pytest.approx([0.1645, 0.1729, 0.3313, 0.3313], abs=5e-5)
    assert layer(graph, x)[0].tolist() == pytest.approx([0.3412, 0.5313], abs=5e-5)


@given(graph=draw_graphs(), concat=st.booleans())
def test_gat_equals_dgls(backend, graph, concat):
    actual, x = GAT(5, 6, heads=3, concat=concat), make_features(graph)
    reference = dgl.nn.GATConv(5, actual.dim, 3, bias=False)
    weights = {"fc.weight": actual.linear.weight, "attn_l": actual.a[:1], "attn_r": actual.a[1:]}
    heads = functional_call(reference, weights, (graph.with_self_loops.homogeneous, x))
    expected = (heads.flatten(1) if concat else heads.mean(1)) + actual.bias
    assert_same(actual(graph, x), expected, [x, *actual.parameters()])


@given(graph=draw_graphs())
def test_constant_attention_is_the_mean(backend, graph):
    layer, x, matrix = (
        LAYERS["constant"](),
        make_features(graph),
        to_dense_adjacency(graph.with_self_loops),
    )
    expected = matrix / matrix.sum(1, keepdim=True) @ layer.linear(x) + layer.bias
    assert_same(layer(graph, x), expected, [x, *layer.parameters()])


def test_global_attention_is_masked_attention_on_the_complete_graph():
    layer, masked, graph = LAYERS["global"](), LAYERS["gat"](), EDGE_CASE_GRAPHS["only sends"]
    masked.load_state_dict(layer.state_dict())
    x, complete = make_features(graph), Graph(*torch.ones(3, 3).nonzero().T, 3, 3)
    assert_same(layer(graph, x), masked(complete, x), [x])


@given(graph=draw_graphs(weighted=True), out_dim=st.sampled_from([2, 9]))
def test_gcn_equals_the_dense_equation(backend, graph, out_dim):
    layer, x, matrix = GCN(5, out_dim), make_features(graph), to_dense_adjacency(graph)
    has_loop = to_dense_adjacency(replace(graph, weight=None)).diagonal() > 0
    matrix = matrix + torch.diag(~has_loop)
    scale = matrix.sum(1).rsqrt().nan_to_num(posinf=0)
    expected = scale[:, None] * matrix * scale @ layer.linear(x) + layer.bias
    assert_same(layer(graph, x), expected, [x, *layer.parameters()])


@given(graph=draw_graphs())
def test_gcn_equals_dgls_on_undirected_graphs(backend, graph):
    graph = graph.add_edges(replace(graph, src=graph.dst, dst=graph.src))
    actual, x = GCN(5, 6), make_features(graph)
    weights = {"weight": actual.linear.weight.T, "bias": actual.bias}
    expected = functional_call(
        dgl.nn.GraphConv(5, 6), weights, (graph.with_self_loops.homogeneous, x)
    )
    assert_same(actual(graph, x), expected, [x, *actual.parameters()])


@given(graph=draw_graphs(), aggregator=st.sampled_from(["mean", "max"]))
def test_sage_equals_dgls(backend, graph, aggregator):
    graph = graph.add_edges(make_graph([(0, 0)], 1))  # DGL needs an edge
    actual, x = SAGE(5, 6, aggregator), make_features(graph)
    names = {"own": "fc_self", "neighbors": "fc_neigh", "pool": "fc_pool"}
    weights = {
        f"{names[name.split('.')[0]]}.{name.split('.')[1]}": parameter
        for name, parameter in actual.named_parameters()
    }
    reference = dgl.nn.SAGEConv(5, 6, {"mean": "mean", "max": "pool"}[aggregator])
    expected = functional_call(reference, weights, (graph.homogeneous, x))
    assert_same(actual(graph, x), expected, [x, *actual.parameters()])


@pytest.mark.parametrize("graph", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("name", LAYERS)
def test_finite_on_edge_case_graphs(backend, name, graph):
    layer, graph = LAYERS[name](), EDGE_CASE_GRAPHS[graph]
    out = layer(graph, x := make_features(graph))
    assert out.shape == (graph.num_dst, 6)
    grads = torch.autograd.grad(out.sum(), [x, *layer.parameters()], materialize_grads=True)
    assert all(tensor.isfinite().all() for tensor in (out, *grads))


@given(graph=draw_graphs(weighted=True), name=st.sampled_from(list(LAYERS)))
def test_renumbering_permutes_the_output(graph, name):
    layer, x, permutation = LAYERS[name](), make_features(graph), torch.randperm(graph.num_src)
    renumbered = replace(graph, src=permutation[graph.src], dst=permutation[graph.dst])
    assert_same(layer(renumbered, x[permutation.argsort()])[permutation], layer(graph, x), [x])


@given(graph=draw_graphs(), name=st.sampled_from(list(LAYERS)))
def test_sparse_input_equals_dense(graph, name):
    layer, x = LAYERS[name](), make_features(graph).detach().relu()
    assert_same(
        layer(graph, SparseRows.from_matrix(x.numpy())), layer(graph, x), layer.parameters()
    )


def test_layers_accept_dgl_graphs_and_detect_changes():
    graph, layer, x = dgl.graph(([0, 1], [1, 2])), GAT(5, 6, heads=2), torch.randn(3, 5)
    assert layer(graph, x).equal(layer(make_graph([(0, 1), (1, 2)], 3), x))
    assert Graph.from_dgl(graph) is Graph.from_dgl(graph)
    graph.add_edges([2], [0])
    assert layer(graph, x).equal(layer(make_graph([(0, 1), (1, 2), (2, 0)], 3), x))


@pytest.mark.parametrize("concat", [True, False])
def test_gat_aggregating_first_on_a_block_gives_same_output(backend, concat):
    torch.manual_seed(0)
    graph = Graph(torch.arange(40), torch.arange(40) % 3, 40, 40)
    block, sources = to_block(graph, torch.arange(3))
    layer, x = GAT(5, 32, heads=2, concat=concat), torch.randn(40, 5)
    layer.bias.data.normal_()
    assert layer.should_aggregate_first(block, x)
    assert not layer.should_aggregate_first(graph, x)
    assert_same(layer(block, x[sources]), layer(graph, x)[:3], layer.parameters())
