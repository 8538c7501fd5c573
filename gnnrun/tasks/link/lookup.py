"""Resolve each row of a table of queries or pairs to a graph, a relation and nodes."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from gnnrun.errors import ConfigError, suggest_names, truncate_list
from gnnrun.io.lookup import find_indices
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import get_role_column, get_role_key
from gnnrun.preprocessing.tables.ids import match_known_ids
from gnnrun.sampling.snapshots import describe_time_limit
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.output_columns import get_node_ids
from gnnrun.storage.schema import Schema

UNKNOWN_NODE = -1  # for an id that the graph lacks
PAIR_COLUMNS = {"src": "src", "dst": "dst"}


class ResolvedRows(NamedTuple):
    graph: Tensor  # [K] an index among the graphs
    relation: Tensor  # [K]
    is_reversed: Tensor  # [K] whether the row lists the relation's destination type first
    nodes: Tensor  # [K, 1] for queries; for pairs [K, 2], in the relation's orientation

    @property
    def links(self) -> Tensor:
        """[K, 3] the source, relation and destination of each pair."""
        return torch.stack([self.nodes[:, 0], self.relation, self.nodes[:, 1]], dim=1)


def get_endpoint_range(data: GraphData, schema: Schema, relation: int, end: str) -> range:
    """Return the nodes of ``data`` that can be the ``end`` (src or dst) of ``relation``."""
    index = schema.get_type_index(getattr(schema.relations[relation], f"{end}_type"))
    return range(*data.offsets[index : index + 2])


def resolve_endpoints(
    table: Table,
    columns: Mapping[str, str],
    graphs: Sequence[GraphData],
    schema: Schema,
    relations: Sequence[int],
    hint: str | None = None,
    is_directed: bool = False,
) -> ResolvedRows:
    """Match each row of ``table`` to exactly one of ``graphs`` and of ``relations``.

    ``columns`` maps src, dst or both to the role of the column with their ids. If a row has no
    exact match in a relation between two node types, a query may name an `UNKNOWN_NODE`, and a pair
    may be reversed unless ``is_directed``. Other rows raise `DataError`, with any ``hint``.
    """
    for role in columns.values():
        ids = table.columns[get_role_key(role)]
        table.raise_on_invalid_rows(pc.equal(ids, ""), ids, f"the {role} is empty.")
    # Index 0 holds exact matches, and index 1 the fallback. A match is a row of `ResolvedRows`.
    matches = np.zeros((2, table.row_count, 3 + len(columns)), dtype=np.int64)
    counts = np.zeros((2, table.row_count), dtype=np.int64)

    def add_matches(level: int, rows: np.ndarray, fields: list[int], nodes: np.ndarray) -> None:
        matches[level, rows, :3], matches[level, rows, 3:] = fields, nodes
        counts[level, rows] += 1

    for graph_index, data in enumerate(graphs):
        node_ids, in_graph = get_node_ids(data), _match_rows(table, "graph", data.name)
        for index in relations:
            relation, full_name = schema.relations[index], schema.relation_names[index]
            rows = np.flatnonzero(
                in_graph & _match_rows(table, "relation", relation.name, full_name)
            )
            ends = {end: get_endpoint_range(data, schema, index, end) for end in columns}
            types = {end: getattr(relation, f"{end}_type") for end in columns}
            arguments = [(node_ids, ends[end], types[end]) for end in columns]
            nodes, has_type = _find_nodes(table, rows, columns, arguments)
            is_match = (nodes >= 0).all(1)
            add_matches(0, rows[is_match], [graph_index, index, False], nodes[is_match])
            if relation.src_type == relation.dst_type:
                continue
            if len(columns) == 1:
                add_matches(1, rows[has_type], [graph_index, index, False], nodes[has_type])
            elif not is_directed:
                rows = rows[(nodes < 0).all(1)]  # if one id fits its column, the other is unknown
                nodes = _find_nodes(table, rows, columns, arguments[::-1])[0][:, ::-1]
                is_match = (nodes >= 0).all(1)
                add_matches(1, rows[is_match], [graph_index, index, True], nodes[is_match])

    selected = ((counts[0] == 0) & (counts[1] == 1)).astype(int), np.arange(table.row_count)
    count, match = counts[selected], torch.from_numpy(matches[selected])
    ids = pc.binary_join_element_wise(
        *(get_role_column(table, r) for r in columns.values()), " to "
    )
    if (count == 0).any():
        reason = _describe_mismatch(table, int(count.argmin()), columns, graphs, schema, relations)
        noun = "edge that this run can label" if schema.labels else "link that this run predicts"
        table.raise_on_invalid_rows(count == 0, ids, f"{{}} fits no {noun}: {reason}")
    if not hint and len(graphs) > 1:
        hint = "Give queries or pairs with a relation or graph column."
    names = truncate_list([schema.relation_names[index] for index in relations])
    hint = hint or f"Set 'relation' to one of {names}."
    table.raise_on_invalid_rows(count > 1, ids, "{} fits several relations or graphs. " + hint)
    return ResolvedRows(match[:, 0], match[:, 1], match[:, 2].bool(), match[:, 3:])


def _find_nodes(
    table: Table,
    rows: np.ndarray,
    columns: Mapping[str, str],
    candidates: Sequence[tuple[pa.Array, range, str]],
) -> tuple[np.ndarray, np.ndarray]:
    """Look up each of ``columns`` among its ``candidates``: all node ids, a range and its type.

    Return [K, len(columns)] the nodes of ``rows``, and [K] whether their type columns agree.
    """
    nodes, has_type = [], []
    for (end, role), (node_ids, span, type_name) in zip(columns.items(), candidates, strict=True):
        index = _find_ids(
            table.columns[get_role_key(role)].take(rows), node_ids[span.start : span.stop]
        )
        has_type.append(_match_rows(table, f"{end}_type", type_name)[rows])
        nodes.append(np.where((index >= 0) & has_type[-1], index + span.start, UNKNOWN_NODE))
    return np.stack(nodes, axis=1), np.all(has_type, axis=0)


def find_link(
    graphs: Sequence[GraphData], schema: Schema, relations: Sequence[int], src: str, dst: str
) -> tuple[GraphData, Tensor]:
    """Return the graph with the ids ``src`` and ``dst``, and their link [1, 3] in ``relations``."""
    ids = {"src": src, "dst": dst}
    columns = {get_role_key(end): pa.chunked_array([[str(ids[end]).strip()]]) for end in ids}
    table = Table("the link", columns, 1, lambda row: "src= and dst=")
    hint = "Say which with relation= or graph=."
    resolved = resolve_endpoints(table, PAIR_COLUMNS, graphs, schema, relations, hint)
    return graphs[int(resolved.graph)], resolved.links


def select_relations(name: str | None, schema: Schema, mask: Tensor) -> list[int]:
    """Return the relations in ``mask`` [R] that are called ``name``; None selects all."""
    indices = mask.nonzero()[:, 0].tolist()
    selected = [index for index in indices if schema.matches_relation(index, name)]
    if not selected:
        hint = suggest_names(name, [schema.relation_names[index] for index in indices])
        raise ConfigError(f"This run does not predict relation={name}. {hint}")
    return selected


def _describe_mismatch(
    table: Table,
    row: int,
    columns: Mapping[str, str],
    graphs: Sequence[GraphData],
    schema: Schema,
    relations: Sequence[int],
) -> str:
    """Name the relation of ``row`` if it is unknown, or else an id that fits no node."""
    names = [schema.relation_names[index] for index in relations]
    column = get_role_column(table, "relation")
    name = None if column is None else column[row].as_py()
    if name and name not in names and not any(schema.matches_relation(r, name) for r in relations):
        return f"{name[:80]!r} is not a relation to predict. {suggest_names(name, names)}"
    for end, role in columns.items():
        value = table.columns[get_role_key(role)].take([row])
        spans = {(g, get_endpoint_range(g, schema, r, end)) for g, r in product(graphs, relations)}
        if all(_find_ids(value, get_node_ids(g)[s.start : s.stop])[0] < 0 for g, s in spans):
            types = {getattr(schema.relations[index], f"{end}_type") for index in relations}
            node = f"{types.pop()!r} node" if len(types) == 1 < len(schema.node_types) else "node"
            hint = describe_time_limit(schema)
            return f"there is no {node} {str(value[0].as_py())[:80]!r} to be its {end}.{hint}"
    return "check the ids and the relation."


def _find_ids(ids: pa.ChunkedArray, known_ids: pa.Array) -> np.ndarray:
    return find_indices(match_known_ids(ids, known_ids), known_ids)


def _match_rows(table: Table, role: str, *names: str | None) -> np.ndarray:
    """Return a mask of the rows whose column ``role`` is absent, empty or one of ``names``."""
    column = get_role_column(table, role)
    if column is None or names == (None,):
        return np.ones(table.row_count, dtype=bool)
    return _find_ids(column, pa.array(["", *map(str, names)])) >= 0
