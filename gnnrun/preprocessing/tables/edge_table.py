"""The edge tables as one: the nodes that each row links, and its relation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnnrun.diagnostics import emit_info
from gnnrun.errors import DataError, truncate_list
from gnnrun.io.lookup import factorize_column
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import Column
from gnnrun.preprocessing.settings import ensure_list, get_role_column, get_role_key
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.node_table import NodeTable
from gnnrun.preprocessing.tables.split_column import read_split_column
from gnnrun.splits import TRAIN
from gnnrun.storage.schema import Relation

DEFAULT_RELATION = "edge"  # where the tables name none
MAX_RELATIONS = 5_000


@dataclass(frozen=True)
class EdgeTable:
    """E edges. Each array is [E]; ``src`` and ``dst`` are rows of the node table."""

    src: np.ndarray
    dst: np.ndarray
    relation: np.ndarray  # the index in ``relations``
    relations: list[Relation]
    tables: Sequence[Table]
    table: np.ndarray  # the index in ``tables``
    row: np.ndarray  # the row in that table
    weight: np.ndarray | None = None
    split: np.ndarray | None = None  # if set, only the edges with `TRAIN` are in the input graph
    time: np.ndarray | None = None
    identity: np.ndarray | None = None  # a hash of the time and the id; 0 for a row with neither

    def __len__(self) -> int:
        return len(self.src)

    def select_edges(self, index: np.ndarray) -> "EdgeTable":
        """Return the edges that ``index``, a mask or indices, selects."""
        selected: dict[str, Any] = {
            name: array[index]
            for name, array in vars(self).items()
            if isinstance(array, np.ndarray)
        }
        return replace(self, **selected)

    def has_any_column(self, names: str | list[str] | None) -> bool:
        """Return whether any table has a column with one of ``names``."""
        return any(table.find_column(name) for table in self.tables for name in ensure_list(names))

    def concat_columns(self, columns: Sequence[np.ndarray | None], default: Any = 0) -> np.ndarray:
        """Return [E] values from one of ``columns`` for each table; None means ``default``."""
        filled = [
            np.full(table.row_count, default) if column is None else column
            for table, column in zip(self.tables, columns, strict=True)
        ]
        offsets = np.cumsum([0, *map(len, filled)])
        return np.concatenate(filled)[offsets[self.table] + self.row]

    def read_given_split(self) -> np.ndarray | None:
        """Return [E] split codes, if any table has a split. A table without one is for training."""
        columns = list(map(read_split_column, self.tables))
        return None if all(c is None for c in columns) else self.concat_columns(columns, TRAIN)


def join_edges(tables: JoinedTables, known: Sequence[Relation] | None = None) -> EdgeTable:
    """Return all edges of ``tables``. If a trained run's relations are ``known``, no other is."""
    edge_tables, indices = tables.edge_tables, {r: index for index, r in enumerate(known or ())}
    endpoints = [_find_endpoints(table, tables.nodes) for table in edge_tables]
    groups = [
        list(_group_rows_by_relation(table, tables.nodes, *ends))
        for table, ends in zip(edge_tables, endpoints, strict=True)
    ]
    listed = {relation for group in groups[: len(tables.edge_files)] for _, relation in group}
    counts = Counter(r.src_type for r in listed if r.src_type == r.dst_type)
    multirelational_types = {name for name, count in counts.items() if count > 1}
    resolved = [
        _resolve_edges(table, *ends, group, multirelational_types, indices, known)
        for table, ends, group in zip(edge_tables, endpoints, groups, strict=True)
    ]
    src, dst, unsorted_relation = map(np.concatenate, zip(*resolved, strict=True))
    if not indices:  # there is no edge
        node_type = tables.nodes.types[0]
        indices = {Relation(node_type, DEFAULT_RELATION, node_type, symmetric=True): 0}
    relations = list(known or sorted(indices, key=lambda r: (r.src_type, r.name, r.dst_type)))
    sorted_index = np.argsort([indices[relation] for relation in relations]).astype(np.int32)
    row_counts = [table.row_count for table in edge_tables]
    table_indices = np.arange(len(edge_tables), dtype=np.min_scalar_type(len(edge_tables)))
    edges = EdgeTable(
        src=src,
        dst=dst,
        relation=sorted_index[unsorted_relation],
        relations=relations,
        tables=edge_tables,
        table=np.repeat(table_indices, row_counts),
        row=np.concatenate([np.arange(count, dtype=np.int32) for count in row_counts]),
    )
    weights = [_read_weights(table, tables.settings.decimal) for table in edge_tables]
    if all(weight is None for weight in weights):
        return edges
    return replace(edges, weight=edges.concat_columns(weights, 1.0))


def _find_endpoints(table: Table, nodes: NodeTable) -> tuple[np.ndarray, np.ndarray]:
    src, dst = nodes.find_nodes(table, "src"), nodes.find_nodes(table, "dst")
    if len(nodes.graphs) > 1:
        table.raise_on_invalid_rows(
            nodes.graph[src] != nodes.graph[dst],
            get_role_column(table, "dst"),
            "dst {} is in another graph than src.",
        )
    return src, dst


def _resolve_edges(
    table: Table,
    src: np.ndarray,
    dst: np.ndarray,
    groups: Sequence[tuple[np.ndarray, Relation]],
    multirelational_types: set[str],
    indices: dict[Relation, int],
    known: Sequence[Relation] | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's source, destination and relation. Add new relations to ``indices``.

    If the direction of ``table`` is open, relations within ``multirelational_types`` are directed.
    """
    relation_index = np.zeros(table.row_count, dtype=np.int32)
    is_reversed = np.zeros(table.row_count, dtype=bool)
    for rows, listed in groups:
        directed = table.directed
        if directed is None:
            directed = listed.src_type == listed.dst_type in multirelational_types
            if directed and not known:
                message = "Several relations link nodes of one type, so they are directed."
                emit_info("inferred_direction", message, "dataset.directed")
        relation = _resolve_relation(listed, directed, indices, bool(known))
        if known and relation not in indices:
            names = truncate_list(sorted({repr(r.name) for r in known}))
            has_default = any(r.name == DEFAULT_RELATION for r in known)
            if get_role_column(table, "relation") is None and not has_default:
                raise DataError(f"{table.name} needs a relation column. The model has {names}.")
            raise DataError(
                f"{table.locate_row(rows[0])}: the model has no relation {listed.name!r} from "
                f"{listed.src_type!r} to {listed.dst_type!r}. It was trained on {names}."
            )
        is_reversed[rows] = relation.src_type != listed.src_type
        relation_index[rows] = indices.setdefault(relation, len(indices))
    if is_reversed.any():
        src, dst = np.where(is_reversed, dst, src), np.where(is_reversed, src, dst)
    return src, dst, relation_index


def _group_rows_by_relation(
    table: Table, nodes: NodeTable, src: np.ndarray, dst: np.ndarray
) -> Iterator[tuple[np.ndarray, Relation]]:
    """Yield the row indices of each combination of source type, name and destination type."""
    types, column = nodes.types, get_role_column(table, "relation")
    if not table.row_count:
        return
    if column is None and len(types) == 1:
        yield np.arange(table.row_count), Relation(types[0], DEFAULT_RELATION, types[0])
        return
    name_index, names = np.zeros(1, dtype=np.int64), [DEFAULT_RELATION]
    if column is not None:
        name_index, unique_names = factorize_column(column)
        names = unique_names.to_pylist()
    shape = len(types), len(names), len(types)
    keys = np.ravel_multi_index((nodes.type[src], name_index, nodes.type[dst]), shape)
    order = keys.argsort(kind="stable")
    unique_keys, starts = np.unique(keys[order], return_index=True)
    if len(unique_keys) > MAX_RELATIONS:
        raise DataError(f"{table.name} has more than the limit of {MAX_RELATIONS:,} relations.")
    for rows, key in zip(np.split(order, starts[1:]), unique_keys, strict=True):
        src_type, name, dst_type = np.unravel_index(key, shape)
        yield rows, Relation(types[src_type], names[name], types[dst_type])


def _resolve_relation(
    listed: Relation, directed: bool, existing: dict[Relation, int], is_trained: bool
) -> Relation:
    """Return the relation that stores ``listed``. An undirected one takes either order of types."""
    relation = replace(listed, symmetric=listed.src_type == listed.dst_type and not directed)
    reverse = replace(relation, src_type=listed.dst_type, dst_type=listed.src_type)
    if relation not in existing and reverse in existing and not directed:
        return reverse
    conflicting = replace(relation, symmetric=not relation.symmetric)
    if conflicting in existing and not is_trained:
        raise DataError(f"{listed.name!r} is directed in one edge table and undirected in another.")
    return conflicting if conflicting in existing else relation


def _read_weights(table: Table, decimal: str) -> np.ndarray | None:
    if get_role_column(table, "weight") is None:
        return None
    column = Column(table, get_role_key("weight"), decimal)
    weights = column.parse_numbers()
    column.raise_on_invalid_rows(~(weights >= 0), "and must be a number, 0 or more.")
    return weights
