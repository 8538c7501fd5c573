"""Partitions the graph of all the tables' rows into the graphs that the rows name."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.indexing import group_by_key


@dataclass(frozen=True)
class GroupIndex:
    """K items, stably sorted into G groups."""

    offsets: np.ndarray  # [G + 1] where each group begins in ``order``
    order: np.ndarray  # [K]
    rank: np.ndarray  # [K] each item's index within its group

    @staticmethod
    def from_keys(keys: np.ndarray, group_count: int) -> "GroupIndex":
        """Group items by ``keys`` [K], which are below ``group_count``."""
        offsets, order = group_by_key(keys, group_count)
        rank = np.empty(len(keys), dtype=np.int32)
        rank[order] = np.arange(len(keys)) - offsets[keys[order]]
        return GroupIndex(offsets, order, rank)


def partition_graph(graph: Graph, graph_index: np.ndarray, graph_count: int) -> list[Graph]:
    """Return the graphs that ``graph_index`` [N] assigns the nodes to, keeping their order."""
    if graph_count == 1:
        return [graph]
    nodes = GroupIndex.from_keys(graph_index, graph_count)
    edge_offsets, order = group_by_key(graph_index[graph.dst.numpy()], graph_count)
    local_index = torch.from_numpy(nodes.rank).long()
    columns = (
        local_index[graph.src],
        local_index[graph.dst],
        graph.relation,
        graph.weight,
        graph.edge_id,
    )
    chunks = [_split_column(column, order, edge_offsets) for column in columns]
    chunks += [
        _split_column(graph.node_type, nodes.order, nodes.offsets),
        np.diff(nodes.offsets).tolist(),
    ]
    return [
        Graph(src, dst, num_nodes, num_nodes, relation, weight, edge_id=ids, node_type=types)
        for src, dst, relation, weight, ids, types, num_nodes in zip(*chunks, strict=True)
    ]


def _split_column(column: Tensor | None, order: np.ndarray, offsets: np.ndarray) -> list:
    sizes = np.diff(offsets).tolist()
    return [None] * len(sizes) if column is None else list(column[order].split(sizes))
