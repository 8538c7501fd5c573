"""Seeded properties over the task, the labels' location, time or none, and the file format.

The labels are random, and a column is a renamed copy of them, so any score above chance is a leak.
"""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.config.experiment import load_dataset
from gnnrun.config.overrides import as_overrides
from tests.support import configure

pytestmark = pytest.mark.slow

NUM_NODES, NUM_EDGES, DURATION, CUTOFF = 300, 450, 100, 70
FORMATS = "csv", "parquet", "feather", "sqlite"
ID_COLUMNS = ["graph", "id", "src", "dst"]
# Inputs that are looked up by id are off, so that ids can change.
SETTINGS = {"trainer.epochs": 4, "model.hidden": 8, "model.vectors": False, "model.labels": False}


@dataclass(frozen=True)
class Case:
    task: str
    label_table: str | None  # "nodes", "edges" or "examples"
    has_time: bool
    has_graphs: bool = False
    overrides: tuple[tuple[str, object], ...] = ()

    def __str__(self):
        words = self.task, self.label_table, self.has_time and "time", self.has_graphs and "graphs"
        return "-".join([*filter(None, words), *(f"{key}={v}" for key, v in self.overrides)])


LABELLED_CASES = [
    Case(task, label_table, has_time, has_graphs=task == "graph")
    for task, entity_table in (("node", "nodes"), ("edge", "edges"), ("graph", "nodes"))
    for label_table, has_time in product((entity_table, "examples"), (False, True))
]
CASES = [
    *LABELLED_CASES,
    Case("link", None, False),
    Case("link", None, True, overrides=(("task.periods", 4),)),
    Case("node", "examples", True, has_graphs=True),
    Case("edge", "edges", True, has_graphs=True),
    Case("link", None, True, has_graphs=True, overrides=(("task.periods", 2),)),
    Case("node", "nodes", True, overrides=(("model.standardize", True),)),
    Case("link", None, True, overrides=(("model", "nbfnet"), ("task.periods", 4))),
]


def make_tables(case, seed):
    """Return the frames of ``case`` by name. The ``copy`` column gives the label."""
    rng = np.random.default_rng(seed)
    size = NUM_NODES if not case.has_graphs else 3 if case.task == "graph" else 100
    nodes = pd.DataFrame({"id": np.arange(NUM_NODES), "x": rng.normal(size=NUM_NODES).round(3)})
    src = rng.integers(NUM_NODES, size=NUM_EDGES)
    dst = src // size * size + (src + rng.integers(1, size, NUM_EDGES)) % size
    edges = pd.DataFrame({"src": src, "dst": dst, "amount": rng.normal(size=NUM_EDGES).round(3)})
    edges = edges[~pd.Series(np.minimum(src, dst) * NUM_NODES + np.maximum(src, dst)).duplicated()]
    tables = {"nodes": nodes, "edges": edges.reset_index(drop=True)}
    owner = tables["nodes" if case.task in ("node", "graph") else "edges"]
    unit = nodes.id // size if case.task == "graph" else np.arange(len(owner))
    if case.has_graphs:
        nodes["graph"] = nodes.id // size
    if case.has_time:
        owner["t"] = rng.integers(DURATION, size=len(owner))[unit]
        if owner is nodes:
            latest_end = np.maximum(*(nodes.t.values[edges[end]] for end in ("src", "dst")))
            tables["edges"]["t"] = latest_end
    else:
        owner["split"] = np.resize(["train", "train", "val", "test"], len(owner))[unit]
    if case.label_table:
        is_positive = (rng.random(len(owner)) < 0.5)[unit]
        owner["label"] = np.where(is_positive, "yes", "no")
        owner["copy"] = np.where(is_positive, "closed", "open")
    if case.label_table == "examples":
        keys = {"node": ["id", "t"], "edge": ["src", "dst", "t"], "graph": ["graph"]}[case.task]
        tables["examples"] = owner.filter([*keys, "label", "split"]).drop_duplicates()
        for column in owner.filter(["label", "split"]):
            del owner[column]
    return tables


def save_tables(tables, file_format, directory):
    """Write each frame, and return the paths by name."""
    Path(directory).mkdir()
    paths = {name: f"{directory}/{name}.{file_format}" for name in tables}
    for name, table in tables.items():
        table = table.reset_index(drop=True)
        if file_format == "sqlite":
            with closing(sqlite3.connect(paths[name])) as connection:
                table.to_sql(name, connection, index=False)
        elif file_format == "csv":
            table.to_csv(paths[name], index=False)
        else:
            getattr(table, f"to_{file_format}")(paths[name])
    return paths


def make_config(case, paths):
    config = {"dataset": "tables", "task": case.task, "wandb.mode": "disabled"}
    config |= {f"dataset.{name}": path for name, path in paths.items()}
    if case.label_table:
        config["dataset.label"] = "label"
    if case.has_time:
        config["dataset.columns.time"] = "t"
    if case.has_time and case.task in ("node", "edge"):
        config["dataset.label_delay"] = 0
    return config | dict(case.overrides)


def predict_scores(trained, case, tables, file_format, directory, **options):
    """Return the predicted scores, with integer ids."""
    paths = save_tables(tables, file_format, directory)
    if "examples" in paths:
        options["reading"] = {"examples": paths["examples"]}
    if case.task == "link":
        options["k"] = 3
    table = trained.predict(paths["nodes"], paths["edges"], **options)
    return table.filter(ID_COLUMNS).astype(int).join(table.filter(like="score"))


def reverse_ids(table):
    return table.assign(**10_000 - table.filter(ID_COLUMNS))


def replace_future(tables, rng):
    """Return ``tables`` with other features, labels and endpoints from `CUTOFF` on."""
    changed = {}
    for name, table in tables.items():
        table, is_future = table.copy(), table.get("t", 0) >= np.full(len(table), CUTOFF)
        for column in table.filter(["x", "amount"]):
            table.loc[is_future, column] = rng.normal(size=is_future.sum()).round(3)
        if "label" in table:
            table.loc[is_future, "label"] = "yes"
        is_kept = ~is_future | (rng.random(len(table)) < 0.5)
        changed[name] = table[is_kept] if name == "edges" and "examples" not in tables else table
    return changed


def assert_equal_scores(actual, expected):
    if "score" in expected:  # links with equal scores may be listed in any order
        actual, expected = actual[["src", "score"]], expected[["src", "score"]]
    tables = (table.sort_values(list(table), ignore_index=True) for table in (actual, expected))
    pd.testing.assert_frame_equal(*tables, atol=1e-4)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("case", LABELLED_CASES, ids=str)
def test_copy_of_label_is_dropped(case, file_format):
    config = make_config(case, save_tables(make_tables(case, seed=0), file_format, "data"))
    stored = load_dataset(configure(*as_overrides(config))).schema.preprocessing
    encoders = [*stored["columns"]["node"], *stored["edge_columns"][0]["columns"]]
    assert {encoder["name"] for encoder in encoders if encoder["width"]} == {"x", "amount"}
    assert [encoder["name"] for encoder in encoders if encoder.get("leaks_label")] == ["copy"]


@pytest.mark.parametrize(
    ("seed", "case", "file_format"), list(zip(range(100), CASES, cycle(FORMATS[:3]))), ids=str
)
def test_score_is_at_chance_and_predictions_are_invariant(seed, case, file_format):
    tables, rng = make_tables(case, seed), np.random.default_rng(seed)
    config = make_config(case, save_tables(tables, file_format, "data"))
    is_nbfnet = config.get("model") == "nbfnet"
    trained = gnnrun.train(({"trainer.epochs": 1} if is_nbfnet else SETTINGS) | config)
    scores, count = trained.result["test"], trained.result["examples"]["test"]
    if case.task == "link":
        assert scores["mrr"] < 0.2
    else:
        assert abs(scores["auroc"] - 0.5) < 3 / np.sqrt(3 * count)  # three standard deviations

    expected = predict_scores(trained, case, tables, "parquet", "original")
    shuffled = {name: table.sample(frac=1, random_state=seed) for name, table in tables.items()}
    assert_equal_scores(predict_scores(trained, case, shuffled, file_format, "shuffled"), expected)

    renamed = {name: reverse_ids(table) for name, table in tables.items()}
    actual = reverse_ids(predict_scores(trained, case, renamed, file_format, "renamed"))
    if case.task == "edge" and not case.has_time:
        # An edge whose own label is an input is predicted out of fold, and its ids select the fold.
        held_out = tables[case.label_table].query("split != 'train'")[["src", "dst"]]
        actual, expected = actual.merge(held_out), expected.merge(held_out)
    assert_equal_scores(actual, expected)

    if case.has_time:
        versions = {"past": tables, "future": replace_future(tables, rng)}
        before, after = (
            predict_scores(trained, case, version, file_format, name, at=CUTOFF)
            for name, version in versions.items()
        )
        assert len(before)
        assert_equal_scores(after, before)
