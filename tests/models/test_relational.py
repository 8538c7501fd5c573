"""The relational layers, against the dense equations and against DGL's own layers."""

from unittest.mock import patch

import dgl
import dgl.nn
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.models import RGAT, RGCN, RSAGE
from tests.support import (
    EDGE_CASE_GRAPHS,
    assert_same,
    compute_dense_softmax,
    draw_graphs,
    make_graph,
    to_dense_adjacency,
)

R = 5
DECOMPOSITIONS = st.sampled_from(["full", "basis", "block"])
LAYERS = {
    "rgcn": lambda relations: RGCN(4, 6, relations),
    "rgat": lambda relations: RGAT(4, 6, relations, heads=2),
    "rgat across": lambda relations: RGAT(4, 6, relations, heads=2, softmax="across"),
    "rsage": lambda relations: RSAGE(4, 6, relations),
    "rsage mean": lambda relations: RSAGE(4, 6, relations, "mean"),
}


def make_features(graph):
    return torch.randn(graph.num_src, 4, requires_grad=True)


def get_matrices(weights):
    return [torch.block_diag(*blocks) for blocks in weights()]


def compute_self_term(layer, x):
    return layer.bias + (0 if layer.own is None else x @ layer.own.T)


@given(
    graph=draw_graphs(R) | draw_graphs(R, weighted=True),
    decomposition=DECOMPOSITIONS,
    normalize=st.sampled_from(["relation", "degree", "none"]),
    self_term=st.booleans(),
)
def test_rgcn_equals_the_dense_equation(backend, graph, decomposition, normalize, self_term):
    layer, x = RGCN(4, 6, R, decomposition, 3, 2, normalize, self_term), make_features(graph)
    expected = compute_self_term(layer, x)
    for r, weight in enumerate(get_matrices(layer.weights)):
        matrix = to_dense_adjacency(graph, r)
        if normalize != "none":
            counted = matrix if normalize == "relation" else to_dense_adjacency(graph)
            matrix = (matrix / counted.sum(1, keepdim=True)).nan_to_num()
        expected = expected + matrix @ x @ weight
    assert_same(layer(graph, x), expected, [x, *layer.parameters()])


@given(graph=draw_graphs(R).filter(lambda graph: graph.num_edges), decomposition=DECOMPOSITIONS)
def test_rgcn_equals_relgraphconv(backend, graph, decomposition):
    actual, x = RGCN(4, 6, R, decomposition, 2, 2), make_features(graph)
    regularizer = {"full": None, "basis": "basis", "block": "bdd"}[decomposition]
    reference = dgl.nn.RelGraphConv(4, 6, R, regularizer, regularizer and 2)
    weights = {"h_bias": actual.bias, "loop_weight": actual.own.T}
    weights["linear_r.W"] = actual.weights.weight.reshape(reference.linear_r.W.shape)
    if decomposition == "basis":
        weights["linear_r.coeff"] = actual.weights.mix
    counts = torch.stack([to_dense_adjacency(graph, r).sum(1) for r in range(R)])
    norm = 1 / counts[graph.relation, graph.dst, None]
    expected = functional_call(reference, weights, (graph.homogeneous, x, graph.relation, norm))
    assert_same(actual(graph, x), expected, [x, *actual.parameters()])


@given(graph=draw_graphs(R), decomposition=st.sampled_from(["full", "basis"]))
def test_one_hot_input_equals_index_lookup(backend, graph, decomposition):
    layer, ids = RGCN(graph.num_src, 6, R, decomposition), torch.randperm(graph.num_src)
    assert_same(layer(graph, ids), layer(graph, F.one_hot(ids).float()), layer.parameters())


@given(graph=draw_graphs(R), softmax=st.sampled_from(["within", "across"]))
def test_rgat_equals_the_dense_equation(backend, graph, softmax):
    layer, x = RGAT(4, 6, R, heads=2, softmax=softmax), make_features(graph)
    z = torch.stack([x @ weight for weight in get_matrices(layer.weights)]).unflatten(2, (2, 3))
    src_score, dst_score = (z * layer.a[:, :, None]).sum(4)  # [R, N, H]
    scores = F.leaky_relu(dst_score[:, :, None] + src_score[:, None], 0.2)
    counts = [to_dense_adjacency(graph, r) for r in range(R)]
    if softmax == "within":
        weights = torch.cat(
            [compute_dense_softmax(*pair) for pair in zip(counts, scores, strict=True)], 1
        )
    else:
        weights = compute_dense_softmax(torch.cat(counts, 1), torch.cat(list(scores), 1))
    expected = torch.einsum("ijh,jhd->ihd", weights, z.flatten(0, 1)).flatten(1)
    assert_same(layer(graph, x), expected + compute_self_term(layer, x), [x, *layer.parameters()])
    by_edge = weights[graph.dst, graph.relation * graph.num_src + graph.src]
    repeats = torch.stack(counts)[graph.relation, graph.dst, graph.src, None]
    torch.testing.assert_close(layer.attention_weights(graph, x)[1], by_edge / repeats)


def split_by_relation(graph):
    """Return each non-empty relation with its DGL graph, as HeteroGraphConv runs them."""
    return [
        (r, graph.select_edges(graph.relation == r).homogeneous) for r in graph.relation.unique()
    ]


@given(graph=draw_graphs(R).filter(lambda graph: graph.num_edges))
def test_rgat_equals_a_gatconv_for_each_relation(backend, graph):
    actual, x = RGAT(4, 6, R, heads=2), make_features(graph)
    reference = dgl.nn.GATConv(4, 3, 2, bias=False, allow_zero_in_degree=True)
    expected = compute_self_term(actual, x)
    for r, edges in split_by_relation(graph):
        weights = {"attn_l": actual.a[:1, r], "attn_r": actual.a[1:, r]}
        weights["fc.weight"] = actual.weights()[r, 0].T
        expected = expected + functional_call(reference, weights, (edges, x)).flatten(1)
    assert_same(actual(graph, x), expected, [x, *actual.parameters()])


@given(graph=draw_graphs(R).filter(lambda graph: graph.num_edges), pool=st.booleans())
def test_rsage_equals_a_sageconv_for_each_relation(backend, graph, pool):
    actual, x = RSAGE(4, 6, R, "max" if pool else "mean"), make_features(graph)
    reference = dgl.nn.SAGEConv(4, 6, "pool" if pool else "mean", bias=False)
    expected = compute_self_term(actual, x)
    if pool:
        actual.pool_bias.data.normal_()
    for r, edges in split_by_relation(graph):
        weights = {"fc_self.weight": torch.zeros(6, 4), "fc_neigh.weight": actual.weights()[r, 0].T}
        if pool:
            weights |= {
                "fc_pool.weight": actual.pool()[r, 0].T,
                "fc_pool.bias": actual.pool_bias[r],
            }
        expected = expected + functional_call(reference, weights, (edges, x))
    assert_same(actual(graph, x), expected, [x, *actual.parameters()])


@pytest.mark.parametrize("graph", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("name", LAYERS)
def test_finite_on_edge_case_graphs(backend, name, graph):
    layer, graph = LAYERS[name](3), EDGE_CASE_GRAPHS[graph]
    out = layer(graph, x := make_features(graph))
    assert out.shape == (graph.num_dst, 6)
    grads = torch.autograd.grad(out.sum(), [x, *layer.parameters()], materialize_grads=True)
    assert all(tensor.isfinite().all() for tensor in (out, *grads))


@pytest.mark.parametrize("relations", [4, 500])
def test_rgcn_makes_two_dgl_calls_for_any_number_of_relations(relations):
    graph = Graph(*torch.randint(300, (2, 2000)), 300, 300, torch.randint(relations, (2000,)))
    layer, sizes = RGCN(4, 6, relations), []

    def spy_on_method(name):
        method = getattr(dgl.DGLGraph, name)
        return patch.object(dgl.DGLGraph, name, autospec=True, side_effect=method)

    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, id)
    with (
        spy_on_method("update_all") as update_all,
        spy_on_method("apply_edges") as apply_edges,
        hooks,
    ):
        layer(graph, make_features(graph))
    assert (update_all.call_count, apply_edges.call_count) == (1, 1)
    assert max(sizes) <= max(graph.num_edges * 6, layer.weights.weight.numel())


def test_an_unknown_relation_never_reaches_a_kernel():
    with pytest.raises(DataError, match="relation 7"):
        RGCN(4, 6, 2)(make_graph([(0, 1)], 2, relation=[7]), torch.ones(2, 4))
