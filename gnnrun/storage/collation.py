"""Batches several graphs into one, with no edges between them and nodes still sorted by type."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.graph import select_optional
from gnnrun.graph.indexing import concat_ranges
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.features import concat_features, select_rows
from gnnrun.storage.graph_data import GraphData


def batch_graphs(graphs: Sequence[GraphData]) -> GraphData:
    """Return the disjoint union of ``graphs``. Each graph's edge ids follow the previous one's."""
    return graphs[0] if len(graphs) == 1 else CollatedGraphs(graphs).batch_graphs(graphs)


class CollatedGraphs:
    """The concatenated tensors of ``graphs``, so that any subset is batched in a few operations.

    For small graphs that is several times faster than concatenating each one's tensors.
    """

    def __init__(self, graphs: Sequence[GraphData]) -> None:
        self.graph_index = {data: index for index, data in enumerate(graphs)}
        self.node_counts = np.array([list(map(len, data.x)) for data in graphs])  # [graphs, types]
        self.node_offsets = [_compute_offsets(counts) for counts in self.node_counts.T]
        self.x = [concat_features(x) for x in zip(*(data.x for data in graphs), strict=True)]

        edges = [data.graph for data in graphs]
        self.edge_offsets = _compute_offsets(np.array([graph.num_edges for graph in edges]))
        self.src = torch.cat([graph.src for graph in edges])
        self.dst = torch.cat([graph.dst for graph in edges])
        self.relation = _concat_optional([graph.relation for graph in edges])
        self.weight = _concat_optional([graph.weight for graph in edges])

        tables = [data.edge_data for data in graphs if data.edge_data is not None]
        self.edge_data, self.edge_id = EdgeData.concat_all(tables) if tables else None, None
        if tables or any(graph.edge_id is not None for graph in edges):
            self.edge_id = torch.cat([graph.edge_ids for graph in edges])
            self.id_offsets = _compute_offsets(np.array(list(map(_count_ids, graphs))))

    def contains_all(self, graphs: Sequence[GraphData]) -> bool:
        return all(data in self.graph_index for data in graphs)

    def batch_graphs(self, graphs: Sequence[GraphData]) -> GraphData:
        """Return the module-level `batch_graphs` of ``graphs``, which must be among these."""
        if len(graphs) == 1:
            return graphs[0]
        selected = np.array([self.graph_index[data] for data in graphs])
        counts = self.node_counts[selected]
        sizes = counts.sum(1)
        types = np.repeat(np.arange(counts.size) % counts.shape[1], counts.ravel())
        order = types.argsort(stable=True)
        new_index = torch.from_numpy(order.argsort(stable=True))  # of each node, in the batch

        edges, edge_counts = _get_row_indices(self.edge_offsets, selected)
        first_node = _repeat_offsets(sizes, edge_counts)
        edge_id, edge_data = None, None
        if self.edge_id is not None:
            ids, id_counts = _get_row_indices(self.id_offsets, selected)
            edge_id = self.edge_id.index_select(0, edges) + _repeat_offsets(id_counts, edge_counts)
            edge_data = None if self.edge_data is None else self.edge_data[ids]
        graph = Graph(
            new_index.index_select(0, self.src.index_select(0, edges) + first_node),
            new_index.index_select(0, self.dst.index_select(0, edges) + first_node),
            len(types),
            len(types),
            select_optional(self.relation, edges),
            select_optional(self.weight, edges),
            graph_index=torch.from_numpy(np.repeat(np.arange(len(graphs)), sizes)[order]),
            edge_id=edge_id,
            node_type=torch.from_numpy(types[order]) if counts.shape[1] > 1 else None,
        )
        x = self.x
        if not np.array_equal(selected, np.arange(len(self.node_counts))):
            rows = (_get_row_indices(offsets, selected)[0] for offsets in self.node_offsets)
            x = list(map(select_rows, self.x, rows))
        parts, examples = [data.examples for data in graphs if data.examples is not None], None
        if parts:
            examples = type(parts[0]).concat_all(parts, new_index, _compute_offsets(sizes)[:-1])
        return GraphData(graph, tuple(x), examples, edge_data=edge_data)


def _compute_offsets(counts: np.ndarray) -> np.ndarray:
    """Return the first row of each graph, and then the total number of rows."""
    return np.append(0, counts.cumsum())


def _get_row_indices(offsets: np.ndarray, selected: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """Return the rows of the ``selected`` graphs, and the number of rows of each."""
    start, stop = offsets[selected], offsets[selected + 1]
    return torch.from_numpy(concat_ranges(start, stop)), stop - start


def _repeat_offsets(counts: np.ndarray, edge_counts: np.ndarray) -> Tensor:
    """Return [E] for each edge, the sum of ``counts`` over the graphs before its graph."""
    return torch.from_numpy(np.repeat(_compute_offsets(counts)[:-1], edge_counts))


def _count_ids(data: GraphData) -> int:
    if data.edge_data is not None:
        return len(data.edge_data)
    return int(data.graph.edge_ids.max()) + 1 if data.graph.num_edges else 0


def _concat_optional(parts: list[Tensor | None]) -> Tensor | None:
    present = [part for part in parts if part is not None]
    return torch.cat(present) if present else None
