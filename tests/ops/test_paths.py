"""The ops of path models: a dense equation, the DGL reference and the CPU kernels agree."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.graph.frontier import VisitedPairs, expand_frontier
from gnnrun.ops.cpu.launch import set_thread_count

RELATIONS = 3


def make_random_graph(seed, nodes=12, edges=40):
    src, dst = torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(seed))
    return Graph(src, dst, nodes, nodes, (src + 2 * dst) % RELATIONS)


def expand_two_hops(graph, budget=10**6, queries=4):
    """The pairs that one hop reaches, and the second hop from them."""
    reached = VisitedPairs.from_sources(torch.arange(queries) % 3)
    reached = expand_frontier(graph, RELATIONS, reached, torch.zeros(queries), budget).visited
    return reached, expand_frontier(graph, RELATIONS, reached, -reached.node.float(), budget)


def compute_values_and_gradients(op, *inputs):
    out = op(*inputs)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    return out, *torch.autograd.grad(out, inputs, grad, materialize_grads=True)


@settings(max_examples=25)
@given(seed=st.integers(0, 999), budget=st.integers(1, 30))
def test_expansion_takes_nodes_by_priority_within_the_edge_budget(seed, budget):
    graph = make_random_graph(seed)
    before, step = expand_two_hops(graph, budget)
    after, hops, edges = step.visited, step.hops.graph, step.edges.long()
    pairs = list(zip(after.query.tolist(), after.node.tolist(), strict=True))
    assert len(set(pairs)) == len(pairs)
    assert after.node[: len(before.node)].equal(before.node)
    senders = step.senders[hops.src]
    assert before.node[senders].equal(graph.src[edges])
    assert after.node[hops.dst].equal(graph.dst[edges])
    assert after.query[hops.dst].equal(before.query[senders])
    assert hops.relations.equal(before.query[senders] * RELATIONS + graph.relations[edges])
    assert set(range(len(before.node), len(after.node))) <= set(hops.dst.tolist())

    degree = torch.bincount(graph.src, minlength=12).tolist()
    for query in range(4):
        start, *others = before.node[before.query == query].tolist()
        sending, left = [start], budget
        for node in sorted(others):
            if degree[node] <= left:
                sending, left = [*sending, node], left - degree[node]
        taken = edges[slice(*step.hops.indptr[query : query + 2])]
        assert sorted(taken.tolist()) == np.flatnonzero(np.isin(graph.src, sending)).tolist()


@pytest.mark.parametrize("backend", ["auto", "dgl"])
@pytest.mark.parametrize(("edges", "width"), [(0, 8), (40, 5), (300, 69)])
@pytest.mark.parametrize("weighted", [False, True])
def test_propagate_equals_its_equation(monkeypatch, backend, edges, width, weighted):
    monkeypatch.setattr(
        "gnnrun.ops.cpu.propagate.set_thread_count", lambda work: set_thread_count(work) + 2
    )
    hops = expand_two_hops(make_random_graph(0, edges=edges))[1].hops
    graph, sizes = hops.graph, [(hops.num_src, width), (hops.num_relations, width)]
    inputs = [torch.randn(size, requires_grad=True) for size in sizes]
    if weighted:
        inputs.append(torch.rand(graph.num_edges, requires_grad=True))

    def compute_reference(x, vectors, weight=graph.weights):
        into = (torch.arange(hops.num_dst)[:, None] == graph.dst) * weight
        return into @ (x[graph.src] * vectors[graph.relations])

    with ops.use_backend(backend):
        actual = compute_values_and_gradients(
            lambda *tensors: ops.propagate_messages(hops, *tensors), *inputs
        )
    torch.testing.assert_close(
        actual, compute_values_and_gradients(compute_reference, *inputs), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("backend", ["auto", "dgl"])
@pytest.mark.parametrize(("rows", "width"), [(0, 8), (1, 8), (1700, 5), (100, 69)])
def test_update_state_equals_its_equation(backend, rows, width):
    torch.manual_seed(0)
    linear, norm = nn.Linear(2 * width, width), nn.LayerNorm(width)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    state, aggregated = (torch.randn(rows, width, requires_grad=True) for _ in range(2))
    inputs = state, aggregated, *linear.parameters(), *norm.parameters()
    with ops.use_backend(backend):
        actual = compute_values_and_gradients(
            lambda *_: ops.update_state(state, aggregated, linear, norm), *inputs
        )
    expected = compute_values_and_gradients(
        lambda *_: state + norm(linear(torch.cat([state, aggregated], 1))).relu(), *inputs
    )
    torch.testing.assert_close(actual, expected, atol=5e-4, rtol=1e-4)
