"""Parameter-free propagation of the last layer's outputs."""

from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph


class APPNPPropagation(nn.Module):
    """The mean of Â^k x over k = 0 ... ``num_hops``, where Â is GCN's D^-1/2 (A + I) D^-1/2.

    This is GRAND's propagation (Feng et al. 2020), but applied after the layers, as in APPNP, where
    x [N, D] is narrow. Training first zeroes each node's vector with probability ``dropout``, so
    that a node must be predicted from its neighbourhood. It needs the full graph.
    """

    def __init__(self, num_hops: int, dropout: float) -> None:
        super().__init__()
        self.num_hops, self.dropout = num_hops, dropout

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        if self.training:
            x = x * ops.apply_dropout(x.new_ones(len(x), 1), self.dropout)
        total = x
        for _ in range(self.num_hops):
            x = ops.aggregate(graph.with_self_loops, x, graph.symmetric_weight)
            total = total + x
        return total / (self.num_hops + 1)
