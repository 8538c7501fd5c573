"""Read MatrixMarket: an entry is an edge from its row to its column, numbered from 1."""

import io
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse

from gnnrun.errors import DataError
from gnnrun.io.content import FileContent, validate_size
from gnnrun.io.edge_lists import combine_graph_tables, is_symmetric
from gnnrun.io.table import Table

__lazy_modules__ = ["scipy.io"]

_ENTRY_BYTES = 32  # the approximate size of an entry or a node as a table row


def read_matrix_market(content: FileContent) -> Table:
    """Return the edges. An asymmetric matrix is directed, and a rectangular one bipartite."""
    data = content.read_bytes().removeprefix(b"\xef\xbb\xbf") + b"\n"
    _validate_entries(data, content.name)
    row_count, column_count, entry_count, _, field, symmetry = scipy.io.mminfo(io.BytesIO(data))
    validate_size(_ENTRY_BYTES * (max(row_count, column_count) + entry_count), content.name)
    if field == "complex":
        raise DataError(f"{content.name} holds complex numbers, which can't be edge weights.")
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(data), spmatrix=False))
    weights = {} if field == "pattern" else {"weight": pa.array(matrix.data)}
    edges = pa.table({"src": matrix.row + 1, "dst": matrix.col + 1} | weights)
    if row_count != column_count:
        table = combine_graph_tables(content.name, None, edges, None)
        return replace(table, endpoint_types=("row", "column"))
    # SciPy writes `general` for any large matrix, so the entries decide.
    directed = not is_symmetric(matrix.row, matrix.col, list(weights.values()))
    if symmetry == "symmetric":  # SciPy has added the other triangle
        edges = edges.filter(matrix.row >= matrix.col)
    nodes = pa.table({"id": np.arange(1, row_count + 1)})
    return combine_graph_tables(content.name, nodes, edges, directed)


def _validate_entries(data: bytes, name: str) -> None:
    """SciPy reads 1,5 as 1, and crashes on some such lines, or on an unterminated last line."""
    comments = re.match(rb"(?:[ \t\r]*(?:%[^\n\0]*)?\n)*", data)
    pattern = re.compile(rb"[^\d\s.eE+-]|\n[ \t]*\d+[ \t]+\d+[.eE]")
    if invalid := pattern.search(data, comments.end() if comments else 0):
        line = data.count(b"\n", 0, invalid.end()) + 1
        raise DataError(f"{name}, line {line}: an entry must be a row, a column and a number.")
