"""NBFNet (Zhu et al. 2021), with the bounded frontier of A*Net (Zhu et al. 2023)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.graph.frontier import Expansion, QueryEdges, VisitedPairs, expand_frontier
from gnnrun.models.config import EncoderConfig
from gnnrun.models.query_encoder import QueryEncoder, SparseScores
from gnnrun.storage.reverse_edges import get_model_relation_names
from gnnrun.storage.schema import Schema
from gnnrun.system.bounds import Count

MIXTURES = 16  # basis vectors of each relation, whose coefficients depend on the query
DEGREE_COST = 0.5  # the weight of a node's log degree in its priority


class PathLayer(nn.Module):
    """h_i += ReLU(LayerNorm(W Σ_(j, r, i) σ(g·h_j) h_j ⊙ w_r(q) + U h_i + b))"""

    def __init__(self, dim: int, num_relations: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.gate = nn.Parameter(torch.zeros(dim))
        self.mixture = nn.Linear(dim, MIXTURES)
        self.relations = nn.Parameter(torch.randn(MIXTURES, num_relations * dim) / MIXTURES**0.5)
        self.update = nn.Linear(2 * dim, dim)
        self.norm = nn.LayerNorm(dim)

    def compute_gate_logits(self, state: Tensor) -> Tensor:
        """Return [P] the gate logit of each pair's ``state`` [P, D]."""
        return state @ self.gate

    def forward(
        self, step: Expansion, state: Tensor, initial: Tensor, query: Tensor, weight: Tensor | None
    ) -> Tensor:
        """Return [P, D] the state of each pair after ``step``. New pairs start as ``initial``."""
        sent = ops.take(state, step.senders)
        sent = sent * torch.sigmoid(self.compute_gate_logits(sent))[:, None]
        relations = (self.mixture(query) @ self.relations).view(-1, state.shape[1])  # [Q * R, D]
        received = ops.propagate_messages(step.hops, sent, relations, weight)
        received = ops.apply_dropout(received, self.dropout * self.training)
        return ops.update_state(torch.cat([state, initial]), received, self.update, self.norm)


class NBFNet(QueryEncoder):
    """Starts a query's node with its relation's embedding, and propagates that one hop a layer.

    A node's state then summarizes the paths to it, and a linear map scores it. Unlike in the paper,
    a node has no state until a message reaches it; the state then starts from its features and its
    degree in each relation. Unvisited nodes share one score. With features, or ``rank_unreached``,
    a bilinear term of the initial states is added to every score.

    In each layer a query follows at most ``frontier`` edges besides those of its source. They are
    the edges of the nodes with the highest gate values, so the selection is learned.
    """

    stages: Sequence[PathLayer]

    def __init__(
        self,
        schema: Schema,
        config: EncoderConfig,
        frontier: Count = 1024,
        step_links: Count = 16,
        epoch_links: Count | None = 4096,
        rank_unreached: bool = False,
    ) -> None:
        super().__init__(schema, config, step_links, epoch_links)
        dim, relations = config.hidden, len(get_model_relation_names(schema, inverse=True))
        self.frontier, self.num_relations = frontier, relations
        self.queries = nn.Parameter(torch.randn(relations, dim))
        self.counted = nn.Parameter(0.1 * torch.randn(relations, dim))
        self.stages = nn.ModuleList(  # type: ignore[assignment]
            PathLayer(dim, relations, config.dropout) for _ in range(config.layers)
        )
        self.to_score = nn.Parameter(torch.randn(dim) / dim)
        self.reaching = nn.Parameter(torch.zeros(relations))  # the bias of a visited node
        self.match = nn.Linear(2 * dim, dim) if self.featured_types or rank_unreached else None

    @staticmethod
    def find_inactive_settings() -> dict[str, str]:
        """Map each setting of the shared encoder and the decoder, which it lacks, to the reason."""
        keys = (
            "model.block model.standardize model.drop_noise model.bins model.degrees model.labels "
            "model.vectors model.node_dropout model.hops model.inputs model.output model.skip "
            "model.norm model.activation model.inverse task.decoder task.negatives task.dropout "
            "dataset.featureless task.pair_features"
        )
        steps = "This model's steps are set by model.step_links and model.epoch_links."
        return dict.fromkeys(keys.split(), "It is for models that compute node embeddings.") | {
            "task.steps_per_epoch": steps,
            "loader.batch_size": steps,
            "loader.fanout": "This model selects its own edges, by model.frontier.",
        }

    def compute_node_states(self, graph: Graph, features: Tensor) -> Tensor:
        """Add Σ_r log(1 + the node's out-degree in relation r) counted_r to ``features``."""
        segments = graph.src_segments
        node, relation = (index.int().numpy() for index in (segments.node, segments.relation))
        indptr, sizes = np.array([0, len(segments)]), (1, graph.num_src, self.num_relations)
        edges = QueryEdges(indptr, np.zeros_like(node), node, relation, *sizes)
        log_degrees = torch.bincount(segments.edge_segment, minlength=len(segments)).log1p()
        ones = features.new_ones(1, self.hidden)
        return features + ops.propagate_messages(edges, ones, self.counted, log_degrees.to(ones))

    def score_candidates(
        self, graph: Graph, node_states: Tensor, src: Tensor, relation: Tensor, candidates: range
    ) -> SparseScores:
        query = ops.take(self.queries, relation)
        visited, state = self._propagate_queries(graph, node_states, src, query)
        row, column = visited.query, visited.node - candidates.start
        if len(candidates) < graph.num_src:
            index = ((column >= 0) & (column < len(candidates))).nonzero()[:, 0]
            row, column, state = row[index], column[index], ops.take(state, index)
        score, feature_scores = state @ self.to_score + ops.take(self.reaching, relation[row]), None
        if self.match is not None:
            vectors = self.match(torch.cat([ops.take(node_states, src) * query, query], 1))
            candidate_states = node_states[candidates.start : candidates.stop]
            feature_scores = (vectors / self.hidden**0.5) @ candidate_states.T
        return SparseScores((len(src), len(candidates)), row, column, score, feature_scores)

    def _propagate_queries(
        self, graph: Graph, node_states: Tensor, src: Tensor, query: Tensor
    ) -> tuple[VisitedPairs, Tensor]:
        """Return the pairs that have been visited after the last layer, and their states [P, D]."""
        visited, state = VisitedPairs.from_sources(src), query + ops.take(node_states, src)
        cost = DEGREE_COST * torch.from_numpy(np.diff(graph.csr.indptr)).log1p()
        for stage in self.stages:
            gate_logits = stage.compute_gate_logits(state).detach().cpu()
            priority = gate_logits - cost.index_select(0, visited.node)
            step = expand_frontier(graph, self.num_relations, visited, priority, self.frontier)
            weight = (
                None if graph.weight is None else graph.weight.index_select(0, step.edges).to(state)
            )
            initial = ops.take(node_states, step.visited.node[len(visited.node) :])
            visited, state = step.visited, stage(step, state, initial, query, weight)
        return visited, state
