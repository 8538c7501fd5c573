"""Removes the embeddings and structural features that replace a node type's missing features."""

from dataclasses import replace

import torch

from gnnrun.preprocessing.tables.summary import PLACEHOLDER_FEATURES
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.schema import NodeType


def drop_placeholder_features(dataset: Dataset) -> Dataset:
    """Return ``dataset`` for a model that needs no input for featureless nodes, even new ones."""
    schema = dataset.schema
    has_features = [bool(t.width) and not t.structural for t in schema.node_types]
    if all(has_features):
        return dataset
    pairs = zip(schema.node_types, has_features, strict=True)
    schema = replace(
        schema,
        node_types=tuple(t if is_kept else NodeType(t.name) for t, is_kept in pairs),
        preprocessing=schema.preprocessing and schema.preprocessing | {"ids": {}},
    )

    def drop_inputs(data: GraphData) -> GraphData:
        pairs = zip(data.x, has_features, strict=True)
        return replace(data, x=tuple(x if keep else torch.zeros(len(x), 0) for x, keep in pairs))

    diagnostics = tuple(d for d in dataset.diagnostics if d.code != PLACEHOLDER_FEATURES)
    splits = {split: map(drop_inputs, graphs) for split, graphs in dataset.splits.items()}
    return replace(dataset.with_splits(splits), schema=schema, diagnostics=diagnostics)
