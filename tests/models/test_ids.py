"""Edge ids and node types, through everything that makes one graph from another."""

from dataclasses import replace

import torch
from hypothesis import given

from gnnrun.graph import Graph
from tests.support import draw_graphs, to_block


def assert_edge_ids_match(subgraph, full_graph, nodes=None):
    """``nodes`` are the indices that the nodes of ``subgraph`` have in ``full_graph``."""
    nodes = torch.arange(full_graph.num_src) if nodes is None else nodes
    ids, is_real = subgraph.edge_ids, subgraph.edge_ids >= 0
    assert nodes[subgraph.src[is_real]].equal(full_graph.src[ids[is_real]])
    assert nodes[subgraph.dst[is_real]].equal(full_graph.dst[ids[is_real]])
    assert subgraph.src[~is_real].equal(subgraph.dst[~is_real])
    assert subgraph.node_types.equal(full_graph.node_types[nodes])


@given(graph=draw_graphs(relations=3))
def test_edge_ids_and_node_types_are_preserved(graph):
    full_graph = replace(graph, node_type=torch.randint(3, (graph.num_src,)))
    filtered = full_graph.select_edges(torch.rand(full_graph.num_edges) < 0.7)
    shuffled = filtered.select_edges(torch.randperm(filtered.num_edges))
    reversed_order = full_graph.with_self_loops.select_edges(
        torch.arange(full_graph.with_self_loops.num_edges).flip(0)
    )
    for subgraph in (
        full_graph,
        filtered,
        shuffled,
        reversed_order,
        full_graph.with_self_loops,
        filtered.add_edges(full_graph.with_self_loops),
    ):
        assert_edge_ids_match(subgraph, full_graph)
        assert_edge_ids_match(subgraph.with_self_loops, full_graph)
        assert_edge_ids_match(Graph.from_dgl(subgraph.homogeneous), full_graph)
        block, nodes = to_block(subgraph, torch.randperm(full_graph.num_src)[:3])
        for derived in (block, block.with_self_loops, Graph.from_dgl(block.homogeneous)):
            assert_edge_ids_match(derived, full_graph, nodes)


@given(graph=draw_graphs())
def test_added_self_loops_have_id_minus_one_without_storing_it(graph):
    added = graph.with_self_loops.num_edges - graph.num_edges
    assert graph.with_self_loops.edge_ids.tolist() == [*range(graph.num_edges), *[-1] * added]
    assert graph.with_self_loops.edge_id is None
