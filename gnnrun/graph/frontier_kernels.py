"""The Numba kernels of `expand_frontier`.

Both take the visited pairs in CSR form: query q has the positions ``pair_ptr[q]:pair_ptr[q + 1]``
of ``nodes`` and ``pairs``, and the first of them is its source. ``indptr`` is the graph's.
"""

import numpy as np

from gnnrun.graph.compilation import compile_serial

# Priorities are quantized, and a level is selected entirely or not at all. That needs no sort,
# and makes the selection independent of the node order.
LEVELS, LEVELS_PER_UNIT = 2048, 64


@compile_serial
def select_senders(
    pair_ptr: np.ndarray,
    nodes: np.ndarray,
    pairs: np.ndarray,
    indptr: np.ndarray,
    priority: np.ndarray,
    budget: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the positions that send, and [Q + 1] the first hop of each query."""
    sends, hop_ptr = np.zeros(len(nodes), np.bool_), np.zeros(len(pair_ptr), np.int64)
    levels, cost = np.empty(len(nodes), np.int32), np.empty(LEVELS, np.int64)
    for query in range(len(pair_ptr) - 1):
        start, stop = pair_ptr[query], pair_ptr[query + 1]
        cost[:] = 0
        for position in range(start + 1, stop):
            level = (
                LEVELS / 2 - priority[pairs[position]] * LEVELS_PER_UNIT
            )  # the highest comes first
            levels[position] = int(min(level, LEVELS - 1)) if level > 0 else 0  # NaN gives 0
            cost[levels[position]] += indptr[nodes[position] + 1] - indptr[nodes[position]]
        edge_count = 0
        for level in range(LEVELS):
            if edge_count + cost[level] <= budget:
                edge_count += cost[level]
            else:
                cost[level] = 0
        sends[start] = True
        for position in range(start + 1, stop):
            sends[position] = cost[levels[position]] > 0
        hop_ptr[query + 1] = (
            hop_ptr[query] + edge_count + indptr[nodes[start] + 1] - indptr[nodes[start]]
        )
    return sends, hop_ptr


@compile_serial
def traverse_edges(
    pair_ptr: np.ndarray,
    nodes: np.ndarray,
    pairs: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
    relations: np.ndarray,
    num_relations: int,
    sends: np.ndarray,
    hop_ptr: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return each hop's sender, receiver, relation and edge, and the new pairs' query and node."""
    hop_count = hop_ptr[-1]
    src, dst = np.empty(hop_count, np.int32), np.empty(hop_count, np.int32)
    relation, edges = np.empty(hop_count, np.int32), np.empty(hop_count, np.int32)
    new_query, new_node = np.empty(hop_count + 1, np.int64), np.empty(hop_count + 1, np.int64)
    node_pair = np.full(len(indptr) - 1, -1, np.int32)  # by node, for the current query
    hop = sender = added = 0
    for query in range(len(pair_ptr) - 1):
        start, stop, added_before = pair_ptr[query], pair_ptr[query + 1], added
        for position in range(start, stop):
            node_pair[nodes[position]] = pairs[position]
        for position in range(start, stop):
            if not sends[position]:
                continue
            for k in range(indptr[nodes[position]], indptr[nodes[position] + 1]):
                # Written without a branch, which would be mispredicted half of the time.
                target, edge = indices[k], edge_ids[k]
                is_new = node_pair[target] < 0
                pair = len(nodes) + added if is_new else node_pair[target]
                node_pair[target], new_node[added] = pair, target
                added += is_new
                src[hop], dst[hop], edges[hop] = sender, pair, edge
                relation[hop] = query * num_relations + relations[edge]
                hop += 1
            sender += 1
        new_query[added_before:added] = query
        for position in range(start, stop):
            node_pair[nodes[position]] = -1
        for new in range(added_before, added):
            node_pair[new_node[new]] = -1
    return src, dst, relation, edges, new_query[:added], new_node[:added]
