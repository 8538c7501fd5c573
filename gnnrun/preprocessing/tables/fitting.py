"""Fits a `TableTransformer` on the rows that the split leaves visible to training."""

import numpy as np

from gnnrun.errors import ConfigError
from gnnrun.preprocessing.columns import fit_columns
from gnnrun.preprocessing.settings import get_role_key, list_feature_columns
from gnnrun.preprocessing.tables.edge_features import fit_edge_columns, fit_label_sources
from gnnrun.preprocessing.tables.example_builders import ExampleBuilder
from gnnrun.preprocessing.tables.leakage import LeakageCheck
from gnnrun.preprocessing.tables.node_history import FeatureRows
from gnnrun.preprocessing.tables.splitting import TableSplit
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.storage.edge_data import get_label_input_dim
from gnnrun.storage.node_context import get_structural_dim
from gnnrun.storage.schema import EdgeDims, NodeType, Schema
from gnnrun.storage.times import TEMPORAL_STRUCTURAL_DIM

OPTIONAL_ROLES = ("type", "graph", "relation", "weight")


def fit_transformer(builder: ExampleBuilder, split: TableSplit) -> TableTransformer:
    """Fit the labels, the columns and the time scales of the tables of ``builder``."""
    nodes, edges, settings = builder.nodes, builder.edges, builder.settings
    is_training, labels, y = split.is_training, None, None
    if (label_encoder := builder.label_encoder) is not None:
        label_encoder.validate_unlabelled_values()
        labels = builder.fit_labels(label_encoder, is_training)
        y = label_encoder.transform(labels).numpy()

    check, columns = LeakageCheck(builder, split, y), {}
    labels_nodes = not builder.labels_edges and builder.tables.timed_examples is None
    for index, name in enumerate(nodes.types):
        rows = builder.times.versions.get(name) if builder.times else None
        rows = rows or FeatureRows(nodes.select_type(name), np.flatnonzero(nodes.type == index))
        label = (is_training[rows.nodes], y[rows.nodes]) if labels_nodes and y is not None else None
        names = list_feature_columns(rows.table, settings)
        encoders = fit_columns(rows.table, names, split.select_visible(rows), settings, label)
        columns[name] = check.check_node_columns(rows, encoders)
    label = (is_training, y) if builder.labels_edges and y is not None else None
    edge_columns = fit_edge_columns(edges, split.visible_edges, settings, label)
    edge_columns = tuple(map(check.check_edge_columns, edge_columns))
    label_sources, label_dim = None, 0
    if labels is not None and builder.labels_edges:
        label_sources = fit_label_sources(edges, is_training, settings)
        label_dim = get_label_input_dim(labels) + (label_sources.width if label_sources else 0)

    dims = {name: sum(encoder.width for encoder in encoders) for name, encoders in columns.items()}
    is_inductive = builder.has_several_graphs or settings.inductive
    uses_embeddings = settings.featureless == "vectors"
    if uses_embeddings and is_inductive and not all(dims.values()):
        raise ConfigError("dataset.featureless=vectors can't serve nodes that training never sees.")
    if settings.featureless == "auto" and not (is_inductive or builder.times or any(dims.values())):
        uses_embeddings = builder.should_use_embeddings(labels, is_training, edge_columns)
    structural_dim = get_structural_dim(len(edges.relations))
    node_types, ids = [], {}
    for name, dim in dims.items():
        if dim:
            node_types.append(NodeType(name, dim))
        elif uses_embeddings:
            ids[name] = nodes.select_type(name).columns[get_role_key("id")].to_pylist()
            node_types.append(NodeType(name, vectors=len(ids[name])))
        else:
            dim = TEMPORAL_STRUCTURAL_DIM if builder.times else structural_dim
            node_types.append(NodeType(name, dim, structural=True))

    edge_dims = EdgeDims(
        sum(group.width for group in edge_columns),
        sum(encoder.width for group in edge_columns for encoder in group.summable_encoders),
        label_dim,
    )
    clock = builder.fit_temporal_schema(split.codes, split.held_out_from, labels)
    schema = Schema(tuple(node_types), tuple(edges.relations), labels, edges=edge_dims, clock=clock)
    roles = [role for role in OPTIONAL_ROLES if builder.tables.has_role(role)]
    return TableTransformer(schema, columns, ids, roles, edge_columns, label_sources)
