"""The network blocks around each layer: its skip connection, norm, activation and dropout."""

from typing import Literal, override

from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.models.layers.layer import Layer, Linear
from gnnrun.storage.features import Features, select_dst_rows, to_dense

Skip = Literal["none", "identity", "linear"]


class GNNBlock(nn.Module):
    """dropout(activation(norm(layer(x) + skip(x))))"""

    def __init__(
        self,
        layer: Layer,
        in_dim: int,
        out_dim: int,
        skip: Skip,
        norm: bool = False,
        activation: ops.Activation = "none",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.layer, self.activation = layer, activation
        self.dropout, self.out_dim = dropout, out_dim
        self.skip: nn.Module | None = None
        if skip != "none":
            is_identity = skip == "identity" and in_dim == out_dim
            self.skip = nn.Identity() if is_identity else Linear(in_dim, out_dim, bias=False)
        self.norm = nn.LayerNorm(out_dim) if norm else None

    def prepare_layer_input(self, x: Features) -> Features:
        """Return the layer's input, given the network block's input ``x`` [N, in_dim]."""
        return x if self.layer.takes_sparse else to_dense(x)

    def apply_skip(self, graph: Graph, x: Features) -> Tensor | None:
        """Return [graph.num_dst, out_dim] the skip connection's output, if there is one."""
        if self.skip is None:
            return None
        x_dst = select_dst_rows(graph, x)
        return to_dense(x_dst) if isinstance(self.skip, nn.Identity) else self.skip(x_dst)

    def forward(self, graph: Graph, x: Features, *edge_x: Tensor) -> Tensor:
        out = self.layer(graph, self.prepare_layer_input(x), *edge_x)
        skip, dropout = self.apply_skip(graph, x), self.dropout if self.training else 0.0
        return ops.activate(out, self.activation, skip=skip, norm=self.norm, dropout=dropout)


class ResidualBlock(GNNBlock):
    """x + dropout(W activation(layer(u) + skip(u))), where u = norm(x).

    W is initialised to zero, so a deep stack starts as a linear model.
    """

    def __init__(
        self,
        layer: Layer,
        dim: int,
        skip: Skip,
        norm: bool,
        activation: ops.Activation,
        dropout: float,
        is_last: bool,
    ) -> None:
        super().__init__(layer, dim, dim, skip, norm, activation, dropout)
        self.linear = Linear(dim, dim)
        nn.init.zeros_(self.linear.weight)
        self.last_norm = nn.LayerNorm(dim) if norm and is_last else None

    @override
    def prepare_layer_input(self, x: Features) -> Tensor:
        return ops.activate(to_dense(x), norm=self.norm)

    def forward(self, graph: Graph, x: Features, *edge_x: Tensor) -> Tensor:
        normalized, residual = self.prepare_layer_input(x), select_dst_rows(graph, to_dense(x))
        out, skip = self.layer(graph, normalized, *edge_x), self.apply_skip(graph, normalized)
        out = self.linear(ops.activate(out, self.activation, skip=skip))
        out = ops.activate(out, dropout=self.dropout if self.training else 0.0, residual=residual)
        return ops.activate(out, norm=self.last_norm)
