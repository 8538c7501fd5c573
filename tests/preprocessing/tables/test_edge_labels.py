"""Which edges the rows of ``dataset.examples`` label, and which rows are distinct edges."""

import numpy as np
import pandas as pd
import pytest

from gnnrun.errors import UserError
from tests.preprocessing.tables.support import load_edges, write_file

EDGE_TASK = "task=edge", "dataset.label=fraud", "dataset.examples=labels.csv"


def make_payments():
    """Return five payments for each of 40 pairs, with random labels."""
    rng, pair = np.random.default_rng(0), np.arange(200) // 5
    columns = {"payment_id": [f"p{index}" for index in range(200)], "src": pair, "dst": pair + 1}
    return pd.DataFrame(columns | {"amount": np.arange(200.0), "fraud": rng.integers(2, size=200)})


@pytest.mark.parametrize("keys", [["payment_id"], ["payment_id", "src", "dst"]])
def test_labels_are_joined_on_edge_id(keys):
    payments = make_payments()
    labelled = payments.sample(60, random_state=0)
    write_file("labels.csv", labelled[[*keys, "fraud"]])
    dataset = load_edges(payments.drop(columns="fraud"), *EDGE_TASK, "dataset.scale=false")
    labels = {
        int(x): y
        for (data,) in dataset.splits.values()
        for (x,), y in zip(data.examples.x.tolist(), data.examples.y.tolist(), strict=True)
    }
    assert labels == labelled.fraud.to_dict()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("payment_id,fraud\np0,1\nq1,0\nq2,0\n", r"line 3 .*no edge has the id 'q1'"),
        (
            "payment_id,fraud\np0,1\np0,0\n",
            "line 3: the edge with the id 'p0' is on an earlier row",
        ),
        ("payment_id,src,dst,fraud\np0,7,8,1\n", "no edge has the id 'p0'"),
        ("order_id,fraud\np0,1\n", "src"),
    ],
)
def test_invalid_edge_examples_are_rejected(rows, message):
    write_file("labels.csv", rows)
    with pytest.raises(UserError, match=message):
        load_edges(make_payments().drop(columns="fraud"), *EDGE_TASK)


def test_labels_are_joined_on_time():
    write_file("labels.csv", "src,dst,when,fraud\na,b,2,yes\na,b,1,no\na,b,3,no\na,b,5,yes\n")
    edges = "src,dst,when\na,b,1\na,b,2\na,b,3\na,b,4\na,b,5\n"
    dataset = load_edges(edges, *EDGE_TASK, "dataset.columns.time=when")
    to_units = dataset.schema.clock.time_format.to_units
    examples = [data.examples for (data,) in dataset.splits.values()]
    actual = [(to_units(split.time).tolist(), split.y.tolist()) for split in examples]
    assert actual == [([1, 2], [0, 1]), ([3], [0]), ([5], [1])]


@pytest.mark.parametrize("delay", ["auto", "0"])
def test_undated_label_of_edges_at_several_times_is_rejected(delay):
    payments = make_payments().assign(when=np.arange(200) % 5 * 100 + np.arange(200) // 5)
    settings = *EDGE_TASK, "dataset.columns.time=when", f"dataset.label_delay={delay}"
    write_file("labels.csv", payments[::5][["src", "dst", "fraud"]])
    with pytest.raises(UserError, match="exist at several times"):
        load_edges(payments.drop(columns="fraud"), *settings)
    write_file("labels.csv", payments[["payment_id", "fraud"]])
    assert load_edges(payments.drop(columns="fraud"), *settings).test[0].num_examples == 40


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"transfer_id": range(10)}, 20),
        ({"transfer_id": range(10), "amount": 5.0}, 20),
        ({"timestamp": range(10)}, 20),
        ({"transfer_id": np.tile(range(5), 2)}, 10),  # each is listed in both directions
        ({"channel": "card"}, 2),
    ],
)
def test_rows_with_distinct_ids_or_times_are_distinct_edges(columns, expected):
    edges = pd.DataFrame({"src": ["a"] * 5 + ["b"] * 5, "dst": ["b"] * 5 + ["a"] * 5} | columns)
    exclude = ["dataset.exclude=timestamp"] if "timestamp" in columns else []
    assert load_edges(edges, *exclude).train[0].graph.num_edges == expected


def test_payments_each_way_with_equal_amounts_are_distinct_examples():
    payments = make_payments().assign(amount=lambda table: table.src % 3, fraud=[0, 1] * 100)
    reverse = payments.rename(columns={"src": "dst", "dst": "src"})
    edges = pd.concat([payments, reverse.assign(payment_id="r" + reverse.payment_id)])
    dataset = load_edges(edges, *EDGE_TASK[:2])
    assert sum(data.num_examples for (data,) in dataset.splits.values()) == 400
