"""The operations that layers are built from. Each has a DGL reference, and a kernel if faster.

Shapes: N nodes, E edges, R relations, H heads, D features, F edge features.
"""

from gnnrun.ops.activate import Activation, activate
from gnnrun.ops.aggregate import aggregate, aggregate_max
from gnnrun.ops.attention import (
    apply_attention,
    apply_attention_with_logsumexp,
    compute_attention_weights,
)
from gnnrun.ops.backend import Backend, Precision, use_backend
from gnnrun.ops.device import (
    DeviceName,
    find_device,
    get_device_memory,
    get_device_name,
    seed_device,
    translate_memory_errors,
)
from gnnrun.ops.dropout import apply_dropout
from gnnrun.ops.edge_values import (
    compute_edge_attention_weights,
    edge_attention,
    edge_softmax,
    max_edges,
    sum_edges,
)
from gnnrun.ops.global_attention import apply_global_attention
from gnnrun.ops.linear import apply_linear, apply_linear_per_head
from gnnrun.ops.log_sum_exp import compute_logsumexp
from gnnrun.ops.pair_scores import pair_scores
from gnnrun.ops.propagate import propagate_messages
from gnnrun.ops.relation_linear import apply_relation_linear
from gnnrun.ops.scored_values import compute_node_scores, compute_values_and_scores
from gnnrun.ops.self_and_neighbors import combine_self_and_neighbors, project_and_sum
from gnnrun.ops.transfer import placed, take
from gnnrun.ops.update_state import update_state

__all__ = [
    "Activation",
    "Backend",
    "DeviceName",
    "Precision",
    "activate",
    "aggregate",
    "aggregate_max",
    "apply_attention",
    "apply_attention_with_logsumexp",
    "apply_dropout",
    "apply_global_attention",
    "apply_linear",
    "apply_linear_per_head",
    "apply_relation_linear",
    "combine_self_and_neighbors",
    "compute_attention_weights",
    "compute_edge_attention_weights",
    "compute_logsumexp",
    "compute_node_scores",
    "compute_values_and_scores",
    "edge_attention",
    "edge_softmax",
    "find_device",
    "get_device_memory",
    "get_device_name",
    "max_edges",
    "pair_scores",
    "placed",
    "project_and_sum",
    "propagate_messages",
    "seed_device",
    "sum_edges",
    "take",
    "translate_memory_errors",
    "update_state",
    "use_backend",
]
