"""The forms of a node type's input: dense features, sparse features, or embedding indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.indexing import expand_ranges

MAX_SPARSE_DENSITY = 0.15  # below this fraction of non-zeros, sparse products are faster


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A sparse [N, D] matrix, as a graph with an edge from column to row.

    Its product with a weight matrix is then an ordinary weighted sum over edges.
    """

    entries: Graph  # sorted by row
    values: Tensor  # [E]
    prefixes: dict[int, Graph] = field(default_factory=dict)  # the cache of `get_prefix`

    @staticmethod
    def from_matrix(matrix: sparse.sparray | np.ndarray) -> SparseRows:
        coo = sparse.csr_array(matrix).tocoo()
        rows, columns = (torch.from_numpy(index.astype(np.int64)) for index in coo.coords)
        entries = Graph(columns, rows, coo.shape[1], coo.shape[0])
        return SparseRows(entries, torch.from_numpy(coo.data.astype(np.float32)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.num_dst, self.entries.num_src

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor) -> SparseRows:
        indptr = torch.from_numpy(self.entries.csc.indptr)
        start = indptr.index_select(0, index).long()
        rows, entries = expand_ranges(start, indptr[1:].index_select(0, index) - start)
        columns = self.entries.src.index_select(0, entries)
        graph = Graph(columns, rows, self.shape[1], len(index))
        return SparseRows(graph, self.values.index_select(0, entries))

    def get_prefix(self, count: int) -> SparseRows:
        """Return the first ``count`` rows."""
        if count not in self.prefixes:
            size = int(torch.searchsorted(self.entries.dst, count))
            src, dst = self.entries.src[:size], self.entries.dst[:size]
            self.prefixes[count] = Graph(src, dst, self.shape[1], count)
        entries = self.prefixes[count]
        return SparseRows(entries, self.values[: entries.num_edges])

    def to_scipy(self) -> sparse.csr_array:
        index = self.entries.dst.numpy(), self.entries.src.numpy()
        return sparse.csr_array((self.values.numpy(), index), shape=self.shape)


# Float [N, D] or SparseRows: features. Integer [N]: each node's embedding index.
Features = Tensor | SparseRows
X = TypeVar("X", Tensor, Features)


def as_features(matrix: sparse.sparray | np.ndarray) -> Features:
    """Return ``matrix`` [N, D] as float32, dense or sparse, whichever trains faster."""
    nonzero = matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix)  # type: ignore[union-attr]
    if nonzero < MAX_SPARSE_DENSITY * np.prod(matrix.shape):
        return SparseRows.from_matrix(matrix)
    array = matrix.toarray() if sparse.issparse(matrix) else matrix  # type: ignore[union-attr]
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))


def select_rows(x: Features, index: Tensor) -> Features:
    """Return the rows ``index`` [K] of ``x``."""
    return x[index] if isinstance(x, SparseRows) else x.index_select(0, index)


def select_dst_rows(graph: Graph, x: X) -> X:
    """Return the rows of the destinations of ``graph``, given ``x`` for its sources."""
    if len(x) == graph.num_dst:
        return x
    return x.get_prefix(graph.num_dst) if isinstance(x, SparseRows) else x[: graph.num_dst]


def to_dense(x: Features) -> Tensor:
    """Return ``x`` as a dense tensor."""
    if isinstance(x, SparseRows):
        return x.values.new_zeros(x.shape).index_put_((x.entries.dst, x.entries.src), x.values)
    return x


def concat_features(parts: Sequence[Features]) -> Features:
    """Concatenate the rows of ``parts``. The result is sparse if all of them are."""
    matrices = [part for part in parts if isinstance(part, SparseRows)]
    if len(matrices) < len(parts):
        return torch.cat([to_dense(part) for part in parts])
    sizes = torch.tensor([x.entries.num_dst for x in matrices])
    counts = torch.tensor([x.entries.num_edges for x in matrices])
    first_row = (sizes.cumsum(0) - sizes).repeat_interleave(counts)
    rows = torch.cat([x.entries.dst for x in matrices]) + first_row
    columns = torch.cat([x.entries.src for x in matrices])
    entries = Graph(columns, rows, matrices[0].shape[1], int(sizes.sum()))
    return SparseRows(entries, torch.cat([x.values for x in matrices]))
