"""Edges and two-hop paths between pairs of nodes. Imported on first use, as it loads Numba.

The work for a pair grows with the smaller of its two degrees, so an edge to a hub is cheap.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnrun.graph.compilation import compile_serial
from gnnrun.graph.graph import Graph
from gnnrun.graph.indexing import CSR


def sum_two_hop_paths(
    sides: Sequence[CSR],
    edge_ids: Tensor,
    labels: Tensor,
    masked_ids: Tensor | None,
    src: Tensor,
    dst: Tensor,
) -> Tensor:
    """Return [K, 1 + L, 1 + L] Σ [1, first label] ⊗ [1, second label] over paths src - w - dst.

    Args:
        sides: A node's edges are those in any of these.
        edge_ids: [E] the id of each edge.
        labels: [M, L] by edge id.
        masked_ids: Sorted ids of the edges whose labels count as zeros.
        src: [K] the first endpoints. The middle node w is neither endpoint.
        dst: [K] the second endpoints.
    """
    first, second, dim = src.numpy(), dst.numpy(), 1 + labels.shape[1]
    is_swapped = _get_degrees(sides, first) < _get_degrees(sides, second)
    large, small = np.where(is_swapped, second, first), np.where(is_swapped, first, second)
    masked = np.empty(0, np.int64) if masked_ids is None else masked_ids.numpy()
    tables = tuple(map(tuple, sides)), edge_ids.numpy(), labels.numpy(), masked
    out = np.zeros((len(src), dim, dim), np.float32)
    marks = np.zeros(len(sides[0].indptr) - 1, np.int32)  # NumPy leaves unused pages untouched
    _sum_paths(*tables, large, small, large.argsort(stable=True), marks, out)
    out[is_swapped] = out[is_swapped].transpose(0, 2, 1)
    return torch.from_numpy(out)


def _get_degrees(sides: Sequence[CSR], nodes: np.ndarray) -> np.ndarray:
    return np.sum([side.indptr[nodes + 1] - side.indptr[nodes] for side in sides], axis=0)


@compile_serial
def _count_visible_columns(masked: np.ndarray, edge_id: int, dim: int) -> int:
    index = np.searchsorted(masked, edge_id)
    return 1 if index < len(masked) and masked[index] == edge_id else dim


@compile_serial
def _sum_paths(
    sides: tuple[tuple[np.ndarray, ...], ...],
    edge_ids: np.ndarray,
    labels: np.ndarray,
    masked: np.ndarray,
    large: np.ndarray,
    small: np.ndarray,
    order: np.ndarray,
    marks: np.ndarray,
    out: np.ndarray,
) -> None:
    """``order`` groups the pairs by their ``large`` endpoint, whose neighbours are marked once."""
    dim, mark = out.shape[1], 0  # a mark is 1 + the node whose neighbour a node last was
    sums = np.empty((len(marks), dim), np.float32)  # over each node's edges to that node
    for pair in order:
        if mark != large[pair] + 1:
            mark = large[pair] + 1
            for indptr, indices, edges in sides:
                for k in range(indptr[large[pair]], indptr[large[pair] + 1]):
                    w, row = indices[k], edge_ids[edges[k]]
                    if marks[w] != mark:
                        sums[w], marks[w] = 0, mark
                    for a in range(_count_visible_columns(masked, row, dim)):
                        sums[w, a] += labels[row, a - 1] if a else 1
        for indptr, indices, edges in sides:
            for k in range(indptr[small[pair]], indptr[small[pair] + 1]):
                w = indices[k]
                if marks[w] == mark and w != large[pair] and w != small[pair]:
                    row = edge_ids[edges[k]]
                    for b in range(_count_visible_columns(masked, row, dim)):
                        for a in range(dim):
                            out[pair, a, b] += sums[w, a] * (labels[row, b - 1] if b else 1)


def count_edges(graph: Graph, is_counted: Tensor, src: Tensor, dst: Tensor) -> Tensor:
    """Return [K] the number of edges from ``src`` to ``dst`` of the relations in ``is_counted``."""
    relation = np.empty(0, np.int64) if graph.relation is None else graph.relation.numpy()
    out = np.zeros(len(src), np.float32)
    sides = tuple(graph.csr), tuple(graph.csc)
    _count_edges(*sides, relation, is_counted.numpy(), *torch.stack([src, dst]).numpy(), out)
    return torch.from_numpy(out)


@compile_serial
def _count_edges(
    csr: tuple[np.ndarray, ...],
    csc: tuple[np.ndarray, ...],
    relation: np.ndarray,
    is_counted: np.ndarray,
    src: np.ndarray,
    dst: np.ndarray,
    out: np.ndarray,
) -> None:
    for pair in range(len(src)):
        node, other, (indptr, indices, edges) = src[pair], dst[pair], csr
        if csc[0][other + 1] - csc[0][other] < indptr[node + 1] - indptr[node]:
            node, other, (indptr, indices, edges) = other, node, csc
        for k in range(indptr[node], indptr[node + 1]):
            if indices[k] == other:
                out[pair] += is_counted[relation[edges[k]] if len(relation) else 0]
