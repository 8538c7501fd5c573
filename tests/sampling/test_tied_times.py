"""Neither row order nor node ids change a prediction, however many events share a time."""

import numpy as np
import pandas as pd
import pytest

from tests.sampling.support import perturb_weights, train_temporal

NUM_NODES, NUM_EDGES = 30, 500


def make_tied_edges(seed, has_features):
    random = np.random.default_rng(seed)
    src, dst = random.integers(NUM_NODES, size=(2, NUM_EDGES))
    edges = {"src": src, "dst": dst, "when": random.integers(8, size=NUM_EDGES)}
    edges["fraud"] = random.choice(["no", "yes"], NUM_EDGES)
    if has_features:
        edges["amount"] = random.integers(3, size=NUM_EDGES) / 2
    return pd.DataFrame(edges)


def permute_rows_and_ids(edges):
    random = np.random.default_rng(1)
    new_ids = random.permutation(NUM_NODES) + 100
    renamed = edges.assign(src=new_ids[edges.src], dst=new_ids[edges.dst])
    return renamed.iloc[random.permutation(len(edges))], new_ids


@pytest.mark.parametrize(
    ("model", "has_features", "directed"),
    [("gat", True, True), ("gcn", False, True), ("rgcn", False, False)],
)
def test_edge_predictions_ignore_row_order_and_ids(model, has_features, directed):
    edges = make_tied_edges(0, has_features)
    settings = {"task": "edge", "dataset__label": "fraud", "dataset__label_delay": 1}
    settings |= {"model": model, "dataset__directed": directed, "loader__fanout": [3, 5]}
    trained = perturb_weights(train_temporal(None, edges, **settings))
    permuted, _ = permute_rows_and_ids(edges)
    expected = trained.predict(edges=edges).score_yes.to_numpy()[permuted.index]
    actual = trained.predict(edges=permuted.reset_index(drop=True)).score_yes
    assert expected.std() > 1e-3
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_link_scores_ignore_row_order_and_ids():
    edges = make_tied_edges(2, False).drop(columns="fraud")[:300]
    settings = {"task": "link", "task__periods": 4, "dataset__directed": True, "loader__fanout": 3}
    trained = perturb_weights(train_temporal(None, edges, **settings))
    permuted, new_ids = permute_rows_and_ids(edges)
    pairs = pd.DataFrame({"src": np.arange(NUM_NODES), "dst": np.roll(np.arange(NUM_NODES), 1)})
    expected = trained.predict(edges=edges, pairs=pairs).score
    renamed = pairs.apply(lambda column: new_ids[column])
    actual = trained.predict(edges=permuted.reset_index(drop=True), pairs=renamed).score
    assert expected.std() > 1e-3
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)


def test_row_order_does_not_choose_among_many_tied_edges():
    """A hub has more indistinguishable in-edges at time 0 than the sampler takes together."""
    random = np.random.default_rng(0)
    to_hub = pd.DataFrame({"src": np.arange(1, 61), "dst": 0, "when": 0})
    src, dst = random.integers(61, size=(2, 200))
    later = pd.DataFrame({"src": src, "dst": dst, "when": random.integers(1, 9, 200)})
    edges = pd.concat([to_hub, later], ignore_index=True)
    edges["fraud"] = random.choice(["no", "yes"], len(edges))
    settings = {"task": "edge", "dataset__label": "fraud", "dataset__directed": True}
    trained = perturb_weights(train_temporal(None, edges, dataset__label_delay=0, **settings))
    expected = trained.predict(edges=edges).score_yes
    actual = trained.predict(edges=edges[::-1].reset_index(drop=True)).score_yes[::-1]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
