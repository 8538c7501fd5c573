"""Read GML, Pajek and node-link JSON."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gnnrun.errors import DataError
from gnnrun.io.content import FileContent, validate_size
from gnnrun.io.edge_lists import RECORD_BYTES, GraphRecords
from gnnrun.io.table import INTEGER_PATTERN, Table

_GML_TOKEN = re.compile(r'#.*|"[^"]*"|[\[\]]|[^\s\[\]]+')
_PAJEK_TOKEN = re.compile(r'"[^"]*"|\S+')
_PAJEK_SHAPES = {"ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman"}
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)", re.IGNORECASE)


def _parse_token(token: str) -> Any:
    """Return a quoted token as a string, and an unquoted one as a number if it is one."""
    if re.match(INTEGER_PATTERN, token):
        return int(token)
    return float(token) if _NUMBER.fullmatch(token) else token.strip('"')


def read_gml(content: FileContent, encoding: str) -> Table:
    """Read GML. NetworkX's reader would take igraph's ``1e-05`` for 1."""
    tokens = _GML_TOKEN.findall(content.read_text(encoding))
    values = _parse_gml_list(iter([t for t in tokens if t[0] != "#"] + ["]"]), content.name)
    if len(values["graph"]) != 1:
        raise DataError(f"{content.name} holds {len(values['graph'])} graphs. Save one to a file.")
    graph, records = values["graph"][0], GraphRecords(content.name)
    records.nodes = [(node.pop("id"), node) for node in map(_unwrap_gml_values, graph["node"])]
    for edge in map(_unwrap_gml_values, graph["edge"]):
        edge.pop("id", None)
        if graph["multigraph"] == [1]:
            edge.pop("key", None)  # NetworkX's index among parallel edges
        records.add_edge(edge.pop("source"), edge.pop("target"), edge, graph["directed"] == [1])
    return records.with_labels_as_ids().to_table()


def _parse_gml_list(tokens: Iterator[str], name: str) -> dict[str, list[Any]]:
    """Consume ``tokens`` up to the closing bracket, and return the values of each key."""
    values = defaultdict(list)
    while (key := next(tokens, "")) != "]":
        token = next(tokens, "]")
        if token == "]" or not re.fullmatch(r"[^\W\d][\w.-]*", key):
            raise DataError(f"{name} is truncated or is not valid GML, near {key!r:.80}.")
        value = _parse_gml_list(tokens, name) if token == "[" else _parse_token(token)
        values[key].append(html.unescape(value) if isinstance(value, str) else value)
    return values


def _unwrap_gml_values(values: dict[str, list[Any]]) -> dict[str, Any]:
    """A repeated key is a list. NetworkX begins a list of one item with a marker."""
    return {
        key: items[0] if len(items) == 1 else [i for i in items if i != "_networkx_list_start"]
        for key, items in values.items()
    }


def read_pajek(content: FileContent, encoding: str) -> Table:
    """Read a Pajek network. Coordinates and shapes describe a drawing, and are not read."""
    records, section, matrix_row = GraphRecords(content.name), "", 0
    vertices: dict[int, dict[str, Any]] = {}
    first_mode_count, relation = 0, {}
    for number, line in enumerate(content.read_text(encoding).splitlines(), start=1):
        tokens, location = _PAJEK_TOKEN.findall(line), f"{content.name}, line {number}"
        if not tokens or tokens[0].startswith("%"):
            continue
        if tokens[0].startswith("*"):
            section, matrix_row = tokens[0][1:].lower(), 0
            if section == "vertices" and not vertices:
                vertex_count, first_mode_count = [*map(int, tokens[1:3]), 0][:2]
                validate_size(RECORD_BYTES * vertex_count, content.name)
                vertices = {vertex: {} for vertex in range(1, vertex_count + 1)}
            elif section not in ("network", "arcs", "edges", "arcslist", "edgeslist", "matrix"):
                raise DataError(f"{location}: {tokens[0]} is not read. Save one network alone.")
            is_named = tokens[1:2] and tokens[1].startswith(":")  # *Arcs :1 "likes"
            relation = {"relation": tokens[-1].strip('":')} if is_named else {}
            continue
        if re.fullmatch(r"\d+:", tokens[0]):  # the relation of this line
            raise DataError(f"{location}: list each relation in a section, such as *Arcs :1.")
        if section == "matrix":
            matrix_row += 1
            records.validate_count(len(vertices) - first_mode_count, len(tokens), "matrix columns")
            for dst, weight in enumerate(map(float, tokens), start=first_mode_count + 1):
                if weight:
                    records.add_edge(matrix_row, dst, relation | {"weight": weight}, True)
            continue
        id_count = {"vertices": 1, "arcs": 2, "edges": 2}.get(section, len(tokens))
        ids = list(map(_parse_token, tokens[:id_count]))
        if len(ids) < id_count or not all(vertex in vertices for vertex in ids):
            raise DataError(f"{location}: vertices are numbered 1 to {len(vertices)}: {line!r:.80}")
        attributes = _parse_pajek_attributes(tokens[id_count:], section == "vertices", location)
        if section == "vertices":
            vertices[ids[0]] = attributes
        for dst in ids[1:]:
            records.add_edge(ids[0], dst, relation | attributes, section.startswith("arcs"))
    for vertex, attributes in vertices.items() if first_mode_count else ():
        attributes["type"] = "row" if vertex <= first_mode_count else "column"
    records.nodes = list(vertices.items())
    return records.with_labels_as_ids().to_table()


def _parse_pajek_attributes(tokens: list[str], is_vertex: bool, location: str) -> dict[str, Any]:
    """Parse what follows the ids: a label and a drawing, or a weight; then key-value pairs."""
    attributes: dict[str, Any] = {}
    if is_vertex and tokens:
        attributes["label"] = tokens.pop(0).strip('"')
        while tokens and (_NUMBER.fullmatch(tokens[0]) or tokens[0].strip('"') in _PAJEK_SHAPES):
            del tokens[0]
    elif tokens and _NUMBER.fullmatch(tokens[0]):
        attributes["weight"] = float(tokens.pop(0))
    if len(tokens) % 2 or any(token.startswith("[") for token in tokens):
        raise DataError(f"{location}: {' '.join(tokens)!r:.80} is not a list of keys and values.")
    values = [token.strip('"') for token in tokens]
    return attributes | dict(zip(values[::2], values[1::2], strict=True))


def read_node_link_json(content: FileContent, encoding: str) -> Table:
    """Read the JSON of NetworkX's `node_link_data` and of D3. A node with no id has its index."""
    document, _ = json.JSONDecoder().raw_decode(content.read_text(encoding).lstrip())
    edges = document.get("links", document.get("edges"))
    if not (
        isinstance(document.get("nodes"), list)
        and isinstance(edges, list)
        and all(isinstance(record, dict) for record in document["nodes"] + edges)
        and all({"source", "target"} <= edge.keys() for edge in edges)
    ):
        raise DataError(
            f"{content.name} is JSON, but not node-link data: a list of nodes, and a list of links "
            "or edges that have a source and a target. Save its records as CSV."
        )
    records = GraphRecords(content.name)
    records.nodes = [(node.pop("id", index), node) for index, node in enumerate(document["nodes"])]
    for edge in edges:
        if document.get("multigraph"):
            edge.pop("key", None)  # NetworkX's index among parallel edges
        records.add_edge(edge.pop("source"), edge.pop("target"), edge, document.get("directed"))
    return records.to_table()
