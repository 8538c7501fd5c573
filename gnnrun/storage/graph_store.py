"""A graph's edges in compressed sparse column (CSC) form, for the sampler."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.graph import move_tensors, select_optional
from gnnrun.graph.indexing import expand_ranges, search_ranges

MAX_TIE_SIZE = 32  # a larger group of tied edges is sampled edge by edge, to bound the fan-out


class EdgeRanges(NamedTuple):
    """P ranges of positions in a store, each within the in-edges of one queried node."""

    owner: Tensor  # [P] the index among the queried nodes, in ascending order
    start: Tensor  # [P]
    stop: Tensor  # [P]


class StoredEdges(NamedTuple):
    """The columns of E edges of a store."""

    src: Tensor
    edge_id: Tensor
    relation: Tensor | None
    weight: Tensor | None
    time: Tensor | None


@dataclass(frozen=True, eq=False)
class GraphStore:
    """Edges sorted by destination, then optionally by relation, then by time.

    The tensors may be in memory, memory-mapped or on a GPU. No method does work in proportion to
    the number of nodes or edges. A *segment* is the in-edges of one node and relation.
    """

    indptr: Tensor  # [N + 1] int64
    indices: Tensor  # [E] the source of each edge
    edge_ids: Tensor  # [E]
    loop_degree: Tensor | None = None  # [N] the weighted in-degree with a self-loop
    node_type: Tensor | None = None  # [N]
    relation: Tensor | None = None  # [E]
    weight: Tensor | None = None  # [E]
    segment_indptr: Tensor | None = None  # [N + 1] each node's segments, if sorted by relation
    segment_offsets: Tensor | None = None  # [S + 1] each segment's positions
    time: Tensor | None = None  # [E] when each edge becomes visible
    node_time: Tensor | None = None  # [N]
    tie_rank: Tensor | None = None  # [E] uint8: the index within a group of tied edges
    tie_size: Tensor | None = None  # [E] uint8: the size of that group
    has_node_versions: bool = False  # whether node features change over time

    @staticmethod
    def from_graph(
        graph: Graph,
        by_relation: bool = False,
        time: Tensor | None = None,
        tie_keys: Tensor | None = None,
    ) -> GraphStore:
        """Build the store of ``graph``.

        Args:
            graph: The edges, on the CPU.
            by_relation: Whether to split each node's in-edges into segments.
            time: [E] when each edge becomes visible.
            tie_keys: [E] int64 keys that order the edges of equal time. Edges whose keys agree
                in the upper 32 bits are tied, and are sampled together or not at all.
        """
        relation = graph.relation if by_relation else None
        indptr, indices, order = sort_edges(graph, relation, time, tie_keys)
        store = GraphStore(
            indptr,
            indices,
            order if graph.has_default_ids else graph.edge_ids.index_select(0, order).int(),
            graph.degree_with_self_loops if time is None else None,
            graph.node_type,
            select_optional(graph.relation, order),
            select_optional(graph.weight, order),
            time=select_optional(time, order),
        )
        if relation is not None:
            offsets = _find_runs(indptr, store.relation)
            segment_indptr = torch.searchsorted(offsets[:-1], indptr)
            store = replace(store, segment_indptr=segment_indptr, segment_offsets=offsets)
        if tie_keys is not None:
            size = _find_runs(store.offsets, store.time, tie_keys[order] >> 32).diff()
            group, rank = expand_ranges(torch.zeros_like(size), size)
            is_tied = size[group] <= MAX_TIE_SIZE
            rank, size = rank.where(is_tied, 0).byte(), size[group].where(is_tied, 1).byte()
            store = replace(store, tie_rank=rank, tie_size=size) if rank.any() else store
        return store

    @staticmethod
    def from_events(nodes: Tensor, time: Tensor, num_nodes: int) -> GraphStore:
        """Index K events by ``nodes`` [K] and ``time`` [K]. ``edge_ids`` are their indices."""
        return GraphStore.from_graph(Graph(nodes, nodes, num_nodes, num_nodes), time=time)

    def to(self, device: torch.device | str) -> GraphStore:
        """Return the store with all tensors on ``device``."""
        return move_tensors(self, device)

    @property
    def offsets(self) -> Tensor:
        """The first position of each segment, or of each node if there are no segments."""
        return self.indptr if self.segment_offsets is None else self.segment_offsets

    def get_in_edge_ranges(self, nodes: Tensor, before: Tensor | None = None) -> EdgeRanges:
        """Return one range for each segment of ``nodes`` [K], or for each node without segments.

        With ``before`` [K], the ranges hold only the edges strictly before each node's limit, and
        empty ranges are left out.
        """
        owner, rows = torch.arange(len(nodes), device=nodes.device), nodes
        if self.segment_indptr is not None:
            first = self.segment_indptr.index_select(0, nodes)
            owner, rows = expand_ranges(first, self.segment_indptr[1:][nodes] - first)
        start, stop = self.offsets.index_select(0, rows), self.offsets[1:].index_select(0, rows)
        if before is None:
            return EdgeRanges(owner, start, stop)
        assert self.time is not None
        stop = search_ranges(self.time, start, stop, before.index_select(0, owner))
        non_empty = (stop > start).nonzero()[:, 0]
        return EdgeRanges(*(column.index_select(0, non_empty) for column in (owner, start, stop)))

    def get_edges(self, positions: Tensor) -> StoredEdges:
        """Return the edges at ``positions`` [E]."""
        return StoredEdges(
            self.indices.index_select(0, positions).long(),
            self.edge_ids.index_select(0, positions).long(),
            *(select_optional(c, positions) for c in (self.relation, self.weight, self.time)),
        )

    def get_node_types(self, nodes: Tensor) -> Tensor | None:
        """Return [K] the types of ``nodes``, or None if the graph has one type."""
        return select_optional(self.node_type, nodes)

    def get_loop_degree(self, nodes: Tensor) -> Tensor | None:
        """Return [K] the weighted in-degree of ``nodes`` with a self-loop, or None with time."""
        return select_optional(self.loop_degree, nodes)


def _find_runs(offsets: Tensor, *columns: Tensor | None) -> Tensor:
    """Split the ranges of ``offsets`` wherever one of ``columns`` changes; return the offsets."""
    is_first = torch.zeros(int(offsets[-1]) + 1, dtype=torch.bool).index_fill_(0, offsets, True)
    for column in columns:
        assert column is not None
        is_first[1:-1] |= column[1:] != column[:-1]
    return is_first.nonzero()[:, 0]


def sort_edges(graph: Graph, *keys: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Sort the edges by destination, and then by each of ``keys`` [E] that is not None.

    Returns the int64 ``indptr`` [N + 1], and each sorted edge's int32 source and index.
    """
    from gnnrun.graph.sorting import build_csr  # Numba is slow to import

    order = None
    for key in reversed([key for key in keys if key is not None]):
        order = (
            key.argsort(stable=True) if order is None else order[key[order].argsort(stable=True)]
        )
    csc = (
        graph.csc if order is None else build_csr(graph.dst[order], graph.src[order], graph.num_dst)
    )
    indptr, indices, edges = map(torch.from_numpy, csc)
    return indptr.long(), indices, edges if order is None else order.int()[edges]
