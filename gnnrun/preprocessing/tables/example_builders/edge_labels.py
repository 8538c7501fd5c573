"""Matches the rows of ``dataset.examples`` to the edges that they label."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from gnnrun.diagnostics import emit_info
from gnnrun.errors import pluralize
from gnnrun.io.lookup import factorize_column, find_indices
from gnnrun.io.table import Table, as_text
from gnnrun.preprocessing.settings import ensure_list, get_role_column, get_role_key
from gnnrun.preprocessing.tables.concatenation import concat_tables
from gnnrun.preprocessing.tables.edge_features import select_edge_columns
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.ids import match_known_ids
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.label_tables import join_label_columns, list_shared_id_columns
from gnnrun.preprocessing.tables.temporal import TableTimes

__lazy_modules__ = ["pandas"]


def join_edge_labels(tables: JoinedTables, edges: EdgeTable, times: TableTimes | None) -> EdgeTable:
    """Return ``edges``, whose tables have the labels and the split of ``dataset.examples``."""
    examples, settings = concat_tables(tables.example_tables), tables.settings
    example_index = _match_examples(examples, tables, edges, times)
    names = ensure_list(settings.label) + ensure_list(settings.label_source)
    joined = [
        join_label_columns(table, examples, example_index[edges.table == index], names)
        for index, table in enumerate(edges.tables)
    ]
    count = pluralize((example_index >= 0).sum(), "edge/edges")
    emit_info("label_table", f"{examples.name}: examples for {count} (dataset.examples).")
    return replace(edges, tables=joined)


def _match_examples(
    examples: Table, tables: JoinedTables, edges: EdgeTable, times: TableTimes | None
) -> np.ndarray:
    """Return [E] each edge's row in ``examples``, or -1.

    An example labels the edges that agree with it on every key that it has: the endpoints, the
    relation, the time, and any id column that the edges have too.
    """
    keys, shown = {}, None  # the examples' values and the edges'; and the column for messages
    for name in list_shared_id_columns(examples, edges.tables):
        table = select_edge_columns(edges, np.arange(len(edges)), [name])
        codes, ids = factorize_column(as_text(next(iter(table.columns.values()))))
        shown = as_text(examples.columns[name])
        keys[get_role_key(name)] = find_indices(match_known_ids(shown, ids), ids), codes
    description = "the id {}" if keys else "this src and the dst {}"
    for role in ("src", "dst"):
        if get_role_column(examples, role) is not None:
            keys[role] = tables.nodes.find_nodes(examples, role), getattr(edges, role)
    shown = get_role_column(examples, "dst") if shown is None else shown
    if (column := get_role_column(examples, "relation")) is not None:
        names = [relation.name for relation in edges.relations]
        name_index = find_indices(pa.array(names), names)
        keys["relation"] = find_indices(column, names), name_index[edges.relation]
    if times is not None and get_role_column(examples, "time") is not None:
        keys["time"] = times.read_table(examples), times.edges
    example_keys = pd.MultiIndex.from_arrays([values for values, _ in keys.values()])
    is_repeat = example_keys.duplicated() & np.all([v != -1 for v, _ in keys.values()], axis=0)
    message = f"the edge with {description} is on an earlier row too."
    examples.raise_on_invalid_rows(is_repeat, shown, message)

    def find_examples(edge_keys: list[np.ndarray]) -> np.ndarray:
        indices = np.flatnonzero(~example_keys.duplicated())
        found = example_keys[indices].get_indexer(pd.MultiIndex.from_arrays(edge_keys))
        return np.where(found >= 0, indices[found], -1)

    reverse = {"src": edges.dst, "dst": edges.src}
    forward = find_examples([values for _, values in keys.values()])
    backward = find_examples([reverse.get(key, values) for key, (_, values) in keys.items()])
    is_reversible = np.array([r.symmetric or r.src_type != r.dst_type for r in edges.relations])
    is_directed = np.array([bool(table.directed) for table in edges.tables])[edges.table]
    backward[is_directed | ~is_reversible[edges.relation]] = -1
    is_unmatched = ~np.isin(np.arange(examples.row_count), np.concatenate([forward, backward]))
    message = f"no edge has {description}. To make it one, list the file in dataset.edges."
    examples.raise_on_invalid_rows(is_unmatched, shown, message)
    example_index = np.where(forward >= 0, forward, backward)
    if times is not None and times.is_new_run:
        time = np.empty(examples.row_count + 1, dtype=np.int64)  # the last is for index -1
        time[example_index] = times.edges
        has_many_times = np.zeros(len(time), dtype=bool)
        has_many_times[example_index[time[example_index] != times.edges]] = True
        examples.raise_on_invalid_rows(
            has_many_times[:-1],
            shown,
            f"edges with {description} exist at several times, so the earlier ones would reveal "
            "this label. Add the time column, or the edges' id column, to dataset.examples.",
        )
    return example_index
