"""Each Triton kernel against the DGL reference on the host, in values and gradients."""

import os
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnrun import ops
from gnnrun.graph import Graph
from tests.support import EDGE_CASE_GRAPHS, draw_graphs, run_command

pytestmark = pytest.mark.slow

FEW = settings(max_examples=8)


@pytest.fixture(params=[3, 128], ids=["hubs cut", "rows whole"])
def limit(request, device, monkeypatch):
    monkeypatch.setattr("gnnrun.ops.gpu.chunks.MAX_CHUNK_EDGES", request.param)
    monkeypatch.setattr(sys.modules["gnnrun.ops.gpu.relation_linear"], "RUN", request.param)


def assert_matches_dgl(device, op, *inputs, precision="float32", tolerance=2e-4):
    results = []
    for backend, target_device in ((("auto", precision), device), (("dgl",), "cpu")):
        tensors = [tensor.to(target_device).requires_grad_() for tensor in map(torch.clone, inputs)]
        with ops.use_backend(*backend):
            out = op(*tensors)
        grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(target_device)
        grads = torch.autograd.grad(out, tensors, grad, materialize_grads=True)
        results.append([tensor.cpu() for tensor in (out, *grads)])
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def make_attention_inputs(nodes, heads, dim, scale=1.0):
    return torch.randn(nodes, heads, dim), *(scale * torch.randn(2, nodes, heads))


@FEW
@given(graph=draw_graphs(), shape=st.sampled_from([(1, 1), (3, 7), (8, 8), (17, 16), (6, 121)]))
def test_attention(device, limit, graph, shape):
    assert_matches_dgl(
        device,
        lambda *tensors: ops.apply_attention(graph, *tensors),
        *make_attention_inputs(graph.num_src, *shape),
    )


@FEW
@given(graph=draw_graphs())
def test_attention_logsumexp_and_weights(device, limit, graph):
    graph, given = graph.with_self_loops, make_attention_inputs(graph.num_src, 2, 3)
    assert_matches_dgl(
        device,
        lambda *tensors: ops.apply_attention_with_logsumexp(graph, *tensors, 0.2, 0)[1],
        *given,
    )
    assert_matches_dgl(
        device, lambda *tensors: ops.compute_attention_weights(graph, *tensors), *given[1:]
    )


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_kernels_on_edge_case_graphs(device, name):
    torch.manual_seed(0)
    graph, given = (
        EDGE_CASE_GRAPHS[name],
        make_attention_inputs(EDGE_CASE_GRAPHS[name].num_src, 2, 2),
    )
    assert_matches_dgl(device, lambda *tensors: ops.apply_attention(graph, *tensors), *given)
    for op in (ops.aggregate, ops.aggregate_max):
        assert_matches_dgl(device, lambda x, op=op: op(graph, x), given[1])


@FEW
@given(graph=draw_graphs())
def test_attention_is_stable_for_large_scores(device, limit, graph):
    z, *scores = (t.to(device) for t in make_attention_inputs(graph.num_src, 2, 3, scale=1e4))
    sums = ops.apply_attention(graph.with_self_loops, torch.ones_like(z), *scores).cpu()
    torch.testing.assert_close(sums, torch.ones_like(sums))


def test_dropout_keeps_expected_fraction_and_backward_reuses_the_mask(device):
    nodes, heads, rate = 24, 3, 0.3
    torch.manual_seed(0)
    graph = Graph(*torch.ones(nodes, nodes).nonzero().T.contiguous(), nodes, nodes)
    given = make_attention_inputs(nodes, heads, 4)

    def run_fused(*tensors):
        torch.manual_seed(1)
        return ops.apply_attention(graph, *(t.to(device) for t in tensors), dropout=rate)

    kept = run_fused(torch.eye(nodes)[:, None].repeat(1, heads, 1), *given[1:]).cpu().mT > 0
    assert kept.float().mean((0, 1)).tolist() == pytest.approx([1 - rate] * heads, abs=0.07)
    assert not kept[..., 0].equal(kept[..., 1])

    def run_backend(z, q, p):
        if not z.is_cpu:
            return run_fused(z, q, p)
        weights = torch.nn.functional.leaky_relu(p[:, None] + q, 0.2).softmax(1)
        return torch.einsum("ijh,jhd->ihd", weights * kept / (1 - rate), z)

    assert_matches_dgl(device, run_backend, *given)


def test_bfloat16_values_are_summed_in_float32(device):
    torch.manual_seed(0)
    graph = EDGE_CASE_GRAPHS["self-loops"]
    z, *scores = make_attention_inputs(3, 2, 8)
    with ops.use_backend("auto", "bfloat16"):
        out = ops.apply_attention(graph, *(t.to(device) for t in (z, *scores))).cpu()
    torch.testing.assert_close(out, ops.apply_attention(graph, z.bfloat16().float(), *scores))
    options = {"precision": "bfloat16", "tolerance": 0.05}
    assert_matches_dgl(
        device, lambda *tensors: ops.apply_attention(graph, *tensors), z, *scores, **options
    )


@FEW
@given(graph=draw_graphs(weighted=True), width=st.sampled_from([1, 20, 300]))
def test_sums_and_maxima(device, limit, graph, width):
    x = torch.randn(graph.num_src, width)
    assert_matches_dgl(device, lambda x: ops.aggregate(graph, x), x)
    assert_matches_dgl(device, lambda x: ops.aggregate(graph, x, graph.weight), x)
    assert_matches_dgl(device, lambda x: ops.aggregate_max(graph, x), x)


def assert_edge_score_ops_match_dgl(device, graph, heads, dim, features):
    z, *ends = make_attention_inputs(graph.num_src, heads, dim)
    by_edge, edge_x = torch.randn(graph.num_edges, heads), torch.randn(graph.num_edges, features)

    def run_attention(*tensors):
        aggregated = ops.edge_attention(graph, *tensors)
        return torch.cat(
            [aggregated.nodes, aggregated.edges, aggregated.logsumexp[:, :, None]], dim=2
        )

    def run_pair_attention(src, dst, a, edge_x, edge_map):
        scores = ops.pair_scores(graph, src, dst, a, 0.2, edge_x, edge_map)
        return ops.edge_softmax(graph, scores)

    assert_matches_dgl(device, run_attention, z, *ends, by_edge, edge_x)
    a, edge_map = torch.randn(heads, dim) / dim, torch.randn(features, heads, dim)
    assert_matches_dgl(device, run_pair_attention, z, torch.randn_like(z), a, edge_x, edge_map)
    assert_matches_dgl(device, lambda *given: ops.aggregate(graph, *given), z[:, 0], by_edge[:, 0])


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 0), (3, 121, 2)])
def test_ops_with_edge_scores(device, limit, shape):
    torch.manual_seed(0)
    graph = Graph(torch.randint(7, (20,)), torch.randint(4, (20,)), 7, 7)
    assert_edge_score_ops_match_dgl(device, graph, *shape)


@pytest.mark.parametrize("name", [name for name in EDGE_CASE_GRAPHS if name != "hubs"])
def test_edge_score_ops_on_edge_case_graphs(device, name):
    """Under the interpreter, hubs are left to the test above, which cuts short rows."""
    torch.manual_seed(0)
    assert_edge_score_ops_match_dgl(device, EDGE_CASE_GRAPHS[name], 2, 2, 2)


@FEW
@given(graph=draw_graphs(relations=4), shape=st.sampled_from([(1, 1, 1), (1, 70, 65), (3, 5, 18)]))
def test_relation_products(device, limit, graph, shape):
    slots = graph.dst_segments
    given = torch.randn(len(slots), shape[0] * shape[1]), torch.randn(4, *shape)
    assert_matches_dgl(device, lambda *tensors: ops.apply_relation_linear(slots, *tensors), *given)


def test_relation_with_many_segments(device):
    torch.manual_seed(0)
    nodes = torch.arange(1200)
    slots = Graph(nodes, nodes, 1200, 1200, (nodes > 1100).long()).dst_segments
    given = torch.randn(1200, 4), torch.randn(2, 1, 4, 3)
    assert_matches_dgl(device, lambda *tensors: ops.apply_relation_linear(slots, *tensors), *given)


@given(sizes=st.lists(st.integers(0, 700), max_size=8))
def test_chunks_partition_the_edges_within_the_size_limit(device, sizes):
    from gnnrun.ops.gpu.chunks import RowChunks

    offsets = np.cumsum([0, *sizes])
    row, first, length, slot = RowChunks.from_indptr(
        offsets, 128, torch.device("cpu")
    ).table.T.tolist()
    covered = [(r, k) for r, f, n in zip(row, first, length, strict=True) for k in range(f, f + n)]
    assert sorted(covered) == list(
        zip(np.repeat(range(len(sizes)), sizes), range(sum(sizes)), strict=True)
    )
    assert len(set(slot)) == len(slot)
    assert max(length, default=0) <= 128


@pytest.mark.skipif(not torch.cuda.is_available(), reason="too slow without a GPU")
def test_a_hub_with_a_million_edges(device):
    size = 1_000_000
    graph = Graph(torch.arange(size), torch.zeros(size, dtype=torch.long), size, 1)
    _, q, p = (t.to(device) for t in make_attention_inputs(size, 2, 1))
    out = ops.apply_attention(graph, torch.ones(size, 2, 1, device=device), q, p[:1])
    assert out.flatten().tolist() == pytest.approx([1, 1], abs=1e-4)


def test_every_kernel_compiles_for_sm_90(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    process = run_command("-m", "tests.gpu.compile", command=[sys.executable], env=environment)
    assert process.returncode == 0, process.stderr
    assert set(process.stdout.split()) == {
        "_reduce_neighbors", "_run_forward", "_run_backward", "_multiply_tile", "_store_one",
        "_compute_weight_gradient", "_sum_by_head", "_compute_dots", "_traverse_pairs",
        "_sum_products",
    }  # fmt: skip
