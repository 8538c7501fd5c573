"""Runs every CPU kernel against its DGL reference, and then from two threads at once.

It is a program, because the lanes and the threading layer are fixed as Numba is imported.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numba
import torch

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.ops.cpu import target


def compute_results(op, inputs):
    out = op(*inputs)
    return out, *torch.autograd.grad(out.sin().sum(), inputs)


def make_cases():
    """The widths fill no whole number of vectors, and the widest take several tiles."""
    graph = Graph(*torch.randint(200, (2, 3000)), 200, 200, torch.randint(3, (3000,)))
    slots, norm, first = graph.dst_segments, torch.nn.LayerNorm(37), torch.tensor([0])
    shared = torch.randn(200, 1, 133)

    def run_attention(x, weight, a):
        return ops.apply_attention(graph, *ops.compute_values_and_scores(x, weight, a, 200))

    def run_propagation(x, skip):
        return ops.activate(x, "elu", skip=skip, norm=norm, residual=x)

    def run_pair_attention(src, dst, a, edge_x, edge_map):
        scores = ops.pair_scores(graph, src, dst, a, 0.2, edge_x, edge_map)
        return ops.aggregate(graph, src, ops.edge_softmax(graph, scores))

    yield run_pair_attention, [(200, 2, 133), (200, 2, 133), (2, 133), (3000, 3), (3, 2, 133)]
    yield run_attention, [(200, 12), (5 * 8, 12), (2, 5, 8)]
    yield run_attention, [(200, 70), (2 * 133, 70), (2, 2, 133)]
    yield lambda x: ops.aggregate(graph, x, graph.mean_weight), [(200, 133)]
    yield (
        lambda *arguments: ops.apply_relation_linear(slots, *arguments),
        [(len(slots), 37), (3, 1, 37, 37)],
    )
    yield lambda *arguments: ops.compute_logsumexp(*arguments, (first, first)), [(9, 4), (37, 4)]
    yield lambda *scores: ops.apply_attention(graph, shared, *scores), [(200, 5), (200, 5)]
    yield ops.apply_linear, [(5000, 37), (37, 37), (37,)]
    yield run_propagation, [(300, 37), (300, 37)]


def main():
    torch.manual_seed(0)
    torch.set_num_threads(2)
    for op, shapes in make_cases():
        inputs = [(0.2 * torch.randn(shape)).requires_grad_() for shape in shapes]
        actual = compute_results(op, inputs)
        with ops.use_backend("dgl"):
            torch.testing.assert_close(actual, compute_results(op, inputs), atol=1e-3, rtol=1e-3)
        with ThreadPoolExecutor(2) as pool:
            for repeated in pool.map(compute_results, [op] * 20, [inputs] * 20):
                torch.testing.assert_close(repeated, actual, atol=1e-4, rtol=1e-4)
    print(target.LANES, numba.threading_layer(), hash_dropout_masks())


def hash_dropout_masks():
    """A digest of what dropout keeps, alone and fused. It is the same for any lanes."""
    kept = []
    for drop in (ops.apply_dropout, lambda x, rate: ops.activate(x, dropout=rate)):
        torch.manual_seed(0)
        kept.append(drop(torch.ones(99, 37), 0.5))
    assert kept[0].equal(kept[1])
    return hashlib.sha256(kept[0].numpy().tobytes()).hexdigest()


if __name__ == "__main__":
    main()
