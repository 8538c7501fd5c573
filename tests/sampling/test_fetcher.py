"""`FeatureFetcher`: local corrections equal a copy of the graph, and cost nothing per graph."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gnnrun.sampling.fetcher import FeatureFetcher, InputSpec
from gnnrun.sampling.pair_features import compute_pair_features
from gnnrun.sampling.sampler import NeighborSampler
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import EdgeDims, NodeType, Relation, Schema
from tests.support import build_experiment, draw_graphs, make_graph

SCHEMA = Schema(
    (NodeType("node", structural=True),),
    tuple(Relation("node", name, "node") for name in "abc"),
    edges=EdgeDims(features=2, raw_numeric=1, labels=2),
)


def make_data(graph):
    count = graph.num_edges
    edge_data = EdgeData(torch.randn(count, 2), torch.randn(count, 1), torch.rand(count, 2))
    return GraphData(graph, (torch.zeros(graph.num_src, 0),), edge_data=edge_data)


def fetch_inputs(data, seeds):
    fetcher = FeatureFetcher(SCHEMA, InputSpec(degree_dim=6))
    sampler = NeighborSampler(fetcher.get_store(data), [-1, -1])
    batch = fetcher.fetch_batch(data, sampler.sample(seeds, None, data.excluded_edge_ids))
    degrees = [block.degree_with_self_loops for block in batch.graphs]
    return batch.nodes, batch.x, batch.edge_x, batch.edge_aggregates, batch.context.degrees, degrees


@given(graph=draw_graphs(relations=3, weighted=True), count=st.integers(0, 8))
def test_excluded_edges_and_masked_labels_equal_copied_graph(graph, count):
    data, seeds = make_data(graph), torch.randperm(graph.num_src)[:3]
    excluded, masked = (torch.randperm(graph.num_edges)[:count].unique() for _ in range(2))
    mask = torch.zeros(graph.num_edges, dtype=torch.bool).index_fill_(0, masked, True)
    local = replace(data.exclude_edges(excluded), masked_label_ids=masked)
    copied = replace(data, edge_data=data.edge_data.mask_labels(mask))
    expected = fetch_inputs(copied.exclude_edges(excluded).drop_excluded_edges(), seeds)
    torch.testing.assert_close(fetch_inputs(local, seeds), expected, atol=1e-4, rtol=1e-4)


@given(graph=draw_graphs(relations=3), masks_all=st.booleans())
def test_masked_labels_equal_copied_table(graph, masks_all):
    data, seeds = make_data(graph), torch.randperm(graph.num_src)[:3]
    data = data.with_examples(EdgeExamples(graph.triples[:5], torch.zeros(0)))
    mask = (torch.rand(graph.num_edges) < 0.4) | masks_all
    local = replace(data, masked_label_ids=mask.nonzero()[:, 0])
    if masks_all:
        local = data.mask_pair_labels(None)
    copied = replace(data, edge_data=data.edge_data.mask_labels(mask))
    actual, expected = (
        (fetch_inputs(version, seeds), compute_pair_features(version, SCHEMA))
        for version in (local, copied)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_structural_features_have_degrees_and_neighbor_statistics():
    data = make_data(make_graph([(0, 1), (2, 1), (2, 3)], 5, relation=[0, 2, 2]))
    (x,) = FeatureFetcher(SCHEMA, InputSpec()).fetch_nodes(data, None).x
    one, two = np.log(2), np.log(3)
    expected = [two, 0, 1, (one + two) / 2, one, two, one, 0, one, 0, 0, 0]
    np.testing.assert_allclose(x[1], expected, atol=1e-6)
    assert x[4].tolist() == [0, 0, 1] + [0] * 9


class ElementCounter(TorchDispatchMode):
    """Counts the tensor elements that operations read or write."""

    GATHERS = ("index", "index_select", "searchsorted", "embedding")  # they read few of argument 0
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        if not func.is_view and func.overloadpacket.__name__ != "lift_fresh":
            inputs = args[1:] if func.overloadpacket.__name__ in self.GATHERS else args
            tensors = [t for t in tree_leaves((inputs, out)) if isinstance(t, torch.Tensor)]
            self.count += sum(tensor.numel() for tensor in tensors)
        return out


def count_step_work(num_nodes, overrides):
    """Return the tensor elements and the peak NumPy bytes of a training step, on 8N edges."""
    random, count = np.random.default_rng(0), 8 * num_nodes
    src, dst = random.integers(num_nodes, size=(2, count))
    edges = pd.DataFrame({"src": src, "dst": dst, "amount": random.normal(size=count)})
    edges.assign(fraud=random.choice(["no", "yes"], count)).to_csv("edges.csv", index=False)
    experiment, dataset = build_experiment(
        *("dataset=tables", "dataset.edges=edges.csv", "dataset.directed=true"),
        *("dataset.featureless=structure", "model=gcn", "model.hidden=8", "model.layers=2"),
        *("model.degrees=true", "model.vectors=false", "model.hops=0"),
        *("loader=neighbor", "loader.fanout=2", "loader.batch_size=8", *overrides),
    )
    torch.manual_seed(0)
    steps = experiment.loader.iter_train_batches(dataset.train)

    def run_steps(num_steps):
        for _ in range(num_steps):
            experiment.model(next(steps).batch).backward()

    run_steps(3)  # these build the caches
    with ElementCounter() as counter:
        run_steps(3)
    tracemalloc.start()
    run_steps(3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return counter.count, peak


@pytest.mark.parametrize(
    "overrides", [("task=link", "task.negatives=8"), ("task=edge", "dataset.label=fraud")]
)
@pytest.mark.slow
def test_sampled_step_does_no_work_in_proportion_to_graph(overrides):
    small, large = (count_step_work(num_nodes, overrides) for num_nodes in (1_500, 15_000))
    assert large[0] < 1.3 * small[0]
    # The pair features' kernel reserves 20 bytes a node, and touches only its neighbours' entries.
    assert large[1] < small[1] + 24 * (15_000 - 1_500)
