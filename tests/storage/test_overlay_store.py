"""The sampler gives the same blocks on an overlay as on the changed graph itself."""

import pytest
import torch

from gnnrun.graph import Graph
from gnnrun.sampling.sampler import ALL_EDGES, NeighborSampler
from gnnrun.storage.graph_store import GraphStore
from gnnrun.storage.overlay_store import GraphDelta, OverlayStore


@pytest.mark.parametrize("by_relation", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_overlay_equals_changed_graph(seed, by_relation):
    torch.manual_seed(seed)
    src, dst = torch.cat([torch.randint(20, (2, 50)), torch.randint(22, (2, 6))], dim=1)
    relation, weight = torch.randint(3, (56,)), torch.rand(56)
    base = Graph(src[:50], dst[:50], 20, 20, relation[:50], weight[:50])
    changed_graph = Graph(src, dst, 22, 22, relation, weight).select_edges(torch.arange(2, 56))
    changed = torch.cat([dst[:2], dst[50:], torch.tensor([20, 21])]).unique()
    edges, node_index = changed_graph.select_edges(torch.isin(dst[2:], changed)), torch.randperm(22)
    local = node_index.argsort()
    delta_graph = Graph(local[edges.src], local[edges.dst], 22, 22, edges.relation, edges.weight)
    delta = GraphDelta(GraphStore.from_graph(delta_graph, by_relation), node_index, local[changed])
    actual, expected = (
        NeighborSampler(store, [ALL_EDGES] * 2).sample(
            torch.tensor([21, 3, int(dst[0]), 7]).unique()
        )
        for store in (
            OverlayStore(GraphStore.from_graph(base, by_relation), delta),
            GraphStore.from_graph(changed_graph, by_relation),
        )
    )
    assert actual.nodes.equal(expected.nodes)
    for block, expected_block in zip(actual.blocks, expected.blocks, strict=True):
        for name in ("triples", "weight", "global_degree"):
            torch.testing.assert_close(getattr(block, name), getattr(expected_block, name))
