"""Triton kernels. No sum uses atomics, and none needs DGL on the device."""

from gnnrun.ops.gpu.aggregate import aggregate_max, aggregate_sum
from gnnrun.ops.gpu.attention import apply_attention
from gnnrun.ops.gpu.edge_softmax import compute_edge_softmax
from gnnrun.ops.gpu.pair_scores import compute_pair_scores, sum_slopes
from gnnrun.ops.gpu.probe import run_test_kernel
from gnnrun.ops.gpu.relation_linear import apply_relation_linear
from gnnrun.ops.gpu.weighted_sum import compute_edge_dots, compute_weighted_sum

__all__ = [
    "aggregate_max",
    "aggregate_sum",
    "apply_attention",
    "apply_relation_linear",
    "compute_edge_dots",
    "compute_edge_softmax",
    "compute_pair_scores",
    "compute_weighted_sum",
    "run_test_kernel",
    "sum_slopes",
]
