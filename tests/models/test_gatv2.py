"""GATv2 against the dense equation, and against DGL's and PyG's own layers."""

import dgl.nn
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call

from gnnrun.graph import Graph
from gnnrun.models import GAT, GATv2
from gnnrun.models.layers.layer import pad_self_loops
from tests.support import (
    EDGE_CASE_GRAPHS,
    assert_same,
    compute_dense_softmax,
    draw_graphs,
    to_dense_adjacency,
)


def make_gatv2(**settings):
    """Return a layer with non-zero biases."""
    layer = GATv2(5, 6, heads=2, **settings)
    for bias in (layer.bias, layer.dst_linear.bias):
        bias.data.normal_()
    return layer


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("self_loops", [True, False])
def test_equals_the_dense_equation(backend, name, self_loops):
    torch.manual_seed(0)
    graph, layer = EDGE_CASE_GRAPHS[name], make_gatv2(self_loops=self_loops)
    x = torch.randn(graph.num_src, 5, requires_grad=True)
    z, z_dst = (linear(x).view(len(x), 2, 3) for linear in (layer.linear, layer.dst_linear))
    scores = (F.leaky_relu(z_dst[:, None] + z, 0.2) * layer.a).sum(3)
    weights = compute_dense_softmax(
        to_dense_adjacency(graph.with_self_loops if self_loops else graph), scores
    )
    expected = torch.einsum("ijh,jhd->ihd", weights, z).flatten(1) + layer.bias
    assert_same(layer(graph, x), expected, [x, *layer.parameters()], 1e-3)


@given(graph=draw_graphs(), concat=st.booleans())
def test_equals_dgls(backend, graph, concat):
    actual, x = make_gatv2(concat=concat), torch.randn(graph.num_src, 5, requires_grad=True)
    weights = {
        "fc_src.weight": actual.linear.weight,
        "fc_dst.weight": actual.dst_linear.weight,
        "fc_dst.bias": actual.dst_linear.bias,
        "attn": actual.a[None],
    }
    reference = dgl.nn.GATv2Conv(5, actual.dim, 2)
    heads = functional_call(reference, weights, (graph.with_self_loops.homogeneous, x))
    expected = (heads.flatten(1) if concat else heads.mean(1)) + actual.bias
    assert_same(actual(graph, x), expected, [x, *actual.parameters()])


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_with_edge_features_equals_pygs_plus_their_message(backend, name, pyg):
    """PyG's layer has the features in its scores alone."""
    torch.manual_seed(0)
    graph, actual = EDGE_CASE_GRAPHS[name], make_gatv2(edge_dim=4)
    x = torch.randn(graph.num_src, 5, requires_grad=True)
    edge_x = torch.randn(graph.num_edges, 4, requires_grad=True)
    weights = {
        "lin_l.weight": actual.linear.weight,
        "lin_l.bias": torch.zeros(6),
        "lin_r.weight": actual.dst_linear.weight,
        "lin_r.bias": actual.dst_linear.bias,
        "lin_edge.weight": actual.edge_weight.mT.flatten(0, 1),
        "att": actual.a[None],
        "bias": actual.bias,
    }
    edges, padded = graph.with_self_loops, pad_self_loops(graph.with_self_loops, edge_x)
    reference = pyg.nn.GATv2Conv(5, 3, 2, add_self_loops=False, edge_dim=4)
    arguments = x, torch.stack([edges.src, edges.dst]), padded, True
    out, (_, alpha) = functional_call(reference, weights, arguments)
    messages = torch.einsum("eh,ef,hfd->ehd", alpha, padded, actual.edge_weight).flatten(1)
    expected = out.index_add(0, edges.dst, messages)
    assert_same(actual(graph, x, edge_x), expected, [x, edge_x, *actual.parameters()], 1e-3)
    torch.testing.assert_close(actual.attention_weights(graph, x, edge_x)[1], alpha)


def test_source_ranking_depends_on_target_unlike_gat():
    torch.manual_seed(0)
    graph, x = Graph(*torch.ones(30, 30).nonzero().T, 30, 30), torch.randn(30, 5)

    def find_top_sources(layer):
        return layer.attention_weights(graph, x)[1][:, 0].view(30, 30).argmax(0).unique()

    assert len(find_top_sources(GAT(5, 32, heads=1))) == 1
    assert len(find_top_sources(GATv2(5, 32, heads=1))) > 1


@pytest.mark.parametrize("layer_type", [GAT, GATv2])
def test_saves_no_vector_per_edge_for_backward(layer_type):
    graph, sizes = Graph(*torch.randint(20, (2, 5000)), 20, 20).with_self_loops, []
    layer = layer_type(5, 32, heads=4, attention_dropout=0.5, edge_dim=4)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, id):
        layer(graph, torch.randn(20, 5), torch.randn(graph.num_edges, 4))
    assert max(sizes) == 4 * graph.num_edges
