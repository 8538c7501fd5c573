"""Obey what the first lines of an edge list declare, in the layouts of KONECT, SNAP and JODIE."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.errors import DataError
from gnnrun.io.content import validate_size
from gnnrun.io.formats.arrow import from_arrow
from gnnrun.io.formats.dialect import WHITESPACE, CsvDialect, FileHead
from gnnrun.io.table import Table

_KONECT = re.compile(
    r"%\s*(sym|asym|bip)\s+(\w+)\s*\n(?:%[ \t]*(\d+)[ \t]+(\d+)[ \t]+(\d+)\s*\n)?", re.ASCII
)
_SNAP_DIRECTION = re.compile(r"(?im)^#\s*(un)?directed graph\b")
_SNAP_COUNTS = re.compile(r"(?im)^#\s*Nodes:\s*\d+\s+Edges:\s*(\d+)")
_JODIE_HEADER = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features"
_NODE_BYTES = 32  # the approximate size of a node as a table row


@dataclass(frozen=True)
class Declaration:
    """What a file declares; each field is None if it does not."""

    dialect: CsvDialect | None = None
    directed: bool | None = None
    endpoint_types: tuple[str, str] | None = None
    edge_count: int | None = None
    node_counts: tuple[int, int] | None = None  # of sources and of targets, numbered from 1

    def apply_to_table(self, table: Table) -> Table:
        """Return ``table`` with the declared properties. A wrong count raises `DataError`."""
        # An undirected file may list each edge in both directions.
        factors = (1, 2) if self.directed is False else (1,)
        if self.edge_count and table.row_count not in [f * self.edge_count for f in factors]:
            raise DataError(
                f"{table.name} declares {self.edge_count:,} edges, and has {table.row_count:,}. If "
                "the file is complete, correct or remove the comment with the counts."
            )
        table = replace(table, directed=self.directed, endpoint_types=self.endpoint_types)
        if self.node_counts is None:
            return table
        for values, count in zip(table.columns.values(), self.node_counts, strict=False):
            ids = np.asarray(pc.cast(values, pa.int64()))
            message = f"the id {{}} is outside the declared range, 1 to {count:,}."
            table.raise_on_invalid_rows((ids < 1) | (ids > count), values, message)
        if self.endpoint_types:
            return table
        validate_size(_NODE_BYTES * max(self.node_counts), table.name)
        nodes = pa.table({"id": np.arange(1, max(self.node_counts) + 1)})
        return replace(table, nodes=from_arrow(nodes, table.name, "node"))


def parse_declaration(head: FileHead) -> Declaration:
    """Return what the comments or the header in ``head`` declare about an edge list."""
    if head.expected.literal or head.expected.table_kind == "queries":
        return Declaration()
    comments = "".join(line.strip() + "\n" for line in head.lines[: head.first_line])
    if konect := _KONECT.match(comments):
        return _parse_konect(head, konect)
    if head.lines and head.lines[0].strip() == _JODIE_HEADER:
        return _parse_jodie(head)
    direction, counts = _SNAP_DIRECTION.search(comments), _SNAP_COUNTS.search(comments)
    return Declaration(
        directed=not direction[1] if direction else None,
        edge_count=int(counts[1]) if counts else None,
    )


def _parse_konect(head: FileHead, match: re.Match[str]) -> Declaration:
    structure, weights, *counts = match.groups()
    if weights == "dynamic":
        raise DataError(f"{head.name} lists additions and deletions of edges, which are not read.")
    # Ratings and signs may be negative, and are features or labels, not weights.
    value_name = "weight" if re.search("pos|unweighted", weights) else "rating"
    rows = head.sample_rows(head.first_line, WHITESPACE)
    names = ["src", "dst", value_name, "timestamp"][: max(2, len(rows[0]) if rows else 0)]
    is_standard = rows and rows[0][0].isdecimal() and not head.expected.header
    return Declaration(
        CsvDialect(names, WHITESPACE, head.first_line, "layout") if is_standard else None,
        {"sym": False, "asym": True}.get(structure),
        ("row", "column") if structure == "bip" else None,
        int(counts[0]) if counts[0] else None,
        (int(counts[1]), int(counts[2])) if counts[0] else None,
    )


def _parse_jodie(head: FileHead) -> Declaration:
    """The last name in the header stands for any number of feature columns."""
    rows, configured = head.sample_rows(1, ","), head.expected.names.values()
    names = [
        *(n if n in configured else role for role, n in (("src", "user_id"), ("dst", "item_id"))),
        "timestamp",
        "state_label",
        *(f"feature_{index}" for index in range(len(rows[0]) - 4 if rows else 0)),
    ]
    return Declaration(CsvDialect(names, ",", 1, "layout"), True, ("user", "item"))
