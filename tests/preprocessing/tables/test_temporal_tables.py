"""Reading times, splitting by them, and using a run that has time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from gnnrun.errors import UserError
from tests.preprocessing.tables.support import (
    FILES,
    get_codes,
    get_column_roles,
    get_messages,
    load_tables,
    make_molecules,
    write_file,
)
from tests.sampling.support import make_events, train_temporal
from tests.support import build_experiment

TIMED = "dataset.columns.time=when"
DAYS = pd.date_range("2024-03-09", periods=10)


def make_nodes(times):
    return pd.DataFrame(
        {"id": list("abcdefghij"), "size": range(10), "kind": ["x", "y"] * 5}
    ).assign(when=times)


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.strftime("%Y-%m-%dT00:00:00Z"),
        DAYS.strftime("%Y-%m-%d 05:30:00+05:30"),
        DAYS.strftime("%d/%m/%Y"),
        DAYS.strftime("%b %d, %Y"),
    ],
)
def test_time_formats_give_equal_times(times):
    dataset = load_tables(make_nodes(times), "src,dst\na,b\n", TIMED, "dataset.label_delay=36h")
    to_units = dataset.schema.clock.time_format.to_units
    assert to_units(dataset.train[0].times.nodes).tolist() == [day.timestamp() for day in DAYS]
    # The last label of training, and that of validation, come 12 hours too late.
    assert [split[0].num_examples for split in dataset.splits.values()] == [5, 1, 2]
    assert to_units(dataset.schema.clock.label_delay) == 36 * 3600
    assert any("validation begins at 2024-03-15" in message for message in get_messages(dataset))


def test_held_out_period_does_not_influence_transformer():
    nodes, edges, _ = make_events(0)
    schemas = []
    for factor in (1, 50):
        later = nodes.assign(size=nodes["size"].where(nodes.when < 20, factor * nodes["size"]))
        amount = edges.amount.where(edges.when < 20, factor * edges.amount)
        shifted = edges.assign(amount=amount, when=edges.when + factor * (edges.when >= 20))
        schemas.append(load_tables(later, shifted, TIMED, "dataset.split_times=[20,30]").schema)
    assert replace(schemas[0], clock=None) == replace(schemas[1], clock=None)
    assert len({(schema.clock.span, schema.clock.min_interval) for schema in schemas}) == 1


@pytest.mark.parametrize(
    ("times", "overrides", "message"),
    [
        (DAYS, ["dataset.columns.time=whn"], "no table has a column 'whn'"),
        (DAYS, [TIMED, "dataset.split_times=[3,7]"], "3 is not a date of the form YYYY-MM-DD"),
        (DAYS, [TIMED, "dataset.split_times=[2024-03-15,2024-03-12]"], "the earlier one first"),
        (DAYS, [TIMED, "dataset.label_delay=30"], "such as 0, 90s"),
        (range(10), [TIMED, "dataset.label_delay=30d"], "a plain number"),
        ([*DAYS[:9].strftime("%F"), "soon"], [TIMED], "line 11: 'time' is 'soon'"),
        ([1] * 5 + [2] * 5, [TIMED], "2 distinct times"),
        ([""] * 10, [TIMED], "labelled nodes need a time"),
        (DAYS, [TIMED, "model.attention=global"], "see the future"),
        (DAYS, [TIMED, "model.hops=2"], "see the future"),
        (DAYS, [TIMED, "model.labels=true"], "see the future"),
        (DAYS, [TIMED, "task.consistency=1"], "later nodes"),
        (DAYS, [TIMED, "task=graph"], "needs a graph column"),
        (DAYS, ["loader=temporal"], "needs dataset.columns.time"),
    ],
)
def test_invalid_temporal_settings_are_rejected(times, overrides, message):
    write_file("n.csv", make_nodes(times))
    write_file("e.csv", "src,dst\na,b\n")
    with pytest.raises(UserError, match=message):
        build_experiment(*FILES, *overrides)


def test_given_split_must_follow_time():
    split = ["train"] * 5 + ["val"] * 3 + ["test"] * 2
    assert (
        load_tables(make_nodes(DAYS).assign(split=split), "src,dst\na,b\n", TIMED)
        .val[0]
        .num_examples
        == 3
    )
    with pytest.raises(UserError, match="does not follow time"):
        load_tables(make_nodes(DAYS[::-1]).assign(split=split), "src,dst\na,b\n", TIMED)


def test_diagnostics_suggest_time_and_label_delay():
    def list_codes(*overrides):
        return get_codes(load_tables(make_nodes(DAYS), "src,dst\na,b\n", *overrides))

    assert "random_split_with_dates" in list_codes()
    assert "no_label_inputs" in list_codes(TIMED)
    assert "no_label_inputs" not in list_codes(TIMED, "dataset.label_delay=0")


@pytest.mark.parametrize("delay", [None, 0, 3])
def test_label_is_input_once_older_than_delay(delay):
    nodes, edges, _ = make_events(0)
    daily = pd.DataFrame({"id": 0, "when": range(40), "left": ["no", "yes"] * 20})
    write_file("daily.csv", daily)
    settings = {"dataset__examples": "daily.csv", "dataset__label_delay": delay}
    trained = train_temporal(nodes, edges, dataset__label="left", **settings)
    write_file("flipped.csv", daily.assign(left=daily.left.mask(daily.when == 30, "yes")))

    def is_input(at):
        option_sets = ({"at": at, "reading": {"examples": f}} for f in ("daily.csv", "flipped.csv"))
        first, second = (trained.predict(nodes, edges, **options) for options in option_sets)
        return not first.equals(second)

    assert not is_input(30 + (delay or 0))
    assert is_input(31 + (delay or 0)) == (delay is not None)


@pytest.mark.parametrize("task", ["node", "edge", "link"])
def test_at_equals_prediction_on_truncated_tables(task):
    nodes, edges, _ = make_events(1)
    edges = edges.assign(bad=edges.weight > 0.5).drop(columns="weight")
    edges = edges[
        edges.when >= np.maximum(*(nodes.when[edges[end]].values for end in ("src", "dst")))
    ]
    labels = {"node": "kind", "edge": "bad"}
    settings = {"dataset__label": labels[task], "dataset__label_delay": 0} if task in labels else {}
    trained = train_temporal(nodes, edges, task=task, **settings)
    past = nodes[nodes.when < 30], edges[edges.when < 30]
    for method, options in ((trained.predict, {}), (trained.explain, {"node": "2"})):
        expected = method(*past, at=30, **options)
        assert len(expected)
        pd.testing.assert_frame_equal(method(nodes, edges, at=30, **options), expected, atol=1e-5)
    assert len(trained.predict(nodes, edges)) > len(trained.predict(*past, at=30))


def test_explain_score_equals_prediction():
    nodes, edges, _ = make_events(2)
    trained = train_temporal(
        nodes, edges, dataset__label="kind", dataset__label_delay=0, task__calibrate=False
    )
    node = int(nodes.when.sub(25).abs().idxmin())
    explanation = trained.explain(nodes, edges, node=str(node), label="b")
    probability = trained.predict(nodes, edges).score_b[node]
    assert torch.tensor(explanation.score[0]).sigmoid() == pytest.approx(probability, abs=1e-4)
    with pytest.raises(UserError, match="Select one with node="):
        trained.explain(nodes, edges)


def test_evaluate_identifies_examples_by_node_and_time():
    nodes, edges, examples = make_events(3)
    write_file("old.csv", examples)
    write_file("grown.csv", pd.concat([examples, examples[:7].assign(when=range(50, 57))]))
    trained = train_temporal(nodes, edges, dataset__label="left", dataset__examples="old.csv")
    evaluated = trained.evaluate(nodes, edges, reading={"examples": "old.csv"})
    assert evaluated["test"] == pytest.approx(trained.result["test"])
    grown = trained.evaluate(nodes, edges, reading={"examples": "grown.csv"})
    assert grown["examples"]["test"] == evaluated["examples"]["test"] + 7
    with pytest.raises(UserError, match="have no time here, and had one in training"):
        trained.evaluate(nodes, edges.drop(columns="when"), reading={"examples": "old.csv"})


def test_later_links_are_learned_from_earlier_ones():
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(200), "club": np.repeat(list("abcdefghij"), 20)})
    src = rng.integers(200, size=900)
    edges = pd.DataFrame({"src": src, "dst": src // 20 * 20 + rng.integers(20, size=900)})
    settings = {"task__periods": 6, "trainer__epochs": 8, "model__hidden": 32}
    result = train_temporal(nodes, edges.assign(when=range(900)), task="link", **settings).result
    assert result["test"]["hits@10"] > 0.5  # of 200 candidates, 19 are in the club


def test_date_later_than_its_row_is_not_an_input():
    ordered = pd.date_range("2024-01-01", periods=60)
    nodes = pd.DataFrame({"id": range(60), "when": ordered, "kind": ["x", "y"] * 30})
    nodes["born"], nodes["shipped"] = ordered - pd.Timedelta("9000D"), ordered + pd.Timedelta("3D")
    edges = pd.DataFrame({"src": range(59), "dst": range(1, 60), "when": ordered[1:]})
    edges["ended"] = edges.when + pd.Timedelta("1D")
    dataset = load_tables(nodes, edges, TIMED)
    assert get_column_roles(dataset) == {"born": "date", "shipped": "later than its row's time"}
    assert dataset.schema.edges.features == 0
    included = load_tables(nodes, edges, TIMED, "dataset.include=shipped")
    assert get_column_roles(included)["shipped"] == "date"


def test_date_of_undated_node_is_compared_with_its_first_example():
    days = pd.date_range("2024-01-01", periods=60)
    nodes = pd.DataFrame({"id": range(60), "signup": days - pd.Timedelta("5D")})
    nodes["last_order"] = days + pd.Timedelta("40D")
    write_file("x.csv", pd.DataFrame({"id": range(60), "when": days, "kind": ["x", "y"] * 30}))
    dataset = load_tables(nodes, "src,dst\n0,1\n", TIMED, "dataset.examples=x.csv")
    assert get_column_roles(dataset) == {
        "signup": "date",
        "last_order": "later than its row's time",
    }


@pytest.mark.parametrize("task", ["node", "graph"])
def test_several_graphs_are_split_by_time(task):
    nodes, edges = make_molecules()
    nodes["when"] = nodes.graph.str[1:].astype(int)
    dataset = load_tables(nodes, edges, TIMED, f"task={task}")
    indices = [sorted(int(data.name[1:]) for data in graphs) for graphs in dataset.splits.values()]
    assert all(indices)
    assert np.concatenate(indices).tolist() == list(range(40))
