"""Builds flattened graphs from edge lists, with the rules for duplicate and undirected edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.graph.indexing import group_by_key
from gnnrun.storage.features import Features
from gnnrun.storage.hashes import hash_values
from gnnrun.storage.schema import Labels, NodeType, Relation, Schema


@dataclass(frozen=True)
class EdgeRows:
    """The rows in `EdgeData` of the E listed edges of one relation."""

    ids: np.ndarray  # [E]
    # [E] a hash of each edge's data, if rows between the same nodes stay parallel edges
    contents: np.ndarray | None = None


def build_knowledge_graph_schema(
    entities: int, relations: Sequence[str], labels: Labels | None
) -> Schema:
    """Return a schema of ``entities`` nodes with embeddings, and the directed ``relations``."""
    typed = tuple(Relation("entity", name, "entity") for name in relations)
    return Schema((NodeType("entity", vectors=entities),), typed, labels)


def build_homogeneous_schema(width: int, labels: Labels | None) -> Schema:
    """Return a schema of one node type with ``width`` features, and one undirected relation."""
    return Schema((NodeType("node", width),), (Relation("node", "edge", "node", True),), labels)


def build_numbered_labels(kind: Literal["class", "multilabel"], count: int, *types: str) -> Labels:
    """Return ``count`` labels named by their indices, for the node ``types``."""
    return Labels(kind, tuple(map(str, range(count))), types)


def build_graph(
    schema: Schema,
    counts: Sequence[int],
    edges: Mapping[Relation, tuple[ArrayLike, ArrayLike]],
    weights: Mapping[Relation, ArrayLike] | None = None,
    rows: Mapping[Relation, EdgeRows] | None = None,
) -> Graph:
    """Build one graph from the edge lists of the relations of ``schema``.

    A duplicate edge is one edge, with the sum of the weights. An edge of a symmetric relation runs
    in both directions; a reverse edge that is listed keeps its own weight.

    Args:
        schema: The node types and relations.
        counts: The number of nodes of each type.
        edges: The [E] sources and destinations, as indices within their node types. A relation may
            be absent.
        weights: The [E] weights of the relations that have any.
        rows: The edges' ids, if they have data. Duplicates with ``contents`` stay parallel edges.
    """
    offsets, num_nodes = np.cumsum([0, *counts]), sum(counts)
    keys, relations, edge_ids = ([np.empty(0, np.int64)] for _ in range(3))
    edge_weights = [np.empty(0, np.float32)]
    for index, relation in ((i, r) for i, r in enumerate(schema.relations) if r in edges):
        types = map(schema.get_type_index, (relation.src_type, relation.dst_type))
        src, dst = (
            _validate_endpoints(endpoints, counts[t], relation) + offsets[t]
            for endpoints, t in zip(edges[relation], types, strict=True)
        )
        weight = _validate_weights(weights[relation]) if weights and relation in weights else None
        listed_keys, contents = dst * num_nodes + src, rows[relation].contents if rows else None
        if contents is not None:
            key, source_rows = _list_parallel_edges(
                src, dst, contents, num_nodes, relation.symmetric
            )
            weight = None if weight is None else weight[source_rows]
        else:
            key, weight = _coalesce_edges(listed_keys, weight, num_nodes, relation.symmetric)
            if rows:
                all_keys = _add_reverse_keys(listed_keys, num_nodes, relation.symmetric)
                source_rows = np.unique(all_keys, return_index=True)[1] % max(len(src), 1)
        keys.append(key)
        relations.append(np.full(len(key), index))
        if rows:
            edge_ids.append(rows[relation].ids[source_rows])
        if weights:
            edge_weights.append(np.ones(len(key), np.float32) if weight is None else weight)
    dst, src = map(torch.from_numpy, np.divmod(np.concatenate(keys), max(num_nodes, 1)))
    return Graph(
        src,
        dst,
        num_nodes,
        num_nodes,
        torch.from_numpy(np.concatenate(relations)) if len(schema.relations) > 1 else None,
        torch.from_numpy(np.concatenate(edge_weights)) if weights else None,
        edge_id=torch.from_numpy(np.concatenate(edge_ids)) if rows else None,
        node_type=torch.repeat_interleave(torch.tensor(counts)) if len(counts) > 1 else None,
    )


def build_homogeneous_graph(schema: Schema, count: int, src: ArrayLike, dst: ArrayLike) -> Graph:
    """Build a graph of ``count`` nodes and the one relation of ``schema``."""
    return build_graph(schema, [count], {schema.relations[0]: (src, dst)})


def build_graph_from_triples(schema: Schema, count: int, triples: np.ndarray) -> Graph:
    """Build a graph of ``count`` nodes of one type from [E, 3] source, relation, destination."""
    groups = (triples[triples[:, 1] == index] for index in range(len(schema.relations)))
    edges = {
        r: (group[:, 0], group[:, 2]) for r, group in zip(schema.relations, groups, strict=True)
    }
    return build_graph(schema, [count], edges)


def make_embedding_indices(count: int) -> Features:
    """Return the [count] input of a node type that has an embedding for each node."""
    return torch.arange(count)


def has_reverse_row(src: np.ndarray, dst: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """Return an [E] mask of the rows that are also listed in the other direction.

    The two rows must have equal hashes in ``contents`` [E]. A row is paired at most once.
    """
    low, high = np.minimum(src, dst).astype(np.int64), np.maximum(src, dst)
    keys, key_index = np.unique(
        hash_values(low << 32 | high).numpy() + contents, return_inverse=True
    )
    groups = 2 * key_index + (src > dst)  # one for each key and direction
    offsets, order = group_by_key(groups, 2 * len(keys))
    rank = np.empty(len(groups), dtype=np.int64)
    rank[order] = np.arange(len(groups)) - offsets[groups[order]]
    return rank < np.diff(offsets)[groups ^ 1]


def _coalesce_edges(
    keys: np.ndarray, weight: np.ndarray | None, num_nodes: int, symmetric: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the sorted, distinct ``keys``, which are ``dst * num_nodes + src``, and weights."""
    if weight is None:
        keys = np.sort(_add_reverse_keys(keys, num_nodes, symmetric))
        return keys[np.diff(keys, prepend=-1) > 0], None
    keys, inverse = np.unique(keys, return_inverse=True)
    summed = np.bincount(inverse, weight, len(keys)).astype(np.float32)
    keys, first = np.unique(_add_reverse_keys(keys, num_nodes, symmetric), return_index=True)
    return keys, summed[first % max(len(summed), 1)]


def _list_parallel_edges(
    src: np.ndarray, dst: np.ndarray, contents: np.ndarray, num_nodes: int, symmetric: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted keys of all rows, and the row of each.

    In a symmetric relation, a row whose reverse is not listed also gives that reverse.
    """
    keys, source_rows = dst * num_nodes + src, np.arange(len(src))
    if symmetric:
        one_way = np.flatnonzero(~has_reverse_row(src, dst, contents) & (src != dst))
        keys = np.concatenate([keys, src[one_way] * num_nodes + dst[one_way]])
        source_rows = np.concatenate([source_rows, one_way])
    order = keys.argsort(kind="stable")
    return keys[order], source_rows[order]


def _add_reverse_keys(keys: np.ndarray, num_nodes: int, symmetric: bool) -> np.ndarray:
    if not symmetric:
        return keys
    return np.concatenate([keys, keys % num_nodes * num_nodes + keys // num_nodes])


def _validate_endpoints(endpoints: ArrayLike, count: int, relation: Relation) -> np.ndarray:
    endpoints = np.asarray(endpoints, dtype=np.int64)
    if len(invalid := endpoints[(endpoints < 0) | (endpoints >= count)]):
        raise DataError(f"A {relation.name!r} edge has node {invalid[0]}, outside the {count}.")
    return endpoints


def _validate_weights(weights: ArrayLike) -> np.ndarray:
    weights = np.asarray(weights, dtype=np.float32)
    if len(invalid := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        index = invalid[0]
        raise DataError(f"Edge {index} has the weight {weights[index]}; it must be 0 or more.")
    return weights
