"""Node features, looked up by node index and time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from gnnrun.storage.features import Features, concat_features, select_rows
from gnnrun.storage.graph_store import GraphStore


@dataclass(frozen=True, eq=False)
class FeatureHistory:
    """V versions of the features of one node type, in any order.

    From ``time[v]`` on, node ``nodes[v]`` has the features ``x[v]``.
    """

    nodes: Tensor  # [V] indices within the type
    time: Tensor  # [V]
    x: Features  # [V, D]

    @cached_property
    def _index(self) -> GraphStore:
        """It has one extra node without versions, which stands for all higher indices."""
        num_nodes = int(self.nodes.max()) + 2 if len(self.nodes) else 1
        return GraphStore.from_events(self.nodes, self.time, num_nodes)

    def update_rows(self, x: Features, nodes: Tensor, before: Tensor) -> Features:
        """Return ``x`` [K, D] with the latest version of ``nodes`` [K] strictly ``before`` [K].

        A node with no such version keeps its row.
        """
        index = self._index
        owner, _, stop = index.get_in_edge_ranges(nodes.clamp_max(len(index.indptr) - 2), before)
        rows = torch.arange(len(x)).index_copy_(0, owner, len(x) + torch.arange(len(owner)))
        latest = select_rows(self.x, index.edge_ids[stop - 1].long())
        return select_rows(concat_features([x, latest]), rows)


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """One feature matrix for each node type: in memory, memory-mapped or on a GPU."""

    x: tuple[Features, ...]
    history: tuple[FeatureHistory | None, ...] = ()  # by node type; empty if no feature changes

    def to(self, device: torch.device | str) -> FeatureStore:
        """Return the store with its dense matrices on ``device``."""
        return replace(self, x=tuple(x.to(device) if isinstance(x, Tensor) else x for x in self.x))

    @property
    def offsets(self) -> list[int]:
        """The first node index of each type, and then the number of nodes."""
        return [0, *accumulate(map(len, self.x))]

    def get_node_types(self, nodes: Tensor) -> Tensor:
        """Return [K] the type index of each of ``nodes``."""
        return torch.bucketize(nodes.contiguous(), nodes.new_tensor(self.offsets[1:]), right=True)

    def group_by_type(self, nodes: Tensor) -> tuple[list[Tensor | slice], Tensor | None]:
        """Return each type's rows of ``nodes``, and the index that undoes their concatenation."""
        if len(self.x) == 1:
            return [slice(None)], None
        types = self.get_node_types(nodes)
        rows = [(types == index).nonzero()[:, 0] for index in range(len(self.x))]
        positions = torch.arange(len(nodes), device=nodes.device)
        return list(rows), torch.empty_like(nodes).index_copy_(0, torch.cat(rows), positions)

    def get_features(self, type_index: int, nodes: Tensor, before: Tensor | None) -> Features:
        """Return [K, D] the features of ``nodes``, which all have the type ``type_index``.

        With ``before`` [K], each node has its latest version strictly before that time.
        """
        nodes = nodes - self.offsets[type_index]
        x = select_rows(self.x[type_index], nodes)
        history = self.history[type_index] if self.history else None
        return x if history is None or before is None else history.update_rows(x, nodes, before)
