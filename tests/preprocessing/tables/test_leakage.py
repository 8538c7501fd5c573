"""Columns that leak the label through a foreign key, or the future through a Unix time."""

import numpy as np
import pandas as pd
import pytest

from gnnrun.config.experiment import load_dataset
from tests.preprocessing.tables.support import get_codes, get_column_roles, load_edges, write_file
from tests.support import configure

COPY = "a copy of the label"
START = pd.Timestamp("2024-01-01")


def make_linked_tables():
    """Return customers with random labels, their orders, and the orders' items."""
    rng = np.random.default_rng(0)
    customers = pd.DataFrame({"id": range(200), "y": rng.integers(2, size=200)})
    orders = pd.DataFrame({"id": range(800), "customer": rng.integers(200, size=800)})
    orders["flag"] = customers.y.values[orders.customer]
    orders["amount"] = rng.normal(size=800)
    items = pd.DataFrame({"id": range(1600), "order": rng.integers(800, size=1600)})
    items["state"] = np.array(["active", "gone"])[orders.flag.values[items.order]]
    return customers, orders, items


def load_linked_tables(customers, orders, items, *overrides):
    for name, table in {"c": customers, "o": orders, "i": items}.items():
        write_file(f"{name}.csv", table)
    entries = (
        "{path:c.csv,type:c},{path:o.csv,type:o,keys:{customer:c}},"
        "{path:i.csv,type:i,keys:{order:o}}"
    )
    settings = "dataset=tables", f"dataset.nodes=[{entries}]", "dataset.label=y"
    return load_dataset(configure(*settings, *overrides))


def test_copy_of_label_is_dropped_at_any_number_of_hops():
    dataset = load_linked_tables(*make_linked_tables())
    assert get_column_roles(dataset, "o") == {"amount": "number", "flag": COPY}
    assert get_column_roles(dataset, "i") == {"state": COPY}
    dataset = load_linked_tables(*make_linked_tables(), "dataset.include=flag")
    assert get_column_roles(dataset, "o")["flag"] == "number"


def test_column_that_matches_only_in_the_last_linked_row_is_kept():
    customers, orders, items = make_linked_tables()
    orders["flag"] ^= orders.customer.duplicated(keep="last").astype(int)
    assert get_column_roles(load_linked_tables(customers, orders, items), "o")["flag"] == "number"


@pytest.mark.parametrize(("days_later", "expected"), [(-5, COPY), (5, "number")])
def test_with_time_only_rows_before_the_example_are_compared(days_later, expected):
    customers, orders, items = make_linked_tables()
    examples = customers.assign(day=START + pd.to_timedelta(customers.id, "D"))
    orders["day"] = START + pd.to_timedelta(orders.customer + days_later, "D")
    write_file("x.csv", examples)
    overrides = "dataset.examples=[{path:x.csv,type:c}]", "dataset.columns.time=day"
    dataset = load_linked_tables(customers[["id"]], orders, items, *overrides)
    assert get_column_roles(dataset, "o")["flag"] == expected


@pytest.mark.parametrize("units_per_second", [1, 10**3, 10**9])
@pytest.mark.parametrize(("offset", "is_late"), [(3600, True), (-3600, False)])
def test_later_unix_time_is_dropped(units_per_second, offset, is_late):
    rng = np.random.default_rng(0)
    seconds = int(START.timestamp()) + 3600 * np.arange(300)
    edges = pd.DataFrame(rng.integers(30, size=(300, 2)), columns=["src", "dst"]).assign(
        day=pd.to_datetime(seconds, unit="s"),
        finish=(seconds + offset) * units_per_second,
        revenue=rng.uniform(1e9, 2e9, 300),
        y=rng.integers(2, size=300),
    )
    dataset = load_edges(edges, "task=edge", "dataset.label=y", "dataset.columns.time=day")
    assert ("late_date" in get_codes(dataset)) == is_late
    assert dataset.schema.edges.features == 2 - is_late
