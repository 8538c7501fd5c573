"""A large graph with a small change, without a copy of the large one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnrun.storage.features import concat_features, select_rows
from gnnrun.storage.graph_store import EdgeRanges, GraphStore, StoredEdges


@dataclass(frozen=True, eq=False)
class GraphDelta:
    """A graph of M nodes that has all the in-edges of its ``changed`` nodes."""

    store: GraphStore
    node_index: Tensor  # [M] each node's index in the overlay; new nodes follow the base's nodes
    changed: Tensor  # [C] the new nodes, and those whose in-edges or inputs differ from the base's


class OverlayStore:
    """The read methods of a `GraphStore` without time, for ``base`` with ``delta`` applied.

    The changed nodes are read from ``delta``, and all others from ``base``. An edge keeps the id
    that it has in the store of its destination. No method's cost depends on the size of ``base``.
    """

    has_node_versions = False

    def __init__(self, base: GraphStore, delta: GraphDelta) -> None:
        self.base, self.delta, self._delta_offset = base, delta, len(base.indices)
        self.changed_nodes, order = delta.node_index[delta.changed].sort()
        self._delta_nodes = delta.changed[order]

    def is_changed(self, nodes: Tensor) -> Tensor:
        """Return the [K] mask of the ``nodes`` that are read from the delta."""
        return torch.isin(nodes, self.changed_nodes)

    def _to_delta_nodes(self, nodes: Tensor) -> Tensor:
        return self._delta_nodes[torch.searchsorted(self.changed_nodes, nodes)]

    def gather_nodes(
        self, nodes: Tensor, from_base: Callable[[Tensor], Any], from_delta: Callable[[Tensor], Any]
    ) -> Any:
        """Return a row for each of ``nodes`` [K]. Each function takes its own graph's indices."""
        return gather_rows(
            self.is_changed(nodes),
            lambda mask: from_base(nodes[mask]),
            lambda mask: from_delta(self._to_delta_nodes(nodes[mask])),
        )

    def get_in_edge_ranges(self, nodes: Tensor, before: None = None) -> EdgeRanges:
        """Return the ranges of ``nodes`` [K]. The delta's positions follow those of the base."""
        is_changed, offset = self.is_changed(nodes), self._delta_offset
        base_rows, delta_rows = (~is_changed).nonzero()[:, 0], is_changed.nonzero()[:, 0]
        base = self.base.get_in_edge_ranges(nodes[base_rows])
        delta = self.delta.store.get_in_edge_ranges(self._to_delta_nodes(nodes[delta_rows]))
        owner, order = torch.cat([base_rows[base.owner], delta_rows[delta.owner]]).sort(stable=True)
        start = torch.cat([base.start, delta.start + offset])[order]
        return EdgeRanges(owner, start, torch.cat([base.stop, delta.stop + offset])[order])

    def get_edges(self, positions: Tensor) -> StoredEdges:
        """Return the edges at ``positions`` [E]."""
        is_delta = positions >= self._delta_offset
        base = self.base.get_edges(positions[~is_delta])
        delta = self.delta.store.get_edges(positions[is_delta] - self._delta_offset)
        delta, order = delta._replace(src=self.delta.node_index[delta.src]), _invert_split(is_delta)
        columns: list[Any] = [
            None if a is None else (a if b is None else torch.cat([a, b]))[order]
            for a, b in zip(base, delta, strict=True)
        ]
        return StoredEdges(*columns)

    def get_node_types(self, nodes: Tensor) -> Tensor | None:
        """Return [K] the types of ``nodes``, or None if the graph has one type."""
        return self.gather_nodes(nodes, self.base.get_node_types, self.delta.store.get_node_types)

    def get_loop_degree(self, nodes: Tensor) -> Tensor | None:
        """Return [K] the weighted in-degree of ``nodes`` with a self-loop."""
        return self.gather_nodes(nodes, self.base.get_loop_degree, self.delta.store.get_loop_degree)


def gather_rows(
    mask: Tensor, where_false: Callable[[Tensor], Any], where_true: Callable[[Tensor], Any]
) -> Any:
    """Return [K, ...] rows from two sources, selected by ``mask`` [K]; None if they give None.

    Each function takes the mask of its rows and returns them, dense or sparse. It is not called if
    the other one has all rows.
    """
    if not mask.any():
        return where_false(~mask)
    true_rows = where_true(mask)
    if true_rows is None or mask.all():
        return true_rows
    return select_rows(concat_features([where_false(~mask), true_rows]), _invert_split(mask))


def _invert_split(mask: Tensor) -> Tensor:
    """Return each row's index in the concatenation of the rows outside and inside ``mask``."""
    return torch.where(mask, mask.cumsum(0) + (~mask).sum(), (~mask).cumsum(0)) - 1
