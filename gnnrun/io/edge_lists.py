"""Build node and edge tables from the records of a graph file or a graph object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from gnnrun.errors import DataError
from gnnrun.io.content import validate_size
from gnnrun.io.formats.arrow import from_arrow, infer_array
from gnnrun.io.table import Table, is_list, validate_column_names

__lazy_modules__ = ["pandas.util"]

RECORD_BYTES = 400  # the approximate size of a node or an edge as Python objects
_DRAWING_ATTRIBUTES = ("viz", "graphics", "LabelGraphics")  # a layout would leak held-out links

Attributes = Mapping[Any, Any]
NodeRecord = tuple[Any, Attributes]
EdgeRecord = tuple[Any, Any, Attributes]


def build_node_table(nodes: Sequence[NodeRecord], defaults: Attributes) -> pa.Table:
    """Return ``id`` and a column for each attribute; ``defaults`` fill in missing attributes."""
    return _build_table(nodes, ("id",), defaults)


def build_edge_table(edges: Sequence[EdgeRecord], defaults: Attributes) -> pa.Table:
    """Return ``src``, ``dst`` and a column for each attribute. A missing weight is 1."""
    weight = {"weight": 1} if any("weight" in data for _, _, data in edges) else {}
    return _build_table(edges, ("src", "dst"), {**weight, **defaults})


def _build_table(records: Sequence[Any], id_names: Sequence[str], defaults: Attributes) -> pa.Table:
    names = dict.fromkeys([*(name for record in records for name in record[-1]), *defaults])
    validate_column_names(list(names), "The graph")
    validate_size(8 * len(names) * len(records), "The graph")
    columns = {
        name: pa.array([str(record[index]) for record in records], pa.string())
        for index, name in enumerate(id_names)
    }
    for name in (name for name in names if name not in _DRAWING_ATTRIBUTES):
        values = [record[-1].get(name, defaults.get(name)) for record in records]
        columns[escape_attribute(str(name))] = infer_array(values)
    return pa.table(columns)


def escape_attribute(name: str) -> str:
    """Return the column name of the attribute ``name``, which must not replace an id column."""
    return f"own {name}" if name in ("id", "src", "dst") else name


def combine_graph_tables(
    name: str, nodes: pa.Table | None, edges: pa.Table, directed: bool | None
) -> Table:
    """Return the ``edges`` of the file ``name``, with its ``nodes`` and its declared direction."""
    node_table = None if nodes is None else from_arrow(nodes, name, "node")
    return replace(from_arrow(edges, name, "edge"), directed=directed, nodes=node_table)


def is_symmetric(src: np.ndarray, dst: np.ndarray, features: Sequence[pa.Array] = ()) -> bool:
    """Return whether each edge of ``src`` and ``dst`` [E] has a reverse with equal ``features``.

    The features are scalar columns, or columns of equally long lists. Without any, the number of
    times that an edge is listed does not matter.
    """
    hashes = np.zeros(len(src), dtype=np.uint64)
    for values in features if len(src) else ():
        matrix = np.asarray(values.flatten() if is_list(values) else values).reshape(len(src), -1)
        for column in matrix.T:
            column = column + 0.0 if column.dtype.kind == "f" else column  # -0.0 becomes 0.0
            hashes = hash_array(hashes + hash_array(column))
    sort_keys = np.sort if features else np.unique
    forward, reverse = (
        sort_keys((first.astype(np.int64) << 32 | second) + hashes.view(np.int64))
        for first, second in ((src, dst), (dst, src))
    )
    return np.array_equal(forward, reverse)


@dataclass
class GraphRecords:
    """The nodes and edges of the graph file ``name``, in the file's order and orientation."""

    name: str
    nodes: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)
    edges: list[EdgeRecord] = field(default_factory=list)
    directions: list[bool | None] = field(default_factory=list)  # None where it is not declared

    def add_edge(self, src: Any, dst: Any, attributes: Attributes, directed: bool | None) -> None:
        if src is None or dst is None:
            raise DataError(f"{self.name}, edge {len(self.edges) + 1}: no source or no target.")
        self.edges.append((src, dst, attributes))
        self.directions.append(directed)

    def validate_count(self, declared: str | int | None, count: int, noun: str) -> None:
        if declared is not None and int(declared) != count:
            raise DataError(f"{self.name} declares {int(declared):,} {noun}, and has {count:,}.")

    def with_labels_as_ids(self) -> "GraphRecords":
        """Return the graph with the attribute ``label`` as the id, if each node has its own."""
        labels = {node_id: data["label"] for node_id, data in self.nodes if "label" in data}
        if not self.nodes or len(set(map(str, labels.values()))) < len(self.nodes):
            return self
        for node_id in {node_id for edge in self.edges for node_id in edge[:2]} - labels.keys():
            raise DataError(f"{self.name} has an edge to {node_id!r}, which is not a node's id.")
        return replace(
            self,
            nodes=[(data.pop("label"), data) for _, data in self.nodes],
            edges=[(labels[src], labels[dst], data) for src, dst, data in self.edges],
        )

    def to_table(self) -> Table:
        """Return the edges. Among directed edges, an undirected one is listed both ways."""
        edges, directed = self.edges, next(iter(self.directions), None)
        if len(set(self.directions)) > 1:
            pairs, directed = zip(self.edges, self.directions, strict=True), True
            edges = edges + [(e[1], e[0], e[2]) for e, d in pairs if not d and e[0] != e[1]]
        nodes = build_node_table(self.nodes, {}) if self.nodes else None
        return combine_graph_tables(self.name, nodes, build_edge_table(edges, {}), directed)
