"""Encoders that propagate once for each link query, and so have no node embeddings."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor, nn

from gnnrun.errors import ConfigError
from gnnrun.graph import Graph
from gnnrun.models.base import BaseEncoder
from gnnrun.models.config import EncoderConfig
from gnnrun.models.inputs import InputEncoder
from gnnrun.storage.graph_data import Batch
from gnnrun.storage.schema import Schema


@dataclass(frozen=True)
class SparseScores:
    """The scores [Q, C] of P visited (query, candidate) pairs. All other pairs score 0."""

    shape: tuple[int, int]
    query: Tensor  # [P]
    column: Tensor  # [P]
    score: Tensor  # [P] on the model's device
    feature_scores: Tensor | None  # [Q, C] a dense term to add, from the nodes' initial states

    @property
    def flat_index(self) -> Tensor:
        """[P] each pair's index in the flattened matrix."""
        return self.query * self.shape[1] + self.column

    def to_dense(self) -> Tensor:
        flat = self.score.new_zeros(self.shape[0] * self.shape[1])
        matrix = flat.index_add_(0, self.flat_index.to(flat.device), self.score).view(self.shape)
        return matrix if self.feature_scores is None else matrix + self.feature_scores


class QueryEncoder(BaseEncoder):
    """Is built as ``QueryEncoder(schema, config, **settings)``, in place of a stack of layers.

    It selects the edges of each query itself, so it has no ``layers`` for a loader to sample for,
    and `compute_embeddings` only projects the features of all nodes.

    A training step has ``step_links`` links, and an epoch at most ``epoch_links`` of each graph.
    """

    def __init__(
        self, schema: Schema, config: EncoderConfig, step_links: int, epoch_links: int | None
    ) -> None:
        featured_types = [index for index, t in enumerate(schema.node_types) if t.width]
        node_types = tuple(schema.node_types[index] for index in featured_types)
        super().__init__(InputEncoder(node_types, "projected", config.hidden, config.input_dropout))
        self.schema, self.hidden, self.featured_types = schema, config.hidden, featured_types
        self.step_links, self.epoch_links = step_links, epoch_links
        self.widths, self.head = [config.hidden] * config.layers, nn.Identity()

    @property
    def local(self) -> bool:
        return False

    @property
    def uses_weights(self) -> bool:
        return True

    def compute_embeddings(self, batch: Batch) -> Tensor:
        """Return [N, D] the projected features of all nodes; zeros for a type without features."""
        features = torch.zeros(batch.data.graph.num_src, self.hidden, device=self.device)
        if not self.featured_types:
            return features
        projected = self.inputs(tuple(batch.x[index] for index in self.featured_types), None)
        nodes = batch.data.get_nodes_of_types(self.featured_types)
        return features.index_copy(0, nodes.to(self.device), projected)

    def iter_layer_inputs(self, batch: Batch, node: int | None = None) -> NoReturn:
        raise ConfigError("This model explains a link by its paths. Name one with src= and dst=.")

    @abstractmethod
    def compute_node_states(self, graph: Graph, features: Tensor) -> Tensor:
        """Return [N, D] the query-independent states of the nodes, from their embeddings."""

    @abstractmethod
    def score_candidates(
        self, graph: Graph, node_states: Tensor, src: Tensor, relation: Tensor, candidates: range
    ) -> SparseScores:
        """Score ``candidates`` as destinations for the queries (``src`` [Q], ``relation`` [Q]).

        ``graph`` includes the reverse edges, and ``relation`` indexes its relations.
        """
