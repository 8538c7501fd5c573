"""The order in which a large graph's rows are traversed."""

import numpy as np
import pytest
import torch

from gnnrun import ops
from gnnrun.graph import Graph, sorting
from gnnrun.ops.cpu import schedule
from tests.support import to_block

NODES, COMMUNITIES = 2000, 20


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(sorting, "MAX_COMMUNITY_SIZE", 200)
    monkeypatch.setattr(schedule, "REORDER_THRESHOLD", 0)
    monkeypatch.setattr(schedule, "PREFETCH_THRESHOLD", 0)


def make_clustered_graph():
    """Node i is in community i % COMMUNITIES, so their own order keeps neighbours apart."""
    torch.manual_seed(0)
    src = torch.randint(NODES, (8 * NODES,))
    dst = (src + COMMUNITIES * torch.randint(NODES, src.shape)) % NODES
    return Graph(torch.cat([src, dst]), torch.cat([dst, src]), NODES, NODES)


def test_schedule_groups_communities_only_if_locality_improves():
    graph = make_clustered_graph()
    order = sorting.order_by_community(graph.with_self_loops.csc, NODES)
    assert sorted(order) == list(range(NODES))
    assert np.count_nonzero(np.diff(order % COMMUNITIES)) < 3 * COMMUNITIES
    number = torch.from_numpy(np.argsort(order))
    in_order = Graph(number[graph.src], number[graph.dst], NODES, NODES)
    assert sorting.order_by_community(in_order.csc, NODES) is None


@pytest.mark.parametrize("targets", [NODES, NODES - 100])
def test_schedule_does_not_change_results(targets):
    graph = to_block(make_clustered_graph(), torch.arange(targets))[0]
    shapes = (graph.num_src, 3, 5), (graph.num_src, 3), (targets, 3)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]

    def step():
        torch.manual_seed(0)
        out = ops.apply_attention(graph, *inputs, dropout=0.2).flatten(1)
        out = out + ops.aggregate(graph, inputs[0].flatten(1), graph.mean_weight)
        return out, *torch.autograd.grad(out.square().sum(), inputs)

    first, *_, last = (step() for _ in range(schedule.TRAVERSALS_BEFORE_REORDERING // 4))
    assert schedule.get_row_schedule(graph, "csc", 15).nodes.tolist() != list(range(targets))
    torch.testing.assert_close(last, first, atol=0, rtol=0)
