"""The (query, node) pairs that several searches have visited, expanded one hop at a time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnrun.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class QueryEdges:
    """Edges that index the rows of a source, a destination and a relation tensor, sorted by query.

    No two queries share a row of any of the three, so threads can process them independently.
    The indices are int32, and their bounds are not checked.
    """

    indptr: np.ndarray  # [Q + 1] the first edge of each query
    src: np.ndarray  # [E]
    dst: np.ndarray  # [E]
    relation: np.ndarray  # [E]
    num_src: int
    num_dst: int
    num_relations: int

    @cached_property
    def graph(self) -> Graph:
        src, dst, relation = (
            torch.from_numpy(i).long() for i in (self.src, self.dst, self.relation)
        )
        return Graph(src, dst, self.num_src, self.num_dst, relation)


class VisitedPairs(NamedTuple):
    """P (query, node) pairs, of which the first Q are the sources. New pairs are appended."""

    num_queries: int
    query: Tensor  # [P]
    node: Tensor  # [P]

    @staticmethod
    def from_sources(nodes: Tensor) -> VisitedPairs:
        return VisitedPairs(len(nodes), torch.arange(len(nodes)), nodes)


class Expansion(NamedTuple):
    """One hop of every search."""

    senders: Tensor  # [S] the expanded pairs, which are the sources of ``hops``
    hops: QueryEdges  # to the pairs of ``visited``, with the relation ``query * R + relation``
    edges: Tensor  # [E] the index in the graph of each of ``hops``
    visited: VisitedPairs


def expand_frontier(
    graph: Graph, num_relations: int, visited: VisitedPairs, priority: Tensor, budget: int
) -> Expansion:
    """Follow the out-edges of each query's source, and up to ``budget`` of its other pairs.

    Pairs are taken by descending ``priority`` [P], each with all of its edges or none.
    """
    from gnnrun.graph import frontier_kernels, sorting  # Numba is slow to import

    by_query, csr = sorting.build_csr(visited.query, visited.node, visited.num_queries), graph.csr
    sends, indptr = frontier_kernels.select_senders(*by_query, csr.indptr, priority.numpy(), budget)
    src, dst, relation, edges, new_query, new_node = frontier_kernels.traverse_edges(
        *by_query, *csr, graph.relations.numpy(), num_relations, sends, indptr
    )
    query = torch.cat([visited.query, torch.from_numpy(new_query)])
    node = torch.cat([visited.node, torch.from_numpy(new_node)])
    sizes = int(sends.sum()), len(node), visited.num_queries * num_relations
    return Expansion(
        torch.from_numpy(by_query.edge_ids[sends]).long(),
        QueryEdges(indptr, src, dst, relation, *sizes),
        torch.from_numpy(edges),
        VisitedPairs(visited.num_queries, query, node),
    )
