"""Reads and joins tables without a model's config, and returns their contents as Python values."""

from functools import cache
from pathlib import Path

import yaml

from gnnrun.diagnostics import collect_diagnostics
from gnnrun.io.table import as_text
from gnnrun.preprocessing.settings import TableSettings, get_role_column, list_data_columns
from gnnrun.preprocessing.tables.edge_table import join_edges
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from tests.support import ROOT


@cache
def load_default_settings():
    values = yaml.safe_load((ROOT / "configs/dataset/tables.yaml").read_text())
    return {key: value for key, value in values.items() if key != "_target_"} | {"inductive": False}


def make_settings(columns=None, **overrides):
    return TableSettings(
        **load_default_settings()
        | overrides
        | {"columns": load_default_settings()["columns"] | (columns or {})}
    )


def save_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read_tables(edges, nodes=None, **overrides):
    """Return the joined tables, with their ``diagnostics``.

    Bytes, and text with a line break, are a file's content. Any other table is passed unchanged.
    """
    tables = {"edges": edges, "nodes": nodes, "examples": overrides.pop("examples", None)}
    for name, table in tables.items():
        if isinstance(table, bytes) or (isinstance(table, str) and "\n" in table):
            tables[name] = save_file(f"{name}.txt", table)
    with collect_diagnostics() as diagnostics:
        joined = JoinedTables(make_settings(**tables, **overrides))
    joined.validate_column_names(joined.settings.columns)
    joined.diagnostics = diagnostics
    return joined


def get_edge_pairs(joined):
    edges, ids = join_edges(joined), joined.nodes.ids.to_pylist()
    return [(ids[src], ids[dst]) for src, dst in zip(edges.src, edges.dst, strict=True)]


def get_node_column(joined, name):
    """Return the node column with that name or role, as text by id."""
    table = joined.nodes.table
    is_data_column = name in list_data_columns(table)
    column = table.columns[name] if is_data_column else get_role_column(table, name)
    return dict(zip(joined.nodes.ids.to_pylist(), as_text(column).to_pylist(), strict=True))


def has_note(joined, text):
    return any(text in diagnostic.message for diagnostic in joined.diagnostics)


def locate_edge(edges, index):
    """Return the source of the edge ``index``, such as "edges.csv, line 7"."""
    return edges.tables[edges.table[index]].locate_row(int(edges.row[index]))
