"""The pair features of the edge head."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnrun
from gnnrun.graph import Graph, triangles
from tests.support import NO_WANDB

NODES = 6
PAIRS = st.lists(st.tuples(st.integers(0, NODES - 1), st.integers(0, NODES - 1)), max_size=25)


def to_endpoints(pairs):
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T


@settings(max_examples=50, deadline=None, derandomize=True)
@given(edges=PAIRS, queries=PAIRS)
def test_paths_and_counts_equal_the_dense_sums(edges, queries):
    torch.manual_seed(0)
    (src, dst), (u, v) = to_endpoints(edges), to_endpoints(queries)
    ids, values = torch.randperm(len(src)), torch.randn(len(src), 3)
    graph = Graph(src, dst, NODES, NODES, relation=ids % 2, edge_id=ids)

    with_ones = torch.cat([torch.ones(len(src), 1), values[ids]], dim=1)
    table = torch.zeros(NODES, NODES, 4).index_put_((src, dst), with_ones, accumulate=True)
    table = (table + table.transpose(0, 1)) * (1 - torch.eye(NODES))[:, :, None]
    actual = triangles.sum_two_hop_paths((graph.csc, graph.csr), ids, values, None, u, v)
    torch.testing.assert_close(actual, torch.einsum("kwa,kwb->kab", table[u], table[v]))

    counts = torch.zeros(NODES, NODES).index_put_((src, dst), (ids % 2).float(), accumulate=True)
    assert triangles.count_edges(graph, torch.tensor([False, True]), u, v).equal(counts[u, v])


def train_and_score(edges, *more):
    config = [NO_WANDB, "task=edge", "dataset.label=label", "trainer.epochs=12", "model.hidden=16"]
    return gnnrun.train([*config, *more], edges=edges).run.result["test"]["auroc"]


def make_random_edges(size, count):
    src, dst = np.random.default_rng(0).integers(size, size=(2, count))
    return pd.DataFrame({"src": src, "dst": dst}).query("src < dst").drop_duplicates()


@pytest.mark.parametrize("loader", ["full", "neighbor"])
def test_model_detects_edges_that_close_a_triangle(loader):
    edges = make_random_edges(150, 2400)
    linked = np.zeros((150, 150))
    linked[edges.src, edges.dst] = linked[edges.dst, edges.src] = 1
    edges["label"] = (linked @ linked)[edges.src, edges.dst] > 0
    assert train_and_score(edges, f"loader={loader}") > 0.99


def test_model_detects_reciprocated_edges_and_the_mlp_does_not():
    edges = make_random_edges(300, 2000)
    reverse_edges = edges[::3].rename(columns={"src": "dst", "dst": "src"})
    edges["label"] = np.arange(len(edges)) % 3 == 0
    edges = pd.concat([edges, reverse_edges.assign(label=True)])
    assert train_and_score(edges, "dataset.directed=true") > 0.99
    assert train_and_score(edges, "dataset.directed=true", "model=mlp") < 0.85
