"""Read GraphML and GEXF. NetworkX's readers drop or change data that both formats allow."""

from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element

import defusedxml.ElementTree

from gnnrun.errors import DataError
from gnnrun.io.content import FileContent
from gnnrun.io.edge_lists import GraphRecords
from gnnrun.io.table import Table

__lazy_modules__ = ["defusedxml.ElementTree"]

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "boolean": lambda text: _BOOLEANS[text.lower()],
    **dict.fromkeys(("int", "integer", "long", "short", "byte", "biginteger"), int),
    **dict.fromkeys(("float", "double", "bigdecimal"), float),
}
# The column name, element and XML attribute of each value that is read from yEd's graphics.
_YED_VALUES = (
    ("label", "NodeLabel", None),
    ("label", "EdgeLabel", None),
    ("x", "Geometry", "x"),
    ("y", "Geometry", "y"),
    ("shape_type", "Shape", "type"),
)
_GEXF_TIMES = ("start", "end", "timestamp", "startopen", "endopen")


def read_xml_graph(content: FileContent) -> Table:
    """Return the edges of a GraphML or GEXF file, with its nodes and direction."""
    name = content.name
    try:
        root = defusedxml.ElementTree.parse(content.open_stream()).getroot()
    except defusedxml.DefusedXmlException:
        raise DataError(f"{name} declares XML entities, which are not read.") from None
    for element in root.iter():  # each version and writer has its own namespace
        element.tag = element.tag.rpartition("}")[2]
    if root.tag not in ("graphml", "gexf"):
        raise DataError(f"{name} is XML, but neither GraphML nor GEXF.")
    if (graph_count := len(root.findall("graph"))) != 1:
        raise DataError(f"{name} holds {graph_count} graphs. Save one graph to a file.")
    parse_graph = _parse_graphml if root.tag == "graphml" else _parse_gexf
    return parse_graph(root, name).to_table()


def _parse_value(text: str | None, type_name: str | None, name: str) -> Any:
    """Convert ``text`` to its declared type. A missing value is None."""
    try:
        text = (text or "").strip()
        return _PARSERS.get(type_name or "", str)(text) if text else None
    except (KeyError, ValueError):
        raise DataError(f"{name}: {text!r:.80} is not of the declared type {type_name}.") from None


def _parse_graphml(root: Element, name: str) -> GraphRecords:
    """Flatten nested graphs: their nodes and edges belong to the one graph."""
    for tag in ("hyperedge", "locator"):
        if root.find(f".//{tag}") is not None:
            raise DataError(f"{name} has a <{tag}>, which is not read. Save it as plain edges.")
    keys = {key.attrib["id"]: key for key in root.findall("key")}

    def parse_attribute(key: Element, text: str | None) -> dict[str, Any]:
        return {
            key.get("attr.name", key.attrib["id"]): _parse_value(text, key.get("attr.type"), name)
        }

    def parse_attributes(element: Element) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for key in keys.values():
            if key.get("for", "all") in (element.tag, "all") and key.findtext("default"):
                attributes |= parse_attribute(key, key.findtext("default"))
        for data in element.findall("data"):
            if data.get("key") not in keys:
                raise DataError(
                    f"{name} uses the key {data.get('key')!r}, and does not declare it."
                )
            if not len(data):
                attributes |= parse_attribute(keys[data.attrib["key"]], data.text)
            for column, tag, field in _YED_VALUES if len(data) else ():
                if (child := data.find(f".//{tag}")) is not None:
                    attributes.setdefault(column, child.get(field) if field else child.text)
        return attributes

    records = GraphRecords(name)
    records.nodes = [(node.attrib["id"], parse_attributes(node)) for node in root.iter("node")]
    for graph in root.iter("graph"):
        default = {"directed": True, "undirected": False}.get(graph.get("edgedefault", ""))
        for edge in graph.findall("edge"):
            directed = _parse_value(edge.get("directed"), "boolean", name)
            directed = default if directed is None else directed
            records.add_edge(
                edge.get("source"), edge.get("target"), parse_attributes(edge), directed
            )
        for tag in ("node", "edge"):
            records.validate_count(graph.get(f"parse.{tag}s"), len(graph.findall(tag)), f"{tag}s")
    return records


def _parse_gexf(root: Element, name: str) -> GraphRecords:
    (graph,) = root.findall("graph")
    declarations = {
        (group.get("class"), attribute.get("id")): attribute
        for group in graph.findall("attributes")
        for attribute in group.findall("attribute")
    }
    has_dates = graph.get("timeformat", "").lower().startswith("date")

    def parse_attribute(declaration: Element, text: str | None) -> dict[str, Any]:
        column = declaration.get("title", declaration.attrib["id"])
        return {column: _parse_value(text, declaration.get("type"), name)}

    def parse_attributes(element: Element) -> dict[str, Any]:
        spells, values = element.findall("spells/spell"), element.findall("attvalues/attvalue")
        ids = [value.get("for", value.get("id")) for value in values]
        location = f"{name}: the {element.tag} {element.get('id')!r}"
        if (
            len(spells) > 1
            or len(set(ids)) < len(ids)
            or element.attrib.keys() & {"timestamps", "intervals"}
            or any(value.attrib.keys() & _GEXF_TIMES for value in values)
        ):
            raise DataError(
                f"{location} changes over time, which one row can't hold. Export a table with a "
                "row for each time."
            )
        fields = element.attrib | (spells[0].attrib if spells else {})
        attributes = {"label": fields["label"]} if fields.get("label") else {}
        attributes |= {"pid": fields["pid"]} if "pid" in fields else {}
        attributes |= {"relation": fields["kind"]} if "kind" in fields else {}
        for field in ("weight", *_GEXF_TIMES):
            if text := fields.get(field):
                type_name = "long" if text.isdecimal() else "double"
                is_date = has_dates and field != "weight"
                value = text if is_date else _parse_value(text, type_name, name)
                attributes[field.removesuffix("open")] = value
        for (tag, _), declaration in declarations.items():
            if tag == element.tag and (default := declaration.findtext("default")):
                attributes = parse_attribute(declaration, default) | attributes
        for attribute_id, value in zip(ids, values, strict=True):
            if (element.tag, attribute_id) not in declarations:
                raise DataError(f"{location} has the undeclared attribute {attribute_id!r}.")
            attributes |= parse_attribute(
                declarations[element.tag, attribute_id], value.get("value")
            )
        attributes.pop("networkx_key", None)  # NetworkX's index among parallel edges
        return attributes

    records = GraphRecords(name)
    records.nodes = [(node.attrib["id"], parse_attributes(node)) for node in graph.iter("node")]
    if all(data.get("label", node_id) == node_id for node_id, data in records.nodes):
        for _, data in records.nodes:
            data.pop("label", None)  # writers repeat the id there
    has_kinds = graph.find(".//edge[@kind]") is not None
    for edge in graph.iter("edge"):
        directed = edge.get("type", graph.get("defaultedgetype", "undirected")) == "directed"
        attributes = ({"relation": "edge"} if has_kinds else {}) | parse_attributes(edge)
        records.add_edge(edge.get("source"), edge.get("target"), attributes, directed)
    for group in (*graph.findall("nodes"), *graph.findall("edges")):
        records.validate_count(group.get("count"), len(group), group.tag)
    return records
