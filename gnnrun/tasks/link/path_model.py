"""Score links with a `QueryEncoder`, which propagates from the node of each query."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnrun import ops
from gnnrun.models.query_encoder import QueryEncoder, SparseScores
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.reverse_edges import add_reverse_edges, get_inverse_relations
from gnnrun.tasks.link.beam_search import find_strongest_paths
from gnnrun.tasks.link.model import ExplanationPath, LinkModel
from gnnrun.tasks.link.queries import KnownTriplesFilter, Queries

INTEGRATION_STEPS = 4  # of the integrated gradients that explain a link


class PathModel(LinkModel):
    """``encoder`` on the graph of ``data``, given its projected ``features`` [N, D]."""

    def __init__(self, encoder: QueryEncoder, features: Tensor, data: GraphData) -> None:
        self.encoder, self.query_batch_size = encoder, 2 * encoder.step_links
        self.input_graph = data.drop_excluded_edges().graph
        self.graph = add_reverse_edges(self.input_graph, encoder.schema)
        self.node_states = encoder.compute_node_states(self.graph, features)
        self.inverse = get_inverse_relations(encoder.schema)

    def score_candidates(self, queries: Queries, candidates: range) -> Tensor:
        return self._score_sparse(queries, candidates).to_dense()

    def _score_sparse(self, queries: Queries, candidates: range) -> SparseScores:
        relation = self.inverse[queries.relation].where(queries.backward > 0, queries.relation)
        return self.encoder.score_candidates(
            self.graph, self.node_states, queries.node, relation, candidates
        )

    def score_links(self, links: Tensor) -> Tensor:
        """Query from the source. For an undirected link, average the queries from both nodes."""
        is_undirected = self.inverse[links[:, 1]] == links[:, 1]
        scores = self._score_from_source(torch.cat([links, links[is_undirected].flip(1)]))
        forward, backward = scores.split([len(links), int(is_undirected.sum())])
        is_undirected = is_undirected.to(scores.device)
        return forward.masked_scatter(is_undirected, (forward[is_undirected] + backward) / 2)

    def _score_from_source(self, links: Tensor) -> Tensor:
        """Propagate once for each distinct source and relation of ``links`` [K, 3]."""
        scores = self.node_states.new_empty(len(links))
        distinct, inverse = links[:, :2].unique(dim=0, return_inverse=True)
        for start in range(0, len(distinct), self.query_batch_size):
            src, relation = distinct[start : start + self.query_batch_size].T.contiguous()
            queries = Queries(src, relation, torch.zeros_like(src))
            matrix = self.score_candidates(queries, range(self.graph.num_src))
            index = ((inverse >= start) & (inverse < start + len(src))).nonzero()[:, 0]
            scores[index] = matrix[inverse[index] - start, links[index, 2]]
        return scores

    def compute_losses(
        self, queries: Queries, answers: Tensor, candidates: range, known: KnownTriplesFilter
    ) -> Tensor:
        """Use the full softmax over ``candidates``."""
        scores, target = self._score_sparse(queries, candidates), answers - candidates.start
        rows, columns = known.find_filtered(queries, candidates)
        filtered = (rows * len(candidates) + columns)[columns != target[rows]].unique()
        return compute_cross_entropy(scores, target, filtered)

    def find_paths(self, src: int, relation: int, dst: int, count: int) -> list[ExplanationPath]:
        """Weigh each edge by its integrated gradient, as all edge weights rise from 0.

        The gradient alone would miss an edge on which the model is saturated.
        """
        query = torch.tensor([src]), torch.tensor([relation]), range(dst, dst + 1)
        importance = torch.zeros(self.graph.num_edges)
        for step in range(INTEGRATION_STEPS):
            with torch.enable_grad():
                scale = torch.full_like(
                    importance, (step + 0.5) / INTEGRATION_STEPS
                ).requires_grad_()
                graph = replace(self.graph, weight=self.graph.weights * scale)
                score = self.encoder.score_candidates(graph, self.node_states.detach(), *query)
                importance += torch.autograd.grad(score.to_dense().sum(), scale)[0]

        # The reverse edges follow the input graph's, in the order of its directed edges.
        relations, max_hops = self.input_graph.relations, len(self.encoder.stages)
        directed = (self.inverse[relations] != relations).nonzero()[:, 0]
        input_edge = torch.cat([torch.arange(len(relations)), directed])
        importance /= INTEGRATION_STEPS
        paths = find_strongest_paths(self.graph, importance, src, dst, max_hops, count)
        return [path._replace(edges=input_edge[path.edges].tolist()) for path in paths]


def compute_cross_entropy(scores: SparseScores, target: Tensor, filtered: Tensor) -> Tensor:
    """Return [Q] the loss of columns ``target``, less the distinct flat indices ``filtered``."""
    (num_queries, width), device = scores.shape, scores.score.device
    if scores.feature_scores is not None:
        logits = scores.to_dense().flatten().index_fill(0, filtered.to(device), -torch.inf)
        return F.cross_entropy(logits.view(scores.shape), target.to(device), reduction="none")

    # All unvisited candidates score 0, so only their number is needed.
    is_kept = torch.ones(num_queries * width, dtype=torch.bool).index_fill_(0, filtered, False)
    kept = is_kept.index_select(0, scores.flat_index).nonzero()[:, 0]
    query, logits = scores.query[kept], ops.take(scores.score, kept)
    num_listed = torch.bincount(torch.cat([query, filtered // width]), minlength=num_queries)
    log_unvisited, query = (width - num_listed).to(logits).log(), query.to(device)
    shift = log_unvisited.scatter_reduce(0, query, logits.detach(), "amax")
    total = (log_unvisited - shift).exp().index_add(0, query, (logits - shift[query]).exp())
    positive = (scores.column == target[scores.query]).nonzero()[:, 0]
    rows, positive_logits = scores.query[positive].to(device), ops.take(scores.score, positive)
    return (shift + total.log()).index_add(0, rows, -positive_logits)
