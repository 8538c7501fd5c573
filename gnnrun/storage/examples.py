"""The examples that a split is scored on: nodes, whole graphs or links."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor


class Examples(ABC):
    """K examples on one graph. Loaders and the trainer know them only by these methods."""

    y: Tensor | None = None  # the labels, laid out as `Labels` says; None if there are none
    time: Tensor | None = None  # [K] in data with time
    includes_seed_time = True  # whether an output node's own features at that time are visible

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, index: Tensor) -> Self:
        """Return the examples of ``index``, a mask or indices."""

    @property
    @abstractmethod
    def output_nodes(self) -> Tensor | None:
        """The nodes whose embeddings the task reads, in that order; None for all."""

    @property
    def output_times(self) -> Tensor | None:
        """The time of each of `output_nodes`; None if all are at `Timestamps.now`."""
        return None

    @abstractmethod
    def compute_keys(self, node_keys: Tensor, graph_key: Tensor) -> Tensor:
        """Return [K] a key for each example, from ``node_keys`` [N] and ``graph_key``."""

    @classmethod
    def concat_all(cls, parts: Sequence[Self], new_index: Tensor, offsets: np.ndarray) -> Self:
        """Concatenate ``parts``. Node i of graph g is now ``new_index[offsets[g] + i]``."""
        raise TypeError(f"{cls.__name__} of several graphs can't share a step.")


@dataclass(frozen=True, eq=False)
class NodeExamples(Examples):
    nodes: Tensor  # [K]
    y: Tensor | None = None
    unlabelled: Tensor | None = None  # further nodes whose outputs a training step needs
    time: Tensor | None = None

    def __len__(self) -> int:
        return len(self.nodes)

    def take(self, index: Tensor) -> NodeExamples:
        return NodeExamples(
            self.nodes[index], _take_optional(self.y, index), time=_take_optional(self.time, index)
        )

    @property
    def output_times(self) -> Tensor | None:
        return self.time

    @property
    def output_nodes(self) -> Tensor:
        return self.nodes if self.unlabelled is None else torch.cat([self.nodes, self.unlabelled])

    def compute_keys(self, node_keys: Tensor, graph_key: Tensor) -> Tensor:
        return node_keys[self.nodes]

    @classmethod
    def concat_all(
        cls, parts: Sequence[NodeExamples], new_index: Tensor, offsets: np.ndarray
    ) -> NodeExamples:
        nodes = [part.nodes + start for part, start in zip(parts, offsets.tolist(), strict=True)]
        return NodeExamples(new_index[torch.cat(nodes)], concat_labels(parts))


@dataclass(frozen=True, eq=False)
class GraphExamples(Examples):
    """The graph as a whole or, after `batch_graphs`, each of the graphs in the batch."""

    y: Tensor | None = None
    count: int = 1

    def __len__(self) -> int:
        return self.count

    def take(self, index: Tensor) -> GraphExamples:
        count = len(torch.arange(self.count)[index])
        return GraphExamples(None if self.y is None else self.y[index], count)

    @property
    def output_nodes(self) -> None:
        return None

    def compute_keys(self, node_keys: Tensor, graph_key: Tensor) -> Tensor:
        return graph_key.expand(self.count)

    @classmethod
    def concat_all(
        cls, parts: Sequence[GraphExamples], new_index: Tensor, offsets: np.ndarray
    ) -> GraphExamples:
        return GraphExamples(concat_labels(parts), sum(map(len, parts)))


@dataclass(frozen=True, eq=False)
class LinkExamples(Examples):
    links: Tensor  # [K, 3] source, relation and destination
    known: Tensor | None = None  # [L, 3] true links, which never count as negatives
    nodes: Tensor | None = None  # sorted: the links' endpoints and their candidates; None for all
    negatives: Tensor | None = None  # sorted negative nodes; None to sample them
    # Whether a step hides all edges between a link's endpoints, as a split by pair does.
    excludes_pairs: bool = False
    time: Tensor | None = None
    snapshot_time: Tensor | None = None  # [K] each link is predicted from the graph before this
    split_links: Tensor | None = None  # [M, 3] the split's links, of which `links` may be a part

    includes_seed_time = False

    def __len__(self) -> int:
        return len(self.links)

    def take(self, index: Tensor) -> LinkExamples:
        time, snapshot_time = (_take_optional(t, index) for t in (self.time, self.snapshot_time))
        return replace(self, links=self.links[index], time=time, snapshot_time=snapshot_time)

    @property
    def output_nodes(self) -> Tensor | None:
        return self.nodes

    def compute_keys(self, node_keys: Tensor, graph_key: Tensor) -> Tensor:
        """Identify a link by its pair of nodes, whatever its direction and relation."""
        return node_keys[self.links[:, 0]] + node_keys[self.links[:, 2]]


def _take_optional(values: Tensor | None, index: Tensor) -> Tensor | None:
    return None if values is None else values[index]


def concat_labels(parts: Sequence[Examples]) -> Tensor | None:
    """Concatenate the labels of ``parts``, or return None if they have none."""
    present = [part.y for part in parts if part.y is not None]
    if len(present) <= 1:
        return present[0] if present else None
    return torch.cat(present)
