"""Score links by applying a `Decoder` to the encoder's node embeddings."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnnrun import ops
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.tasks.link.decoders import Decoder
from gnnrun.tasks.link.model import LinkModel
from gnnrun.tasks.link.queries import KnownTriplesFilter, MatrixIndices, Queries

TILE_QUERIES, TILE_CANDIDATES = 512, 2_048  # one tile of scores fits in the cache
MIN_GROUP_SIZE = 512  # queries that share one sample of negatives
MAX_SAVED_SCORES = 2**25  # for the backward pass of a step; beyond this it recomputes them


@dataclass
class EncoderDecoderModel(LinkModel):
    decoder: Decoder
    embeddings: Tensor  # [K, D] of the sorted ``data.output_nodes``
    data: GraphData
    num_negatives: int
    dropout: float
    query_batch_size: int = TILE_QUERIES
    _candidates: dict[range, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        vectors = self._decode_queries(self._gather_embeddings(queries.node), queries)
        scores = ops.apply_linear(vectors, self._get_candidates(candidates)[0], exact=True)
        return self._scale_self_loops(scores, queries, candidates.start)

    def score_links(self, links: Tensor) -> Tensor:
        src, relation, dst = links.T.contiguous()
        vectors = self.decoder(self._gather_embeddings(src), relation, torch.zeros_like(relation))
        return (vectors * self._gather_embeddings(dst)).sum(1) * self._get_factors(
            src == dst, relation
        )

    def compute_losses(
        self, queries: Queries, answers: Tensor, candidates: range, known: KnownTriplesFilter
    ) -> Tensor:
        """Use a sampled softmax if there are more than ``num_negatives`` candidates."""
        # Links that share a query share its negatives, which are scored once.
        distinct, inverse = known.deduplicate_queries(queries)
        embeddings = self._gather_embeddings(distinct.node)
        vectors = self._decode_queries(embeddings, distinct)
        negatives = self._sample_negatives(candidates, len(vectors))
        log_sum = self._compute_log_partition(vectors, distinct, negatives, known)
        log_sum = log_sum + math.log(len(candidates) / negatives.shape[1])  # for all candidates
        # A query's node is often its hardest negative, so it is always included.
        is_negative = known.is_self_negative(distinct, candidates)
        if is_negative.any():
            scores = (vectors * embeddings).sum(1) * self._get_factors(
                is_negative, distinct.relation
            )
            log_sum = log_sum.logaddexp(scores).where(is_negative.to(log_sum.device), log_sum)
        positive = (ops.take(vectors, inverse) * self._gather_embeddings(answers)).sum(1)
        positive = positive * self._get_factors(answers == queries.node, queries.relation)
        return F.softplus(ops.take(log_sum, inverse) - positive)

    def _sample_negatives(self, candidates: range, num_queries: int) -> Tensor:
        """Return [G, K] sorted, disjoint negatives for each of G groups of the queries.

        With one sample for all queries, a step would raise most nodes' scores and lower only a few.
        """
        if (shared := self.data.get_examples(LinkExamples).negatives) is not None:
            return shared[(shared >= candidates.start) & (shared < candidates.stop)][None]
        size = min(self.num_negatives, len(candidates))
        num_groups = min(math.ceil(num_queries / MIN_GROUP_SIZE), len(candidates) // size)
        columns = torch.randperm(len(candidates))[: num_groups * size].view(num_groups, -1)
        return candidates.start + columns.sort().values

    def _compute_log_partition(
        self, vectors: Tensor, queries: Queries, negatives: Tensor, known: KnownTriplesFilter
    ) -> Tensor:
        """Return [Q] log Σ exp(score) over the unfiltered ``negatives`` of each query's group."""
        groups = torch.arange(len(vectors)).tensor_split(len(negatives))
        vectors_by_group = vectors.split([len(group) for group in groups])
        embeddings = self._gather_embeddings(negatives.flatten()).split(negatives.shape[1])
        sums, saves_scores = [], len(vectors) * negatives.shape[1] <= MAX_SAVED_SCORES
        for index, group in enumerate(groups):
            filtered = known.find_filtered(queries.take(group), negatives[index], include_self=True)
            operands = vectors_by_group[index], embeddings[index]
            sums.append(ops.compute_logsumexp(*operands, filtered, saves_scores))
        return torch.cat(sums)

    def compute_rank_balance(
        self, queries: Queries, answers: Tensor, candidates: range, filtered: MatrixIndices
    ) -> Tensor:
        """Process one tile of candidates at a time.

        All matrix products have one shape, including the one that scores the answers, so equal
        embeddings round equally and tie exactly.
        """
        vectors = self._decode_queries(self._gather_embeddings(queries.node), queries)
        (embeddings, are_finite), count = self._get_candidates(candidates), len(candidates)
        width, columns = min(max(TILE_CANDIDATES, len(vectors)), count), answers - candidates.start
        tile = embeddings
        if width < count:
            tile = ops.take(embeddings, F.pad(columns, (0, width - len(columns))))
            columns = torch.arange(len(columns))
        scores = ops.apply_linear(vectors, tile, exact=True)
        answer_scores = scores.gather(1, columns[:, None].to(scores.device))
        answer_scores *= self._get_factors(queries.node == answers, queries.relation)[:, None]
        filtered_columns, order = filtered[1].sort()
        filtered_rows, balance = filtered[0][order], scores.new_zeros(len(scores), dtype=torch.long)
        for start in range(0, count, width):
            first = min(start, count - width)  # the last tile overlaps the previous one
            if width < count:
                scores = ops.apply_linear(vectors, embeddings[first : first + width], exact=True)
            scores = self._scale_self_loops(scores, queries, candidates.start + first)
            signs = scores.sub_(answer_scores).sign_()
            inside = slice(*np.searchsorted(filtered_columns.numpy(), (start, first + width)))
            signs[filtered_rows[inside], filtered_columns[inside] - first] = -1
            balance += signs[:, start - first :].sum(1).long()
        return balance.where(are_finite & vectors.isfinite().all(1), count - 2)

    def _get_factors(self, is_self_loop: Tensor, relation: Tensor) -> Tensor:
        """Return [K] the decoder's factor for each self-loop, and 1 for other links."""
        factors = self.decoder.get_self_loop_factors(relation).to(self.embeddings.device)
        return factors.where(is_self_loop.to(factors.device), 1)

    def _scale_self_loops(self, scores: Tensor, queries: Queries, first_node: int) -> Tensor:
        """Apply the self-loop factors in place to ``scores``, whose column 0 is ``first_node``."""
        columns = queries.node - first_node
        rows = ((columns >= 0) & (columns < scores.shape[1])).nonzero()[:, 0]
        factors = self.decoder.get_self_loop_factors(queries.relation[rows])
        scores[rows, columns[rows]] *= factors.to(scores.device)
        return scores

    def _decode_queries(self, embeddings: Tensor, queries: Queries) -> Tensor:
        vectors = self.decoder(embeddings, queries.relation, queries.backward)
        return ops.apply_dropout(vectors, self.dropout)

    def _get_candidates(self, candidates: range) -> tuple[Tensor, Tensor]:
        """Return the embeddings of ``candidates``, and whether all of them are finite."""
        if candidates not in self._candidates:
            embeddings = self._gather_embeddings(torch.arange(candidates.start, candidates.stop))
            self._candidates[candidates] = embeddings, embeddings.isfinite().all()
        return self._candidates[candidates]

    def _gather_embeddings(self, nodes: Tensor) -> Tensor:
        output_nodes = self.data.output_nodes
        if output_nodes is not None and len(output_nodes) < self.data.graph.num_src:
            nodes = torch.searchsorted(output_nodes, nodes)
        return ops.take(self.embeddings, nodes)
