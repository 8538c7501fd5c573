"""Read a directory in the TUDataset layout (Morris et al. 2020): many graphs with a label each."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import DataError
from gnnrun.io.content import validate_size
from gnnrun.io.edge_lists import combine_graph_tables, is_symmetric
from gnnrun.io.table import Table

_SUFFIXES = (
    "A", "graph_indicator", "graph_labels", "graph_attributes", "node_labels", "node_attributes",
    "edge_labels", "edge_attributes",
)  # fmt: skip


def find_tudataset_files(directory: Path) -> dict[str, Path]:
    """Return the files in ``directory``, or in PyG's ``raw/`` under it, by their suffix."""
    indicators = [
        p for d in (directory, directory / "raw") for p in d.glob("*_graph_indicator.txt")
    ]
    if len(indicators) > 1:
        raise DataError(f"{directory} holds {len(indicators)} TUDatasets. Give each a directory.")
    return {
        suffix: path
        for indicator in indicators
        for suffix in _SUFFIXES
        if (path := indicator.with_name(indicator.name.replace("graph_indicator", suffix))).exists()
    }


def read_tudataset(files: dict[str, Path], name: str) -> Table:
    """Return the edges of ``files``, with nodes that have the columns id, graph and label."""
    if "A" not in files:
        raise DataError(f"{name} has the graph indicator of a TUDataset, and no file NAME_A.txt.")
    validate_size(sum(path.stat().st_size for path in files.values()), name, decompressed=False)

    def read_array(suffix: str, row_count: int | None = None) -> np.ndarray:
        dtype = np.float64 if suffix.endswith("attributes") else np.int64
        try:
            array = np.loadtxt(files[suffix], dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")
        except ValueError as error:
            raise DataError(f"Can't read {files[suffix]}: {error}") from None
        if row_count not in (None, len(array)):
            raise DataError(f"{files[suffix]} has {len(array):,} rows, and needs {row_count:,}.")
        return array

    def read_features(prefix: str, row_count: int) -> dict[str, pa.Array]:
        columns = {}
        for suffix in sorted(files.keys() & {f"{prefix}_labels", f"{prefix}_attributes"}):
            array = read_array(suffix, row_count)
            # Node and edge labels are categories; the prefix keeps them from being read as numbers.
            array = np.char.add("class_", array.astype(str)) if "labels" in suffix else array
            for index, values in enumerate(array.T):
                columns[suffix[:-1] + (f"_{index}" if array.shape[1] > 1 else "")] = pa.array(
                    values
                )
        return columns

    (src, dst), (graph,) = read_array("A").T, read_array("graph_indicator").T
    if graph.min() < 1 or min(src.min(), dst.min()) < 1 or max(src.max(), dst.max()) > len(graph):
        raise DataError(f"{name}: graphs are numbered from 1, and nodes 1 to {len(graph):,}.")
    nodes = {"id": np.arange(1, len(graph) + 1), "graph": graph} | read_features("node", len(graph))
    if targets := [suffix for suffix in ("graph_labels", "graph_attributes") if suffix in files]:
        labels = read_array(targets[0], int(graph.max()))[graph - 1]
        nodes["label"] = labels[:, 0] if labels.shape[1] == 1 else pa.array(list(labels))
    if len(targets) > 1:
        message = f"{files['graph_attributes']} is not read: it may hold further targets."
        emit_warning("unused_file", message)
    features = read_features("edge", len(src))
    edges = pa.table({"src": src, "dst": dst, "graph": graph[src - 1]} | features)
    directed = not is_symmetric(src, dst, list(features.values()))
    edges = edges if directed else edges.filter(src <= dst)
    return combine_graph_tables(name, pa.table(nodes), edges, directed)
