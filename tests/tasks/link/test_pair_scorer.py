"""Pair features for links: their values, the scorer, its baselines, and its explanations."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import gnnrun
from gnnrun.errors import UserError
from gnnrun.sampling.pair_features import WalkFeatures, compute_ease_scores
from gnnrun.storage.schema import Relation
from tests.tasks.link.support import build_link_experiment, make_dataset, make_heterogeneous_dataset

SETTINGS = {"task": "link", "wandb.mode": "disabled", "trainer.epochs": 2, "model.hidden": 8}
USERS_AND_ITEMS = {"dataset.src_type": "user", "dataset.dst_type": "item"}


def generate_cliques(count=30, size=6):
    src, dst = np.triu_indices(size, 1)
    offsets = size * np.arange(count)[:, None]
    return pd.DataFrame({"src": (offsets + src).ravel(), "dst": (offsets + dst).ravel()})


def generate_plays(user_count=60, item_count=48, genre_count=4):
    """Each user plays about two thirds of the items of one genre."""
    genres = np.arange(user_count)[:, None] % genre_count == np.arange(item_count) % genre_count
    user, item = np.nonzero(genres & (np.random.default_rng(0).random(genres.shape) < 0.67))
    return pd.DataFrame({"src": [f"u{u}" for u in user], "dst": [f"i{i}" for i in item]})


@pytest.mark.parametrize("shape", [(7, 12), (12, 7)])
def test_ease_equals_its_closed_form(shape):
    x = (np.random.default_rng(0).random(shape) < 0.4).astype(np.float32)
    inverse = np.linalg.inv(x.T @ x + 3 * np.eye(shape[1]))
    expected = x @ (np.eye(shape[1]) - inverse / inverse.diagonal())
    np.testing.assert_allclose(compute_ease_scores(sparse.csr_array(x), 3), expected, atol=1e-5)


def test_features_count_walks_and_are_equal_from_both_ends():
    dataset = make_heterogeneous_dataset()
    data, adjacency = dataset.train[0], torch.zeros(21, 21)
    adjacency[data.graph.src, data.graph.dst] = adjacency[data.graph.dst, data.graph.src] = 1
    adjacency.fill_diagonal_(0)
    walks = WalkFeatures(data, dataset.schema)

    def compute_features(nodes, relation, backward, candidates):
        nodes = torch.tensor(nodes)
        constants = torch.full_like(nodes, relation), torch.full_like(nodes, backward)
        return walks.compute_features(nodes, *constants, candidates)

    first, second = range(12), range(12, 21)
    for relation, (src, dst) in enumerate(
        [(first, second), (second, first), (first, first), (second, second)]
    ):
        forward = compute_features(src, relation, 0, dst)
        backward = compute_features(
            dst, relation, not dataset.schema.relations[relation].symmetric, src
        )
        torch.testing.assert_close(forward, backward.transpose(0, 1))
        for length in range(2, 7):
            expected = adjacency.matrix_power(length)[src][:, dst].log1p()
            torch.testing.assert_close(forward[..., 2 * (length - 2)], expected)


def test_training_link_is_absent_from_the_graph_of_its_features():
    experiment, dataset = build_link_experiment(make_heterogeneous_dataset())
    folds = list(experiment.model.task._iter_folds(dataset.train, torch.Generator()))
    assert sum(data.num_examples for data, _ in folds) == dataset.train[0].num_examples
    for data, _ in folds:
        src, _, dst = data.examples.links.T.numpy()
        assert not WalkFeatures(data, dataset.schema).adjacency[src, dst].any()


def test_auto_enables_pair_features_for_one_relation_on_a_small_graph(monkeypatch):
    def has_scorer(*overrides):
        experiment, _ = build_link_experiment(make_heterogeneous_dataset(), *overrides)
        return experiment.model.task.pair_scorer is not None

    one_relation = "task.relation=a.b:like:a.b"
    assert has_scorer(one_relation)
    assert not has_scorer()
    assert not has_scorer(one_relation, "recipe=fixed")
    monkeypatch.setattr("gnnrun.tasks.link.auto_settings.MAX_NODES", 20)
    assert not has_scorer(one_relation)


def test_default_ranks_by_common_neighbors_and_explains_with_them():
    edges = generate_cliques()
    trained = gnnrun.train(SETTINGS, edges=edges)
    without = gnnrun.train(SETTINGS | {"task.pair_features": False}, edges=edges)
    assert trained.result["test"]["mrr"] > max(0.9, without.result["test"]["mrr"])

    edges = edges[1:]  # without the link 0 - 1
    top = trained.predict(edges=edges, queries=pd.DataFrame({"src": [0]}), k=3)
    assert str(top["dst"][0]) == "1"
    for pairs in (top[["src", "dst"]], pd.DataFrame({"src": top["dst"], "dst": top["src"]})):
        scores = trained.predict(edges=edges, pairs=pairs)["score"]
        np.testing.assert_allclose(scores, top["score"], atol=1e-4)
    paths = trained.explain(edges=edges, src="0", dst="1").query("kind == 'path'")
    assert sorted(text.split()[2] for text in paths["removed"]) == ["2", "3", "4", "5"]


def test_explanation_names_the_users_similar_items():
    plays = generate_plays()
    trained = gnnrun.train(SETTINGS | USERS_AND_ITEMS, edges=plays)
    paths = trained.explain(edges=plays, src="u0", dst="i0").query("kind == 'path'")
    items = {text.split()[2] for text in paths["removed"]}
    assert len(items) == 5
    assert items <= set(plays.query("src == 'u0'")["dst"]) - {"i0"}


@pytest.mark.parametrize("has_time", [False, True])
def test_random_graph_scores_at_chance(has_time):
    rng = np.random.default_rng(0)
    pairs = rng.permutation(np.transpose(np.triu_indices(200, 1)))[:2000]
    edges, settings = pd.DataFrame(pairs, columns=["src", "dst"]), dict(SETTINGS)
    if has_time:
        edges["time"] = np.arange(len(edges))
        settings |= {"dataset.columns.time": "time", "task.periods": 4}
    trained = gnnrun.train(settings, edges=edges)
    assert trained.result["test"]["hits@10"] < 0.1  # 10 of about 180 candidates: 0.056


def test_item_baselines_recover_the_genres():
    plays = generate_plays()
    user, item = (plays[end].str[1:].astype(int).to_numpy() for end in ("src", "dst"))
    given = make_dataset(
        {"user": 60, "item": 48}, {Relation("user", "plays", "item"): (user, item)}
    )
    experiment, dataset = build_link_experiment(given)
    scores = dict(experiment.model.task.score_baselines(dataset, 0))
    for name in ("item-kNN", "EASE"):
        assert scores[name]["test"].metrics["recall@10"] > 0.95


def test_new_user_gets_a_list_from_their_links():
    plays = generate_plays()
    trained = gnnrun.train(SETTINGS | USERS_AND_ITEMS, edges=plays)
    new_plays = pd.DataFrame({"src": "new", "dst": ["i1", "i5", "i9"]})
    top = trained.predict(edges=pd.concat([plays, new_plays]), k=3)
    assert top["src"].nunique() == 61
    items = top.query("src == 'new' and basis == 'model'")["dst"]
    assert [int(item[1:]) % 4 for item in items] == [1, 1, 1]
    request = {
        "nodes": [{"id": "new", "type": "user"}],
        "edges": new_plays.to_dict("records"),
        "k": 3,
    }
    response = trained.service(edges=plays).answer(json.dumps(request))
    assert [row["dst"] for row in response["predictions"]] == list(items)
    with pytest.raises(UserError, match="108 of 108 nodes are new"):
        trained.predict(edges="other" + plays)


@pytest.mark.slow
def test_item_without_links_is_recommended_by_its_features():
    plays, index = generate_plays(), np.arange(56)  # nobody plays the last 8 items
    genres = np.array(["jazz", "rock", "folk", "pop"])[index % 4]
    items = pd.DataFrame({"id": [f"i{i}" for i in index], "type": "item", "genre": genres})
    settings = {"task": "link", "wandb.mode": "disabled"} | USERS_AND_ITEMS
    top = gnnrun.train(settings, nodes=items, edges=plays).predict(items, plays, k=14)
    unplayed_count = 14 - top["src"].map(plays["src"].value_counts())
    user, item = (
        top[top["rank"] <= unplayed_count][end].str[1:].astype(int) for end in ("src", "dst")
    )
    assert (user % 4 == item % 4).all()
    assert (item >= 48).sum() == 2 * 60
