"""PPI from GraphSAGE's layout and from DGL's, on generated archives."""

import hashlib
import io
import json
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler

from gnnrun.datasets import download, ppi, protein_interactions
from gnnrun.errors import DataError
from tests.support import serve_http

GRAPH_SIZES = {"train": [130, 110, 120], "valid": [105, 140], "test": [115]}
ARCHIVE = Path("data/ppi/ppi.zip")


def encode_array(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def encode_archive(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def generate_layouts():
    """Return the same graphs in both layouts. Each is a path, then three isolated nodes."""
    random, total = np.random.default_rng(0), sum(map(sum, GRAPH_SIZES.values()))
    x, y = random.integers(2, size=(total, 50)), random.integers(2, size=(total, 121))
    x[:, 10] = 0
    scaled = StandardScaler().fit(x[: sum(GRAPH_SIZES["train"])]).transform(x)
    nodes, links, dgl_files = [], [], {}
    for split, sizes in GRAPH_SIZES.items():
        offset, starts = len(nodes), np.cumsum([0, *sizes]).tolist()
        edges = [
            (i, i + 1) for s, n in zip(starts, sizes, strict=False) for i in range(s, s + n - 4)
        ]
        edges.append((0, 0))
        flags = {"val": split == "valid", "test": split == "test"}
        nodes += [{"id": offset + index, **flags} for index in range(sum(sizes))]
        links += [{"source": offset + src, "target": offset + dst} for src, dst in edges]
        both_directions = [{"source": a, "target": b} for e in edges for a, b in (e, e[::-1])]
        dgl_files |= {
            f"{split}_graph.json": json.dumps({"links": both_directions}),
            f"{split}_feats.npy": encode_array(scaled[offset : len(nodes)]),
            f"{split}_labels.npy": encode_array(y[offset : len(nodes)]),
            f"{split}_graph_id.npy": encode_array(np.repeat(range(len(sizes)), sizes)),
        }
    graphsage_files = {
        "ppi/ppi-G.json": json.dumps({"nodes": nodes, "links": links}).encode(),
        "ppi/ppi-feats.npy": encode_array(x),
        "ppi/ppi-class_map.json": json.dumps(dict(enumerate(y.tolist()))).encode(),
    }
    return graphsage_files, dgl_files


GRAPHSAGE_FILES, DGL_FILES = generate_layouts()


@pytest.fixture
def served_files(monkeypatch):
    """The files of a loopback mirror, by path."""
    files = {}

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path[1:] in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path[1:], b""))

    node_counts = {split: sum(sizes) for split, sizes in GRAPH_SIZES.items()}
    monkeypatch.setattr(protein_interactions, "NODE_COUNTS", node_counts)
    with serve_http(Mirror) as address:
        monkeypatch.setenv("GNNRUN_MIRROR", address)
        yield files


def assert_equals_dgl_layout(dataset):
    ARCHIVE.write_bytes(encode_archive(DGL_FILES))
    assert [len(graphs) for graphs in dataset.splits.values()] == [3, 2, 1]
    for graphs, expected_graphs in zip(dataset.splits.values(), ppi().splits.values(), strict=True):
        for actual, expected in zip(graphs, expected_graphs, strict=True):
            assert actual.name == expected.name
            assert actual.graph.triples.equal(expected.graph.triples)
            assert actual.examples.y.equal(expected.examples.y)
            torch.testing.assert_close(actual.x[0], expected.x[0])


def test_the_original_archive_is_downloaded_and_equals_dgls_copy(served_files, monkeypatch):
    served_files["ppi/ppi.zip"] = archive = encode_archive(GRAPHSAGE_FILES)
    monkeypatch.setattr(download, "_read_digests", lambda _: {hashlib.sha256(archive).hexdigest()})
    assert_equals_dgl_layout(ppi())


def test_the_three_files_are_downloaded_once_if_the_archive_is_unavailable(served_files):
    served_files |= GRAPHSAGE_FILES
    ppi()
    served_files.clear()
    assert_equals_dgl_layout(ppi())


def test_a_download_without_the_pinned_hash_is_not_kept(served_files):
    served_files["ppi/ppi.zip"] = encode_archive(GRAPHSAGE_FILES)
    with pytest.raises(DataError, match="wrong hash"):
        ppi()
    assert not list(ARCHIVE.parent.iterdir())


def test_the_error_names_the_file_to_save_when_both_sources_fail(served_files, cli, tmp_path):
    code, _, error = cli("dataset=ppi")
    assert code == 1
    assert f"{protein_interactions.ARCHIVE_URL} and save it as {tmp_path}/data/ppi/ppi.zip" in error
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>", "does not hold PPI"),
        (encode_archive(DGL_FILES), r"\(44906, 50\) were published"),
    ],
    ids=["not an archive", "other counts"],
)
def test_another_local_file_is_refused_and_kept(content, message):
    ARCHIVE.parent.mkdir(parents=True)
    ARCHIVE.write_bytes(content)
    with pytest.raises(DataError, match=message):
        ppi()
    assert ARCHIVE.read_bytes() == content
