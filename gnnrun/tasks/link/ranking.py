"""Filtered ranks of links, and the metrics that follow from them.

MRR and hits@k are means over links. Recall@k and NDCG@k are means over forward queries, each of
which counts once; they are computed as sums over links, so that a sample of links estimates them.
"""

import numpy as np
import torch
from torch import Tensor

from gnnrun.evaluation.intervals import compute_wilson_interval
from gnnrun.storage.graph_data import GraphData
from gnnrun.system.progress import track_progress
from gnnrun.tasks.link.model import Ranker
from gnnrun.tasks.link.queries import KnownTriplesFilter

HITS, CUTOFFS = (1, 3, 10), (10, 20)
METRICS = (
    "mrr",
    *(f"hits@{k}" for k in HITS),
    *(f"{name}@{k}" for k in CUTOFFS for name in ("recall", "ndcg")),
)
MAX_SCORES = 2**24  # in memory at a time


def split_queries(ranker: Ranker, index: Tensor, candidates: range) -> tuple[Tensor, ...]:
    """Split the query indices ``index`` so that each chunk's dense scores fit `MAX_SCORES`."""
    return index.split(min(ranker.query_batch_size, max(1, MAX_SCORES // max(len(candidates), 1))))


def rank_links(ranker: Ranker, data: GraphData, links: Tensor, known: KnownTriplesFilter) -> Tensor:
    """Return [K, 2] the rank of the destination and of the source of each of ``links`` [K, 3].

    The candidates are all nodes of the same type in ``data``, except other ``known`` answers.
    A tie takes the middle rank.
    """
    queries, answers = known.make_queries(links)
    ranks = torch.empty(len(answers), dtype=torch.float64)
    for index, candidates in known.group_by_type(queries, data):
        by_node = index[queries.node[index].argsort(stable=True)]  # a ranker may share their work
        for chunk in track_progress(by_node.split(ranker.query_batch_size), "ranking links"):
            batch = queries.take(chunk)
            filtered = known.find_filtered(batch, candidates)
            balance = ranker.compute_rank_balance(batch, answers[chunk], candidates, filtered)
            ranks[chunk] = 1 + (balance.cpu().double() + len(candidates)) / 2
    return ranks.view(2, -1).T


def compute_list_ranks(
    ranker: Ranker, data: GraphData, links: Tensor, ranks: Tensor, relevant: KnownTriplesFilter
) -> tuple[Tensor, Tensor]:
    """Return [K, 2] each answer's position in its query's top-k list, and [K, 2] the answer counts.

    ``relevant`` indexes all links of the split. The filtered ``ranks`` [K, 2] of ``links`` leave
    out a query's other answers, which do occupy positions in a list. Backward queries count 0.
    """
    queries, answers = relevant.make_queries(links)
    positions = ranks.T.flatten().clone()
    counts = relevant.count_answers(queries) * (queries.backward == 0)
    affected = ((positions <= max(CUTOFFS)) & (counts > 1)).nonzero()[:, 0]
    affected = affected[relevant.compute_keys(queries)[affected].argsort()]
    for index, candidates in relevant.group_by_type(queries.take(affected), data):
        for chunk in split_queries(ranker, affected[index], candidates):
            distinct, inverse = relevant.deduplicate_queries(queries.take(chunk))
            scores = ranker.score_candidates(distinct, candidates).cpu()
            query, other = relevant.get_answers(queries.take(chunk))
            answer, row, start = answers[chunk][query], inverse[query], candidates.start
            margin = scores[row, other - start] - scores[row, answer - start]
            is_ahead = (margin > 0) | ((margin == 0) & (other < answer))
            positions[chunk] += torch.bincount(query[is_ahead], minlength=len(chunk))
    return positions.view(2, -1).T, counts.view(2, -1).T


def compute_top_k_metrics(positions: Tensor, counts: Tensor) -> dict[str, float | None]:
    """Return recall@k and NDCG@k from the ``positions`` and ``counts`` of `compute_list_ranks`."""
    position, count = positions[counts > 0].numpy(), counts[counts > 0].numpy()
    num_queries = (1 / count).sum()
    metrics: dict[str, float | None] = {}
    for k in CUTOFFS:
        ideal_gain = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(count, k) - 1]
        gain = (position <= k) / np.log2(position + 1)
        metrics[f"recall@{k}"] = float(((position <= k) / count).sum() / num_queries)
        metrics[f"ndcg@{k}"] = float((gain / ideal_gain).sum() / num_queries)
    return metrics


def _compute_link_metrics(ranks: Tensor) -> dict[str, Tensor]:
    """Return [K] each metric for each link, as the mean over its two queries."""
    hits = {f"hits@{k}": (ranks <= k).double().mean(1) for k in HITS}
    return {"mrr": ranks.reciprocal().mean(1), **hits}


def compute_rank_metrics(ranks: Tensor) -> dict[str, float | None]:
    """Return MRR and hits@k of ``ranks`` [K, 2]."""
    return {name: float(values.mean()) for name, values in _compute_link_metrics(ranks).items()}


def compute_rank_intervals(ranks: Tensor) -> dict[str, list[float]]:
    """Return 95% intervals for MRR and hits@k of ``ranks`` [K, 2]; none for a single link."""
    count = len(ranks)
    return {
        name: compute_wilson_interval(float(values.mean()), float(values.std()) / count**0.5, count)
        for name, values in _compute_link_metrics(ranks).items()
        if count > 1
    }
