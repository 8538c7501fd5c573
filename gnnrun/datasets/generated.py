"""Generated graphs, which need no download."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from gnnrun.preprocessing.graph_construction import (
    build_graph,
    build_homogeneous_graph,
    build_homogeneous_schema,
    build_numbered_labels,
)
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import as_features
from gnnrun.storage.graph_data import SPLITS, Dataset, GraphData
from gnnrun.storage.schema import Labels, NodeType, Relation, Schema
from gnnrun.system.bounds import Count, Natural, Seed

AtLeastTwo = Annotated[int, Field(ge=2)]
RELIABLE_FRACTION = 0.35  # of the nodes, whose features encode their true class
HOMOPHILY = 0.7  # the fraction of edges that are sampled within a class

GENRES = ("comedy", "drama", "thriller")
RATING_COUNT = 4  # for each user and rating relation
RATINGS = tuple(Relation("user", name, "film") for name in ("likes", "dislikes", "skips"))
FOLLOWS, MADE = Relation("user", "follows", "user"), Relation("studio", "made", "film")
FILM_SCHEMA = Schema(
    (NodeType("user", 4), NodeType("film", 8), NodeType("studio", 2)),
    (*RATINGS, FOLLOWS, MADE),
    Labels("class", GENRES, ("user",)),
)


def generate_homogeneous(
    nodes: Count = 400,
    graphs: Count = 8,
    held_out: Natural = 2,
    degree: Natural = 8,
    features: AtLeastTwo = 16,
    classes: AtLeastTwo = 6,
    seed: Seed = 0,
) -> Dataset:
    """Generate ``graphs`` training graphs, and ``held_out`` each for validation and test.

    Neighbours tend to share a class. The features of a third of the nodes encode their class, and
    those of the rest a random class; the first feature says which. So the MLP is the worst model,
    GCN's mean over the neighbours is better, and attention to the reliable neighbours is best.
    """
    rng = np.random.default_rng(seed)
    schema = build_homogeneous_schema(features, build_numbered_labels("class", classes))
    centroids = rng.normal(size=(classes, features - 1))

    def generate_graph(name: str) -> GraphData:
        y = rng.integers(classes, size=nodes)
        is_reliable = rng.random(nodes) < RELIABLE_FRACTION
        encoded_class = np.where(is_reliable, y, rng.integers(classes, size=nodes))
        noise = rng.standard_normal((nodes, features - 1), dtype=np.float32)
        x = np.column_stack([2.0 * is_reliable - 1, centroids[encoded_class] + noise])

        src = rng.integers(nodes, size=nodes * degree // 2)
        sizes = np.bincount(y, minlength=classes)
        sorted_index = (np.cumsum(sizes) - sizes)[y[src]] + rng.integers(sizes[y[src]])
        same_class = np.argsort(y, kind="stable")[sorted_index]
        uniform = rng.integers(nodes, size=len(src))
        dst = np.where(rng.random(len(src)) < HOMOPHILY, same_class, uniform)
        graph = build_homogeneous_graph(schema, nodes, src, dst)
        examples = NodeExamples(torch.arange(nodes), torch.from_numpy(y))
        return GraphData(graph, (as_features(x),), examples, name=name)

    splits = (
        [generate_graph(f"{split}-{index}") for index in range(count)]
        for split, count in zip(SPLITS, (graphs, held_out, held_out), strict=True)
    )
    return Dataset.from_splits(schema, splits)


def generate_heterogeneous(
    nodes: Count = 200, graphs: Count = 4, held_out: Count = 2, seed: Seed = 0
) -> Dataset:
    """Generate graphs of ``nodes`` users, whose labels can be learned only from the relations.

    A user's label is the genre that they like; they dislike a second, and skip the third. Each user
    has equally many edges to films of each genre. Follows and studios are noise. The last
    validation graph has no follows, and the last test graph no studios.
    """
    rng, node_types = np.random.default_rng(seed), FILM_SCHEMA.node_types
    centroids = 2 * rng.normal(size=(len(GENRES), node_types[1].width))
    genre_size = max(RATING_COUNT, nodes // 4)

    def generate_graph(name: str, omitted: Relation | None) -> GraphData:
        counts = [nodes, genre_size * len(GENRES), 0 if omitted == MADE else 10]
        x = [rng.normal(size=(n, t.width)) for n, t in zip(counts, node_types, strict=True)]
        x[1] += centroids.repeat(genre_size, axis=0)
        preferences = rng.permuted(np.tile(np.arange(len(GENRES)), (nodes, 1)), axis=1)

        users, edges = np.arange(nodes).repeat(RATING_COUNT), {}
        for relation, genre in zip(RATINGS, preferences.T, strict=True):
            films = rng.integers(genre_size, size=(nodes, 1)) + np.arange(RATING_COUNT)
            edges[relation] = users, (genre[:, None] * genre_size + films % genre_size).ravel()
        edges[FOLLOWS] = users, rng.integers(nodes, size=len(users))
        edges[MADE] = rng.integers(10, size=counts[1]), np.arange(counts[1])
        graph = build_graph(FILM_SCHEMA, counts, {r: e for r, e in edges.items() if r != omitted})
        examples = NodeExamples(torch.arange(nodes), torch.from_numpy(preferences[:, 0].copy()))
        return GraphData(graph, tuple(map(as_features, x)), examples, name=name)

    specs = (("train", graphs, None), ("val", held_out, FOLLOWS), ("test", held_out, MADE))
    splits = (
        [generate_graph(f"{split}-{i}", omitted if i == count - 1 else None) for i in range(count)]
        for split, count, omitted in specs
    )
    return Dataset.from_splits(FILM_SCHEMA, splits)
