"""Attention weights and relation contributions, layer by layer, as tables with the user's ids."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnnrun import ops
from gnnrun.errors import ConfigError
from gnnrun.graph import Graph
from gnnrun.inference.predictor import Predictor
from gnnrun.models import GAT, Layer
from gnnrun.models.layers.relational import RelationalLayer
from gnnrun.storage.features import Features, to_dense
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.output_columns import build_graph_column, build_node_columns
from gnnrun.storage.reverse_edges import get_model_relation_names

SELF_RELATION = -1  # of a self-loop that a layer adds, or of a layer's self term
MAX_ROWS = 50_000_000


@dataclass(frozen=True)
class Attention:
    """One layer's edges into the target nodes."""

    src: Tensor  # [E]
    dst: Tensor  # [E]
    relation: Tensor  # [E]
    weight: Tensor  # [E, H]


@dataclass(frozen=True)
class Contributions:
    """The norm of the vector that each relation, and the self term, adds to each target node."""

    dst: Tensor  # [K]
    relation: Tensor  # [K]
    norm: Tensor  # [K]


class LayerWeights:
    """The weights into ``targets`` [K], or into all nodes if it is None.

    ``attention`` and ``contributions`` have an item for each layer, or none if the model has none.
    """

    def __init__(self, predictor: Predictor, data: GraphData, targets: Tensor | None) -> None:
        self.schema, self.data, self.model_name = predictor.schema, data, predictor.name
        inverse = predictor.loader.spec.inverse
        self.relation_names = [*get_model_relation_names(self.schema, inverse), "(self)"]
        self.target_mask = torch.zeros(data.graph.num_src, dtype=torch.bool)
        self.target_mask[slice(None) if targets is None else targets] = True
        self.attention: list[Attention] = []
        self.contributions: list[Contributions] = []
        encoder, batch = predictor.model.encoder, predictor.loader.make_batch(data)
        node = None if targets is None or len(targets) > 1 else int(targets)
        for layer, graph, x, edge_args in encoder.iter_layer_inputs(batch, node):
            if attention := self._compute_attention(layer, graph, x, *edge_args):
                self.attention.append(attention)
            if isinstance(layer, RelationalLayer):
                contributions = self._compute_contributions(layer, graph, to_dense(x), *edge_args)
                self.contributions.append(contributions)

    def __bool__(self) -> bool:
        return bool(self.attention or self.contributions)

    def _select_target_rows(self, dst: Tensor, *columns: Tensor) -> list[Tensor]:
        """Return ``dst`` and ``columns``, restricted to the targets and sorted by target."""
        rows = self.target_mask[dst].nonzero()[:, 0]
        rows = rows[dst[rows].argsort(stable=True)]
        return [column[rows].cpu() for column in (dst, *columns)]

    def _compute_attention(
        self, layer: Layer, graph: Graph, x: Features, *edge_args: Tensor
    ) -> Attention | None:
        if isinstance(layer, GAT) and layer.attention == "global":
            targets, size = self.target_mask.nonzero()[:, 0], graph.num_src
            _validate_row_count(len(targets) * size * layer.heads)
            dst, src = torch.cartesian_prod(targets, torch.arange(size)).T.contiguous()
            scores = layer.compute_values_and_scores(graph, x)[1:]
            weight = ops.compute_attention_weights(
                Graph(src, dst, size, size), *scores, layer.slope
            )
            return Attention(src, dst, torch.where(src == dst, SELF_RELATION, 0), weight.cpu())
        if (result := layer.attention_weights(graph, x, *edge_args)) is None:
            return None
        edges, weight = result
        is_added = torch.arange(edges.num_edges) >= graph.num_edges
        relation = edges.relations.masked_fill(is_added, SELF_RELATION)
        dst, src, relation, weight = self._select_target_rows(
            edges.dst, edges.src, relation, weight
        )
        return Attention(src, dst, relation, weight)

    def _compute_contributions(
        self, layer: RelationalLayer, graph: Graph, x: Tensor, *edge_args: Tensor
    ) -> Contributions:
        segments, messages = graph.dst_segments, layer.compute_messages(graph, x, *edge_args)
        terms = [(segments.node, segments.relation, messages.norm(dim=1))]
        if layer.own is not None:
            nodes, self_term = torch.arange(graph.num_dst), ops.apply_linear(x, layer.own)
            terms.append((nodes, torch.full_like(nodes, SELF_RELATION), self_term.norm(dim=1)))
        return Contributions(*self._select_target_rows(*map(torch.cat, zip(*terms, strict=True))))

    def _get_relation_column(self, relation: Tensor) -> pa.Array:
        return pa.array(self.relation_names).take((relation % len(self.relation_names)).numpy())

    def to_table(self, method: str | None) -> pa.Table:
        """Return the ``attention`` or ``relations`` table; by default the first that exists."""
        if method in (None, "attention") and self.attention:
            return self._build_attention_table()
        if method in (None, "relations") and self.contributions:
            return self._build_relation_table()
        raise self.create_error(method)

    def create_error(self, method: str | None = None) -> ConfigError:
        """Return the error for a model that lacks the weights of ``method``, or any weights."""
        return ConfigError(
            f"model={self.model_name} has no {method or 'attention and no relations'} to explain. "
            "To explain one prediction by removal, give node=ID, or src= and dst= for a link."
        )

    def _build_attention_table(self) -> pa.Table:
        _validate_row_count(sum(layer.weight.numel() for layer in self.attention))
        tables = []
        for depth, layer in enumerate(self.attention, start=1):
            count = len(layer.src)
            columns = build_graph_column(self.data, count)
            for end in ("src", "dst"):
                columns |= build_node_columns(self.data, self.schema, getattr(layer, end), end)
            if len(self.relation_names) > 2:
                columns["relation"] = self._get_relation_column(layer.relation)
            for head, weight in enumerate(layer.weight.T.contiguous().numpy(), start=1):
                position = {"layer": np.full(count, depth), "head": np.full(count, head)}
                tables.append(pa.table(columns | position | {"weight": weight}))
        return pa.concat_tables(tables)

    def _build_relation_table(self) -> pa.Table:
        tables = []
        for depth, layer in enumerate(self.contributions, start=1):
            total = torch.zeros(len(self.target_mask)).index_add_(0, layer.dst, layer.norm)
            columns = {
                **build_graph_column(self.data, len(layer.dst)),
                **build_node_columns(self.data, self.schema, layer.dst),
                "relation": self._get_relation_column(layer.relation),
                "layer": np.full(len(layer.dst), depth),
                "contribution": layer.norm.numpy(),
                "share": (layer.norm / total[layer.dst]).nan_to_num().numpy(),
            }
            tables.append(pa.table(columns))
        return pa.concat_tables(tables)


def _validate_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise ConfigError(
            f"That is {row_count:,} weights; the limit is {MAX_ROWS:,}. Select a node=ID."
        )
