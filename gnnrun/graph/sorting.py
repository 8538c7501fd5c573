"""Sorting a graph's edges and nodes. Imported on first use, because Numba is slow to load."""

import numpy as np
from torch import Tensor

from gnnrun.graph.compilation import compile_serial
from gnnrun.graph.indexing import CSR

MAX_COMMUNITY_SIZE = 8192  # nodes, whose embeddings should fit in the cache together
MAX_ROUNDS = 20


def _to_int64_array(indices: Tensor) -> np.ndarray:
    return np.ascontiguousarray(indices.cpu().numpy(), dtype=np.int64)


def build_csr(rows: Tensor, columns: Tensor, size: int) -> CSR:
    """Group edges by ``rows`` [E], which are below ``size``, with a stable counting sort."""
    indptr = np.zeros(size + 1, dtype=np.int32)
    csr = CSR(indptr, np.empty(len(rows), np.int32), np.empty(len(rows), np.int32))
    _sort_by_counting(_to_int64_array(rows), _to_int64_array(columns), *csr)
    return csr


@compile_serial
def _sort_by_counting(
    rows: np.ndarray,
    columns: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    for edge in range(len(rows)):
        indptr[rows[edge]] += 1
    for node in range(1, len(indptr)):
        indptr[node] += indptr[node - 1]
    for edge in range(len(rows) - 1, -1, -1):  # each offset moves from its row's end to its start
        position = indptr[rows[edge]] - 1
        indptr[rows[edge]], indices[position], edge_ids[position] = position, columns[edge], edge


def build_segments(csr: CSR, relation: Tensor, num_relations: int) -> tuple[np.ndarray, ...]:
    """Find the distinct (relation, node) pairs in sorted order.

    Returns each segment's node, each segment's relation, and each edge's segment.
    """
    edge_segment, sizes = np.empty(len(relation), np.int64), np.zeros(num_relations, np.int64)
    edges = csr.indptr, csr.edge_ids, _to_int64_array(relation)
    _index_within_relations(*edges, sizes, edge_segment)
    segment_node = np.empty(sizes.sum(), np.int64)
    _index_across_relations(*edges, np.cumsum(sizes) - sizes, edge_segment, segment_node)
    return segment_node, np.repeat(np.arange(num_relations), sizes), edge_segment


@compile_serial
def _index_within_relations(
    indptr: np.ndarray,
    edge_ids: np.ndarray,
    relation: np.ndarray,
    sizes: np.ndarray,
    edge_segment: np.ndarray,
) -> None:
    last_node = np.full(len(sizes), -1)
    for node in range(len(indptr) - 1):
        for position in range(indptr[node], indptr[node + 1]):
            edge = edge_ids[position]
            r = relation[edge]
            sizes[r] += last_node[r] != node
            last_node[r], edge_segment[edge] = node, sizes[r] - 1


@compile_serial
def _index_across_relations(
    indptr: np.ndarray,
    edge_ids: np.ndarray,
    relation: np.ndarray,
    relation_offsets: np.ndarray,
    edge_segment: np.ndarray,
    segment_node: np.ndarray,
) -> None:
    for node in range(len(indptr) - 1):
        for position in range(indptr[node], indptr[node + 1]):
            edge = edge_ids[position]
            edge_segment[edge] += relation_offsets[relation[edge]]
            segment_node[edge_segment[edge]] = node


def order_by_community(csc: CSR, num_src: int) -> np.ndarray | None:
    """Return the destinations sorted by community, or None if that gains little locality.

    Communities come from label propagation (Raghavan et al. 2007), with a limit on their size.
    """
    indptr, indices, _ = csc
    num_dst, label = len(indptr) - 1, np.arange(num_src, dtype=np.int32)
    sizes = np.ones(num_src, dtype=np.int32)
    for step in range(MAX_ROUNDS):
        changed = _propagate_labels(indptr, indices, label, sizes, MAX_COMMUNITY_SIZE, step)
        if changed < 0.01 * num_dst:
            break
    order = np.argsort(label[:num_dst], kind="stable").astype(np.int32)
    rank = np.arange(num_src, dtype=np.int32)
    num_local = _count_local_edges(indptr, indices, rank, MAX_COMMUNITY_SIZE)
    rank[order] = np.arange(num_dst)
    gained = _count_local_edges(indptr, indices, rank, MAX_COMMUNITY_SIZE) - num_local
    return order if gained > 0.2 * len(indices) else None


@compile_serial
def _propagate_labels(
    indptr: np.ndarray,
    indices: np.ndarray,
    label: np.ndarray,
    sizes: np.ndarray,
    max_size: int,
    step: int,
) -> int:
    """Give each node its neighbours' most frequent label that is not full; count the changes."""
    votes, changed = np.zeros(len(label), np.int32), 0
    for node in range(len(indptr) - 1):
        for position in range(indptr[node], indptr[node + 1]):
            votes[label[indices[position]]] += indices[position] != node
        best = current = label[node]
        best_score = 0
        for position in range(indptr[node], indptr[node + 1]):
            other = label[indices[position]]
            tie_break = (other + node + step) * 40503 & 0xFFFF
            score = (np.int64(votes[other]) << 16) + tie_break
            votes[other] = 0
            if score > best_score and (other == current or sizes[other] < max_size):
                best, best_score = other, score
        sizes[current] -= 1
        sizes[best] += 1
        label[node] = best
        changed += best != current
    return changed


@compile_serial
def _count_local_edges(
    indptr: np.ndarray, indices: np.ndarray, rank: np.ndarray, max_distance: int
) -> int:
    count = 0
    for node in range(len(indptr) - 1):
        for position in range(indptr[node], indptr[node + 1]):
            count += abs(rank[indices[position]] - rank[node]) < max_distance
    return count


def reorder_rows(csr: CSR, nodes: np.ndarray) -> CSR:
    """Return ``csr`` with its rows in the order of ``nodes``."""
    indptr = np.zeros_like(csr.indptr)
    np.cumsum(np.diff(csr.indptr)[nodes], out=indptr[1:])
    return CSR(
        indptr,
        _move_rows(csr.indptr, nodes, csr.indices),
        _move_rows(csr.indptr, nodes, csr.edge_ids),
    )


@compile_serial
def _move_rows(indptr: np.ndarray, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    out, count = np.empty_like(values), 0
    for node in nodes:
        for position in range(indptr[node], indptr[node + 1]):
            out[count] = values[position]
            count += 1
    return out
