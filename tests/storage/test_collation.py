import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnrun.graph import Graph
from gnnrun.storage.collation import CollatedGraphs, batch_graphs
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import SparseRows, to_dense
from gnnrun.storage.graph_data import GraphData


def make_tagged_graph(tag, sizes, num_edges):
    """Return a graph of two node types, whose features, labels and edge data identify their row."""
    size = sum(sizes)
    src, dst = torch.randint(size, (2, num_edges))
    names = 100.0 * tag + 1 + torch.arange(size)
    first, second = names[:, None].split(sizes)
    ids = torch.randperm(num_edges + 2)[:num_edges]  # two rows belong to no edge
    endpoints = torch.zeros(num_edges + 2, 2)
    endpoints[ids] = torch.stack([names[src], names[dst]], dim=1)
    graph = Graph(src, dst, size, size, src % 2, names[dst], edge_id=ids)
    examples = NodeExamples(torch.tensor([size - 1, 0]), names[[size - 1, 0]])
    x = first, SparseRows.from_matrix(second.numpy())
    return GraphData(
        graph, x, examples, edge_data=EdgeData.from_features(endpoints, endpoints[:, :1])
    )


@pytest.mark.parametrize("is_collated", [False, True])
@settings(max_examples=30, deadline=None, derandomize=True)
@given(data=st.data())
def test_batched_graphs_keep_features_labels_and_edge_data(is_collated, data):
    torch.manual_seed(0)
    shape = st.tuples(st.tuples(st.integers(1, 4), st.integers(0, 3)), st.integers(0, 6))
    shapes = data.draw(st.lists(shape, min_size=2, max_size=6))
    graphs = [make_tagged_graph(tag, *sizes) for tag, sizes in enumerate(shapes)]
    tags = data.draw(st.lists(st.sampled_from(range(len(graphs))), min_size=2, unique=True))
    selected = [graphs[tag] for tag in tags]

    batch = CollatedGraphs(graphs).batch_graphs(selected) if is_collated else batch_graphs(selected)

    graph, names = batch.graph, torch.cat([to_dense(x) for x in batch.x])[:, 0]
    assert torch.tensor(tags)[graph.graph_index].equal((names // 100).long())
    assert graph.node_types.equal(batch.get_node_types(torch.arange(graph.num_src)))
    assert graph.relation.equal(torch.cat([part.graph.relation for part in selected]))
    assert graph.weight.equal(names[graph.dst])
    endpoints = torch.stack([names[graph.src], names[graph.dst]], dim=1)
    assert batch.edge_data.x[graph.edge_ids].equal(endpoints)
    assert batch.examples.y.equal(torch.cat([part.examples.y for part in selected]))
    assert names[batch.examples.nodes].equal(batch.examples.y)
