"""Knowledge graphs: for link prediction, transductive and inductive, and for entity labels."""

import csv
import gzip
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from gnnrun.datasets.builders import split_off_validation
from gnnrun.datasets.download import fetch_file, make_github_url, validate_counts
from gnnrun.preprocessing.graph_construction import (
    build_graph_from_triples,
    build_knowledge_graph_schema,
    make_embedding_indices,
)
from gnnrun.splits import build_transductive_dataset
from gnnrun.splits.links import LinkSplit
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.node_context import get_structural_dim
from gnnrun.storage.schema import Labels, NodeType, Relation, Schema
from gnnrun.system.bounds import Rate, Seed

CONVE_URL = make_github_url("TimDettmers/ConvE", "f3c0eb286025410fa5b4c04696c918264163d0ca")
GRAIL_URL = make_github_url("kkteru/grail", "2a3dffa719518e7e6250e355a2fb37cd932de91e", "data/")
RDF_GRAPH_URL = make_github_url(
    "alexanderdesouza/latent-GCN", "9a3b70966ae041f41105315ca4fc55e13af89681", "data/"
)
RDF_SPLIT_URL = make_github_url(
    "tkipf/relational-gcn", "4bec1341dd46b72bf482f7ed26c2dca4533577f6", "rgcn/data/"
)
ARCHIVES = {"fb15k237": "FB15k-237.tar.gz", "wn18rr": "WN18RR.tar.gz", "umls": "umls.tar.gz"}
SPLIT_FILES = ("train.txt", "valid.txt", "test.txt")
PUBLISHED_COUNTS = {
    # entities, relations, and the triples of each split
    "fb15k237": (14_541, 237, 272_115, 17_535, 20_466),
    "wn18rr": (40_943, 11, 86_835, 3_034, 3_134),
    "umls": (135, 46, 5_216, 652, 661),
    # entities, relations, triples, training nodes and test nodes
    "aifb": (8_285, 45, 29_043, 140, 36),
    "mutag": (23_644, 23, 74_227, 272, 68),
}


def load_knowledge_graph(corpus: Literal["fb15k237", "wn18rr", "umls"]) -> Dataset:
    """Load ``corpus`` in its published split. The message graph is the training triples."""
    with tarfile.open(fetch_file(corpus, CONVE_URL + ARCHIVES[corpus])) as archive:
        splits = [_read_triples(archive.extractfile(name)) for name in SPLIT_FILES]
    triples, entities, relations = _index_triples(np.concatenate(splits))
    counts = len(entities), len(relations), *map(len, splits)
    validate_counts(corpus, counts=(counts, PUBLISHED_COUNTS[corpus]))
    schema = build_knowledge_graph_schema(len(entities), relations, None)
    x = make_embedding_indices(len(entities))
    graphs = _build_link_splits(schema, triples, splits, x, entities)
    return Dataset.from_splits(schema, ([data] for data in graphs))


def load_grail(split: Literal["fb237_v1", "fb237_v2", "WN18RR_v1"] = "fb237_v1") -> Dataset:
    """Load one graph to train and validate on, and another to test on (Teru et al. 2020).

    The two graphs of ``split`` share only their relations. All held-out triples of a graph are
    filtered from its rankings, including those that are not scored.
    """
    training, unseen = (
        [
            _read_triples(fetch_file(f"grail/{directory}", f"{GRAIL_URL}{directory}/{name}"))
            for name in SPLIT_FILES
        ]
        for directory in (split, f"{split}_ind")
    )
    relations = sorted(set(training[0][:, 1]))
    schema = Schema(
        (NodeType("entity", get_structural_dim(len(relations)), structural=True),),
        tuple(Relation("entity", name, "entity") for name in relations),
    )

    def build_splits(splits: list[np.ndarray], name: str) -> list[GraphData]:
        triples, entities, _ = _index_triples(np.concatenate(splits), relations)
        x = torch.zeros(len(entities), 0)
        return _build_link_splits(schema, triples, splits, x, entities, name=name)

    graphs = *build_splits(training, "training")[:2], build_splits(unseen, "unseen")[2]
    return Dataset.from_splits(schema, ([data] for data in graphs))


def load_rdf(
    corpus: Literal["aifb", "mutag"],
    validation: Rate = 0.2,
    split_seed: Seed = 0,
    link_split: LinkSplit | None = None,
) -> Dataset:
    """Load ``corpus`` for entity classification, as in the R-GCN paper.

    The fraction ``validation`` of each class's training nodes is held out.
    """
    from pyoxigraph import NamedNode, RdfFormat, parse

    path = fetch_file(corpus, f"{RDF_GRAPH_URL}{corpus}/{corpus}_stripped.nt.gz")
    terms = [
        [term.value if isinstance(term, NamedNode) else str(term) for term in quad.triple]
        for quad in parse(gzip.decompress(path.read_bytes()), RdfFormat.N_TRIPLES, lenient=True)
    ]
    triples, entities, relations = _index_triples(np.array(terms, dtype=object))
    train, test = (
        pd.read_csv(fetch_file(corpus, f"{RDF_SPLIT_URL}{corpus}/{name}"), sep="\t", dtype=str)
        for name in ("trainingSet.tsv", "testSet.tsv")
    )
    examples = pd.concat([train, test])
    classes, names = pd.factorize(examples.iloc[:, 2], sort=True)
    schema = build_knowledge_graph_schema(len(entities), relations, Labels("class", tuple(names)))
    graph = build_graph_from_triples(schema, len(entities), triples)
    counts = len(entities), len(relations), graph.num_edges, len(train), len(test)
    validate_counts(corpus, counts=(counts, PUBLISHED_COUNTS[corpus]))

    nodes, count = pd.Index(entities).get_indexer(examples.iloc[:, 0]), len(train)
    y = torch.zeros(len(entities), dtype=torch.long)
    y[nodes] = torch.from_numpy(classes)
    splits = split_off_validation(
        nodes[:count], nodes[count:], classes[:count], validation, split_seed
    )
    data = GraphData(graph, (make_embedding_indices(len(entities)),), ids=(entities,))
    reason = "It picks the validation nodes, so it needs dataset.validation above 0."
    inactive = {} if validation or link_split else {"dataset.split_seed": reason}
    return replace(build_transductive_dataset(schema, data, y, splits), inactive_settings=inactive)


def _read_triples(file: Any) -> np.ndarray:
    options = {"sep": "\t", "header": None, "na_filter": False, "quoting": csv.QUOTE_NONE}
    return np.asarray(pd.read_csv(file, dtype=str, **options))


def _index_triples(
    names: np.ndarray, relations: list[str] | None = None
) -> tuple[np.ndarray, list[str], list[str]]:
    """Convert ``names`` [E, 3] to indices. Return them, and the sorted entities and relations."""
    endpoints, entities = pd.factorize(names[:, ::2].ravel(), sort=True)
    relations = relations or sorted(set(names[:, 1]))
    relation = pd.Index(relations).get_indexer(names[:, 1])
    return np.column_stack([endpoints[::2], relation, endpoints[1::2]]), list(entities), relations


def _build_link_splits(
    schema: Schema,
    triples: np.ndarray,
    splits: Sequence[np.ndarray],
    x: Any,
    entities: list[str],
    **fields: Any,
) -> list[GraphData]:
    """Return the graph of the first of ``splits``, with each split's ``triples`` as examples."""
    graph, held_out = (
        build_graph_from_triples(schema, len(entities), subset)
        for subset in np.split(triples, [len(splits[0])])
    )
    data = GraphData(graph, (x,), ids=(entities,), held_out=held_out, **fields)
    split_links = torch.from_numpy(triples).split(list(map(len, splits)))
    return [data.with_examples(LinkExamples(links)) for links in split_links]
