"""The interface that loaders, tasks and the trainer use of any encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from gnnrun.graph import Graph
from gnnrun.models.inputs import InputEncoder
from gnnrun.models.label_inputs import LabelInputs
from gnnrun.models.layers.layer import Layer, Linear
from gnnrun.models.propagation import APPNPPropagation
from gnnrun.models.standardization import StandardizedLinear
from gnnrun.models.transductive_inputs import TransductiveNodeInputs
from gnnrun.storage.graph_data import Batch, GraphData


class BaseEncoder(nn.Module, ABC):
    """Maps a `Batch` to an output vector for each of its output nodes.

    ``widths`` has the output dimension of each of the ``stages``, and ``layers`` has the
    message-passing layers, for each of which a loader supplies a graph. A subclass sets ``stages``
    and ``head``, and any of the optional modules that it uses.
    """

    stages: Sequence[nn.Module]
    head: nn.Module  # from `compute_embeddings` to the outputs

    def __init__(self, inputs: InputEncoder) -> None:
        super().__init__()
        self.inputs = inputs
        self.layers: list[Layer] = []
        self.widths: list[int] = []
        self.hops: APPNPPropagation | None = None
        self.totals: Linear | None = None  # of the edge aggregates
        self.degree_map: StandardizedLinear | None = None
        self.known: TransductiveNodeInputs | None = None

    @property
    def device(self) -> torch.device:
        return self.inputs.anchor.device

    @property
    def label_inputs(self) -> LabelInputs | None:
        return None if self.known is None else self.known.labels

    @property
    def local(self) -> bool:
        """Whether the encoder can run on bipartite blocks in place of the full graph."""
        return self.hops is None and all(layer.local for layer in self.layers)

    @property
    def relational(self) -> bool:
        """Whether any layer has weights for each relation."""
        return any(layer.relational for layer in self.layers)

    @property
    def uses_edge_features(self) -> bool:
        """Whether any layer receives the edges' features or labels."""
        return any(layer.edge_dim for layer in self.layers)

    @property
    def uses_weights(self) -> bool:
        """Whether the encoder reads the edge weights."""
        return bool(self.hops) or any(layer.edge_weights != "ignored" for layer in self.layers)

    @property
    def sums_weights(self) -> bool:
        """Whether any layer's output grows when all the weights of a node's in-edges do."""
        return any(layer.edge_weights == "summed" for layer in self.layers)

    @property
    def structures(self) -> tuple[str, ...]:
        """The structures that the layers read from their graphs, for `Graph.build_structures`."""
        return tuple(dict.fromkeys(name for layer in self.layers for name in layer.structures()))

    def fit_input_statistics(
        self,
        graphs: Sequence[GraphData],
        get_message_graph: Callable[[Graph], Graph],
        noise_features: Mapping[int, Sequence[int]],
    ) -> None:
        """Fit the input transforms on the training ``graphs``, before the first step.

        ``get_message_graph`` returns the edges of a graph that messages are passed along.
        ``noise_features`` has the indices of the features to leave out, by node type.
        """

    def estimate_min_memory(self, graphs: Sequence[Graph]) -> int:
        """Return a lower bound on the bytes of a training step, given a graph for each layer."""
        return 0

    def compute_statistics(self, batch: Batch) -> dict[str, float]:
        """Return values that describe the model on ``batch``, for the training log."""
        return {}

    @abstractmethod
    def compute_embeddings(self, batch: Batch) -> Tensor:
        """Return [K, D] the embeddings of the output nodes of ``batch``."""

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.compute_embeddings(batch))
