import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.storage.features import SparseRows, to_dense
from tests.support import EDGE_CASE_GRAPHS, assert_same, draw_graphs, to_dense_adjacency

WIDTHS = st.sampled_from([1, 5, 16, 33, 70])


def make_leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@given(graph=draw_graphs(weighted=True), width=WIDTHS)
def test_weighted_sum(backend, graph, width):
    x = make_leaf(graph.num_src, width)
    assert_same(ops.aggregate(graph, x, graph.weight), to_dense_adjacency(graph) @ x, [x])


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_sums_on_edge_case_graphs(backend, name):
    graph = EDGE_CASE_GRAPHS[name]
    x = make_leaf(graph.num_src, 3)
    for weight in (None, graph.weights):
        assert_same(ops.aggregate(graph, x, weight), to_dense_adjacency(graph) @ x, [x])


@given(graph=draw_graphs())
def test_maximum_is_zero_with_no_gradient_where_there_is_no_edge(graph):
    x, linked = make_leaf(graph.num_src, 3), to_dense_adjacency(graph)[:, :, None] > 0
    highest = torch.where(linked, x[None], -torch.inf).amax(1)
    assert_same(ops.aggregate_max(graph, x), highest.where(linked.any(1), 0), [x])


@pytest.mark.parametrize("shape", [(0, 4, 3), (1, 4, 3), (9001, 33, 70), (2000, 130, 100)])
def test_linear(backend, shape):
    rows, n_in, n_out = shape
    x, weight, bias = make_leaf(rows, n_in), make_leaf(n_out, n_in), make_leaf(n_out)
    assert_same(ops.apply_linear(x, weight, bias), x @ weight.T + bias, [x, weight, bias], 1e-3)


@pytest.mark.parametrize("rows", [3, 5000])
def test_linear_by_head(backend, rows):
    x, weight = make_leaf(rows, 3, 33), make_leaf(3, 5, 33)
    expected = (x.flatten(1) @ torch.block_diag(*weight).T).view(rows, 3, 5)
    assert_same(ops.apply_linear_per_head(x, weight), expected, [x, weight], 1e-3)


@pytest.mark.parametrize("rows", [3, 5000])
@pytest.mark.parametrize("added", ["a row each", "one row"])
def test_linear_per_head_accumulates_onto_tensor(backend, rows, added):
    x, weight = make_leaf(rows, 3, 5), make_leaf(3, 33, 5)
    onto = make_leaf(rows if added == "a row each" else 1, 3, 33)
    expected = onto + (x.flatten(1) @ torch.block_diag(*weight).T).view(rows, 3, 33)
    assert_same(ops.apply_linear_per_head(x, weight, onto), expected, [x, weight, onto], 1e-3)


def test_linear_on_sparse_rows_and_their_parts(backend):
    matrix = torch.randn(9, 20) * (torch.rand(9, 20) < 0.2)
    x, weight, rows = (
        SparseRows.from_matrix(matrix.numpy()),
        make_leaf(4, 20),
        torch.tensor([7, 0, 3]),
    )
    for actual, reference in ((x, matrix), (x[rows], matrix[rows]), (x.get_prefix(4), matrix[:4])):
        assert to_dense(actual).equal(reference)
        assert_same(ops.apply_linear(actual, weight), reference @ weight.T, [weight])


@given(
    sizes=st.lists(st.sampled_from([0, 1, 7, 250, 900]), min_size=1, max_size=5),
    blocks=st.integers(1, 3),
    n_in=WIDTHS,
    n_out=WIDTHS,
)
def test_relation_linear(backend, sizes, blocks, n_in, n_out):
    torch.manual_seed(0)
    relation, nodes = torch.repeat_interleave(torch.tensor(sizes)), torch.arange(sum(sizes))
    segments = Graph(nodes, nodes, len(nodes), len(nodes), relation).dst_segments
    x, weight = make_leaf(len(nodes), blocks * n_in), make_leaf(len(sizes), blocks, n_in, n_out)
    runs = zip(x.split(sizes), weight, strict=True)
    expected = torch.cat([run @ torch.block_diag(*matrix) for run, matrix in runs])
    assert_same(ops.apply_relation_linear(segments, x, weight), expected, [x, weight], 1e-3)


@pytest.mark.parametrize("shape", [(5, 1, 3), (7, 37, 4), (900, 1000, 32)])
def test_log_sum_exp(backend, shape):
    torch.manual_seed(0)
    queries, candidates = make_leaf(shape[0], shape[2]), make_leaf(*shape[1:])
    left_out = torch.rand(shape[:2]) < 0.3
    left_out[0] = True
    expected = (queries @ candidates.T).masked_fill(left_out, -1e9).logsumexp(1)
    actual = ops.compute_logsumexp(queries, candidates, left_out.nonzero(as_tuple=True))
    assert_same(actual, expected, [queries, candidates], 1e-3)


def test_dropout(backend):
    torch.manual_seed(0)
    x = torch.ones(999, 37, requires_grad=True)
    out = ops.apply_dropout(x, 0.6)
    assert out.unique().tolist() == pytest.approx([0, 2.5])
    assert out.detach().mean(0).tolist() == pytest.approx([1] * 37, abs=0.15)
    assert np.abs(np.corrcoef(out.detach().T) - np.eye(37)).max() < 0.15
    assert torch.autograd.grad(out.sum(), x)[0].equal(out)
    assert not ops.apply_dropout(x, 0.6).equal(out)


@pytest.mark.parametrize(("heads", "dim", "width"), [(1, 1, 3), (3, 21, 40), (4, 32, 5)])
def test_scored_values(backend, heads, dim, width):
    torch.manual_seed(0)
    shapes = (1100, width), (heads * dim, width), (2, heads, dim)
    x, weight, a = given = [(0.3 * torch.randn(shape)).requires_grad_() for shape in shapes]
    z = (x @ weight.T).view(-1, heads, dim)
    expected = z, (z * a[0]).sum(2), (z * a[1]).sum(2)[:600]
    both = ops.compute_values_and_scores(x, weight, a, 600), expected
    assert_same(
        *(torch.cat([part.sin().flatten() for part in parts]) for parts in both), given, 1e-3
    )


def test_bfloat16_products_give_float32_and_are_close():
    torch.manual_seed(0)
    given = [(0.1 * torch.randn(n, 256)).requires_grad_() for n in (400, 256)]
    with ops.use_backend("auto", "bfloat16"):
        out, exact = ops.apply_linear(*given), ops.apply_linear(*given, exact=True)
    assert exact.equal(ops.apply_linear(*given))
    assert not out.equal(exact)
    assert_same(out, ops.apply_linear(*given), given, 0.03)


def test_values_and_scores_do_not_alias_gradients(backend):
    torch.manual_seed(0)
    x, weight, a, added = make_leaf(9, 8), make_leaf(8, 8), make_leaf(2, 2, 4), make_leaf(9, 2, 4)
    z, src_score, dst_score = ops.compute_values_and_scores(x, weight, a, 9)
    (3 * (z + added)).sum().add(src_score.sum() + dst_score.sum()).backward()
    assert added.grad.equal(torch.full_like(added, 3))


def test_no_op_writes_to_its_inputs_or_to_the_gradients_that_it_is_given(backend):
    torch.manual_seed(0)
    graph = Graph(*torch.randint(9, (2, 40)), 9, 9, torch.randint(3, (40,)))
    segments, nothing = graph.dst_segments, torch.arange(0)
    calls = [
        (lambda x: ops.aggregate(graph, x, graph.mean_weight), [(9, 8)]),
        (
            lambda *t: ops.apply_attention_with_logsumexp(graph, *t, 0.2, 0.3),
            [(9, 2, 4), (9, 2), (9, 2)],
        ),
        (lambda *t: ops.compute_values_and_scores(*t, 9), [(9, 8), (8, 8), (2, 2, 4)]),
        (lambda *t: ops.apply_relation_linear(segments, *t), [(len(segments), 8), (3, 1, 8, 8)]),
        (lambda *t: ops.compute_logsumexp(*t, (nothing, nothing)), [(9, 8), (5, 8)]),
        (lambda x: ops.apply_dropout(x, 0.5), [(9, 8)]),
        (lambda x, y: ops.activate(x, "elu", skip=y, dropout=0.5, residual=y), [(9, 8), (9, 8)]),
    ]
    for op, shapes in calls:
        inputs = [make_leaf(*shape) for shape in shapes]
        copies = [tensor.clone() for tensor in inputs]
        outputs = op(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        grads = [torch.ones_like(out) for out in outputs]
        torch.autograd.grad(outputs, inputs, grads)
        assert all((grad == 1).all() for grad in grads)
        assert all(map(torch.equal, inputs, copies))


@pytest.mark.parametrize("shape", [(37, 37), (5, 37)])
@pytest.mark.parametrize("targets", [1, 130, 200])
def test_self_and_neighbors(backend, shape, targets, monkeypatch):
    monkeypatch.setattr(sys.modules["gnnrun.ops.linear"], "MIN_KERNEL_WORK", 0)
    torch.manual_seed(0)
    ends = torch.randint(200, (300,)), torch.randint(targets, (300,))
    graph = Graph(*ends, 200, targets, weight=torch.rand(300))
    sizes = (200, shape[1]), shape, shape, shape[:1]
    x, self_weight, neighbor_weight, bias = given = [
        torch.randn(s, requires_grad=True) for s in sizes
    ]
    expected = (
        x[:targets] @ self_weight.T + to_dense_adjacency(graph) @ x @ neighbor_weight.T + bias
    )
    assert_same(
        ops.combine_self_and_neighbors(graph, x, graph.weight, *given[1:]), expected, given, 1e-3
    )
    actual = ops.combine_self_and_neighbors(graph, x.detach(), graph.weight, *given[1:])
    assert_same(actual, expected, given[1:], 1e-3)
