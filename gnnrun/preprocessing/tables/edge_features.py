"""The edge tables' data columns as features. Each relation's are fitted separately."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gnnrun.diagnostics import collect_diagnostics
from gnnrun.io.lookup import factorize_column
from gnnrun.io.table import Table, as_text
from gnnrun.preprocessing.columns import (
    ColumnEncoder,
    dump_encoders,
    fit_columns,
    load_encoders,
    transform_columns,
)
from gnnrun.preprocessing.columns.base import DroppedColumn, is_named_like_id
from gnnrun.preprocessing.columns.numerical import NumericalEncoder, ScaledEncoder
from gnnrun.preprocessing.settings import (
    TableSettings,
    ensure_list,
    list_data_columns,
    list_feature_columns,
)
from gnnrun.preprocessing.tables.concatenation import concat_tables
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.time_column import list_time_columns
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.features import to_dense
from gnnrun.storage.hashes import hash_values
from gnnrun.storage.schema import Schema

MAX_SEPARATE_RELATIONS = 16  # more relations share their features, which would be mostly zeros
MAX_VALUES = 2**28  # that one column may give, over all edges


@dataclass(frozen=True)
class EdgeColumnGroup:
    """The column encoders of one relation, or of several that share them."""

    relations: list[int]
    encoders: tuple[ColumnEncoder, ...]

    @property
    def width(self) -> int:
        return sum(encoder.width for encoder in self.encoders)

    @property
    def summable_encoders(self) -> list[ColumnEncoder]:
        """Encoders of the numeric columns that neither centre nor compress, so that sums hold."""
        return [e.to_additive() for e in self.encoders if isinstance(e, ScaledEncoder)]

    def format_relation_name(self, schema: Schema) -> str:
        """Return the name of the group's relation in ``schema``, for messages."""
        names = schema.relation_names
        return "all relations" if len(self.relations) > 1 else names[self.relations[0]]

    def to_dict(self) -> dict[str, Any]:
        """Return the group as JSON values."""
        return {"relations": self.relations, "columns": dump_encoders(self.encoders)}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> EdgeColumnGroup:
        """Load the group that `to_dict` returned as ``stored``."""
        return EdgeColumnGroup(stored["relations"], load_encoders(stored["columns"]))


def fit_edge_columns(
    edges: EdgeTable,
    train_mask: np.ndarray,
    settings: TableSettings,
    label: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[EdgeColumnGroup, ...]:
    """Fit the feature columns of ``edges`` on ``train_mask`` [E], as `fit_columns` does."""
    has_columns = np.array([bool(list_feature_columns(table, settings)) for table in edges.tables])
    relations = np.unique(edges.relation[has_columns[edges.table]]).tolist()
    is_shared, groups = len(relations) > MAX_SEPARATE_RELATIONS, []
    for members in [relations] if is_shared else [[relation] for relation in relations]:
        indices = np.flatnonzero(np.isin(edges.relation, members))
        table = select_edge_columns(edges, indices)
        targets = label and (label[0][indices], label[1][indices])
        names = list_feature_columns(table, settings)
        included = set(map(table.find_column, ensure_list(settings.include)))
        encoders = tuple(
            encoder if encoder.name in included else _filter_edge_column(encoder, len(edges))
            for encoder in fit_columns(table, names, train_mask[indices], settings, targets)
        )
        groups.append(EdgeColumnGroup(members, encoders))
    return tuple(groups)


def fit_label_sources(
    edges: EdgeTable, is_training: np.ndarray, settings: TableSettings
) -> EdgeColumnGroup | None:
    """Fit the columns of ``dataset.label_source``, if any, on the edges in ``is_training`` [E]."""
    if not settings.label_source:
        return None
    table = select_edge_columns(edges, np.arange(len(edges)), ensure_list(settings.label_source))
    encoders = fit_columns(table, sorted(table.columns), is_training, settings)
    return EdgeColumnGroup(np.unique(edges.relation[is_training]).tolist(), encoders)


def encode_edge_columns(
    edges: EdgeTable, groups: Sequence[EdgeColumnGroup], settings: TableSettings
) -> EdgeData:
    """Return a row for each of ``edges``, with zeros in the columns of the other ``groups``."""
    features, raw_numeric = [torch.zeros(len(edges), 0)], [torch.zeros(len(edges), 0)]
    for group in (group for group in groups if group.width):
        indices = np.flatnonzero(np.isin(edges.relation, group.relations))
        summable = group.summable_encoders
        features.append(torch.zeros(len(edges), group.width))
        raw_numeric.append(torch.zeros(len(edges), sum(encoder.width for encoder in summable)))
        if len(indices):
            table = select_edge_columns(edges, indices)
            features[-1][indices] = to_dense(transform_columns(table, group.encoders, settings))
            if summable:
                with collect_diagnostics():  # these values were just reported
                    values = transform_columns(table, summable, settings)
                raw_numeric[-1][indices] = to_dense(values)
    return EdgeData.from_features(torch.cat(features, dim=1), torch.cat(raw_numeric, dim=1))


def select_edge_columns(
    edges: EdgeTable, indices: np.ndarray, names: Sequence[str] | None = None
) -> Table:
    """Return the data columns, or only ``names``, of the edges at the ascending ``indices``."""
    tables = []
    for index, table in enumerate(edges.tables):
        present = list_data_columns(table) if names is None else map(table.find_column, names)
        columns = {name: table.columns[name] for name in present if name}
        row_indices = edges.row[indices[edges.table[indices] == index]]
        tables.append(replace(table, columns=columns).take_rows(row_indices))
    return concat_tables(tables)


def get_edge_id_columns(edges: EdgeTable) -> dict[str, pa.Array]:
    """Return the columns that are named like an id, as text, with a value for each edge."""
    names = [name for t in edges.tables for name in list_data_columns(t) if is_named_like_id(name)]
    if not names or not len(edges):
        return {}
    table = select_edge_columns(edges, np.arange(len(edges)), names)
    return {name: as_text(values).combine_chunks() for name, values in table.columns.items()}


def list_edge_keys(edges: EdgeTable, settings: TableSettings) -> list[str]:
    """Return the names of the columns that distinguish events: the edges' ids and times."""
    ids = [name for t in edges.tables for name in list_data_columns(t) if is_named_like_id(name)]
    times = [name for table in edges.tables for name in list_time_columns(table, settings)]
    return sorted({*ids, *times})


def hash_edge_keys(edges: EdgeTable, names: Sequence[str]) -> np.ndarray | None:
    """Return an [E] hash of each edge's time and columns ``names``; None if there are none."""
    hashes = [] if edges.time is None else [hash_values(edges.time).numpy()]
    if len(edges) and edges.has_any_column(list(names)):
        for values in select_edge_columns(edges, np.arange(len(edges)), names).columns.values():
            text = as_text(values)
            codes = hash_values(factorize_column(text)[0] + len(hashes) * len(edges)).numpy()
            hashes.append(np.where(pc.equal(text, ""), 0, codes))
    return np.sum(hashes, axis=0) if hashes else None


def _filter_edge_column(encoder: ColumnEncoder, edge_count: int) -> ColumnEncoder:
    """Drop a number whose intervals determine the edge's label, and a column that is too wide."""
    if isinstance(encoder, NumericalEncoder) and encoder.separates_classes:
        reason = "thresholds on it give the label"
        return DroppedColumn(name=encoder.name, reason=reason, setting="include", leaks_label=True)
    if encoder.width * edge_count <= MAX_VALUES:
        return encoder
    reason = f"{encoder.width:,} features for each of so many edges"
    return DroppedColumn(name=encoder.name, reason=reason, setting="include")
