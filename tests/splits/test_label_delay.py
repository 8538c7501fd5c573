"""A label that is not yet known when a split begins does not influence that split's scores."""

import numpy as np
import pandas as pd
import pytest

from gnnrun.errors import UserError
from tests.preprocessing.tables.support import get_codes, load_tables, write_file
from tests.sampling.support import make_events, train_temporal

SETTINGS = {"dataset__label_delay": 4, "dataset__split_times": [20, 30]}


@pytest.mark.parametrize("task", ["node", "edge"])
def test_late_labels_do_not_change_predictions(task):
    nodes, edges, examples = make_events(0)
    labelled = (
        examples if task == "node" else edges.assign(left=np.resize(["no", "yes"], len(edges)))
    )
    is_late = labelled.when.between(27, 29)  # known from 31 on, and the test begins at 30
    predictions = []
    for table in (labelled, labelled.assign(left=labelled.left.mask(is_late, "yes"))):
        settings = SETTINGS | {"task": task, "dataset__label": "left"}
        if task == "node":
            write_file("examples.csv", table)
            trained = train_temporal(nodes, edges, dataset__examples="examples.csv", **settings)
            predictions.append(trained.predict(nodes, edges, at=30))
        else:
            trained = train_temporal(nodes, table, **settings)
            predictions.append(trained.predict(nodes, table, at=30))
    pd.testing.assert_frame_equal(*predictions)


def test_evaluate_skips_examples_between_splits():
    nodes, edges, examples = make_events(3)
    write_file("examples.csv", examples)
    files = {"dataset__label": "left", "dataset__examples": "examples.csv"}
    trained = train_temporal(nodes, edges, **files, **SETTINGS)
    late_count = (examples.when.between(17, 19) | examples.when.between(27, 29)).sum()
    assert any(f"{late_count} examples are in no split" in note for note in trained.result["notes"])
    evaluated = trained.evaluate(nodes, edges, reading={"examples": "examples.csv"})
    assert evaluated["examples"]["test"] == (examples.when >= 30).sum()
    assert evaluated["test"] == pytest.approx(trained.result["test"])


def test_evaluate_uses_same_edge_label_inputs_as_test():
    nodes, edges, _ = make_events(4)
    edges = edges.assign(left=np.resize(["no", "yes"], len(edges)))
    trained = train_temporal(nodes, edges, task="edge", dataset__label="left", **SETTINGS)
    assert trained.evaluate(nodes, edges)["test"] == pytest.approx(trained.result["test"])


@pytest.mark.filterwarnings("error:torch.searchsorted")
def test_error_for_pair_names_unknown_id():
    nodes, edges, _ = make_events(4)
    trained = train_temporal(
        nodes, edges.assign(left=edges.index % 2), task="edge", dataset__label="left"
    )
    assert len(trained.predict(nodes, edges, pairs=edges[:2])) == 2
    pairs = edges[:2].assign(dst=[1, 777])
    with pytest.raises(UserError, match="there is no node '777' to be its dst"):
        trained.predict(nodes, edges, pairs=pairs)


def load_dated_examples(days, labels, *overrides):
    """Return a data set of ``labels`` [N, T]: one for each node on each of ``days`` [N, T]."""
    nodes = np.indices(labels.shape)[0].ravel()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days.ravel(), unit="D")
    write_file("examples.csv", pd.DataFrame({"id": nodes, "when": dates, "kind": labels.ravel()}))
    files = pd.DataFrame({"id": range(len(labels))}), "src,dst\n0,1\n"
    return load_tables(
        *files, "dataset.examples=examples.csv", "dataset.columns.time=when", *overrides
    )


@pytest.mark.parametrize("interval", [7, 30])
def test_label_delay_defaults_to_interval_between_examples(interval):
    rng = np.random.default_rng(0)
    days = interval * np.arange(20) + rng.integers(interval, size=(50, 1))
    labels = rng.choice(["no", "yes"], days.shape)
    dataset = load_dated_examples(days, labels)
    explicit = load_dated_examples(days, labels, f"dataset.label_delay={interval}d")
    assert dataset.schema == explicit.schema
    assert dataset.schema.clock.node_labels
    assert dataset.train[0].num_examples == explicit.train[0].num_examples < 600
    assert (
        load_dated_examples(days, labels, "dataset.label_delay=null").schema.clock.label_delay
        is None
    )


def test_irregular_examples_have_no_default_label_delay():
    rng = np.random.default_rng(0)
    days = rng.integers(1, 60, size=(50, 20)).cumsum(1)
    assert (
        load_dated_examples(days, rng.choice(["no", "yes"], days.shape)).schema.clock.label_delay
        is None
    )


@pytest.mark.parametrize("window", [3, 10])
def test_labels_with_overlapping_windows_are_no_inputs_by_default(window):
    noise = np.random.default_rng(0).normal(size=(50, 40 + window))
    sums = np.lib.stride_tricks.sliding_window_view(noise, window, axis=1).sum(2)
    dataset = load_dated_examples(np.indices(sums.shape)[1], np.where(sums > 0, "yes", "no"))
    assert dataset.schema.clock.node_labels == 0
    assert "overlapping_label_windows" in get_codes(dataset)
