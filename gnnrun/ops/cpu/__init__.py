"""Numba kernels for the CPU. Each row has one writer and no atomics, so results are reproducible.

A kernel traverses the rows, and is compiled once. Its innermost loop is a routine, which is
compiled for the exact shape of a tile of a row, and so needs no masks on any instruction set.
"""

from gnnrun.ops.cpu.activate import apply_activation
from gnnrun.ops.cpu.aggregate import compute_edge_dots, compute_weighted_sum
from gnnrun.ops.cpu.attention import apply_attention
from gnnrun.ops.cpu.dropout import apply_dropout
from gnnrun.ops.cpu.edge_softmax import compute_edge_softmax
from gnnrun.ops.cpu.linear import apply_linear
from gnnrun.ops.cpu.log_sum_exp import apply_softmax_inplace
from gnnrun.ops.cpu.pair_scores import compute_pair_scores, sum_slopes
from gnnrun.ops.cpu.relation_linear import apply_relation_linear
from gnnrun.ops.cpu.scored_values import compute_values_and_scores
from gnnrun.ops.cpu.self_and_neighbors import combine_self_and_neighbors

__all__ = [
    "apply_activation",
    "apply_attention",
    "apply_dropout",
    "apply_linear",
    "apply_relation_linear",
    "apply_softmax_inplace",
    "combine_self_and_neighbors",
    "compute_edge_dots",
    "compute_edge_softmax",
    "compute_pair_scores",
    "compute_values_and_scores",
    "compute_weighted_sum",
    "sum_slopes",
]
