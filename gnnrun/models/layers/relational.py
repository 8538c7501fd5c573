"""What the relational layers share: a matrix for each relation, and the sum over relations."""

from typing import Literal

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.errors import ConfigError
from gnnrun.graph import Graph
from gnnrun.models.layers.layer import AnyGraph, Layer, create_glorot_parameter
from gnnrun.storage.features import select_dst_rows

Decomposition = Literal["full", "basis", "block"]


class RelationWeights(nn.Module):
    """Every W_r, as slices of one parameter: full, a mix of ``bases``, or diagonal ``blocks``."""

    def __init__(
        self,
        num_relations: int,
        in_dim: int,
        out_dim: int,
        decomposition: Decomposition = "full",
        bases: int = 1,
        blocks: int = 1,
    ) -> None:
        super().__init__()
        blocks = blocks if decomposition == "block" else 1
        if in_dim % blocks or out_dim % blocks:
            raise ConfigError(
                f"model.blocks={blocks} must divide a layer's widths, {in_dim} and {out_dim}."
            )
        count = bases if decomposition == "basis" else num_relations
        self.weight = create_glorot_parameter(count, blocks, in_dim // blocks, out_dim // blocks)
        self.mix = (
            create_glorot_parameter(num_relations, bases) if decomposition == "basis" else None
        )

    def forward(self) -> Tensor:
        """Return [R, B, in_dim / B, out_dim / B], where B is the number of diagonal blocks."""
        return self.weight if self.mix is None else torch.tensordot(self.mix, self.weight, 1)


def project_edge_features(graph: Graph, edge_x: Tensor, weight: Tensor) -> Tensor:
    """Return [E, D] ``edge_x`` [E, F] times its relation's matrix in ``weight`` [R, 1, F, D]."""
    segments = graph.edge_segments
    projected = ops.apply_relation_linear(segments, ops.take(edge_x, segments.node), weight)
    return ops.take(projected, segments.edge_segment)


class RelationalLayer(Layer):
    """W_0 x_i + Σ_r m_ir + b, where a subclass gives m_ir by (relation, target) segment."""

    local = relational = True

    def __init__(self, in_dim: int, out_dim: int, self_term: bool) -> None:
        super().__init__()
        self.own = create_glorot_parameter(out_dim, in_dim) if self_term else None
        self.bias = nn.Parameter(torch.zeros(out_dim))

    @staticmethod
    def find_inactive_settings(weights: str) -> dict[str, str]:
        """Map each setting that the decomposition ``weights`` does not use to the reason."""
        keys = {"basis": "model.bases", "block": "model.blocks"}
        return {k: f"It needs model.weights={form}." for form, k in keys.items() if form != weights}

    def compute_messages(self, graph: Graph, x: Tensor) -> Tensor:
        """Return [S, out_dim] m_ir for each of ``graph.dst_segments``.

        A layer with an ``edge_dim`` also receives ``edge_x`` [E, edge_dim].
        """
        raise NotImplementedError

    def forward(self, graph: AnyGraph, x: Tensor, edge_x: Tensor | None = None) -> Tensor:
        graph = Graph.from_dgl(graph)
        inputs = (x,) if edge_x is None else (x, edge_x)
        out = ops.aggregate(graph.dst_segments.to_nodes, self.compute_messages(graph, *inputs))
        if self.own is None:
            return out + self.bias
        return out + ops.apply_linear(select_dst_rows(graph, x), self.own, self.bias)
