"""Generated graphs for the link task."""

import numpy as np

from gnnrun.preprocessing.graph_construction import build_graph, make_embedding_indices
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.schema import NodeType, Relation, Schema
from tests.support import build_experiment

TREATS, TREATED_BY = Relation("a.b", "治疗", "type"), Relation("type", "Side Effect", "a.b")
LIKE, RARE = Relation("a.b", "like", "a.b", True), Relation("type", "like", "type")


def make_dataset(counts, edges):
    schema = Schema(tuple(NodeType(name, 0, n) for name, n in counts.items()), tuple(edges))
    graph = build_graph(schema, list(counts.values()), edges)
    return Dataset(
        schema, (GraphData(graph, tuple(map(make_embedding_indices, counts.values()))),), (), ()
    )


def make_heterogeneous_dataset(seed=0):
    """Has unusual names, and a reversed, an undirected and a rare relation."""
    a, b, c = np.random.default_rng(seed).integers([[12], [9], [12]], size=(3, 60))
    edges = {TREATS: (a, b), TREATED_BY: (b, a), LIKE: (a, c), RARE: ([0, 1, 2], [3, 4, 2])}
    return make_dataset({"a.b": 12, "type": 9}, edges)


def build_link_experiment(dataset, *overrides):
    return build_experiment(
        "model=rgcn", "task=link", "model.hidden=8", *overrides, dataset=dataset
    )
