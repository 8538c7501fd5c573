"""The default model learns from each column type, and a trained run reads them again."""

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from tests.support import NO_WANDB

N = 300
RNG = np.random.default_rng(0)
EDGES = pd.DataFrame({"src": RNG.integers(N, size=N), "dst": RNG.integers(N, size=N)})
DAYS = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(730, size=N), "D"))
COLOURS = [list(RNG.choice(list("rgbcmy"), RNG.integers(1, 4), replace=False)) for _ in DAYS]
HAS_RED = ["r" in colours for colours in COLOURS]
X = RNG.normal(size=N)


def train_model(nodes, **settings):
    config = {"dataset.label": "y", "trainer.epochs": 60, "wandb.mode": "disabled"}
    return gnnrun.train(config | settings, nodes=nodes, edges=EDGES)


def make_nodes(**columns):
    return pd.DataFrame({"id": range(N)} | columns)


@pytest.mark.parametrize(
    ("values", "y"),
    [
        (DAYS.dt.strftime("%d/%m/%Y"), DAYS > "2024-01-01"),
        (DAYS, DAYS.dt.day_of_week >= 5),
        (["|".join(colours) for colours in COLOURS], HAS_RED),
        ([f"item {i} was {'great' if x > 0 else 'awful'} overall" for i, x in enumerate(X)], X > 0),
    ],
    ids=["trend", "weekday", "tags", "text"],
)
def test_default_model_learns_each_column_type(values, y):
    nodes = make_nodes(v=values, y=y)
    trained = train_model(nodes, run_dir="run")
    assert trained.result["test"]["accuracy"] > 0.9
    predicted = gnnrun.load("run").predict(nodes, EDGES).prediction
    assert ((predicted == "true") == nodes.y).mean() > 0.9


def test_range_check_applies_only_to_new_tables():
    rate = RNG.uniform(0, 100, N).round(1)
    trained = train_model(
        make_nodes(rate=[f"{value}%" for value in rate], y=rate > 50), **{"trainer.epochs": 1}
    )
    with pytest.raises(UserError, match="'rate' runs from"):
        trained.predict(make_nodes(rate=rate), EDGES)
    assert len(trained.predict(make_nodes(rate=rate), EDGES, reading={"check_ranges": False})) == N

    held_out = np.arange(N) >= 100
    nodes = make_nodes(rate=np.where(held_out, 1000 * rate, rate), y=X > 0)
    nodes["split"] = np.repeat(["train", "val", "test"], 100)
    result = train_model(nodes, **{"trainer.epochs": 1, "dataset.inductive": True}).result
    assert result["status"] == "finished"


def test_dropped_label_copy_is_reported():
    team = np.arange(N) % 3
    nodes = make_nodes(x=X, team_code=team, y=np.array(["sales", "design", "research"])[team])
    result = train_model(nodes, **{"trainer.epochs": 10}).result
    assert "team_code (a copy of the label; dataset.include uses it)" in " ".join(result["notes"])
    assert result["test"]["accuracy"] < 0.6


def test_multiple_targets_with_missing_values_are_learned():
    is_missing = np.arange(N) % 4 == 0
    noisy = X + RNG.normal(0, 0.1, N)
    numbers = make_nodes(x=noisy, a=np.where(is_missing, np.nan, 1000 + 50 * X), b=-X)
    assert train_model(numbers, **{"dataset.label": ["a", "b"]}).result["test"]["r2"] > 0.9
    flags = make_nodes(x=noisy, a=np.where(is_missing, np.nan, X > 0), b=X < 0)
    assert train_model(flags, **{"dataset.label": ["a", "b"]}).result["test"]["micro_f1"] > 0.9


def test_quantile_bins_are_learned():
    trained = train_model(make_nodes(x=X, y=pd.qcut(X, 3)))
    assert trained.result["test"]["accuracy"] > 0.85


def test_label_column_matches_in_any_case():
    nodes = make_nodes(x=X, tags=[[int(x > 0), int(x > 1), int(x < 0)] for x in X])
    trained = train_model(nodes, **{"dataset.label": "tags"})
    new = nodes.assign(id=nodes.id + N, x=X + 0.01)
    scores = [
        trained.evaluate(table, EDGES + N)["test"]["micro_f1"]
        for table in (new, new.rename(columns={"tags": "Tags"}))
    ]
    assert scores[0] == scores[1] > 0.85


@pytest.mark.parametrize("new", ["nodes", "edges"])
def test_range_check_skips_the_stored_table_beside_a_new_one(new):
    indices = np.arange(60)
    amounts = 1 + indices % 7 / 2
    nodes = pd.DataFrame({"id": indices, "amount": amounts, "label": indices % 2 == 0})
    nodes["split"] = np.array(["train", "val", "test"])[indices % 3]
    nodes.loc[2, "amount"] = 5_000  # a test row, so it is far outside the training range
    edges = pd.DataFrame({"src": indices, "dst": (indices + 3) % 60, "amount": amounts})
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    files = "dataset=tables dataset.nodes=n.csv dataset.edges=e.csv dataset.inductive=true"
    trained = gnnrun.train([*files.split(), "dataset.label=label", "trainer.epochs=1", NO_WANDB])

    table = {"nodes": nodes.assign(amount=amounts), "edges": edges}[new]
    assert len(trained.predict(**{new: table})) == 60
    with pytest.raises(UserError, match="training's units"):
        trained.predict(**{new: table.assign(amount=100 * amounts)})
