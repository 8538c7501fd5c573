"""Edge labels: which are inputs, the split, and the rows that ``predict`` writes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import gnnrun
from gnnrun.errors import DataError, suggest_names
from gnnrun.evaluation.node_features import NodeFeaturizer
from tests.support import NO_WANDB, build_experiment, get_losses

SIZE = 40
EDGE = [NO_WANDB, "task=edge", "dataset.label=bad", "trainer.epochs=2", "model.hidden=8"]
FILE = ["dataset=tables", "dataset.edges=e.csv", *EDGE]
DIRECTED = "dataset.directed=true"


def make_payments(rows=300):
    """Random labels. Each pair is listed both ways, and some pairs several times."""
    rng = np.random.default_rng(0)
    src = rng.integers(SIZE, size=rows)
    dst = (src + rng.integers(1, SIZE, rows)) % SIZE
    edges = pd.DataFrame({"src": src, "dst": dst, "amount": rng.normal(size=rows).round(3)})
    edges["bad"] = rng.integers(2, size=rows)
    both = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})], ignore_index=True)
    return both.assign(payment_id=range(len(both)))


def get_pair_keys(edges):
    return np.minimum(edges.src, edges.dst) * SIZE + np.maximum(edges.src, edges.dst)


def with_split(edges):
    return edges.assign(
        split=np.array(["train", "val", "train", "test", "train"])[get_pair_keys(edges) % 5]
    )


def to_pair_set(links):
    return {frozenset(link) for link in links[:, ::2].tolist()}


def get_input_label_pairs(graph_data):
    graph = graph_data.graph
    return to_pair_set(graph.triples[graph_data.edge_data.labels[graph.edge_ids].any(1)])


@pytest.mark.parametrize(("directed", "examples"), [("true", 600), ("false", 300)])
def test_split_keeps_pairs_together_and_counts_undirected_edges_once(directed, examples):
    make_payments().drop(columns="payment_id").to_csv("e.csv", index=False)
    _, data = build_experiment(*FILE, f"dataset.directed={directed}")
    train, val, test = (to_pair_set(graphs[0].examples.links) for graphs in data.splits.values())
    assert not (train & val) | (train & test) | (val & test)
    assert sum(graphs[0].num_examples for graphs in data.splits.values()) == examples
    assert get_input_label_pairs(data.val[0]) == get_input_label_pairs(data.test[0]) == train


@pytest.mark.parametrize("loader", ["full", "neighbor"])
def test_training_step_masks_the_labels_that_it_predicts(loader):
    edges = with_split(make_payments())
    edges.to_csv("e.csv", index=False)
    experiment, data = build_experiment(*FILE, DIRECTED, f"loader={loader}")
    graph_data, encoder = data.train[0], experiment.model.encoder.eval()

    def embed_first_step(rows):
        labels = graph_data.edge_data.labels.clone()
        labels[rows, :2] = labels[rows, :2].flip(1)
        changed = replace(graph_data, edge_data=replace(graph_data.edge_data, labels=labels))
        torch.manual_seed(1)
        batch = next(experiment.loader.iter_train_batches([changed])).batch
        rows = experiment.model.task.head.compute_embeddings(encoder(batch), batch.data)
        return rows, to_pair_set(batch.data.examples.links)

    out, scored = embed_first_step([])
    links = graph_data.edge_list.edges.links
    is_scored = torch.tensor([frozenset(link) in scored for link in links[:, ::2].tolist()])
    assert embed_first_step(is_scored)[0].equal(out)
    assert not embed_first_step(~is_scored)[0].equal(out)


def test_held_out_labels_and_their_source_change_no_loss_and_no_prediction():
    edges = with_split(make_payments())
    edges["stars"] = edges.bad * 3 + edges.payment_id % 3
    held_out = edges.split != "train"
    other = edges.assign(bad=edges.bad.mask(held_out, 1 - edges.bad), stars=edges.stars + held_out)
    settings = [*EDGE, DIRECTED, "trainer.epochs=1", "task.calibrate=false"]
    runs = [
        gnnrun.train([*settings, "dataset.label_source=stars"], edges=e) for e in (edges, other)
    ]
    assert get_losses(runs[0].run) == get_losses(runs[1].run)
    predicted = runs[0].predict(edges=edges)
    assert predicted.equals(runs[1].predict(edges=other))
    # The run knows which edges it held out, even where a table no longer says so.
    assert predicted.equals(runs[0].predict(edges=other.drop(columns="split")))


def test_labels_of_a_pair_that_a_given_split_divides_are_not_inputs():
    edges = make_payments()
    edges["split"] = np.array(["train", "val", "train", "test", "train", "train", "train"])[
        edges.index % 7
    ]
    edges.to_csv("e.csv", index=False)
    _, data = build_experiment(*FILE, DIRECTED)
    held_out = to_pair_set(data.val[0].examples.links) | to_pair_set(data.test[0].examples.links)
    assert (
        get_input_label_pairs(data.train[0]) == to_pair_set(data.train[0].examples.links) - held_out
    )
    assert any(
        "held-out row too" in note and "columns.time" in note for note in map(str, data.diagnostics)
    )


@pytest.mark.parametrize("name", ["rating", "weight"])
def test_column_that_thresholds_to_the_label_is_dropped(name):
    edges = make_payments()
    edges[name] = edges.bad + np.random.default_rng(0).uniform(0.1, 0.9, len(edges))
    edges.to_csv("e.csv", index=False)
    _, data = build_experiment(*FILE, DIRECTED)
    assert (data.schema.edges.features, data.train[0].graph.weight) == (1, None)
    assert any(
        f"{name} (thresholds on it give the label" in note for note in map(str, data.diagnostics)
    )


def test_column_binned_into_the_label_is_dropped_unless_included():
    edges = make_payments()
    edges.assign(bad=np.digitize(edges.amount, [-1, 0, 1]) * 3 % 4).to_csv("e.csv", index=False)
    _, data = build_experiment(*FILE, DIRECTED)
    assert data.schema.edges.features == 0
    assert any(
        "amount (thresholds on it give the label" in note for note in map(str, data.diagnostics)
    )
    assert build_experiment(*FILE, DIRECTED, "dataset.include=amount")[1].schema.edges.features == 1
    as_source = build_experiment(*FILE, DIRECTED, "dataset.label_source=amount")[1].schema.edges
    assert (as_source.features, as_source.labels) == (0, data.schema.edges.labels + 1)


@pytest.fixture
def trained():
    edges = with_split(make_payments())
    edges.to_csv("e.csv", index=False)
    return gnnrun.train([*FILE, DIRECTED]), edges


def test_predict_masks_each_rows_label_and_agrees_with_the_score(trained):
    run, edges = trained
    predicted = run.predict()
    columns = ["payment_id", "src", "dst"]
    assert predicted[columns].astype(int).equals(edges[columns])
    is_test = edges.split == "test"
    auroc = roc_auc_score(edges.bad[is_test], predicted.score_1[is_test])
    assert auroc == pytest.approx(run.result["test"]["auroc"])

    is_changed = get_pair_keys(edges) == get_pair_keys(edges)[edges.split == "train"].iloc[0]
    again = run.predict(edges=edges.assign(bad=edges.bad.mask(is_changed, 1 - edges.bad)))
    assert again[is_changed].equals(predicted[is_changed])
    assert not again.equals(predicted)

    new = edges[["src", "dst", "amount"]] + [100, 100, 0]  # other accounts, and no label
    assert len(run.predict(edges=new)) == len(new)


def test_pairs_get_the_predictions_of_edges_and_need_features(trained):
    run, edges = trained
    rows = edges.sample(30, random_state=0)
    pairs = rows[["payment_id", "src", "dst", "amount"]]
    expected = run.predict().loc[rows.index].reset_index(drop=True)
    pd.testing.assert_frame_equal(run.predict(pairs=pairs), expected, atol=1e-5)
    no_edge = pd.DataFrame({"src": [3, 3], "dst": [3, 3], "amount": [-1.0, 1.0]})
    assert run.predict(pairs=no_edge).score_1.nunique() == 2
    with pytest.raises(DataError, match="no column 'amount'"):
        run.predict(pairs=pairs.drop(columns="amount"))
    with pytest.raises(DataError, match="'3 to 999' fits no edge that this run can label"):
        run.predict(pairs=no_edge.assign(dst=999))


def test_edge_label_with_node_task_suggests_edge_task():
    make_payments().to_csv("e.csv", index=False)
    with pytest.raises(DataError, match=r"column of the edges.*set task=edge"):
        build_experiment("dataset=tables", "dataset.edges=e.csv", "dataset.label=bad")
    assert suggest_names("bad", []) == "There is none to choose from."


def test_evaluate_leaves_out_the_edges_that_the_run_has_seen(trained):
    run, edges = trained
    scored = run.evaluate(edges=edges.drop(columns="split"))
    assert scored["examples"] == {"test": (edges.split == "test").sum()}
    assert scored["test"] == pytest.approx(run.result["test"])


@pytest.fixture
def split_by_day():
    """Every pair has a training row, and then either a validation row or a test row."""
    early = make_payments(100).assign(split="train")
    split = np.where(get_pair_keys(early) % 2, "val", "test")
    edges = pd.concat([early, early.assign(amount=early.amount + 9, split=split)])
    edges = edges.drop(columns="payment_id").reset_index(drop=True)
    return gnnrun.train([*EDGE, DIRECTED], edges=edges), edges


def test_a_test_row_does_not_make_the_other_rows_of_its_pair_new(split_by_day):
    run, edges = split_by_day
    scored = run.evaluate(edges=edges.drop(columns="split"))
    assert scored["examples"] == {"test": (edges.split == "test").sum()}
    assert scored["test"] == pytest.approx(run.result["test"])
    assert run.evaluate(edges=edges)["val"] == pytest.approx(run.result["val"])


def test_diagnostic_on_a_new_row_of_a_seen_pair_suggests_time(split_by_day):
    run, edges = split_by_day
    later = pd.concat([edges, edges[:1].assign(amount=0.5, split="test")])
    (note,) = [note for note in run.evaluate(edges=later)["notes"] if "not scored" in note]
    assert note.startswith("1 row is on a pair of nodes")
    assert "dataset.columns.time" in note
    only_new = pd.concat([edges.assign(split="train"), later[-1:]])
    with pytest.raises(DataError, match=r"no example to score.*dataset\.columns\.time"):
        run.evaluate(edges=only_new)


def test_a_held_out_label_on_a_training_pair_is_never_an_input(split_by_day):
    run, edges = split_by_day
    flipped = edges.assign(bad=edges.bad.where(edges.split == "train", 1 - edges.bad))
    assert run.predict(edges=flipped.drop(columns="split")).equals(run.predict(edges=edges))


def test_undirected_edge_prediction_is_symmetric():
    edges = with_split(make_payments())
    scores = gnnrun.train(EDGE, edges=edges).predict(edges=edges).score_1.to_numpy()
    np.testing.assert_allclose(scores[:300], scores[300:], atol=1e-6)


def test_labels_can_come_from_a_separate_table():
    edges = with_split(make_payments()).drop_duplicates(["src", "dst"])
    expected = gnnrun.train([*EDGE, DIRECTED], edges=edges)
    edges.drop(columns=["bad", "split"]).to_csv("e.csv", index=False)
    edges[["src", "dst", "bad", "split"]][::-1].to_csv("labels.csv", index=False)
    run = gnnrun.train([*FILE, DIRECTED, "dataset.examples=labels.csv"])
    assert get_losses(run.run) == get_losses(expected.run)
    assert run.predict().equals(expected.predict(edges=edges))
    pd.DataFrame({"src": [3], "dst": [3], "bad": [1]}).to_csv("labels.csv", index=False)
    with pytest.raises(DataError, match="line 2: no edge has this src and the dst '3'"):
        build_experiment(*FILE, "dataset.examples=labels.csv")


def test_entire_graphs_are_held_out_and_no_label_is_an_input():
    edges = make_payments().assign(graph=lambda edges: edges.payment_id % 10)
    run = gnnrun.train([*EDGE, DIRECTED], edges=edges)
    predicted = run.predict(edges=edges)
    assert predicted.payment_id.astype(int).equals(edges.payment_id)
    assert predicted.equals(run.predict(edges=edges.drop(columns="bad")))


def test_random_labels_listed_in_both_directions_score_at_chance():
    settings = [*EDGE, DIRECTED, "trainer.epochs=8", "model.layers=2", "trainer.monitor=loss"]
    run = gnnrun.train(settings, edges=make_payments(rows=400))
    # With the reverse edge's label as an input, the model would approach a loss of 0.
    assert get_losses(run.run)[-1] > 0.6
    assert run.result["test"]["auroc"] < 0.65


def test_tree_features_exclude_the_labels_of_the_examples_pair():
    edges = with_split(make_payments())
    is_changed = get_pair_keys(edges) == get_pair_keys(edges)[edges.split == "train"].iloc[0]
    rows = []
    for table in (edges, edges.assign(bad=edges.bad.mask(is_changed, 1 - edges.bad))):
        table.to_csv("e.csv", index=False)
        experiment, data = build_experiment(*FILE, DIRECTED)
        featurizer = NodeFeaturizer(data.schema, data.train)
        rows.append(experiment.model.task.build_tree_inputs(featurizer, data.train, True))
    differs = (rows[0] != rows[1]).any(1).numpy()
    assert differs.any()
    assert not differs[is_changed[edges.split == "train"]].any()


def test_ratings_are_factorised():
    """Each rating is the product of two signs, of which no node's mean rating says anything."""
    rng = np.random.default_rng(0)
    src, dst = np.divmod(np.arange(SIZE * SIZE), SIZE)
    taste, trait = rng.choice([-1, 1], (2, SIZE))
    stars = taste[src] * trait[dst] + rng.normal(0, 0.1, len(src))
    edges = pd.DataFrame({"src": src, "dst": SIZE + dst, "stars": stars})
    settings = [NO_WANDB, "task=edge", "dataset.label=stars", "model=mlp", "trainer.epochs=20"]
    assert gnnrun.train(settings, edges=edges).result["val"]["rmse"] < 0.3


@pytest.mark.parametrize(("follows", "is_rating"), [("tail", False), ("log", False), ("", True)])
@pytest.mark.slow
def test_number_explained_by_edge_features_is_not_factorised(follows, is_rating):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(SIZE, size=(1500, 2)), columns=["src", "dst"])
    edges["delay"] = rng.lognormal(1, 1.3, len(edges))
    signal = {"tail": edges.delay / 10, "log": np.log(edges.delay), "": 0}[follows]
    edges["late"] = signal + rng.normal(0, 0.3, len(edges))
    trained = gnnrun.train(
        [NO_WANDB, "task=edge", DIRECTED, "dataset.label=late", "trainer.epochs=40"], edges=edges
    )

    schema = trained.experiment.schema
    assert bool(schema.node_types[0].vectors) == is_rating
    (column,) = schema.preprocessing["edge_columns"][0]["columns"]
    assert (column["asinh_scale"] == [0]) == (follows == "tail")
    assert trained.result["test"]["rmse"] < 0.4
