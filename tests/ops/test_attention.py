import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from gnnrun import ops
from gnnrun.errors import DataError
from gnnrun.graph import Graph
from tests.support import (
    EDGE_CASE_GRAPHS,
    assert_same,
    compute_dense_softmax,
    draw_graphs,
    to_dense_adjacency,
)

SHAPES = st.sampled_from([(1, 1), (3, 7), (8, 8), (17, 16), (4, 32), (2, 121), (1, 300)])


def make_inputs(nodes, heads, dim, scale=1.0):
    z = torch.randn(nodes, heads, dim)
    return [t.requires_grad_() for t in (z, *(scale * torch.randn(2, nodes, heads)))]


def compute_dense_weights(counts, src_score, dst_score):
    return compute_dense_softmax(counts, F.leaky_relu(dst_score[:, None] + src_score[None], 0.2))


def compute_dense_attention(counts, z, *scores):
    return torch.einsum("ijh,jhd->ihd", compute_dense_weights(counts, *scores), z)


@given(graph=draw_graphs(), shape=SHAPES)
def test_attention_matches_dense_equation(backend, graph, shape):
    given = make_inputs(graph.num_src, *shape)
    assert_same(
        ops.apply_attention(graph, *given),
        compute_dense_attention(to_dense_adjacency(graph), *given),
        given,
    )


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_attention_on_edge_case_graphs(backend, name):
    graph = EDGE_CASE_GRAPHS[name]
    torch.manual_seed(0)
    given = make_inputs(graph.num_src, 3, 5)
    assert_same(
        ops.apply_attention(graph, *given),
        compute_dense_attention(to_dense_adjacency(graph), *given),
        given,
    )


@given(graph=draw_graphs())
def test_attention_is_stable_for_large_scores(backend, graph):
    z, *scores = make_inputs(graph.num_src, 2, 3, scale=1e4)
    sums = ops.apply_attention(graph.with_self_loops, torch.ones_like(z), *scores)
    torch.testing.assert_close(sums, torch.ones_like(sums))
    out = ops.apply_attention(graph.with_self_loops, z, *scores)
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), [z, *scores]))


@pytest.mark.parametrize("scale", [0.0, 1.0, 1e4])
def test_attention_is_accurate_on_million_edge_hub(scale):
    size = 1_000_000
    torch.manual_seed(0)
    graph = Graph(torch.arange(size), torch.zeros(size, dtype=torch.long), size, 1)
    _, src_score, dst_score = make_inputs(size, 2, 1, scale)
    z = torch.ones(size, 2, 1, requires_grad=True)
    out = ops.apply_attention(graph, z, src_score, dst_score[:1])
    weights, grad = torch.autograd.grad(out.sum(), [z, src_score])
    assert out.flatten().tolist() == pytest.approx([1, 1], abs=1e-4)
    assert weights.double().sum(0).flatten().tolist() == pytest.approx([1, 1], abs=1e-4)
    assert grad.isfinite().all()


def test_dropout_rescales_weights_and_backward_reuses_the_mask(backend):
    nodes, heads, rate = 40, 18, 0.3
    graph = Graph(*torch.ones(nodes, nodes).nonzero().T, nodes, nodes)
    z, *scores = given = make_inputs(nodes, heads, 6)

    def run_attention(values):
        torch.manual_seed(1)
        return ops.apply_attention(graph, values, *scores, dropout=rate)

    kept = (
        run_attention(torch.eye(nodes)[:, None].repeat(1, heads, 1)).transpose(1, 2) > 0
    )  # [N, N, H]
    assert kept.float().mean((0, 1)).tolist() == pytest.approx([1 - rate] * heads, abs=0.05)
    for a, b in [
        (kept[..., 0], kept[..., 1]),
        (kept[..., 0], kept[..., 16]),
        (kept[1:], kept[:-1]),
    ]:
        assert float((a & b).float().mean()) == pytest.approx((1 - rate) ** 2, abs=0.05)
    weights = compute_dense_weights(to_dense_adjacency(graph), *scores) * kept / (1 - rate)
    assert_same(run_attention(z), torch.einsum("ijh,jhd->ihd", weights, z), given)
    assert_same(run_attention(z.detach()), torch.einsum("ijh,jhd->ihd", weights, z), scores)


def test_attention_saves_no_per_edge_tensor():
    graph = Graph(*torch.randint(20, (2, 5000)), 20, 20)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, id):
        ops.apply_attention(graph, *make_inputs(20, 4, 8), dropout=0.5)
    assert 0 < max(sizes) < graph.num_edges


def test_result_does_not_depend_on_the_threads():
    graph, given = Graph(*torch.randint(500, (2, 20_000)), 500, 500), make_inputs(500, 4, 32)
    results, before = [], torch.get_num_threads()
    for threads in (1, 2):
        torch.set_num_threads(threads)
        out = ops.apply_attention(graph, *given)
        results.append([out, *torch.autograd.grad(out.square().sum(), given)])
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_wrong_shapes_and_types_never_reach_a_kernel():
    graph = EDGE_CASE_GRAPHS["only sends"]
    with pytest.raises(DataError, match="shapes"):
        ops.apply_attention(graph, *make_inputs(2, 1, 4))
    with pytest.raises(DataError, match="float32"):
        ops.apply_attention(graph, *(t.double() for t in make_inputs(3, 1, 4)))


@given(
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    scale=st.sampled_from([0.0, 1.0, 30.0]),
    seed=st.integers(0, 1000),
)
def test_global_attention_equals_the_dense_form_within_each_graph(sizes, scale, seed):
    torch.manual_seed(seed)
    graph_index = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
    given = make_inputs(len(graph_index), 3, 4, scale)
    same_graph = (graph_index[:, None] == graph_index[None]).float()
    assert_same(
        ops.apply_global_attention(graph_index, *given),
        compute_dense_attention(same_graph, *given),
        given,
    )


def test_global_attention_is_stable_for_large_scores():
    torch.manual_seed(0)
    given = make_inputs(50, 2, 3, scale=1e4)
    out = ops.apply_global_attention(None, *given)
    torch.testing.assert_close(out, compute_dense_attention(torch.ones(50, 50), *given))
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), given))


def test_global_dropout_drops_sources():
    torch.manual_seed(0)
    _, *scores = make_inputs(30, 1, 1)
    kept = ops.apply_global_attention(None, torch.eye(30)[:, None], *scores, dropout=0.5)[:, 0] > 0
    assert (kept == kept[0]).all()
    assert 0 < kept[0].sum() < 30


@given(graph=draw_graphs(), shape=st.sampled_from([(3, 7), (5, 16), (2, 300)]))
def test_heads_may_share_their_values_and_take_a_bias(backend, graph, shape):
    _, *scores = make_inputs(graph.num_src, *shape)
    z, bias = make_inputs(graph.num_src, 1, shape[1])[0], torch.randn(shape, requires_grad=True)
    expected = (
        compute_dense_attention(to_dense_adjacency(graph), z.expand(-1, *shape), *scores) + bias
    )
    assert_same(ops.apply_attention(graph, z, *scores, bias=bias), expected, [z, *scores, bias])
    assert_same(
        ops.apply_attention(graph, z.detach(), *scores, bias=bias), expected, [*scores, bias]
    )
