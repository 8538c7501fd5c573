"""The interface of a layer, and the adapter for layers that are written for DGL."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.graph import Graph
from gnnrun.storage.features import Features

if TYPE_CHECKING:
    import dgl

AnyGraph: TypeAlias = "Graph | dgl.DGLGraph"


class Layer(nn.Module):
    """A module ``(graph, x) -> out``, built as ``Layer(in_dim, out_dim, **settings)``.

    ``x`` is [graph.num_src, in_dim] and ``out`` is [graph.num_dst, out_dim]. The constructor also
    receives ``num_relations``, and ``is_output`` (whether the layer gives the model's outputs), if
    it has those parameters. Four attributes declare what the layer supports. A layer that sets none
    of them always receives a full graph and a dense ``x``.

    A layer receives edge features if its constructor has the parameter ``edge_dim`` and stores it
    as that attribute. Unless that is 0, it is called as ``(graph, x, edge_x)``, where ``edge_x`` is
    [graph.num_edges, edge_dim].
    """

    local = False  # It accepts bipartite blocks, so nodes that reach no example may be pruned.
    relational = False  # It has weights for each relation, so a fan-out applies to each relation.
    takes_sparse = False  # x may be SparseRows.
    # If weights are summed, a sampled edge is reweighted to stand for the unsampled edges.
    edge_weights: Literal["ignored", "averaged", "summed"] = "ignored"
    edge_dim = 0

    def structures(self) -> tuple[str, ...]:
        """Return the `Graph` attributes to build in advance. Any other is built on first use."""
        return ()

    def attention_weights(
        self, graph: Graph, x: Any, edge_x: Tensor | None = None
    ) -> tuple[Graph, Tensor] | None:
        """Return the edges that the layer attends over and their weights [E, H], if it has any."""
        return None


class DGLLayer(Layer):
    """Runs a module that takes a ``DGLGraph``, such as one of ``dgl.nn``; averages its heads."""

    def __init__(self, module: nn.Module, self_loops: bool = True, local: bool = False) -> None:
        super().__init__()
        self.module, self.self_loops, self.local = module, self_loops, local

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        edges = (graph.with_self_loops if self.self_loops else graph).homogeneous
        out = self.module(ops.placed(edges, x.device), x)
        return out.mean(1) if out.ndim == 3 else out


class Linear(nn.Module):
    """``nn.Linear`` with Glorot's initialisation, the fastest kernel, and sparse inputs."""

    def __init__(self, in_dim: int, out_dim: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = create_glorot_parameter(out_dim, in_dim)
        self.bias = nn.Parameter(torch.zeros(out_dim)) if bias else None

    def forward(self, x: Features) -> Tensor:
        return ops.apply_linear(x, self.weight, self.bias)


def pad_self_loops(graph: Graph, edge_x: Tensor) -> Tensor:
    """Return ``edge_x`` [E, ...] with zeros for the self-loops that ``graph`` has added."""
    added = graph.num_edges - len(edge_x)
    return torch.cat([edge_x, edge_x.new_zeros(added, *edge_x.shape[1:])]) if added else edge_x


def create_glorot_parameter(*shape: int, fans: int | None = None) -> nn.Parameter:
    """Return a Glorot-uniform parameter. ``fans`` defaults to ``sum(shape[-2:])``."""
    bound = (6 / (fans or sum(shape[-2:]))) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
