"""Output columns that map node indices back to the user's ids and type names."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema

Columns = dict[str, pa.Array]


def get_node_ids(data: GraphData) -> pa.Array:
    """Return every node's id as a string. Without ids, each type's nodes count from 0."""
    ids: tuple[Any, ...] = data.ids or tuple(np.arange(len(x)) for x in data.x)
    arrays = [part if isinstance(part, pa.Array) else pa.array(part) for part in ids]
    return pa.concat_arrays([array.cast(pa.string()) for array in arrays])


def build_graph_column(data: GraphData, count: int) -> Columns:
    """Return the column ``graph`` with ``count`` rows, if the data set has several graphs."""
    return {} if data.name is None else {"graph": pa.repeat(data.name, count)}


def build_node_columns(data: GraphData, schema: Schema, nodes: Tensor, name: str = "id") -> Columns:
    """Return the ids of ``nodes`` as the column ``name``, and their types if there are any."""
    columns = {name: get_node_ids(data).take(nodes.numpy())}
    if len(schema.node_types) > 1 or "type" in schema.preprocessing.get("roles", ()):
        types = pa.array([node_type.name for node_type in schema.node_types])
        type_column = "type" if name == "id" else f"{name}_type"
        columns[type_column] = types.take(data.get_node_types(nodes).numpy())
    return columns


def build_node_table(data: GraphData, schema: Schema, nodes: Tensor) -> pa.Table:
    """Return a row for each of ``nodes``, with the columns that identify it."""
    return pa.table(build_node_columns(data, schema, nodes) | build_graph_column(data, len(nodes)))


def build_numeric_columns(prefix: str, names: Iterable[object], values: Tensor) -> Columns:
    """Return the columns of ``values`` [K, C], named ``{prefix}_{name}``."""
    columns = zip(names, values.T.contiguous().numpy(), strict=True)
    return {f"{prefix}_{name}": pa.array(column) for name, column in columns}


def build_embedding_columns(embeddings: Tensor) -> Columns:
    """Return ``embeddings`` [K, D] as the columns ``embedding_0`` and so on."""
    return build_numeric_columns("embedding", range(embeddings.shape[1]), embeddings)


def with_columns(table: pa.Table, columns: Columns) -> pa.Table:
    """Return ``table`` with ``columns`` added, or replaced if it has their names."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)
