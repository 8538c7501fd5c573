"""Inputs of a node other than its features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnnrun.graph import Graph

MAX_RELATIONS = 32  # with more, a node's edges are not counted by relation
MAX_STRUCTURAL_RELATIONS = 64  # the same limit, in structural features


@dataclass(frozen=True, eq=False)
class NodeContext:
    """Each tensor has a row for each source of a batch's first graph, and is None if unused."""

    degrees: Tensor | None = None  # [N, D] `compute_log_degrees` in the whole graph
    transductive_index: Tensor | None = None  # [N] the index among the training nodes, or -1
    # [N] a mask of the nodes whose labels are not inputs in this pass. It must cover the nodes
    # whose outputs are used. If it is None, the encoder ensures that, with several passes.
    masked_labels: Tensor | None = None


def get_degree_dim(num_relations: int) -> int:
    """Return the number of degree columns for a layer that distinguishes ``num_relations``."""
    return num_relations if 0 < num_relations <= MAX_RELATIONS else 1


def get_structural_dim(num_relations: int) -> int:
    """Return the number of structural features of a node in a graph of ``num_relations``."""
    return 6 + 2 * num_relations * (1 < num_relations <= MAX_STRUCTURAL_RELATIONS)


def count_in_edges(graph: Graph, dim: int) -> Tensor:
    """Return [N, dim] the number of edges into each node: by relation, or in all if dim is 1."""
    slots = graph.dst if dim == 1 else graph.dst * dim + graph.relations
    return torch.bincount(slots, minlength=graph.num_dst * dim).view(-1, dim)


def compute_log_degrees(graph: Graph, dim: int) -> Tensor:
    """Return [N, dim] log(1 + `count_in_edges`)."""
    return count_in_edges(graph, dim).log1p()
