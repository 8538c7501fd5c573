"""Link rankers without training. Each reads only the graph that a model would receive."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnrun.sampling.pair_features import build_adjacency, compute_ease_scores
from gnnrun.storage.graph_data import GraphData
from gnnrun.tasks.link.model import Ranker
from gnnrun.tasks.link.queries import KnownTriplesFilter, MatrixIndices, Queries

MAX_SCORES = 2**23  # in memory at a time
# Validation selects one of each.
SVD_RANKS, NEIGHBOR_COUNTS, EASE_PENALTIES = (8, 32, 128), (20, 100, 500), (10, 30, 100, 300, 1000)


class DegreeRanker(Ranker):
    """Scores a candidate by its degree in the query's relation and direction."""

    query_batch_size = 4096

    def __init__(self, data: GraphData, known: KnownTriplesFilter) -> None:
        queries, answers = known.make_queries(data.graph.triples)
        entries = np.ones(len(answers), np.int64), (_get_query_types(queries), answers.numpy())
        self.degrees = sparse.csr_array(entries, (2 * len(known.symmetric), data.graph.num_src))

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        degrees = self.degrees[_get_query_types(queries)][:, candidates.start : candidates.stop]
        return torch.from_numpy(degrees.toarray()).float()

    def compute_rank_balance(
        self, queries: Queries, answers: Tensor, candidates: range, filtered: MatrixIndices
    ) -> Tensor:
        """Use a histogram of the degrees in place of a score for each query and candidate."""
        types, answer = _get_query_types(queries), answers.numpy() - candidates.start
        flat_index = (filtered[0] * len(candidates) + filtered[1]).unique().numpy()
        filtered_rows, filtered_columns = np.divmod(flat_index, len(candidates))
        balance = np.zeros(len(types), dtype=np.int64)
        for query_type in np.unique(types):
            degree = self.degrees[[query_type]].toarray()[0, candidates.start : candidates.stop]
            histogram, mask = np.bincount(degree), types == query_type
            above, below = len(candidates) - histogram.cumsum(), histogram.cumsum() - histogram
            balance[mask] = (above - below)[degree[answer[mask]]]
            rows, columns = (
                filtered_rows[mask[filtered_rows]],
                filtered_columns[mask[filtered_rows]],
            )
            np.subtract.at(balance, rows, 1 + np.sign(degree[columns] - degree[answer[rows]]))
        return torch.from_numpy(balance)


class _PairRanker(Ranker):
    """Scores node pairs on the undirected graph of all relations. Degree breaks ties."""

    def __init__(self, data: GraphData, known: KnownTriplesFilter) -> None:
        graph, self.degree_ranker = data.graph, DegreeRanker(data, known)
        self.adjacency = build_adjacency(graph)
        self.degrees = np.maximum(np.diff(self.adjacency.indptr), 1)
        self.query_batch_size = max(1, MAX_SCORES // graph.num_src)

    def add_tie_breaker(self, scores: np.ndarray, queries: Queries, candidates: range) -> Tensor:
        degrees = self.degree_ranker.score_candidates(queries, candidates)
        return torch.from_numpy(scores).double() + 1e-12 * degrees


class AdamicAdarRanker(_PairRanker):
    """Sums 1 / log(degree) over the common neighbours (Adamic and Adar 2003)."""

    def compute_weights(self) -> np.ndarray:
        """Return [N] the weight of each node as a common neighbour."""
        return 1 / np.log(np.maximum(self.degrees, 2))

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        sums = (
            self.adjacency[queries.node.numpy()] * self.compute_weights()
        ).tocsr() @ self.adjacency
        scores = sums[:, candidates.start : candidates.stop].toarray()
        return self.add_tie_breaker(scores, queries, candidates)


class ResourceAllocationRanker(AdamicAdarRanker):
    """Sums 1 / degree over the common neighbours (Zhou et al. 2009)."""

    def compute_weights(self) -> np.ndarray:
        return 1 / self.degrees


class _ItemRanker(_PairRanker, ABC):
    """Scores the links of the two node ranges that ``get_ends`` returns: users, and then items."""

    def __init__(
        self,
        data: GraphData,
        known: KnownTriplesFilter,
        get_ends: Callable[[list[int]], list[range]],
        parameter: int,
    ) -> None:
        super().__init__(data, known)
        self.users, self.items = users, items = get_ends(data.offsets)
        interactions = self.adjacency[users.start : users.stop, items.start : items.stop]
        self.scores = self.compute_scores(interactions, parameter)

    @abstractmethod
    def compute_scores(self, interactions: sparse.csr_array, parameter: int) -> np.ndarray:
        """Return [U, I] the scores for ``interactions`` [U, I]."""

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        is_forward = candidates == self.items
        scores, nodes = (self.scores, self.users) if is_forward else (self.scores.T, self.items)
        return self.add_tie_breaker(scores[queries.node.numpy() - nodes.start], queries, candidates)


class ItemKNNRanker(_ItemRanker):
    """Sums an item's cosine similarities to the user's items among its ``parameter`` nearest."""

    def compute_scores(self, interactions: sparse.csr_array, parameter: int) -> np.ndarray:
        items = (interactions / np.sqrt(interactions.sum(0).clip(min=1))).T.tocsr()
        columns, count = [], min(parameter + 1, items.shape[0])  # the nearest is the item itself
        for start in range(0, items.shape[0], self.query_batch_size):
            similarity = (items[start : start + self.query_batch_size] @ items.T).toarray()
            similarity *= similarity >= np.partition(similarity, -count)[:, -count, None]
            columns.append(interactions @ similarity.T)
        return np.hstack(columns)


class EASERanker(_ItemRanker):
    """EASE (Steck 2019), whose L2 penalty is ``parameter``."""

    def compute_scores(self, interactions: sparse.csr_array, parameter: int) -> np.ndarray:
        return compute_ease_scores(interactions, parameter).numpy()


class SVDRanker(_PairRanker):
    """Scores by the best approximation of the adjacency matrix that has the given ``rank``."""

    def __init__(self, data: GraphData, known: KnownTriplesFilter, rank: int) -> None:
        from sklearn.utils.extmath import randomized_svd  # slow to import

        super().__init__(data, known)
        left, values, self.right = randomized_svd(self.adjacency, rank, random_state=0)
        self.left = left * values

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        scores = self.left[queries.node.numpy()] @ self.right[:, candidates.start : candidates.stop]
        return self.add_tie_breaker(scores, queries, candidates)


def _get_query_types(queries: Queries) -> np.ndarray:
    """Return [Q] an index for each query's relation and direction."""
    return (2 * queries.relation + queries.backward).numpy()
