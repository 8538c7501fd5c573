"""Messages pass both ways along a directed edge. The reverse edge has an inverse relation."""

from dataclasses import replace

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.storage.schema import Schema


def get_symmetric_mask(schema: Schema) -> Tensor:
    """Return [R] whether each relation is undirected."""
    return torch.tensor([relation.symmetric for relation in schema.relations])


def get_inverse_relations(schema: Schema) -> Tensor:
    """Return [R] the index of each relation's inverse. An undirected relation is self-inverse."""
    directed = ~get_symmetric_mask(schema)
    return torch.where(
        directed, len(directed) + directed.cumsum(0) - 1, torch.arange(len(directed))
    )


def add_reverse_edges(graph: Graph, schema: Schema) -> Graph:
    """Return ``graph`` with a reverse edge, of the same id, for each directed edge."""
    directed = ~get_symmetric_mask(schema)
    if not schema.directed:
        return graph
    edges = graph if directed.all() else graph.select_edges(directed[graph.relations])
    reverse = replace(
        edges, src=edges.dst, dst=edges.src, relation=get_inverse_relations(schema)[edges.relations]
    )
    return graph.add_edges(reverse)


def get_model_relation_names(schema: Schema, inverse: bool) -> list[str]:
    """Return the names of the model's relations by index, with the inverses if ``inverse``."""
    named = zip(schema.relation_names, schema.relations, strict=True)
    return schema.relation_names + [
        f"{n} (inverse)" for n, r in named if inverse and not r.symmetric
    ]
