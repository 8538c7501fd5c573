"""Score links from pair features and embeddings together.

A small network scores the features of `WalkFeatures`. It is fitted after the encoder, and the two
scores are combined with weights from validation: embeddings memorize the training links, so a
network trained jointly with them would learn to ignore the features.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize
from torch import Tensor, nn

from gnnrun.sampling.pair_features import WalkFeatures, get_relation_ranges, get_walk_features
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema
from gnnrun.tasks.link.model import ExplanationPath, LinkModel
from gnnrun.tasks.link.queries import KnownTriplesFilter, Queries

HIDDEN_DIM = 32
MAX_PAIRS = 2**18  # whose features are in memory at a time
NUM_NEGATIVES = 48  # for each training query
BATCH_QUERIES, MAX_EPOCHS, MAX_STEPS = 128, 20, 800
LEARNING_RATE, WEIGHT_DECAY, BETAS = 0.01, 0.1, (0.9, 0.99)
MIN_WEIGHT = 0.01  # of either score, so that each still breaks the ties of the other


class SampledCandidates(NamedTuple):
    """The answer of each of Q queries, followed by its K sampled negatives."""

    features: Tensor  # [Q, 1 + K, F]
    log_weights: Tensor  # [Q, 1 + K] minus the log of each one's sampling probability


class PairScorer(nn.Module):
    """The network and the two weights. All are buffers, which the encoder's optimizer ignores."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema, dims = schema, (WalkFeatures.DIM, HIDDEN_DIM, HIDDEN_DIM, 1)
        self.shapes = [(out_dim, in_dim + 1) for in_dim, out_dim in pairwise(dims)]
        self.network = nn.Buffer(torch.zeros(sum(rows * columns for rows, columns in self.shapes)))
        self.mean, self.std = nn.Buffer(torch.zeros(dims[0])), nn.Buffer(torch.ones(dims[0]))
        self.weights = nn.Buffer(torch.tensor([1.0, 0.0]))  # of the embeddings and the network

    @property
    def is_fitted(self) -> bool:
        return bool(self.weights[1])

    def forward(self, features: Tensor, network: Tensor | None = None) -> Tensor:
        """Return [...] the logits of ``features`` [..., F], on the host."""
        network = self.network.cpu() if network is None else network
        x = (features - self.mean.cpu()) / self.std.cpu()
        layers = network.split([rows * columns for rows, columns in self.shapes])
        for depth, layer in enumerate(map(Tensor.view, layers, self.shapes)):
            x = F.linear(x.relu_() if depth else x, layer[:, :-1], layer[:, -1])
        return x[..., 0]

    def fit_network(
        self, folds: Iterable[tuple[GraphData, KnownTriplesFilter]], generator: torch.Generator
    ) -> None:
        """Minimize the sampled softmax loss of the links of ``folds``, whose graphs lack them."""
        samples = [s for fold in folds for s in self._sample_candidates(*fold, generator)]
        features, log_weights = map(torch.cat, zip(*samples, strict=True))
        self.mean.copy_(features.mean((0, 1)))
        std = features.std((0, 1))
        self.std.copy_(std.where(std > 1e-4, torch.inf))  # a constant feature is ignored
        layers = (torch.randn(s, generator=generator).flatten() / s[1] ** 0.5 for s in self.shapes)
        network = torch.cat(list(layers)).requires_grad_()
        batches = [
            batch
            for _ in range(MAX_EPOCHS)
            for batch in torch.randperm(len(features), generator=generator).split(BATCH_QUERIES)
        ][:MAX_STEPS]
        # AdamW, written out: torch's optimizers import its compiler, which takes seconds.
        mean, square = torch.zeros(2, len(network))
        for step, batch in enumerate(batches):
            with torch.enable_grad():
                logits = self(features[batch], network) + log_weights[batch]
                (gradient,) = torch.autograd.grad(-logits.log_softmax(1)[:, 0].mean(), network)
            numerator = mean.lerp_(gradient, 1 - BETAS[0]) / (1 - BETAS[0] ** (step + 1))
            variance = square.lerp_(gradient**2, 1 - BETAS[1]) / (1 - BETAS[1] ** (step + 1))
            update = numerator / (variance.sqrt() + 1e-8) + WEIGHT_DECAY * network.data
            network.data -= LEARNING_RATE * (1 - step / len(batches)) * update
        self.network.copy_(network.detach())
        # Shift the output, so that 0 is the mean logit of a random pair.
        weights = log_weights[:, 1:].exp()
        self.network[-1] -= float((self(features)[:, 1:] * weights).sum() / weights.sum())
        self.weights.fill_(0.5)

    def _sample_candidates(
        self, data: GraphData, known: KnownTriplesFilter, generator: torch.Generator
    ) -> Iterable[SampledCandidates]:
        """Draw half of the negatives uniformly, and half in proportion to their short walks."""
        walks = WalkFeatures(data, self.schema)
        queries, answers = known.make_queries(data.get_examples(LinkExamples).links)
        for index, candidates in known.group_by_type(queries, data):
            for chunk in index.split(get_batch_size(data)):
                batch = queries.take(chunk)
                features = walks.compute_features(*batch, candidates)
                rows, targets = (
                    torch.arange(len(chunk))[:, None],
                    answers[chunk, None] - candidates.start,
                )
                is_candidate = torch.ones(features.shape[:2])
                is_candidate[known.find_filtered(batch, candidates)] = 0
                is_candidate[rows, targets] = 1
                proximity = walks.get_proximity(features) * is_candidate
                proposal = F.normalize(is_candidate, 1) + F.normalize(proximity, 1)
                columns = torch.cat(
                    [targets, proposal.multinomial(NUM_NEGATIVES, True, generator=generator)], 1
                )
                yield SampledCandidates(features[rows, columns], -proposal[rows, columns].log())

    def fit_weights(self, groups: Sequence[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Minimize the cross-entropy of `PairFeatureModel.score_validation_links`'s ``groups``."""

        def compute_loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
            with torch.enable_grad():
                loss = (weights - 0.5).square().sum()  # a prior, for few validation links
                for scores, mask, targets in groups:
                    logits = weights[0] * scores[0] + weights[1] * scores[1] + mask
                    loss = loss + F.cross_entropy(logits, targets, reduction="sum")
            return loss.item(), torch.autograd.grad(loss, weights)[0].double().numpy()

        bounds = [(MIN_WEIGHT, None)] * 2
        result = optimize.minimize(compute_loss, [0.5, 0.5], jac=True, bounds=bounds, tol=1e-6)
        self.weights.copy_(torch.from_numpy(result.x))


def get_batch_size(data: GraphData) -> int:
    """Return the number of queries on ``data`` whose features are computed together."""
    return max(16, MAX_PAIRS // data.num_nodes)


@dataclass
class PairFeatureModel(LinkModel):
    """Adds the pair features' score on the graph of ``data`` to that of ``embedding_model``."""

    embedding_model: LinkModel
    scorer: PairScorer
    data: GraphData
    query_batch_size: int = 512

    @cached_property
    def _walks(self) -> WalkFeatures:
        return get_walk_features(self.data, self.scorer.schema)

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        scores = self.embedding_model.score_candidates(queries, candidates)
        return self._combine_scores(scores, self._score_features(queries, candidates))

    def score_links(self, links: Tensor) -> Tensor:
        logits = torch.empty(len(links))
        for relation in links[:, 1].unique().tolist():
            _, candidates = get_relation_ranges(self.scorer.schema, self.data.offsets, relation)
            is_selected = links[:, 1] == relation
            for src in links[is_selected, 0].unique().split(get_batch_size(self.data)):
                features = self._walks.compute_features(
                    src, torch.full_like(src, relation), torch.zeros_like(src), candidates
                )
                mask = is_selected & torch.isin(links[:, 0], src)
                rows = torch.searchsorted(src, links[mask, 0])
                logits[mask] = self.scorer(features[rows, links[mask, 2] - candidates.start])
        logits[self._walks.is_cold[links[:, ::2]].any(1)] = 0
        return self._combine_scores(self.embedding_model.score_links(links), logits)

    def _combine_scores(self, scores: Tensor, logits: Tensor) -> Tensor:
        embedding_weight, feature_weight = self.scorer.weights.cpu().tolist()
        return embedding_weight * scores + feature_weight * logits.to(scores.device)

    def _score_features(self, queries: Queries, candidates: range) -> Tensor:
        """Return [Q, C] logits. A node with features and no edge gets that of a random pair, 0."""
        distinct, inverse = torch.stack(queries, 1).unique(dim=0, return_inverse=True)
        chunks, is_cold = distinct.split(get_batch_size(self.data)), self._walks.is_cold
        logits = torch.cat(
            [
                self.scorer(self._walks.compute_features(c[:, 0], c[:, 1], c[:, 2], candidates))
                for c in chunks
            ]
        )
        mask = is_cold[queries.node, None] | is_cold[candidates.start : candidates.stop]
        return logits[inverse].masked_fill_(mask, 0)

    def score_validation_links(
        self, known: KnownTriplesFilter
    ) -> Iterable[tuple[Tensor, Tensor, Tensor]]:
        """Yield for each answer type both scores [2, Q, C], a mask to add, and the answers [Q]."""
        queries, answers = known.make_queries(self.data.get_examples(LinkExamples).links)
        for index, candidates in known.group_by_type(queries, self.data):
            batch, targets = queries.take(index), answers[index] - candidates.start
            scores = self.embedding_model.score_candidates(batch, candidates).float().cpu()
            mask = torch.zeros_like(scores)
            mask[known.find_filtered(batch, candidates)] = -torch.inf
            mask[torch.arange(len(index)), targets] = 0
            yield torch.stack([scores, self._score_features(batch, candidates)]), mask, targets

    def compute_losses(
        self, queries: Queries, answers: Tensor, candidates: range, known: KnownTriplesFilter
    ) -> Tensor:
        return self.embedding_model.compute_losses(queries, answers, candidates, known)

    def find_paths(self, src: int, relation: int, dst: int, count: int) -> list[ExplanationPath]:
        """Return the paths through common neighbours, or if there are none, paths of three edges.

        Each path has another first edge, so for a user each names another of their items.
        """
        graph, paths = self.data.drop_excluded_edges().graph, []
        for nodes, weight in self._walks.find_short_paths(src, dst, count):
            edges = [
                int(
                    (
                        ((graph.src == a) & (graph.dst == b))
                        | ((graph.src == b) & (graph.dst == a))
                    ).nonzero()[0]
                )
                for a, b in pairwise(nodes)
            ]
            paths.append(ExplanationPath(nodes, edges, weight))
        return paths
