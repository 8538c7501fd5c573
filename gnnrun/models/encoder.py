"""The stack of layers that every message-passing model shares."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast, override

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.errors import ConfigError
from gnnrun.graph import Graph
from gnnrun.models.base import BaseEncoder
from gnnrun.models.blocks import GNNBlock, ResidualBlock
from gnnrun.models.config import EncoderConfig
from gnnrun.models.inputs import InputEncoder
from gnnrun.models.label_inputs import predict_out_of_fold
from gnnrun.models.layers.layer import Layer, Linear
from gnnrun.models.layers.rgcn import RGCN
from gnnrun.models.propagation import APPNPPropagation
from gnnrun.models.standardization import StandardizedLinear
from gnnrun.models.transductive_inputs import TransductiveNodeInputs
from gnnrun.storage.edge_data import get_aggregate_dim
from gnnrun.storage.features import Features, to_dense
from gnnrun.storage.graph_data import Batch, GraphData
from gnnrun.storage.moments import Moments
from gnnrun.storage.node_context import NodeContext, compute_log_degrees, get_degree_dim
from gnnrun.storage.schema import Schema

LayerFactory = Callable[[int, int, bool], Layer]  # (in_dim, out_dim, is_output)

MAX_DEGREE_GRAPHS = 256  # over which the mean degree is estimated


class Encoder(BaseEncoder):
    """Input projections, a `GNNBlock` around each layer, and a linear head.

    With ``config.output="layer"`` the last layer gives the [K, ``out_dim``] outputs itself, as in
    the papers. ``num_relations`` includes the reverse relations, and ``num_transductive`` is the
    number of nodes that `TransductiveNodeInputs` stores.
    """

    stages: Sequence[GNNBlock]

    def __init__(
        self,
        schema: Schema,
        out_dim: int,
        config: EncoderConfig,
        make_layer: LayerFactory,
        num_relations: int = 1,
        num_transductive: int = 0,
    ) -> None:
        inputs = InputEncoder(
            schema.node_types,
            config.inputs,
            config.hidden,
            config.input_dropout,
            config.node_dropout,
            config.standardize or config.drop_noise,
            config.bins,
        )
        super().__init__(inputs)
        blocks = _build_blocks(config, inputs.width, out_dim, make_layer)
        first = blocks[0].layer
        takes_one_hot = isinstance(first, RGCN) and first.takes_one_hot and blocks[0].skip is None
        if inputs.one_hot and not takes_one_hot:
            raise ConfigError(
                "model.inputs=one_hot needs model=rgcn with full or basis weights, and "
                "model.skip=none. model.inputs=projected learns an embedding for each node instead."
            )
        self.layers = [block.layer for block in blocks]
        self.widths = [block.out_dim for block in blocks]
        self.stages = cast(Sequence[GNNBlock], nn.ModuleList(blocks))
        self.hops = APPNPPropagation(config.hops, config.dropout) if config.hops else None
        self.max_dim = max(config.hidden, out_dim, *(t.width for t in schema.node_types))
        self.head = Linear(self.widths[-1], out_dim) if config.output == "linear" else nn.Identity()

        if self.uses_edge_features and inputs.maps:
            self.totals = Linear(get_aggregate_dim(schema), inputs.width, bias=False)
        if config.degrees:
            degree_dim = get_degree_dim(num_relations) if self.relational else 1
            self.degree_map = StandardizedLinear(degree_dim, config.hidden)
            nn.init.zeros_(self.degree_map.weight)  # uninformative degrees then add little noise
        if config.labels or config.vectors:
            self.known = TransductiveNodeInputs(
                schema, num_transductive, config.hidden, config.labels, config.vectors
            )

    @override
    def fit_input_statistics(
        self,
        graphs: Sequence[GraphData],
        get_message_graph: Callable[[Graph], Graph],
        noise_features: Mapping[int, Sequence[int]],
    ) -> None:
        self.inputs.fit_statistics([data.x for data in graphs], noise_features)
        if self.degree_map is not None:
            dim, subset = len(self.degree_map.mean), graphs[:: len(graphs) // MAX_DEGREE_GRAPHS + 1]
            degrees = [compute_log_degrees(get_message_graph(data.graph), dim) for data in subset]
            self.degree_map.mean.copy_(Moments.from_features(degrees).mean)
        if self.known is not None:
            self.known.fit(graphs[0])

    @override
    def estimate_min_memory(self, graphs: Sequence[Graph]) -> int:
        """Count three saved tensors of each layer's output size, two gradients, and CSR and CSC."""
        sizes = [4 * graph.num_dst * dim for dim, graph in zip(self.widths, graphs, strict=True)]
        return 3 * sum(sizes) + 2 * max(sizes) + sum(32 * graph.num_edges for graph in set(graphs))

    def embed_inputs(
        self,
        x: tuple[Features, ...],
        order: Tensor | None,
        edge_aggregates: Tensor | None,
        context: NodeContext,
    ) -> Features:
        """Return [N, D] the input of the first layer, from these fields of a `Batch`."""
        hidden = self.inputs(x, order)
        if self.totals is not None and edge_aggregates is not None:
            hidden = to_dense(hidden) + self.totals(ops.placed(edge_aggregates, self.device))
        if self.degree_map is not None:
            hidden = to_dense(hidden) + self.degree_map(ops.placed(context.degrees, self.device))
        if self.known is not None:
            hidden = to_dense(hidden) + self.known(context)
        return hidden

    def forward_layer(
        self, depth: int, graph: Graph, x: Features, edge_x: Tensor | None = None
    ) -> Tensor:
        """Apply the layer at index ``depth``, with its skip, norm, activation and dropout.

        ``x`` is [graph.num_src, D] on the encoder's device, and the result is [graph.num_dst, D'].
        ``edge_x`` is [E, F] on any device, and is ignored if the layer takes no edge features.
        """
        return self.stages[depth](graph, x, *self._get_edge_arguments(depth, edge_x))

    def _get_edge_arguments(self, depth: int, edge_x: Tensor | None) -> tuple[Tensor, ...]:
        return (ops.placed(edge_x, self.device),) if self.layers[depth].edge_dim else ()

    def iter_hidden_states(self, batch: Batch) -> Iterator[Features]:
        """Yield the input of the first layer, and then each layer's output.

        If labels are inputs, ``batch.context.masked_labels`` must be set.
        """
        x = self.embed_inputs(batch.x, batch.order, batch.edge_aggregates, batch.context)
        yield x
        for depth, graph in enumerate(batch.graphs):
            x = self.forward_layer(depth, graph, x, batch.edge_x[depth] if batch.edge_x else None)
            yield x

    def get_label_folds(self, context: NodeContext) -> Tensor | None:
        """Return [N] each node's `LabelInputs.get_folds`, or None if labels are not inputs."""
        if self.label_inputs is None or context.transductive_index is None:
            return None
        return self.label_inputs.get_folds(context.transductive_index)

    @override
    def compute_embeddings(self, batch: Batch) -> Tensor:
        """Return [K, D] the embeddings. No output node's label is an input of its embedding."""
        folds = self.get_label_folds(batch.context) if batch.context.masked_labels is None else None
        if folds is not None:

            def embed_fold(masked_labels: Tensor, is_in_fold: Tensor) -> Tensor:
                return self.compute_embeddings(batch.mask_labels(masked_labels))[is_in_fold]

            return predict_out_of_fold(folds, batch.output_index, embed_fold)
        (x,) = deque(self.iter_hidden_states(batch), maxlen=1)
        out = to_dense(x) if self.hops is None else self.hops(batch.graphs[-1], x)
        return out if batch.output_rows is None else ops.take(out, batch.output_rows)

    def iter_layer_inputs(
        self, batch: Batch, node: int | None = None
    ) -> Iterator[tuple[Layer, Graph, Features, tuple[Tensor, ...]]]:
        """Yield ``(layer, graph, x, edge_arguments)``: each layer with the arguments of its call.

        The pass is the one that predicts ``node``; by default, the nodes with no training label.
        """
        if (folds := self.get_label_folds(batch.context)) is not None:
            batch = batch.mask_labels(folds == (0 if node is None else folds[node]))
        inputs = zip(self.stages, batch.graphs, self.iter_hidden_states(batch), strict=False)
        for depth, (block, graph, x) in enumerate(inputs):
            edge_x = self._get_edge_arguments(depth, batch.edge_x[depth] if batch.edge_x else None)
            yield block.layer, graph, block.prepare_layer_input(x), edge_x

    @override
    @torch.no_grad()
    def compute_statistics(self, batch: Batch) -> dict[str, float]:
        """Return the mean entropy of each head's attention weights, in nats."""
        statistics = {}
        for depth, (layer, graph, x, edge_x) in enumerate(self.iter_layer_inputs(batch), start=1):
            attention = layer.attention_weights(graph, x, *edge_x)
            if attention and len(weights := attention[1]):
                entropy = torch.special.entr(weights).sum(0) / weights.sum(0)
                for head, value in enumerate(entropy.cpu().tolist(), start=1):
                    statistics[f"attention/entropy_layer{depth}_head{head}"] = value
        return statistics


def _build_blocks(
    config: EncoderConfig, in_dim: int, out_dim: int, make_layer: LayerFactory
) -> list[GNNBlock]:
    skips = config.skip if isinstance(config.skip, list) else [config.skip] * config.layers
    hidden, options = config.hidden, (config.norm == "layer", config.activation, config.dropout)
    blocks: list[GNNBlock] = []
    for depth, skip in enumerate(skips, start=1):
        is_last = depth == config.layers
        if is_last and config.output == "layer":
            blocks.append(GNNBlock(make_layer(in_dim, out_dim, True), in_dim, out_dim, skip))
        elif config.block == "residual":
            layer = make_layer(hidden, hidden, False)
            blocks.append(ResidualBlock(layer, hidden, skip, *options, is_last))
        else:
            layer = make_layer(in_dim, hidden, False)
            blocks.append(GNNBlock(layer, in_dim, hidden, skip, *options))
        in_dim = hidden
    return blocks
