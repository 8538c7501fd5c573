"""The ops that take a score or a weight for each edge, against their equations."""

import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnrun import ops
from gnnrun.errors import DataError
from gnnrun.graph import Graph
from tests.support import EDGE_CASE_GRAPHS, assert_same, draw_graphs


def make_leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def make_incidence_matrix(graph):
    """[N, E] with a 1 where an edge enters a target."""
    return (torch.arange(graph.num_dst)[:, None] == graph.dst).float()


def sum_dense(graph, weights, messages):
    return torch.einsum("ne,ehd->nhd", make_incidence_matrix(graph), weights[:, :, None] * messages)


def compute_dense_softmax(graph, scores):
    """The weights, and the log of the denominator for each edge's target."""
    sums = (make_incidence_matrix(graph) @ scores.exp())[graph.dst]
    return scores.exp() / sums, sums.log()


def assert_ops_match_equations(graph, heads, dim, tolerance=2e-4):
    row, edges = (heads, dim), graph.num_edges
    z, z_dst, a = make_leaves((graph.num_src, *row), (graph.num_dst, *row), row)
    edge_x, edge_map, by_edge = make_leaves((edges, dim), (dim, *row), (edges, heads))
    ends = make_leaves((graph.num_src, heads), (graph.num_dst, heads))
    sent = z[graph.src]

    def assert_matches(actual, expected, *inputs):
        assert_same(actual, expected, inputs, tolerance)

    assert_matches(ops.aggregate(graph, z, by_edge), sum_dense(graph, by_edge, sent), z, by_edge)
    shared = sum_dense(graph, by_edge, sent[:, :1])
    assert_matches(ops.aggregate(graph, z[:, :1], by_edge), shared, z, by_edge)
    assert_matches(ops.aggregate(graph, z[:, 0], by_edge[:, 0]), shared[:, 0], z, by_edge)
    assert_matches(
        ops.edge_softmax(graph, by_edge), compute_dense_softmax(graph, by_edge)[0], by_edge
    )
    assert_matches(
        ops.edge_softmax(graph, by_edge[:, 0]),
        compute_dense_softmax(graph, by_edge)[0][:, 0],
        by_edge,
    )

    scores = F.leaky_relu(ends[0][graph.src] + ends[1][graph.dst] + by_edge, 0.2)
    weights, logsumexp = compute_dense_softmax(graph, scores)
    aggregated = ops.edge_attention(graph, z, *ends, by_edge, edge_x)
    assert_matches(aggregated.nodes, sum_dense(graph, weights, sent), z, *ends, by_edge)
    assert_matches(
        aggregated.edges, sum_dense(graph, weights, edge_x[:, None]), edge_x, *ends, by_edge
    )
    assert_matches(aggregated.logsumexp[graph.dst], logsumexp, *ends, by_edge)

    pairs, scaled = sent + z_dst[graph.dst], edge_map / dim
    expected = (F.leaky_relu(pairs, 0.3) * a).sum(2)
    assert_matches(ops.pair_scores(graph, z, z_dst, a, 0.3), expected, z, z_dst, a)
    expected = (F.leaky_relu(pairs + torch.einsum("ef,fhd->ehd", edge_x, scaled), 0.3) * a).sum(2)
    actual = ops.pair_scores(graph, z, z_dst, a, 0.3, edge_x, scaled)
    assert_matches(actual, expected, z, z_dst, a, edge_x, edge_map)


@settings(max_examples=15)
@given(graph=draw_graphs(), shape=st.sampled_from([(1, 1), (3, 5), (8, 8), (2, 300)]))
def test_edge_score_ops_match_equations(backend, graph, shape):
    assert_ops_match_equations(graph, *shape)


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_edge_score_ops_on_edge_case_graphs(backend, name, monkeypatch):
    monkeypatch.setattr(sys.modules["gnnrun.ops.pair_scores"], "CPU_CHUNK", 1500)
    torch.manual_seed(0)
    assert_ops_match_equations(EDGE_CASE_GRAPHS[name], 3, 5, tolerance=1e-3)


@pytest.mark.parametrize("targets", [1, 3])
def test_edge_score_ops_on_sampled_block(backend, targets):
    torch.manual_seed(0)
    block = Graph(torch.randint(9, (20,)), torch.randint(targets, (20,)), 9, targets)
    assert_ops_match_equations(block, 3, 5)


def test_huge_scores_and_masked_edges(backend):
    graph = EDGE_CASE_GRAPHS["repeated edge"]
    scores = torch.tensor([[1e4, -1e4], [-1e4, -1e4], [1e4, -float("inf")]], requires_grad=True)
    weights = ops.edge_softmax(graph, scores)
    assert_same(weights, scores.softmax(0), [scores])


def test_edge_score_ops_are_accurate_on_million_edge_hub():
    size = 1_000_000
    torch.manual_seed(0)
    graph = Graph(torch.arange(size), torch.zeros(size, dtype=torch.long), size, 1)
    weights = ops.edge_softmax(graph, torch.randn(size))
    assert ops.aggregate(graph, torch.ones(size, 1), weights).item() == pytest.approx(1, abs=1e-4)


def test_wrong_shapes_never_reach_a_kernel():
    graph, z = EDGE_CASE_GRAPHS["only sends"], torch.zeros(3, 2, 4)
    for call in (
        lambda: ops.aggregate(graph, z, torch.ones(2, 3)),
        lambda: ops.aggregate(graph, z, torch.ones(2)),
        lambda: ops.sum_edges(graph, z[:2], torch.ones(2, 3)),
        lambda: ops.edge_softmax(graph, torch.ones(3, 2)),
        lambda: ops.pair_scores(graph, z, z[:2], z[0]),
        lambda: ops.pair_scores(graph, z, z, z[0], 0.2, torch.ones(2, 5), z),
    ):
        with pytest.raises(DataError, match="shape"):
            call()
