"""Graphs with several node types: ACM, IMDB, and drugs and diseases."""

import zipfile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse

from gnnrun.datasets.builders import split_off_validation
from gnnrun.datasets.download import fetch_file, make_github_url, validate_counts
from gnnrun.preprocessing.graph_construction import (
    build_graph,
    build_numbered_labels,
    make_embedding_indices,
)
from gnnrun.splits import build_transductive_dataset
from gnnrun.storage.features import as_features
from gnnrun.storage.graph_data import SPLITS, Dataset, GraphData
from gnnrun.storage.schema import Labels, NodeType, Relation, Schema
from gnnrun.system.bounds import Rate, Seed

ACM_URL = make_github_url(
    "liun-online/HeCo", "20e8ca2042838877b2c815279920218b6bbea1db", "data/acm/"
)
IMDB_URL = make_github_url("YJJGo/PM-HGNN", "0f9d341e77cbec0cea73a2690b479807292179c5", "data/")
IMDB_NODE_COUNTS = {"movie": 4_932, "director": 2_393, "actor": 6_124, "keyword": 7_971}
IMDB_GENRES = ("Romance", "Thriller", "Comedy", "Action", "Drama")
# By their index in the file. Each odd index is the reverse of the preceding relation.
IMDB_RELATIONS = {
    0: Relation("movie", "directed_by", "director"),
    2: Relation("movie", "stars", "actor"),
    4: Relation("movie", "about", "keyword"),
}
DRUG_URL = make_github_url(
    "gu-yaowen/REDDA", "1852f75f522e37b7aa8d6c7bc460bd0fbf6fe6a6", "dataset/Kdataset/"
)
DRUG_NODE_COUNTS = {"drug": 894, "disease": 454, "gene": 20_561, "pathway": 314}
# Each relation's file and row count.
DRUG_EDGE_FILES = {
    Relation("drug", "treats", "disease"): ("associations/Kdataset", 2_704),
    Relation("drug", "targets", "protein"): ("associations/drug_protein", 4_397),
    Relation("protein", "encoded_by", "gene"): ("associations/protein_gene", 18_545),
    Relation("gene", "part_of", "pathway"): ("associations/gene_pathway", 25_995),
    Relation("pathway", "involved_in", "disease"): ("associations/pathway_disease", 19_530),
    Relation("disease", "resembles", "disease", True): ("interactions/disease_disease", 42_046),
    Relation("pathway", "interacts", "pathway", True): ("interactions/pathway_pathway", 1_669),
}


def load_acm() -> Dataset:
    """Load papers with their authors and subjects (Zhao et al. 2020), in HeCo's split."""
    x = sparse.load_npz(fetch_file("acm", ACM_URL + "p_feat.npz"))
    y = torch.from_numpy(np.load(fetch_file("acm", ACM_URL + "labels.npy")).astype(np.int64))
    edges = {
        Relation("paper", name, dst_type): tuple(
            np.loadtxt(fetch_file("acm", f"{ACM_URL}p{dst_type[0]}.txt"), dtype=np.int64).T
        )
        for name, dst_type in (("written_by", "author"), ("about", "subject"))
    }
    nodes = {split: np.load(fetch_file("acm", f"{ACM_URL}{split}_60.npy")) for split in SPLITS}
    counts = {"paper": x.shape[0]} | {r.dst_type: int(e[1].max()) + 1 for r, e in edges.items()}
    validate_counts(
        "acm",
        nodes=(list(counts.values()), [4_019, 7_167, 60]),
        examples=(list(map(len, nodes.values())), [180, 1_000, 1_000]),
    )
    labels = build_numbered_labels("class", 3, "paper")
    return build_transductive_dataset(*_build_data(counts, {"paper": x}, edges, labels), y, nodes)


def load_imdb(validation: Rate = 0.2, split_seed: Seed = 0) -> Dataset:
    """Load HGB's films with their directors, actors and keywords (Lv et al. 2021).

    A film has several genres. The fraction ``validation`` of the training films is held out.
    """
    with zipfile.ZipFile(fetch_file("imdb", IMDB_URL + "IMDB.zip")) as archive:
        links = np.loadtxt(archive.open("link.dat"), dtype=np.int64, usecols=(0, 1, 2))
        # A line has a node's index, name and type, and then its features or its genres.
        node_rows, train_rows, test_rows = (
            [line.split(b"\t") for line in archive.read(name).splitlines()]
            for name in ("node.dat", "label.dat", "label.dat.test")
        )
    x = {}
    for index, name in enumerate(list(IMDB_NODE_COUNTS)[:-1]):  # keywords have no features
        text = pa.array([row[3] for row in node_rows if int(row[2]) == index], pa.string())
        values = pc.split_pattern(text, ",").flatten().cast(pa.float32())
        x[name] = values.to_numpy().reshape(IMDB_NODE_COUNTS[name], -1)
    y = torch.zeros(IMDB_NODE_COUNTS["movie"], len(IMDB_GENRES))
    for film, _, _, genres in train_rows + test_rows:
        y[int(film), list(map(int, genres.split(b",")))] = 1
    train, test = (np.array([int(row[0]) for row in rows]) for rows in (train_rows, test_rows))
    validate_counts("imdb", examples=((len(train), len(test)), (1_371, 3_202)))
    offsets = dict(zip(IMDB_NODE_COUNTS, np.cumsum([0, *IMDB_NODE_COUNTS.values()]), strict=False))
    edges = {
        relation: tuple((links[links[:, 2] == index, :2] - [0, offsets[relation.dst_type]]).T)
        for index, relation in IMDB_RELATIONS.items()
    }
    labels = Labels("multilabel", IMDB_GENRES, ("movie",))
    nodes = split_off_validation(train, test, np.zeros(len(train)), validation, split_seed)
    return build_transductive_dataset(*_build_data(IMDB_NODE_COUNTS, x, edges, labels), y, nodes)


def load_drug_disease() -> Dataset:
    """Load part of REDDA's Kdataset (Gu et al. 2022), which has no features and no split.

    The relation ``resembles`` is weighted by similarity.
    """
    ids = {
        name: _read_drug_table(f"omics/{name}", count).iloc[:, 1].tolist()
        for name, count in DRUG_NODE_COUNTS.items()
    }
    tables = {relation: _read_drug_table(*file) for relation, file in DRUG_EDGE_FILES.items()}
    edges = {relation: list(table.iloc[:, :2].to_numpy().T) for relation, table in tables.items()}
    # The proteins are those that have an edge, and their ids are their indices in the source.
    targets, encoded = (edges[r] for r in edges if "protein" in (r.src_type, r.dst_type))
    proteins = np.union1d(targets[1], encoded[0])
    targets[1], encoded[0] = proteins.searchsorted(targets[1]), proteins.searchsorted(encoded[0])
    ids["protein"] = list(map(str, proteins))
    counts = {name: len(values) for name, values in ids.items()}
    weights = {r: table["Sim"].to_numpy() for r, table in tables.items() if "Sim" in table}
    schema, data = _build_data(counts, {}, edges, None, weights, ids=tuple(ids.values()))
    return Dataset(schema, (data,), (), ())


def _read_drug_table(name: str, row_count: int) -> pd.DataFrame:
    table = pd.read_csv(fetch_file("drug_disease", f"{DRUG_URL}{name}.csv"))
    validate_counts("drug_disease", **{f"rows in {name}.csv": (len(table), row_count)})
    return table


def _build_data(
    counts: dict[str, int],
    x: dict[str, Any],
    edges: dict[Relation, Any],
    labels: Labels | None,
    weights: dict[Relation, Any] | None = None,
    **fields: Any,
) -> tuple[Schema, GraphData]:
    """Build the graph. A node type of ``counts`` that has no features in ``x`` gets embeddings."""
    node_types, inputs = zip(
        *(
            (NodeType(name, x[name].shape[1]), as_features(x[name]))
            if name in x
            else (NodeType(name, vectors=count), make_embedding_indices(count))
            for name, count in counts.items()
        ),
        strict=True,
    )
    schema = Schema(node_types, tuple(edges), labels)
    graph = build_graph(schema, list(counts.values()), edges, weights)
    return schema, GraphData(graph, inputs, **fields)
