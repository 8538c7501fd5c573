"""A few edges of a graph, whose contribution to per-node sums can be subtracted locally."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.indexing import find_indices

NodeSum = Callable[[Graph], Tensor]  # [N, ...] a statistic that is a sum over each node's edges


class EdgeSubset:
    """The edges of ``graph`` with the distinct ``edge_ids``, as a graph on their endpoints alone.

    That graph has one more node, without edges, which stands for every other node.
    """

    def __init__(self, graph: Graph, edge_ids: Tensor) -> None:
        edges, self.edge_ids = graph.select_edge_ids(edge_ids), edge_ids
        self.nodes, (src, dst) = torch.stack([edges.src, edges.dst]).unique(return_inverse=True)
        size = len(self.nodes) + 1
        self.graph = replace(edges, src=src, dst=dst, num_src=size, num_dst=size, node_type=None)

    def compute_sums(self, node_sum: NodeSum, nodes: Tensor) -> Tensor:
        """Return [K, ...] what these edges contribute to ``node_sum`` at ``nodes`` [K]."""
        return node_sum(self.graph).index_select(0, find_indices(self.nodes, nodes))
