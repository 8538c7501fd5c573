"""Protein-protein interaction graphs of 24 tissues (Zitnik & Leskovec 2017)."""

import io
import json
import logging
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from gnnrun.datasets.download import fetch_file, get_local_path, make_github_url, validate_counts
from gnnrun.errors import DataError
from gnnrun.preprocessing.graph_construction import (
    build_homogeneous_graph,
    build_homogeneous_schema,
    build_numbered_labels,
)
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import as_features
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.schema import Schema

log = logging.getLogger(__name__)

ARCHIVE_URL = "https://snap.stanford.edu/graphsage/ppi.zip"
FILES_URL = make_github_url(
    "sufeidechabei/PPI-Inductive", "fbc195917273c4eb5efa27f41d6f440dbb51205c", "ppi/"
)
FILE_NAMES = ("ppi-G.json", "ppi-feats.npy", "ppi-class_map.json")
NODE_COUNTS = {"train": 44_906, "valid": 6_514, "test": 5_524}
NUM_FEATURES, NUM_LABELS = 50, 121
MIN_GRAPH_NODES = 100  # the smallest tissue has 591 nodes


class SplitArrays(NamedTuple):
    x: np.ndarray  # [N, 50], standardised on the training nodes
    y: np.ndarray  # [N, 121], NaN for an unlabelled node
    graph_index: np.ndarray  # [N]
    edges: np.ndarray  # [E, 2]


def ppi() -> Dataset:
    """Load 20 training graphs, 2 validation graphs and 2 test graphs."""
    schema = build_homogeneous_schema(NUM_FEATURES, build_numbered_labels("multilabel", NUM_LABELS))
    path = _fetch_source()
    try:
        splits = zip(NODE_COUNTS, _read_source(path), strict=True)
        return Dataset.from_splits(schema, (_build_graphs(*split, schema) for split in splits))
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, IndexError, TypeError) as error:
        raise DataError(
            f"{path} does not hold PPI ({error}). Save {ARCHIVE_URL} as "
            f"{get_local_path('ppi', ARCHIVE_URL)}."
        ) from None


def _fetch_source() -> Path:
    """Return the archive, or the directory that has its three files."""
    archive = get_local_path("ppi", ARCHIVE_URL)
    if archive.exists():  # in either layout; its counts are validated in place of its hash
        return archive
    if all(archive.with_name(name).exists() for name in FILE_NAMES):
        return archive.parent
    try:
        return fetch_file("ppi", ARCHIVE_URL)
    except DataError as archive_error:
        log.info("ppi.zip is unavailable. Trying a copy of its three files.")
        try:
            for name in FILE_NAMES:
                fetch_file("ppi", FILES_URL + name)
        except DataError:
            raise DataError(f"Both sources of PPI failed. {archive_error}") from None
    return archive.parent


def _read_source(path: Path) -> list[SplitArrays]:
    if path.is_dir():
        return list(_read_graphsage_layout(lambda name: (path / name).read_bytes()))
    with zipfile.ZipFile(path) as archive:
        if "train_graph.json" in archive.namelist():
            return list(_read_dgl_layout(archive.read))
        return list(_read_graphsage_layout(lambda name: archive.read(f"ppi/{name}")))


def _parse_edges(node_link_data: dict) -> np.ndarray:
    return np.array([(link["source"], link["target"]) for link in node_link_data["links"]])


def _read_dgl_layout(read_file: Callable[[str], bytes]) -> Iterator[SplitArrays]:
    for split in NODE_COUNTS:
        x, y, graph_index = (
            np.load(io.BytesIO(read_file(f"{split}_{name}.npy")))
            for name in ("feats", "labels", "graph_id")
        )
        edges = _parse_edges(json.loads(read_file(f"{split}_graph.json")))
        yield SplitArrays(x, y, graph_index, edges)


def _read_graphsage_layout(read_file: Callable[[str], bytes]) -> Iterator[SplitArrays]:
    graph_json, features_npy, labels_json = map(read_file, FILE_NAMES)
    graph, labels = json.loads(graph_json), json.loads(labels_json)
    nodes, edges = sorted(graph["nodes"], key=lambda node: node["id"]), _parse_edges(graph)
    x = np.load(io.BytesIO(features_npy)).astype(np.float64)
    y = np.array([labels.get(str(node["id"]), [np.nan] * NUM_LABELS) for node in nodes], float)
    split_index = np.array([2 if node["test"] else int(node["val"]) for node in nodes])
    mean, std = x[split_index == 0].mean(0), x[split_index == 0].std(0)
    x = (x - mean) / np.where(std > 0, std, 1)
    for index in range(len(NODE_COUNTS)):
        mask = split_index == index
        split_edges = (np.cumsum(mask) - 1)[edges[mask[edges].all(1)]]
        yield SplitArrays(
            x[mask], y[mask], _infer_graph_index(split_edges, mask.sum()), split_edges
        )


def _infer_graph_index(edges: np.ndarray, num_nodes: int) -> np.ndarray:
    """Number the ranges of nodes that no edge crosses, since GraphSAGE's files have no graph ids.

    A range under `MIN_GRAPH_NODES` is a small component, and joins the graph before it.
    """
    last_neighbor = np.arange(num_nodes)
    np.maximum.at(last_neighbor, edges.min(1), edges.max(1))
    range_ends = np.flatnonzero(np.maximum.accumulate(last_neighbor) == np.arange(num_nodes)) + 1
    sizes = np.diff(range_ends, prepend=0)
    return np.repeat(np.cumsum(sizes >= MIN_GRAPH_NODES).clip(min=1), sizes)


def _build_graphs(split: str, arrays: SplitArrays, schema: Schema) -> Iterator[GraphData]:
    x, y, graph_index, edges = arrays
    validate_counts(
        "ppi",
        features=(x.shape, (NODE_COUNTS[split], NUM_FEATURES)),
        labels=(y.shape, (NODE_COUNTS[split], NUM_LABELS)),
    )
    # Copies differ in whether they list self-loops. A layer that needs them adds them.
    src, dst = edges[edges[:, 0] != edges[:, 1]].T
    for index, graph_id in enumerate(np.unique(graph_index)):
        node_mask = graph_index == graph_id
        local_index, edge_mask = np.cumsum(node_mask) - 1, node_mask[src] & node_mask[dst]
        graph = build_homogeneous_graph(
            schema, int(node_mask.sum()), local_index[src[edge_mask]], local_index[dst[edge_mask]]
        )
        labels = torch.from_numpy(y[node_mask].astype(np.float32))
        labelled = (~labels.isnan().any(1)).nonzero()[:, 0]
        examples = NodeExamples(labelled, labels[labelled])
        yield GraphData(graph, (as_features(x[node_mask]),), examples, name=f"{split}-{index}")
