"""Node classification on one graph that has one node type and one undirected relation."""

import pickle
import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse

from gnnrun.datasets.download import fetch_file, make_github_url, validate_counts
from gnnrun.preprocessing.graph_construction import (
    build_homogeneous_graph,
    build_homogeneous_schema,
    build_numbered_labels,
)
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.splits import HELD_OUT_FRACTION, build_transductive_dataset, split_stratified
from gnnrun.storage.features import as_features
from gnnrun.storage.graph_data import SPLITS, Dataset, GraphData
from gnnrun.storage.schema import Labels
from gnnrun.system.bounds import Seed

PLANETOID_URL = make_github_url(
    "kimiyoung/planetoid", "af6abf468a772cc055bec88c52e4d6f51b7c37e3", "data/"
)
AMAZON_URL = make_github_url(
    "EdisonLeeeee/GraphData", "f8022c26b917346f2a461ffec0ec5ae24b36de68", "datasets/"
)
HETEROPHILOUS_URL = make_github_url(
    "yandex-research/heterophilous-graphs", "a431395582e929d88271309716bea4fe24ce6318", "data/"
)
NODE_COUNTS = {
    "cora": 2_708,
    "citeseer": 3_327,
    "pubmed": 19_717,
    "amazon_photo": 7_650,
    "minesweeper": 10_000,
    "tolokers": 11_758,
}
PLANETOID_VALIDATION_COUNT = 500


class _SciPyUnpickler(pickle.Unpickler):
    """Resolves private modules of old SciPy versions, such as `scipy.sparse.csr`."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class("scipy.sparse" if "scipy.sparse" in module else module, name)


def _load_pickle(file: Any) -> Any:
    """Load a pickle that `fetch_file` has verified against its published hash."""
    with file, warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # old NumPy's
        return _SciPyUnpickler(file, encoding="latin1").load()


def load_planetoid(
    corpus: Literal["cora", "citeseer", "pubmed"], normalize: bool = False
) -> Dataset:
    """Load the citation graph ``corpus`` with its public split (Yang et al. 2016).

    ``normalize`` scales each node's features to sum to 1, as in the GCN and GAT papers.
    """
    url = f"{PLANETOID_URL}ind.{corpus}."
    all_x, test_x, all_y, test_y, train_y, neighbors = (
        _load_pickle(fetch_file(corpus, url + name).open("rb"))
        for name in ("allx", "tx", "ally", "ty", "y", "graph")
    )
    test = np.loadtxt(fetch_file(corpus, url + "test.index"), dtype=np.int64)
    # The test rows come last and unordered. Citeseer has nodes with no row, hence no features.
    node_index = np.concatenate([np.arange(len(all_y)), test])
    x = sparse.coo_array(sparse.vstack([all_x, test_x]))
    values = x.data / x.sum(1)[x.row] if normalize else x.data
    x = sparse.csr_array((values, (node_index[x.row], x.col)), shape=(len(neighbors), x.shape[1]))
    y = np.zeros(len(neighbors), dtype=np.int64)
    y[node_index] = np.vstack([all_y, test_y]).argmax(1)
    edges = np.array([(src, dst) for src, targets in neighbors.items() for dst in targets]).T
    train, val = np.split(np.arange(len(train_y) + PLANETOID_VALIDATION_COUNT), [len(train_y)])
    labels = build_numbered_labels("class", all_y.shape[1])
    dataset = _build_dataset(corpus, x, edges, y, labels, (train, val, np.sort(test)))
    if not normalize:
        return dataset
    # The stored transformer scales new tables in the same way.
    transformer = TableTransformer.from_vector_schema(dataset.schema, normalize=True)
    return replace(dataset, schema=transformer.to_schema())


def load_amazon_photo(split_seed: Seed = 0) -> Dataset:
    """Load products that are bought together (McAuley et al. 2015; Shchur et al. 2018).

    The features are the words of a product's reviews. ``split_seed`` seeds a 60/20/20 split.
    """
    with np.load(fetch_file("amazon_photo", AMAZON_URL + "amazon_photo.npz")) as arrays:
        x, adjacency, metadata = (
            _load_pickle(_open_object_array(arrays.zip, name)).item()
            for name in ("node_attr", "adj_matrix", "metadata")
        )
        y = arrays["node_label"].astype(np.int64)
    split = split_stratified(y, (HELD_OUT_FRACTION, HELD_OUT_FRACTION), split_seed)
    nodes = [np.flatnonzero(split == index) for index in range(len(SPLITS))]
    labels = Labels("class", tuple(metadata["class_names"].tolist()))
    return _build_dataset("amazon_photo", x, adjacency.tocoo().coords, y, labels, nodes)


def _open_object_array(archive: Any, name: str) -> Any:
    """Open an array of objects in an npz ``archive``, at the pickle that follows its header."""
    file = archive.open(f"{name}.npy")
    file.readline()
    return file


def load_heterophilous(corpus: Literal["minesweeper", "tolokers"]) -> Dataset:
    """Load ``corpus`` with the first of its ten 50/25/25 splits (Platonov et al. 2023)."""
    with np.load(fetch_file(corpus, f"{HETEROPHILOUS_URL}{corpus}.npz")) as arrays:
        x, edges, y = arrays["node_features"], arrays["edges"].T, arrays["node_labels"]
        nodes = [np.flatnonzero(arrays[f"{split}_masks"][0]) for split in SPLITS]
    return _build_dataset(corpus, x, edges, y, build_numbered_labels("class", 2), nodes)


def _build_dataset(
    name: str, x: Any, edges: Any, y: np.ndarray, labels: Labels, nodes: Any
) -> Dataset:
    """Combine ``x`` [N, D], ``edges`` [2, E], ``y`` [N] and the ``nodes`` of the three splits."""
    validate_counts(name, nodes=(x.shape[0], NODE_COUNTS[name]))
    schema = build_homogeneous_schema(x.shape[1], labels)
    data = GraphData(build_homogeneous_graph(schema, x.shape[0], *edges), (as_features(x),))
    splits = dict(zip(SPLITS, nodes, strict=True))
    return build_transductive_dataset(schema, data, torch.from_numpy(y), splits)
