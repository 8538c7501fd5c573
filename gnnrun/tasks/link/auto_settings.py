"""The rules that resolve ``auto`` for ``task=link``, selected on validation (docs/links.md)."""

from typing import Any

import torch

from gnnrun.preprocessing.dataset_statistics import MANY_FEATURES
from gnnrun.sampling.pair_features import fits_ease, get_relation_ranges
from gnnrun.splits.links import compute_link_keys, select_target_relations
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.moments import Moments, subsample_rows
from gnnrun.storage.schema import Schema

# Without an activation, a node's output is its input plus a linear combination of its neighbours',
# as in LightGCN. So a decoder can compare node embeddings from the first step.
LINEAR_ENCODER: dict[str, Any] = {
    "model.skip": "identity",
    "model.activation": "none",
    "model.input_dropout": 0.4,
    "model.dropout": 0.1,
    "task.dropout": 0.2,
}
# Pair features cost O(N + E) for each query.
MAX_NODES, MAX_NODES_TIMES_EDGES = 20_000, 2**32
MIN_COLD_FRACTION = 0.1


def supports_pair_features(dataset: Dataset, relation: str | None) -> bool:
    """Return whether ``relation`` selects one relation, on graphs that are small enough."""
    schema = dataset.schema
    targets = select_target_relations(schema, relation).nonzero()[:, 0].tolist()
    node_count = sum(data.num_nodes for data in dataset.train)
    edge_count = sum(data.graph.num_edges for data in dataset.train)
    if (
        len(targets) != 1
        or node_count > MAX_NODES
        or node_count * edge_count > MAX_NODES_TIMES_EDGES
    ):
        return False
    ends = (get_relation_ranges(schema, data.offsets, targets[0]) for data in dataset.train)
    return all(src == dst or fits_ease(src, dst) for src, dst in ends)


def choose_transductive_settings(dataset: Dataset, relation: str | None) -> dict[str, Any]:
    """Return the settings for links of ``relation`` that are held out of a single graph."""
    schema, data = dataset.schema, dataset.train[0]
    if not dataset.has_one_graph or all(node_type.structural for node_type in schema.node_types):
        return {}
    values, graph = dict(LINEAR_ENCODER), data.graph
    embedding_count = sum(node_type.vectors for node_type in schema.node_types)
    # A few features can't distinguish the nodes. With many, embeddings beside them only overfit.
    for node_type, x in zip(schema.node_types, data.x, strict=True):
        if node_type.structural or (
            node_type.width
            and Moments.from_features(subsample_rows([x])).effective_dim < MANY_FEATURES
        ):
            values["model.vectors"], embedding_count = True, graph.num_src
    if _has_many_cold_nodes(data, schema):  # embeddings would take the place of their features
        values["model.vectors"], embedding_count = False, sum(t.vectors for t in schema.node_types)
    # Parallel edges count once, since features (of held-out rows too) decide which are merged.
    keys = compute_link_keys(graph.src, graph.relations, graph.dst, graph.num_src)
    link_count = len(keys[select_target_relations(schema, relation)[graph.relations]].unique())
    if link_count < embedding_count:  # so few links are soon memorized
        values |= {"model.input_dropout": 0.3, "model.dropout": 0.3}
    return values


def _has_many_cold_nodes(data: GraphData, schema: Schema) -> bool:
    """Return whether, of several node types, one with features has many nodes without an edge."""
    endpoints = torch.cat([data.graph.src, data.graph.dst])
    is_isolated = torch.bincount(endpoints, minlength=data.num_nodes) == 0
    masks = zip(schema.node_types, is_isolated.split(list(map(len, data.x))), strict=True)
    return len(data.x) > 1 and any(
        t.width and not t.structural and mask.float().mean() >= MIN_COLD_FRACTION
        for t, mask in masks
    )
