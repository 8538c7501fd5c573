"""Node tables that list a node at several times. Each row is a version of its features."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnnrun.io.lookup import factorize_column
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import Column
from gnnrun.preprocessing.columns.time_parser import fit_time_format, parse_times
from gnnrun.preprocessing.settings import TableSettings, get_role_column, get_role_key
from gnnrun.preprocessing.tables.concatenation import concat_tables
from gnnrun.preprocessing.tables.node_table import NodeTable, validate_unique_keys


@dataclass(frozen=True)
class FeatureRows:
    """R rows of features of one node type: one for each node, or one for each version."""

    table: Table
    nodes: np.ndarray  # [R] indices in the `NodeTable`
    time: np.ndarray | None = None  # [R] when each version begins; None if they are no versions


def extract_node_history(
    tables: Sequence[Table], can_repeat: Sequence[bool], settings: TableSettings
) -> tuple[list[Table], Table | None]:
    """Return the node ``tables`` with only each node's first version, and all the versions.

    A table has versions if it has a time, repeats an id, and ``can_repeat``. Tables with the same
    columns count as one.
    """
    groups: dict[frozenset[str], list[Table]] = defaultdict(list)
    for table, is_allowed in zip(tables, can_repeat, strict=True):
        if is_allowed and table.row_count and get_role_column(table, "time") is not None:
            groups[frozenset(table.columns)].append(table)
    first_versions, histories = list(tables), []
    for group in groups.values():
        table = concat_tables(group)
        columns = (get_role_column(table, role) for role in ("id", "type", "graph"))
        codes = [factorize_column(column)[0] for column in columns if column is not None]
        nodes = np.ravel_multi_index(codes, [code.max() + 1 for code in codes])
        if len(np.unique(nodes)) < len(nodes):
            column = Column(table, get_role_key("time"), settings.decimal)
            time = parse_times(column, fit_time_format([column], settings), settings)
            validate_unique_times(table, nodes, time)
            order = time.argsort(kind="stable")
            first = np.sort(order[np.unique(nodes[order], return_index=True)[1]])
            first_versions = [t for t in first_versions if all(t is not other for other in group)]
            first_versions.append(table.take_rows(first))
            histories.append(table)
    return first_versions, concat_tables(histories) if histories else None


def validate_unique_times(table: Table, nodes: np.ndarray, time: np.ndarray) -> None:
    """Raise a `DataError` if two rows of ``table`` have equal ``nodes`` [K] and ``time`` [K]."""
    node_index, time_index = (np.unique(keys, return_inverse=True)[1] for keys in (nodes, time))
    validate_unique_keys(table, time_index * len(nodes) + node_index, "id", ", with the same time")


def select_versions(
    nodes: NodeTable, type_name: str, history: Table, time: np.ndarray
) -> FeatureRows | None:
    """Return the rows of ``history``, at ``time`` [V], that are of the type ``type_name``, if any.

    Each also has the columns that other node files give its node.
    """
    indices = nodes.lookup_nodes(history, "id")
    is_of_type = np.array([name == type_name for name in nodes.types])[nodes.type]
    rows = np.flatnonzero((indices >= 0) & is_of_type[indices])
    if not len(rows):
        return None
    versions = history.take_rows(rows)
    static = nodes.select_type(type_name).take_rows(is_of_type.cumsum()[indices[rows]] - 1)
    columns = {name: versions.columns.get(name, values) for name, values in static.columns.items()}
    table = replace(static, columns=columns, locate_row=versions.locate_row)
    return FeatureRows(table, indices[rows], time[rows])
