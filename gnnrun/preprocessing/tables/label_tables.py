"""Joins the labels and the split of ``dataset.examples`` onto the rows that they describe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gnnrun.diagnostics import emit_info
from gnnrun.errors import DataError, truncate_list
from gnnrun.io.lookup import find_indices
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns.base import is_named_like_id
from gnnrun.preprocessing.settings import get_role_column, get_role_key, list_data_columns
from gnnrun.preprocessing.tables.concatenation import concat_tables
from gnnrun.preprocessing.tables.node_table import NodeTable, validate_unique_keys


def join_label_columns(
    table: Table, examples: Table, example_index: np.ndarray, label_names: Sequence[str]
) -> Table:
    """Return ``table`` with the columns ``label_names`` and the split of ``examples``.

    ``example_index`` has each row's index in ``examples``, or -1. Other columns are not joined,
    since they may be known only once the label is.
    """
    names = list(filter(None, map(examples.find_column, [*label_names, get_role_key("split")])))
    if label_names and not names:
        missing = truncate_list(label_names)
        raise DataError(f"{examples.name} has no split, and no column {missing}.")
    replaced = list(filter(None, map(table.find_column, names)))
    columns = {name: values for name, values in table.columns.items() if name not in replaced}
    for name in names:
        values = examples.columns[name].take(pa.array(example_index, mask=example_index < 0))
        columns[name] = values.fill_null("") if values.type == pa.string() else values

    def locate_row(row: int) -> str:
        has_example = example_index[row] >= 0
        suffix = f" and {examples.locate_row(example_index[row])}" if has_example else ""
        return table.locate_row(row) + suffix

    if replaced:
        listing = truncate_list([name.lstrip("\0") for name in replaced])
        message = f"{examples.name}: its {listing} is used, not that of {table.name}."
        emit_info("replaced_label_columns", message, "dataset.examples")
    used = names + list_shared_id_columns(examples, [table])
    if unused := [name for name in list_data_columns(examples) if name not in used]:
        message = f"{examples.name}: columns not used: {truncate_list(unused)}."
        emit_info("unused_example_columns", message, "dataset.examples")
    numeric = (table.numeric_columns - set(replaced)) | (examples.numeric_columns & set(names))
    return replace(table, columns=columns, locate_row=locate_row, numeric_columns=numeric)


def list_shared_id_columns(examples: Table, edge_tables: Sequence[Table]) -> list[str]:
    """Return the id columns of ``examples``, such as payment_id, that an edge table has too."""
    names = filter(is_named_like_id, list_data_columns(examples))
    return [name for name in names if any(table.find_column(name) for table in edge_tables)]


def join_node_labels(nodes: NodeTable, tables: list[Table], label_names: Sequence[str]) -> Table:
    """Return the node table with the labels of ``tables``, whose rows name nodes or graphs."""
    if len({get_role_column(table, "id") is None for table in tables}) > 1:
        raise DataError("Some tables of dataset.examples name nodes, and others name graphs.")
    examples = concat_tables(tables)
    if get_role_column(examples, "id") is not None:
        role, keys, node_keys = "id", nodes.find_nodes(examples, "id"), np.arange(nodes.size)
    else:
        graphs = examples.columns[get_role_key("graph")]
        role, keys, node_keys = "graph", find_indices(graphs, nodes.graphs), nodes.graph
        examples.raise_on_invalid_rows(
            keys < 0,
            graphs,
            f"the graph {{}} is not in {nodes.table.name}. dataset.unknown_nodes=drop omits it.",
        )
    validate_unique_keys(examples, keys, role)
    example_index = np.full(nodes.size, -1)
    example_index[keys] = np.arange(examples.row_count)
    count = f"{examples.row_count:,} {'nodes' if role == 'id' else 'graphs'}"
    emit_info("label_table", f"{examples.name}: examples for {count} (dataset.examples).")
    return join_label_columns(nodes.table, examples, example_index[node_keys], label_names)
