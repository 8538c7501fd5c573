import numpy as np
import pytest
import torch
from hypothesis import given

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.preprocessing.graph_construction import (
    build_graph,
    build_homogeneous_graph,
    build_homogeneous_schema,
)
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.graph_data import GraphData
from tests.support import draw_graphs, make_graph, to_dense_adjacency

SCHEMA = build_homogeneous_schema(1, None)
EDGE = SCHEMA.relations[0]


@pytest.mark.parametrize("node", [-1, 3, 2**32 + 1])
def test_node_index_out_of_range_raises(node):
    with pytest.raises(DataError, match=f"node {node}"):
        make_graph([(0, node)], 3)
    with pytest.raises(DataError, match=f"node {node}"):
        build_homogeneous_graph(SCHEMA, 3, [node], [0])
    with pytest.raises(DataError, match=f"node {node}"):
        GraphData(make_graph([], 3), (torch.ones(3, 1),), NodeExamples(torch.tensor([node])))


def test_graph_above_max_size_raises():
    with pytest.raises(DataError, match="at most"):
        Graph(*torch.zeros(2, 0, dtype=torch.long), 2**31, 2**31)


def test_duplicate_edges_are_merged_and_self_loops_not_doubled():
    graph = build_homogeneous_graph(SCHEMA, 3, [0, 0, 1, 2, 2], [1, 1, 0, 2, 2])
    assert to_dense_adjacency(graph).tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    assert to_dense_adjacency(graph.with_self_loops).tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]


def test_duplicate_weights_are_summed_and_listed_reverse_keeps_its_weight():
    ends, weights = ([0, 0, 1, 2, 2], [1, 1, 2, 1, 2]), [1, 2, 5, 7, 4]
    graph = build_graph(SCHEMA, [3], {EDGE: ends}, {EDGE: weights})
    assert to_dense_adjacency(graph).T.tolist() == [[0, 3, 0], [3, 0, 5], [0, 7, 4]]


@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf])
def test_negative_or_non_finite_weight_raises(weight):
    with pytest.raises(DataError, match="must be 0 or more"):
        build_graph(SCHEMA, [2], {EDGE: ([0], [1])}, {EDGE: [weight]})


@given(graph=draw_graphs(relations=5))
def test_segments_are_sorted_pairs_that_have_an_edge(graph):
    for segments, nodes in ((graph.dst_segments, graph.dst), (graph.src_segments, graph.src)):
        by_edge = list(zip(graph.relation.tolist(), nodes.tolist(), strict=True))
        pairs = list(zip(segments.relation.tolist(), segments.node.tolist(), strict=True))
        assert pairs == sorted(set(by_edge))
        assert [pairs[segment] for segment in segments.edge_segment] == by_edge


def test_find_edge_ids_matches_pairs_or_triples():
    edges = [(0, 1), (1, 0), (0, 1), (1, 2)]
    graph = make_graph(edges, 3, relation=[0, 0, 1, 0], edge_id=[7, 5, 3, 1])
    links = torch.tensor([[0, 0, 1], [0, 1, 2]])
    assert graph.find_edge_ids(links).tolist() == [3, 5, 7]
    assert graph.find_edge_ids(links, by_pair=False).tolist() == [7]
    assert graph.select_edge_ids(torch.tensor([1, 3])).triples.tolist() == [[1, 0, 2], [0, 1, 1]]
