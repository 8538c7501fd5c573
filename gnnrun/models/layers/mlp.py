from typing import Any

from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.models.config import NO_EDGE_INPUTS, EncoderConfig
from gnnrun.models.layers.layer import AnyGraph, Layer, Linear
from gnnrun.storage.features import Features, select_dst_rows


class MLP(Layer):
    """W x_i + b: the baseline that uses no edges, and so shows whether the graph helps."""

    local = takes_sparse = True

    def __init__(self, in_dim: int, out_dim: int) -> None:
        super().__init__()
        self.linear = Linear(in_dim, out_dim)

    @staticmethod
    def find_inactive_settings(encoder: EncoderConfig) -> dict[str, str]:
        """Map each setting that has no effect on this layer to the reason."""
        return encoder.find_inactive_without_edges("An MLP uses no edges. It needs another model.")

    @staticmethod
    def resolve_auto_settings() -> dict[str, Any]:
        """Return the ``auto`` values that this layer overrides."""
        return NO_EDGE_INPUTS

    def forward(self, graph: AnyGraph, x: Features) -> Tensor:
        return self.linear(select_dst_rows(Graph.from_dgl(graph), x))
