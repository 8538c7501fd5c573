"""The interfaces through which the link task trains, ranks and predicts."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gnnrun.tasks.link.queries import KnownTriplesFilter, MatrixIndices, Queries


class ExplanationPath(NamedTuple):
    """A path from a link's source to its destination."""

    nodes: list[int]
    edges: list[int]  # the index in the graph of the edge between each two consecutive nodes
    weight: float  # from gradients; it only orders the paths


class Ranker(Protocol):
    """Orders the candidates of Q queries on one graph. ``candidates`` are C nodes of one type."""

    query_batch_size: int  # the largest Q that suits one call

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        """Return [Q, C] the scores of ``candidates`` as answers to ``queries``."""

    def compute_rank_balance(
        self, queries: Queries, answers: Tensor, candidates: range, filtered: MatrixIndices
    ) -> Tensor:
        """Return [Q] the number of candidates above each of ``answers`` minus the number below.

        The ``filtered`` entries count as below. A score that is not finite ranks the answer last.
        """
        scores = self.score_candidates(queries, candidates)
        answer_scores = scores.gather(1, (answers - candidates.start)[:, None].to(scores.device))
        signs = (scores - answer_scores).sign_()
        signs[filtered] = -1
        return torch.where(scores.isfinite().all(1), signs.sum(1), len(candidates) - 2).long()


class LinkModel(Ranker, Protocol):
    """A trainable `Ranker`: an encoder with a decoder, or a path model such as NBFNet."""

    def score_links(self, links: Tensor) -> Tensor:
        """Return [K] the scores of ``links`` [K, 3]."""

    def compute_losses(
        self, queries: Queries, answers: Tensor, candidates: range, known: KnownTriplesFilter
    ) -> Tensor:
        """Return [Q] the cross-entropy of ``answers`` [Q] against the candidates not ``known``."""

    def find_paths(
        self, src: int, relation: int, dst: int, count: int
    ) -> list[ExplanationPath] | None:
        """Return up to ``count`` paths that explain a link's score; None if it uses no paths."""
        return None
