"""Convert a graph object to tables, so that it takes the same path as files.

DGL, NetworkX and PyG graphs are detected by their attributes, so none of the three is imported.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gnnrun.errors import DataError
from gnnrun.io.edge_lists import build_edge_table, build_node_table, escape_attribute, is_symmetric
from gnnrun.io.entry import File
from gnnrun.io.formats.arrow import infer_array
from gnnrun.io.masks import MASK_SPLITS

_DGL_UNTYPED_RELATION = ("_N", "_E", "_N")
_PYG_STRUCTURE = ("edge_index", "batch", "ptr", "num_nodes")

EdgeType = tuple[str, str, str]  # the source type, the relation and the target type
GraphEntries = tuple[list[File], list[File]]


def convert_graph_to_tables(graph: Any) -> GraphEntries:
    """Return the node and edge entries of a DGL, NetworkX or PyG ``graph``.

    Node and edge data become columns, and masks such as ``train_mask`` become a split.
    In DGL and PyG, ids are node indices, and a relation is directed if one of its edges has no
    reverse with the same features.
    """
    if hasattr(graph, "canonical_etypes"):
        return _convert_dgl_graph(graph)
    if hasattr(type(graph), "node_stores"):
        return _convert_pyg_graph(graph)
    if hasattr(graph, "is_multigraph"):
        return _convert_networkx_graph(graph)
    raise DataError(
        "graph= takes a DGL graph, a NetworkX graph, or PyG's Data, HeteroData or Batch, not "
        f"{type(graph).__name__}."
    )


def get_default_label(graph: Any, entries: list[File]) -> str | None:
    """Return the conventional label column of the library of ``graph``, if ``entries`` have it."""
    name = "y" if hasattr(type(graph), "node_stores") else "label"
    return name if any(name in entry.path.column_names for entry in entries) else None


def _convert_networkx_graph(graph: Any) -> GraphEntries:
    # NetworkX's readers store a file's edge ids and multigraph keys as attributes.
    edges = [
        (src, dst, {key: value for key, value in data.items() if key not in ("id", "key")})
        for src, dst, data in graph.edges(data=True)
    ]
    node_table = build_node_table(list(graph.nodes(data=True)), graph.graph.get("node_default", {}))
    edge_table = build_edge_table(edges, graph.graph.get("edge_default", {}))
    return [File(node_table)], [File(edge_table, directed=graph.is_directed())]


def _convert_dgl_graph(graph: Any) -> GraphEntries:
    is_typed = graph.canonical_etypes != [_DGL_UNTYPED_RELATION]
    nodes = []
    for name in graph.ntypes:
        columns = {"id": np.arange(graph.num_nodes(name))}
        columns |= _convert_attributes(graph.nodes[name].data, "label")
        if graph.batch_size > 1:
            columns["graph"] = np.arange(graph.batch_size).repeat(graph.batch_num_nodes(name).cpu())
        nodes.append(File(pa.table(columns), type=name if is_typed else None))
    return nodes, [
        _make_edge_entry(
            graph.edges(etype=edge_type),
            _convert_attributes(graph.edges[edge_type].data, "label"),
            edge_type if is_typed else None,
        )
        for edge_type in graph.canonical_etypes
    ]


def _convert_pyg_graph(graph: Any) -> GraphEntries:
    is_typed = hasattr(type(graph), "node_types")
    node_stores = dict(graph.node_items()) if is_typed else {None: graph.node_stores[0]}
    edge_stores = dict(graph.edge_items()) if is_typed else {None: graph.edge_stores[0]}
    # `ToUndirected` adds `rev_buys`, which would leak the held-out links of `buys`.
    added_reverses = [(dst, f"rev_{name}", src) for src, name, dst in filter(None, edge_stores)]
    nodes, edges = [], []
    for name, store in node_stores.items():
        data = {key: store[key] for key in store.node_attrs() if key not in _PYG_STRUCTURE}
        if "batch" in store:
            if "y" in graph.stores[0] and "y" not in data and len(graph.y) == graph.num_graphs:
                data["y"] = graph.y[store["batch"]]  # one label for each graph
            data["graph"] = store["batch"]
        columns = {"id": np.arange(store.num_nodes or 0)} | _convert_attributes(data, "y")
        nodes.append(File(pa.table(columns), type=name))
    for edge_type, store in edge_stores.items():
        if "edge_index" not in store:
            raise DataError("The PyG graph has no edge_index.")
        if edge_type not in added_reverses:
            data = {key: store[key] for key in store.edge_attrs() if key not in _PYG_STRUCTURE}
            if "edge_weight" in data:
                data["weight"] = data.pop("edge_weight")
            columns = _convert_attributes(data, "y")
            edges.append(_make_edge_entry(store["edge_index"], columns, edge_type))
    return nodes, edges


def _make_edge_entry(
    edge_index: Any, columns: dict[str, pa.Array], edge_type: EdgeType | None
) -> File:
    src, dst = (_to_numpy(indices).astype(np.int64) for indices in edge_index)
    src_type, relation, dst_type = edge_type or (None, None, None)
    # Only floats are compared, since integers may be edge ids. The weight is not a feature.
    features = [
        values
        for name, values in columns.items()
        if name != "weight"
        and (pa.types.is_floating(values.type) or pa.types.is_fixed_size_list(values.type))
    ]
    return File(
        pa.table({"src": src, "dst": dst} | columns),
        relation=relation,
        src_type=src_type,
        dst_type=dst_type,
        directed=src_type != dst_type or not is_symmetric(src, dst, features) or None,
    )


def _to_numpy(values: Any) -> np.ndarray:
    """Convert a dense or sparse tensor to an array, with floats of any precision as float64."""
    if not isinstance(values, np.ndarray):
        values = (values.double() if values.is_floating_point() else values).to_dense()
        values = values.numpy(force=True)
    return np.asarray(values)


def _convert_attributes(data: Mapping[str, Any], label: str) -> dict[str, pa.Array]:
    columns = {}
    for name, tensor in data.items():
        if name in MASK_SPLITS or name.startswith("_"):  # such as DGL's `_ID`
            continue
        if isinstance(tensor, list | tuple):
            columns[name] = infer_array(list(tensor))
            continue
        values, dim = _to_numpy(tensor).ravel(), math.prod(tensor.shape[1:])
        if dim > 1:
            columns[name] = pa.FixedSizeListArray.from_arrays(values.astype(np.float64), dim)
        elif dim == 1:  # by convention, the class -1 means unlabelled
            is_class = name == label and values.dtype.kind == "i"
            columns[name] = pa.array(values, mask=(values == -1) & is_class)
    if mask_names := [name for name in MASK_SPLITS if name in data]:
        masks = [_to_numpy(data[name]).astype(bool) for name in mask_names]
        if any(mask.ndim > 1 for mask in masks) or (np.sum(masks, axis=0) > 1).any():
            raise DataError(
                "train_mask, val_mask and test_mask must be 1-dimensional and disjoint."
            )
        columns["split"] = pa.array(np.select(masks, [MASK_SPLITS[n] for n in mask_names], ""))
    return {escape_attribute(name): values for name, values in columns.items()}
