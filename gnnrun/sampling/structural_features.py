"""Features for nodes that have none, computed from the edges around them."""

from functools import partial

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.indexing import compute_reciprocal, expand_ranges, find_indices
from gnnrun.sampling.edge_subset import EdgeSubset
from gnnrun.storage.node_context import count_in_edges, get_structural_dim


class StructuralFeatures:
    """Log degrees, a constant, and the mean, minimum and maximum of the neighbours' log degrees.

    An excluded edge leaves no trace in them, and correcting for it reads only the edges near it.
    """

    def __init__(self, graph: Graph, num_relations: int) -> None:
        by_relation = get_structural_dim(num_relations) > get_structural_dim(1)
        self.count_edges = partial(_count_edges, num_relations if by_relation else 1)
        self.counts = self.count_edges(graph)
        self.degree = self.counts.sum((1, 2)).float()
        endpoints, neighbors = torch.cat([graph.dst, graph.src]), torch.cat([graph.src, graph.dst])
        self.statistics = _reduce_values(endpoints, self.degree.log1p()[neighbors], graph.num_src)

    def compute_features(self, graph: Graph, nodes: Tensor, excluded: EdgeSubset | None) -> Tensor:
        """Return [K, `get_structural_dim`] for the distinct ``nodes``, without ``excluded``."""
        counts, statistics = self.counts[nodes], self.statistics[nodes]
        if excluded is not None:
            counts -= excluded.compute_sums(self.count_edges, nodes)
            self._update_statistics(statistics, graph, nodes, excluded)
        degrees = counts.sum(2).float()
        statistics[:, 0] *= compute_reciprocal(degrees.sum(1))
        parts = [degrees.log1p(), torch.ones(len(nodes), 1), statistics]
        if counts.shape[2] > 1:
            parts.append(counts.flatten(1).log1p())
        return torch.cat(parts, dim=1)

    def _update_statistics(
        self, statistics: Tensor, graph: Graph, nodes: Tensor, excluded: EdgeSubset
    ) -> None:
        """Update ``statistics`` [K, 3] in place for the lower degrees of the excluded endpoints."""

        def compute_log_degree(indices: Tensor) -> Tensor:
            removed = excluded.compute_sums(self.count_edges, indices).sum((1, 2))
            return (self.degree[indices] - removed).log1p()

        owner, neighbors = _get_neighbors(graph, excluded.nodes, excluded)
        rows = find_indices(nodes, neighbors)
        owner, rows = owner[rows < len(nodes)], rows[rows < len(nodes)]
        old = self.degree[excluded.nodes].log1p()[owner]
        new = compute_log_degree(excluded.nodes)[owner]
        statistics[:, 0].index_add_(0, rows, new - old)
        statistics[:, 1].scatter_reduce_(0, rows, new, "amin")
        # A node that lost an edge, or whose maximum fell, must read its neighbours again.
        is_stale = find_indices(excluded.nodes, nodes) < len(excluded.nodes)
        is_stale[rows[old > statistics[rows, 2] - 1e-5]] = True
        owner, neighbors = _get_neighbors(graph, nodes[is_stale], excluded)
        values = compute_log_degree(neighbors)
        statistics[is_stale] = _reduce_values(owner, values, int(is_stale.sum()))


def _count_edges(num_columns: int, graph: Graph) -> Tensor:
    """Return [N, 2, num_columns] the number of edges into and out of each node."""
    reverse = Graph(graph.dst, graph.src, graph.num_dst, graph.num_src, graph.relation)
    return torch.stack([count_in_edges(edges, num_columns) for edges in (graph, reverse)], dim=1)


def _reduce_values(index: Tensor, values: Tensor, size: int) -> Tensor:
    """Return [size, 3] the sum, minimum and maximum of ``values`` by ``index``; 0 for none."""
    columns = [
        torch.zeros(size).scatter_reduce_(0, index, values, reduce, include_self=False)
        for reduce in ("sum", "amin", "amax")
    ]
    return torch.stack(columns, dim=1)


def _get_neighbors(graph: Graph, nodes: Tensor, excluded: EdgeSubset) -> tuple[Tensor, Tensor]:
    """Return the index in ``nodes`` and the other endpoint of each edge that is not excluded."""
    columns = []
    for adjacency in (graph.csc, graph.csr):
        indptr, indices, edges = map(torch.from_numpy, adjacency)
        owner, positions = expand_ranges(indptr[nodes], indptr[1:][nodes].long() - indptr[nodes])
        edge_ids = graph.edge_ids[edges[positions]]
        is_kept = find_indices(excluded.edge_ids, edge_ids) == len(excluded.edge_ids)
        columns.append(torch.stack([owner, indices[positions]])[:, is_kept])
    owner, neighbors = torch.cat(columns, dim=1)
    return owner, neighbors
