"""Links as queries (a node and a relation, whose answer is the other node), and their filter."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema

MatrixIndices = tuple[Tensor, Tensor]  # the rows and the columns of some entries of [Q, C]


class Queries(NamedTuple):
    """Q queries for the destination of a link from ``node``, or if ``backward``, its source."""

    node: Tensor
    relation: Tensor
    backward: Tensor

    def take(self, index: Tensor) -> "Queries":
        return Queries(self.node[index], self.relation[index], self.backward[index])


class KnownTriplesFilter:
    """Indexes ``known_links`` [L, 3] by query. A true answer never counts as a negative."""

    def __init__(self, schema: Schema, known_links: Tensor, num_nodes: int) -> None:
        self.symmetric = torch.tensor([relation.symmetric for relation in schema.relations])
        type_names = [(relation.dst_type, relation.src_type) for relation in schema.relations]
        self.answer_type = torch.tensor([list(map(schema.get_type_index, n)) for n in type_names])
        queries, answers = self.make_queries(known_links)
        keys, row = self.compute_keys(queries).unique(return_inverse=True)
        self.keys = F.pad(keys, (0, 1), value=2**62)  # an empty row, for all other queries
        entries = np.ones(len(row), dtype=bool), (row.numpy(), answers.numpy())
        self.matrix = sparse.csr_array(entries, shape=(len(self.keys), num_nodes))
        self._self_loop_keys = self.compute_keys(queries.take(queries.node == answers))

    def make_queries(self, links: Tensor) -> tuple[Queries, Tensor]:
        """Return the 2K queries of ``links`` [K, 3], forward ones first, and their answers."""
        src, relation, dst = links.T
        backward = torch.cat([torch.zeros_like(src), (~self.symmetric[relation]).long()])
        return Queries(torch.cat([src, dst]), relation.repeat(2), backward), torch.cat([dst, src])

    def compute_keys(self, queries: Queries) -> Tensor:
        """Return [Q] integers that identify ``queries``."""
        return (queries.node * len(self.symmetric) + queries.relation) * 2 + queries.backward

    def deduplicate_queries(self, queries: Queries) -> tuple[Queries, Tensor]:
        """Return the distinct ``queries``, and [Q] the index of each query among those."""
        keys, inverse = self.compute_keys(queries).unique(return_inverse=True)
        index = torch.empty_like(keys).scatter_(0, inverse, torch.arange(len(inverse)))
        return queries.take(index), inverse

    def group_by_type(self, queries: Queries, data: GraphData) -> Iterator[tuple[Tensor, range]]:
        """Yield for each answer type the indices of its ``queries``, and its nodes in ``data``."""
        types, offsets = self.answer_type[queries.relation, queries.backward], data.offsets
        for index in types.unique().tolist():
            yield (types == index).nonzero()[:, 0], range(offsets[index], offsets[index + 1])

    def get_answers(self, queries: Queries) -> tuple[Tensor, Tensor]:
        """Return the query index and the node of every true answer to ``queries``."""
        query, node = self.matrix[self._find_rows(queries)].tocoo().coords
        return torch.from_numpy(query).long(), torch.from_numpy(node).long()

    def count_answers(self, queries: Queries) -> Tensor:
        """Return [Q] the number of true answers to each of ``queries``."""
        rows, indptr = self._find_rows(queries), self.matrix.indptr
        return torch.from_numpy(indptr[rows + 1] - indptr[rows]).long()

    def _find_rows(self, queries: Queries) -> np.ndarray:
        keys = self.compute_keys(queries)
        rows = torch.searchsorted(self.keys, keys)
        return rows.where(self.keys[rows] == keys, len(self.keys) - 1).numpy()

    def is_self_negative(self, queries: Queries, candidates: range) -> Tensor:
        """Return [Q] whether each query's node is among ``candidates`` and is a negative."""
        is_candidate = (queries.node >= candidates.start) & (queries.node < candidates.stop)
        has_self_loop = torch.isin(self.compute_keys(queries), self._self_loop_keys)
        return is_candidate & ~has_self_loop & ~self.symmetric[queries.relation]

    def find_filtered(
        self, queries: Queries, candidates: Tensor | range, include_self: Tensor | bool = False
    ) -> MatrixIndices:
        """Return the entries of [Q, C] to leave out, for ``queries`` and sorted ``candidates``.

        They are the true answers and, in an undirected relation or where ``include_self``, the
        query's node.
        """
        query, node = self.get_answers(queries)
        loops = (self.symmetric[queries.relation] | include_self).nonzero()[:, 0]
        query, node = torch.cat([query, loops]), torch.cat([node, queries.node[loops]])
        if isinstance(candidates, range):
            column = node - candidates.start
            is_candidate = (column >= 0) & (column < len(candidates))
        else:
            column = torch.searchsorted(candidates, node).clamp_max(len(candidates) - 1)
            is_candidate = candidates[column] == node
        return query[is_candidate], column[is_candidate]
