"""`NeighborSampler` on a `GraphStore`, against direct computations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.sampling.sampler import NeighborSampler
from gnnrun.sampling.temporal_aggregates import PastEdges, accumulate_values
from gnnrun.storage.graph_store import GraphStore
from gnnrun.storage.time_format import ALWAYS
from tests.gpu.fake_device import use_fake_device
from tests.support import draw_graphs, make_graph


def make_generator(seed):
    return torch.Generator().manual_seed(seed)


def make_temporal_store(graph, time, tie_keys=None):
    store = GraphStore.from_graph(graph, True, time, tie_keys)
    return replace(store, node_time=torch.full((graph.num_src,), ALWAYS))


def get_global_triples(output, block):
    return torch.stack([output.nodes[block.src], block.relations, output.nodes[block.dst]], dim=1)


@given(graph=draw_graphs(relations=4), fanout=st.integers(0, 3), by_relation=st.booleans())
def test_block_has_distinct_edges_up_to_fanout(graph, fanout, by_relation):
    seeds = torch.randperm(graph.num_src)[:5]
    sampler = NeighborSampler(GraphStore.from_graph(graph, by_relation), [fanout])
    output = sampler.sample(seeds, generator=make_generator(0))
    (block,) = output.blocks
    assert output.nodes[: len(seeds)].equal(seeds)
    assert len(output.nodes.unique()) == len(output.nodes)
    assert len(block.edge_ids.unique()) == block.num_edges
    assert get_global_triples(output, block).equal(graph.triples[block.edge_ids])

    def count_edges(triples):
        keys = 4 * triples[:, 2] + triples[:, 1] * by_relation
        return torch.bincount(keys, minlength=4 * graph.num_src).view(-1, 4)[seeds]

    expected = count_edges(graph.triples).clamp_max(fanout)
    assert count_edges(graph.triples[block.edge_ids]).equal(expected)


@given(graph=draw_graphs(relations=3))
def test_all_edges_except_excluded_reach_every_layer(graph):
    excluded, seeds = torch.randperm(graph.num_edges)[:9], torch.randint(graph.num_src, (4,))
    output = NeighborSampler(GraphStore.from_graph(graph), [-1, -1]).sample(seeds, None, excluded)
    rows = torch.arange(4) if output.seed_rows is None else output.seed_rows
    assert output.nodes[rows].equal(seeds)
    assert output.blocks[0].num_dst == output.blocks[1].num_src
    for block in output.blocks:
        is_expected = torch.isin(graph.dst, output.nodes[: block.num_dst])
        is_expected[excluded] = False
        assert block.edge_ids.sort().values.equal(is_expected.nonzero()[:, 0])


def test_uniform_sampling_is_unbiased():
    graph = make_graph([(j, 0) for j in range(1, 8)], 8, weight=np.linspace(1, 2, 7, dtype="f"))
    sampler = NeighborSampler(GraphStore.from_graph(graph), [3], reweight=True)
    x, sums, samples = torch.arange(8.0)[:, None], [], []
    for seed in range(600):
        output = sampler.sample(torch.tensor([0]), generator=make_generator(seed))
        (block,) = output.blocks
        sums.append(float(ops.aggregate(block, x[output.nodes], block.weight)))
        samples.append(block.edge_ids.sort().values)
    assert np.mean(sums) == pytest.approx(float(graph.weight @ x[1:]), rel=0.03)
    np.testing.assert_allclose(torch.cat(samples).bincount() / 600, 3 / 7, atol=0.06)
    assert len(torch.stack(samples).unique(dim=0)) > 20


@given(graph=draw_graphs(relations=5), fanout=st.integers(1, 11), is_random=st.booleans())
def test_temporal_sampling_shares_fanout_and_takes_latest_half(graph, fanout, is_random):
    graph = replace(graph, dst=graph.dst % 3)
    time, seeds = torch.randint(20, (graph.num_edges,)), torch.randint(graph.num_src, (6,))
    sampler = NeighborSampler(make_temporal_store(graph, time), [fanout])
    generator = make_generator(0) if is_random else None
    output = sampler.sample(seeds, torch.randint(22, (6,)), generator=generator)
    (block,) = output.blocks
    assert get_global_triples(output, block).equal(graph.triples[block.edge_ids])
    for row in range(block.num_dst):
        is_past = (graph.dst == output.nodes[row]) & (time < output.edge_limit[row])
        sampled = block.edge_ids[block.dst == row]
        assert is_past[sampled].all()
        assert len(sampled.unique()) == len(sampled)
        sizes, quotas = (graph.relations[e].bincount(minlength=5) for e in (is_past, sampled))
        assert len(sampled) == max(sizes.count_nonzero(), min(fanout, sizes.sum()))
        assert ((quotas == sizes) | (quotas >= quotas.max() - 1)).all()
        for relation, quota in enumerate(quotas.tolist()):
            actual, available = (
                time[e][graph.relations[e] == relation].sort(descending=True).values
                for e in (sampled, is_past)
            )
            assert actual[: (quota + 1) // 2].equal(available[: (quota + 1) // 2])


@pytest.mark.parametrize(("num_tied", "expected"), [(5, 5), (32, 32), (33, 2)])
def test_tied_edges_are_sampled_together_up_to_limit(num_tied, expected):
    graph = make_graph([(j, 0) for j in range(1, 1 + num_tied)], 1 + num_tied)
    store = make_temporal_store(graph, torch.zeros_like(graph.src), graph.src)
    output = NeighborSampler(store, [2]).sample(torch.tensor([0]), torch.tensor([1]))
    assert output.blocks[0].num_edges == expected


@pytest.mark.parametrize("has_time", [False, True])
def test_device_samples_same_blocks_as_cpu(has_time, monkeypatch):
    torch.manual_seed(0)
    src, dst, time, keys = torch.randint(12, (4, 200))
    graph = Graph(src, dst, 12, 12, src % 3, torch.rand(200))
    store, fanouts = GraphStore.from_graph(graph, True), [-1, 4]
    if has_time:
        store, fanouts = make_temporal_store(graph, time, keys % 2 << 32), [3, 5]
    seed_time = torch.tensor([9, 5, 9, 0]) if has_time else None
    arguments = torch.tensor([3, 1, 3, 7]), seed_time, torch.arange(0, 200, 7)
    expected = NeighborSampler(store, fanouts).sample(*arguments, generator=make_generator(0))
    with use_fake_device(monkeypatch) as device:
        moved = (None if tensor is None else tensor.to(device) for tensor in arguments)
        actual = NeighborSampler(store.to(device), fanouts).sample(
            *moved, generator=make_generator(0)
        )
        assert actual.blocks[0].src.device == device
        assert actual.blocks[0].mean_weight.device == device
        nodes, blocks = actual.nodes.cpu(), [block.to("cpu") for block in actual.blocks]
    assert nodes.equal(expected.nodes)
    for block, expected_block in zip(blocks, expected.blocks, strict=True):
        assert block.triples.equal(expected_block.triples)
        assert block.edge_ids.equal(expected_block.edge_ids)


def test_memory_mapped_store_samples_same_blocks():
    src, dst = torch.randint(30, (2, 300))
    store, mapped = GraphStore.from_graph(Graph(src, dst, 30, 30)), {}
    for name in ("indptr", "indices", "edge_ids"):
        np.save(name, getattr(store, name).numpy())
        mapped[name] = torch.from_numpy(np.load(f"{name}.npy", mmap_mode="c"))
    expected, actual = (
        NeighborSampler(s, [2, 3]).sample(torch.arange(5), generator=make_generator(1))
        for s in (store, GraphStore(**mapped))
    )
    assert store.indptr.dtype == torch.int64
    assert actual.nodes.equal(expected.nodes)
    assert actual.blocks[0].triples.equal(expected.blocks[0].triples)


def test_window_sums_average_over_tied_edges():
    store = GraphStore.from_events(torch.zeros(5).long(), torch.tensor([1, 2, 2, 2, 3]), 1)
    cumulative = accumulate_values(store, torch.tensor([[100.0], [1], [2], [6], [10]]))
    past = PastEdges(store, torch.tensor([0, 0]), torch.tensor([4, 3]))
    sums = past.sum_values(cumulative, windows=(1, 2, 4)).flatten(1)
    torch.testing.assert_close(sums, torch.tensor([[119.0, 109], [10, 3], [13, 6], [19, 109]]))
