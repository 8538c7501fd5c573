"""Edges as examples, and as the rows that ``predict`` writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.storage.examples import Examples, concat_labels


@dataclass(frozen=True, eq=False)
class EdgeExamples(Examples):
    """Each example has its own features, so it need not be an edge of the graph."""

    links: Tensor  # [K, 3] source, relation and destination
    x: Tensor  # [K, F]
    y: Tensor | None = None
    time: Tensor | None = None

    includes_seed_time = False  # the endpoints must be older than the edge

    def __len__(self) -> int:
        return len(self.links)

    def take(self, index: Tensor) -> EdgeExamples:
        y = None if self.y is None else self.y[index]
        time = None if self.time is None else self.time[index]
        return EdgeExamples(self.links[index], self.x[index], y, time)

    @cached_property
    def _endpoints(self) -> tuple[Tensor, Tensor]:
        endpoints = self.links[:, ::2].T
        if self.time is None:
            return endpoints.unique(return_inverse=True)
        return endpoints.flatten(), torch.arange(endpoints.numel()).view(
            2, -1
        )  # each at its own time

    @property
    def output_times(self) -> Tensor | None:
        return None if self.time is None else self.time.repeat(2)

    @property
    def output_nodes(self) -> Tensor:
        return self._endpoints[0]

    @property
    def endpoint_index(self) -> Tensor:
        """[2, K] the indices of each example's endpoints in `output_nodes`."""
        return self._endpoints[1]

    def compute_keys(self, node_keys: Tensor, graph_key: Tensor) -> Tensor:
        """Identify an edge by its pair of nodes, as the split does."""
        return node_keys[self.links[:, 0]] + node_keys[self.links[:, 2]]

    @classmethod
    def concat_all(
        cls, parts: Sequence[EdgeExamples], new_index: Tensor, offsets: np.ndarray
    ) -> EdgeExamples:
        links = torch.cat([part.links for part in parts])
        endpoints = [
            part.links[:, ::2] + start for part, start in zip(parts, offsets.tolist(), strict=True)
        ]
        links[:, ::2] = new_index[torch.cat(endpoints)]
        return EdgeExamples(links, torch.cat([part.x for part in parts]), concat_labels(parts))


@dataclass(frozen=True, eq=False)
class EdgeList:
    """The rows of the user's table that belong to one graph, and can be given a label."""

    edges: EdgeExamples
    row_index: Tensor  # [K] the row index in the concatenated tables
    id_columns: dict[str, pa.Array]  # the table's id-like columns, which tell events apart
