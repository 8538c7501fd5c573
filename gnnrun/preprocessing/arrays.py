"""Load one large graph from NumPy files. Its features are memory-mapped."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from gnnrun.errors import DataError
from gnnrun.graph import MAX_SIZE
from gnnrun.graph.indexing import group_by_key
from gnnrun.io.reader import compute_fingerprint
from gnnrun.preprocessing.graph_construction import (
    EdgeRows,
    build_graph,
    build_numbered_labels,
    make_embedding_indices,
)
from gnnrun.splits import RandomSplitter, SplitInput, build_transductive_dataset
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.graph_data import SPLITS, Dataset, GraphData, Split
from gnnrun.storage.hashes import hash_rows
from gnnrun.storage.schema import EdgeDims, Labels, NodeType, Relation, Schema
from gnnrun.system.bounds import Seed

ARRAY_NAMES = ("edges", "relation", "x", "y", *SPLITS, "edge_x")
MAX_CATEGORIES = 100_000  # classes, or relations
CHUNK_VALUES = 2**24  # the number of feature values that are validated at a time


def from_arrays(
    folder: str,
    directed: bool = False,
    label_kind: Literal["auto", "class", "number"] = "auto",
    split_seed: Seed = 0,
) -> Dataset:
    """Load the files `ARRAY_NAMES` of the directory ``folder``; only ``edges.npy`` is required.

    ``split_seed`` seeds a 60/20/20 split if no file gives one. Invalid arrays raise `DataError`.
    """
    files = _ArrayDirectory(Path(folder).expanduser())
    if (edges := files.read_array("edges", "iu", (2,))) is None:
        raise DataError(f"{files.directory} has no edges.npy.")
    is_valid = 2 in edges.shape and edges.shape != (2, 2)
    files.validate_condition(
        is_valid, "edges", f"has the shape {edges.shape}, not [2, E] or [E, 2] with E ≠ 2"
    )
    src, dst = edges if len(edges) == 2 else edges.T
    x = files.read_features("x", (2,))
    y = files.read_array("y", "iubf", (1, 2), None if x is None else len(x))
    node_count = next((len(a) for a in (x, y) if a is not None), int(edges.max(initial=0)) + 1)
    files.validate_range("edges", edges, 0, min(node_count, MAX_SIZE))

    relation_rows = _group_by_relation(files, len(src), directed)
    node_type = NodeType("node", vectors=node_count) if x is None else NodeType("node", x.shape[1])
    schema, edge_data, edge_rows = Schema((node_type,), tuple(relation_rows)), None, None
    if (edge_x := files.read_features("edge_x", (1, 2), len(src))) is not None:
        schema = replace(schema, edges=EdgeDims(edge_x.shape[1], edge_x.shape[1]))
        edge_data, edge_ids = EdgeData.from_features(edge_x, edge_x), np.arange(len(edge_x))
        hashes = torch.cat([hash_rows(chunk) for chunk in edge_x.split(2**16)]).numpy()
        edge_rows = {r: EdgeRows(edge_ids[i], hashes[i]) for r, i in relation_rows.items()}
    endpoints = {relation: (src[i], dst[i]) for relation, i in relation_rows.items()}
    graph = build_graph(schema, [node_count], endpoints, rows=edge_rows)
    inputs = make_embedding_indices(node_count) if x is None else x
    data = GraphData(graph, (inputs,), edge_data=edge_data)

    dataset = Dataset(schema, (data,), (data,), (data,))
    if y is not None:
        dataset = _add_labels(files, schema, data, *_parse_labels(files, y, label_kind), split_seed)
    # A file may be a symbolic link, so its path is not resolved.
    paths = [path.absolute() for path in map(files.get_path, ARRAY_NAMES) if path.exists()]
    sources = tuple(replace(compute_fingerprint(path), path=str(path)) for path in paths)
    return replace(dataset, sources=sources)


@dataclass(frozen=True)
class _ArrayDirectory:
    directory: Path

    def get_path(self, name: str) -> Path:
        return self.directory / f"{name}.npy"

    def validate_condition(self, condition: bool | np.bool_, name: str, problem: str) -> None:
        if not condition:
            raise DataError(f"{self.get_path(name)} {problem}.")

    def read_array(
        self, name: str, dtype_kinds: str, ndims: tuple[int, ...], row_count: int | None = None
    ) -> np.ndarray | None:
        """Memory-map the array ``name``, or return None if there is no such file."""
        if not self.get_path(name).exists():
            return None
        try:
            array = np.asarray(np.lib.format.open_memmap(self.get_path(name), "r"))
        except ValueError as error:
            raise DataError(
                f"{self.get_path(name)} is not an array of numbers ({error})."
            ) from None
        if array.shape[1:] == (1,) and 1 in ndims:
            array = array[:, 0]
        self.validate_condition(
            array.dtype.kind in dtype_kinds and array.dtype.isnative,
            name,
            f"holds {array.dtype}, not "
            + {"f": "floats", "iubf": "numbers"}.get(dtype_kinds, "integers"),
        )
        self.validate_condition(
            array.ndim in ndims and row_count in (None, len(array)),
            name,
            f"has the shape {array.shape}; it needs {' or '.join(map(str, ndims))} axes"
            + (f" and {row_count} rows" if row_count else ""),
        )
        return array

    def read_features(
        self, name: str, ndims: tuple[int, ...], row_count: int | None = None
    ) -> torch.Tensor | None:
        """Return the finite floats ``name`` as a memory-mapped [N, D] tensor, or None."""
        if (x := self.read_array(name, "f", ndims, row_count)) is None:
            return None
        self.validate_condition(x.size > 0, name, "is empty")
        x = x.reshape(len(x), -1)
        step = max(1, CHUNK_VALUES // x.shape[1])
        for start in range(0, len(x), step):
            if not (is_finite := np.abs(x[start : start + step]) < np.float32(1e15)).all():
                row, column = np.argwhere(~is_finite)[0] + (start, 0)
                self.validate_condition(
                    False, name, f"holds {x[row, column]} in row {row}, column {column}"
                )
        with warnings.catch_warnings(action="ignore"):  # it is read-only, and nothing writes to it
            return torch.from_numpy(x)

    def validate_range(self, name: str, values: np.ndarray, start: int, end: int) -> None:
        for value in (values.min(), values.max()) if values.size else ():
            self.validate_condition(
                start <= value < end, name, f"holds {value}, outside {start} to {end - 1}"
            )


def _group_by_relation(
    files: _ArrayDirectory, edge_count: int, directed: bool
) -> dict[Relation, np.ndarray | slice]:
    """Return the edge indices of each relation."""
    if (relation := files.read_array("relation", "iu", (1,), edge_count)) is None:
        return {Relation("node", "edge", "node", not directed): slice(None)}
    files.validate_range("relation", relation, 0, MAX_CATEGORIES)
    offsets, order = group_by_key(relation, int(relation.max(initial=0)) + 1)
    return {
        Relation("node", str(index), "node", not directed): edge_indices
        for index, edge_indices in enumerate(np.split(order, offsets[1:-1]))
    }


def _parse_labels(
    files: _ArrayDirectory, y: np.ndarray, label_kind: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return integer classes [N], float targets [N] or flags [N, C], and the [N] labelled mask."""
    is_known, is_float = ~np.isnan(y), y.dtype.kind == "f"
    if y.ndim == 2:
        is_binary = np.isin(y[is_known], (0, 1)).all()
        files.validate_condition(
            is_binary, "y", "has several columns, so it may hold only 0, 1 and NaN"
        )
        return y.astype(np.float32), is_known.all(1)
    files.validate_condition(not np.isinf(y).any(), "y", "holds an infinite label")
    is_integral = (y[is_known] % 1 == 0).all()
    for is_invalid, problem in (
        (
            label_kind == "auto" and is_float and is_integral,
            "holds floats that are all integers. Set dataset.label_kind to class or number",
        ),
        (label_kind == "class" and not is_integral, "holds fractions, which are not classes"),
        (
            label_kind == "number" and not is_float and y.min() == -1,
            "holds -1, which may mean no label. Save floats, with NaN for no label",
        ),
    ):
        files.validate_condition(not is_invalid, "y", problem)
    if label_kind == "number" or (label_kind == "auto" and is_float):
        return y.astype(np.float64), is_known
    y = np.where(is_known, y, np.int64(-1))
    files.validate_range("y", y, -1, MAX_CATEGORIES)
    problem = "holds fewer than two classes. Number them from 0; -1 is no label"
    files.validate_condition(len(np.unique(y[y >= 0])) >= 2, "y", problem)
    return y.astype(np.int64), y >= 0


def _add_labels(
    files: _ArrayDirectory,
    schema: Schema,
    data: GraphData,
    y: np.ndarray,
    is_labelled: np.ndarray,
    seed: int,
) -> Dataset:
    nodes = given = _read_splits(files, is_labelled)
    if not given:
        examples = SplitInput(is_labelled, strata=y if y.dtype.kind == "i" else None)
        codes = RandomSplitter(seed=seed).compute_split_codes(examples)
        nodes = {split: np.flatnonzero(codes == index) for index, split in enumerate(SPLITS)}
    if not len(nodes.get("train", ())):
        raise DataError(f"{files.directory} has no labelled training node in train.npy and y.npy.")
    if y.ndim == 2:
        labels = build_numbered_labels("multilabel", y.shape[1])
    elif y.dtype.kind == "i":
        labels = build_numbered_labels("class", int(y.max()) + 1)
    else:
        train_y = y[nodes["train"]]
        labels = Labels("number", ("y",), (), float(train_y.mean()), float(train_y.std()) or 1.0)
    schema = replace(schema, labels=labels)
    inactive = {"dataset.split_seed": "train.npy and the other split files give the split."}
    dataset = build_transductive_dataset(schema, data, torch.from_numpy(y), nodes)
    return replace(dataset, inactive_settings=inactive if given else {})


def _read_splits(files: _ArrayDirectory, is_labelled: np.ndarray) -> dict[Split, np.ndarray]:
    """Return the nodes of each split that has a file, of indices or of a mask."""
    nodes, counts = {}, np.zeros(len(is_labelled), dtype=np.int64)
    for split in SPLITS:
        if (indices := files.read_array(split, "iub", (1,))) is None:
            continue
        if indices.dtype == bool:
            indices = np.flatnonzero(np.asarray(files.read_array(split, "b", (1,), len(counts))))
        files.validate_range(split, indices, 0, len(counts))
        nodes[split] = indices = indices.astype(np.int64)
        counts += np.bincount(indices, minlength=len(counts))
        for is_invalid, cause in ((counts > 1, "is listed twice"), (~is_labelled, "has no label")):
            for node in indices[is_invalid[indices]][:1]:
                files.validate_condition(False, split, f"names the node {node}, which {cause}")
    return nodes
