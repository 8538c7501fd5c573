"""Each layer with edge features against its equation, written with one message for each edge."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from gnnrun.models import GAT, GCN, RGAT, RGCN, RSAGE, SAGE
from tests.support import EDGE_CASE_GRAPHS, assert_same

IN, OUT, EDGE, RELATIONS, HEADS = 5, 6, 3, 3, 2


def scatter_sum(index, size, messages):
    return messages.new_zeros(size, *messages.shape[1:]).index_add(0, index, messages)


def scatter_softmax(index, size, scores):
    return scores.exp() / scatter_sum(index, size, scores.exp())[index]


def scatter_max(index, size, messages):
    """Assume that ``messages`` are non-negative."""
    zeros = messages.new_zeros(size, messages.shape[1])
    return zeros.scatter_reduce(0, index[:, None].expand_as(messages), messages, "amax")


def multiply_by_relation(graph, x, weight):
    return torch.einsum("ei,eio->eo", x, weight[graph.relations, 0])


def get_segments(graph):
    return graph.dst * RELATIONS + graph.relations, graph.num_dst * RELATIONS


def compute_gat(layer, graph, x, e):
    g = graph.with_self_loops
    e = torch.cat([e, torch.zeros(g.num_edges - len(e), EDGE)])
    z = (x @ layer.linear.weight.T).view(len(x), HEADS, OUT // HEADS)
    u = torch.einsum("ef,hfd->ehd", e, layer.edge_weight)
    score = (z[g.src] * layer.a[0] + z[g.dst] * layer.a[1] + u * layer.a_edge).sum(2)
    alpha = scatter_softmax(g.dst, len(x), F.leaky_relu(score, 0.2))
    torch.testing.assert_close(layer.attention_weights(graph, x, e[: graph.num_edges])[1], alpha)
    return scatter_sum(g.dst, len(x), alpha[:, :, None] * (z[g.src] + u)).flatten(1) + layer.bias


def compute_gcn(layer, graph, x, e):
    g = graph.with_self_loops
    e = torch.cat([e, torch.zeros(g.num_edges - len(e), EDGE)])
    messages = x[g.src] @ layer.linear.weight.T + e @ layer.edge_linear.weight.T
    return scatter_sum(
        g.dst, len(x), messages / (g.degree[g.src] * g.degree[g.dst]).sqrt()[:, None]
    )


def compute_sage(layer, g, x, e):
    u = e @ layer.edge_linear.weight.T
    if layer.pool is None:
        aggregated = scatter_sum(
            g.dst, len(x), (layer.neighbors(x[g.src]) + u) / g.degree[g.dst, None]
        )
    else:
        aggregated = layer.neighbors(scatter_max(g.dst, len(x), (layer.pool(x[g.src]) + u).relu()))
    return layer.own(x) + aggregated


def compute_rgcn(layer, g, x, e):
    messages = multiply_by_relation(g, x[g.src], layer.weights()) + multiply_by_relation(
        g, e, layer.edge_maps()
    )
    count = scatter_sum(*get_segments(g), torch.ones(g.num_edges))[get_segments(g)[0]]
    return x @ layer.own.T + scatter_sum(g.dst, len(x), messages / count[:, None])


def compute_rsage_max(layer, g, x, e):
    z_src = multiply_by_relation(g, x[g.src], layer.pool()) + multiply_by_relation(
        g, e, layer.edge_maps()
    )
    pooled = scatter_max(*get_segments(g), (z_src + layer.pool_bias[g.relations]).relu())
    aggregated = torch.einsum(
        "nri,rio->no", pooled.view(len(x), RELATIONS, IN), layer.weights()[:, 0]
    )
    return x @ layer.own.T + aggregated


def compute_rgat(layer, g, x, e):
    shape, r = (g.num_edges, HEADS, OUT // HEADS), g.relations
    z_src, z_dst = (
        multiply_by_relation(g, x[end], layer.weights()).view(shape) for end in (g.src, g.dst)
    )
    u = torch.einsum("ef,ehfd->ehd", e, layer.edge_weight[r])
    score = (z_src * layer.a[0, r] + z_dst * layer.a[1, r] + u * layer.a_edge[r]).sum(2)
    groups = get_segments(g) if layer.softmax == "within" else (g.dst, len(x))
    alpha = scatter_softmax(*groups, F.leaky_relu(score, 0.2))
    torch.testing.assert_close(layer.attention_weights(g, x, e)[1], alpha)
    return x @ layer.own.T + scatter_sum(g.dst, len(x), alpha[:, :, None] * (z_src + u)).flatten(1)


CASES = {
    "gat": (GAT, {"heads": HEADS}, compute_gat),
    "gcn": (GCN, {}, compute_gcn),
    "sage": (SAGE, {}, compute_sage),
    "sage max": (SAGE, {"aggregator": "max"}, compute_sage),
    "rgcn": (RGCN, {"num_relations": RELATIONS}, compute_rgcn),
    "rsage": (RSAGE, {"num_relations": RELATIONS, "aggregator": "mean"}, compute_rgcn),
    "rsage max": (RSAGE, {"num_relations": RELATIONS}, compute_rsage_max),
    "rgat": (RGAT, {"num_relations": RELATIONS, "heads": HEADS}, compute_rgat),
    "rgat across": (
        RGAT,
        {"num_relations": RELATIONS, "heads": HEADS, "softmax": "across"},
        compute_rgat,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_layer_with_edge_features_equals_its_equation(case):
    layer_type, settings, equation = CASES[case]
    for graph in EDGE_CASE_GRAPHS.values():
        torch.manual_seed(0)
        graph = replace(graph, relation=torch.randint(RELATIONS, (graph.num_edges,)))
        layer = layer_type(IN, OUT, edge_dim=EDGE, **settings)
        x, e = (
            torch.randn(graph.num_src, IN, requires_grad=True),
            torch.randn(graph.num_edges, EDGE),
        )
        weights = [p for name, p in layer.named_parameters() if "bias" not in name]
        assert_same(layer(graph, x, e), equation(layer, graph, x, e), [x, *weights], 1e-3)


def test_gat_with_edge_features_equals_dgls():
    from dgl.nn import EdgeGATConv

    torch.manual_seed(0)
    graph, dim = EDGE_CASE_GRAPHS["repeated edge"].with_self_loops, OUT // HEADS
    actual = GAT(IN, OUT, HEADS, edge_dim=EDGE)
    reference = EdgeGATConv(IN, EDGE, dim, HEADS, residual=False, bias=False)
    with torch.no_grad():
        reference.fc.weight.copy_(actual.linear.weight)
        reference.fc_edge.weight.copy_(actual.edge_weight.transpose(1, 2).flatten(0, 1))
        reference.attn_l.copy_(actual.a[0])
        reference.attn_r.copy_(actual.a[1])
        reference.attn_edge.copy_(actual.a_edge)
    x, e = torch.randn(3, IN, requires_grad=True), torch.randn(graph.num_edges, EDGE)
    assert_same(actual(graph, x, e), reference(graph.homogeneous, x, e).flatten(1), [x])
