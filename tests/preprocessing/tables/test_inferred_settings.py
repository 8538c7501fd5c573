"""What the defaults infer from the tables: the time column, the direction and the id spaces."""

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.config.experiment import load_dataset
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import QUICK, get_codes, load_edges, write_file
from tests.support import build_experiment, configure

COUNT = 200
UNIX_TIMES = 1_700_000_000 + 3600 * np.arange(COUNT)
DATES = pd.to_datetime(UNIX_TIMES, unit="s")
EDGE_TASK = "task=edge", "dataset.label=y"


def make_edges(**columns):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(30, size=(2, COUNT))
    return pd.DataFrame({"src": src, "dst": dst, "y": rng.choice(["a", "b"], COUNT)} | columns)


@pytest.mark.parametrize("task", [EDGE_TASK, ("task=link", "dataset.exclude=y")])
@pytest.mark.parametrize(
    "column", [{"timestamp": UNIX_TIMES}, {"created_at": UNIX_TIMES}, {"when": DATES}], ids=list
)
def test_sole_time_column_of_edges_splits_by_time(task, column):
    edges, (name,) = make_edges(**column), column
    dataset = load_edges(edges, *task)
    assert dataset.schema == load_edges(edges, *task, f"dataset.columns.time={name}").schema
    train, val, test = (graphs[0].examples.time for graphs in dataset.splits.values())
    assert train.max() < val.min() <= val.max() < test.min()
    assert dataset.schema.edges.features == 0
    assert "time_column" in get_codes(dataset)
    assert not load_edges(edges, *task, "dataset.columns.time=null").schema.timed


@pytest.mark.parametrize(
    ("columns", "overrides"),
    [
        ({"time": np.arange(COUNT) % 50}, []),  # a duration
        ({"date": DATES.where(np.arange(COUNT) % 2 == 0)}, []),
        ({"date": DATES}, ["dataset.exclude=date"]),
        ({"date": DATES, "split": np.resize(["train", "val", "test"], COUNT)}, []),
    ],
)
def test_time_column_is_not_inferred(columns, overrides):
    assert not load_edges(make_edges(**columns), *EDGE_TASK, *overrides).schema.timed


def test_several_time_columns_are_rejected():
    with pytest.raises(UserError, match=r"several time columns: 'sent', 'paid'.*columns\.time"):
        load_edges(make_edges(sent=DATES, paid=DATES), *EDGE_TASK)


def test_trained_run_keeps_inferred_time_column():
    edges = make_edges(when=DATES)
    trained = gnnrun.train(QUICK | {"task": "edge", "dataset.label": "y"}, edges=edges)
    predictions = trained.predict(edges=edges.assign(other=DATES))
    assert (predictions.time == DATES).all()
    assert trained.evaluate(edges=edges)["test"] == pytest.approx(trained.result["test"])
    pairs = trained.predict(edges=edges, pairs=edges[-3:])
    np.testing.assert_allclose(pairs.score_a, predictions.score_a[-3:], atol=1e-5)


def test_several_relations_within_one_type_are_directed():
    def list_symmetric(edges, *overrides):
        schema = load_edges(edges.drop(columns="y"), "task=link", *overrides).schema
        return [relation.symmetric for relation in schema.relations]

    triples = make_edges(relation=np.resize(["parent_of", "child_of"], COUNT))
    assert list_symmetric(triples) == [False, False]
    assert list_symmetric(triples, "dataset.directed=false") == [True, True]
    assert list_symmetric(triples.assign(relation="knows")) == [True]
    dst_type = np.where(triples.relation == "child_of", "person", "city")
    assert list_symmetric(triples.assign(src_type="person", dst_type=dst_type)) == [True, False]


def test_declared_direction_applies_unless_setting_overrides_it():
    rows = "".join(f"{index}\t{index + 1}\n" for index in range(20))
    edges = f"# Directed graph: chain\n# FromNodeId\tToNodeId\n{rows}"
    assert not load_edges(edges, "task=link").schema.relations[0].symmetric
    assert load_edges(edges, "task=link", "dataset.directed=false").schema.relations[0].symmetric


@pytest.mark.parametrize(("directed", "expected"), [("false", 5), ("true", 10)])
def test_link_in_input_graph_is_not_scored(directed, expected):
    src = np.arange(40)
    chain = pd.DataFrame({"src": src, "dst": src + 1})
    chain["split"] = ["train"] * 30 + ["val"] * 5 + ["test"] * 5
    repeated = chain[:5].assign(split="test")
    reverse = chain[5:10].rename(columns={"src": "dst", "dst": "src"}).assign(split="test")
    write_file("e.csv", pd.concat([chain, repeated, reverse]))
    files = "dataset=tables", "dataset.edges=e.csv", "task=link"
    _, dataset = build_experiment(*files, f"dataset.directed={directed}")
    assert dataset.test[0].num_examples == expected
    assert "held_out_links_in_graph" in get_codes(dataset)


@pytest.mark.parametrize("header", [("src", "dst"), ("source", "target")])
def test_overlapping_integer_ranges_of_two_entities_require_types(header):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(1, [61, 141], size=(900, 2)), columns=header)
    with pytest.raises(UserError, match=r"different things.*dataset\.src_type"):
        load_edges(edges, "task=link")
    typed = load_edges(edges, "task=link", "dataset.src_type=user", "dataset.dst_type=item")
    assert len(typed.schema.node_types) == 2


def test_integer_ranges_of_one_entity_require_no_types():
    rng = np.random.default_rng(0)
    crawl = pd.DataFrame(rng.integers([60, 140], size=(1500, 2)), columns=["src", "dst"])
    tree = pd.DataFrame({"src": np.arange(1, 300) // 2, "dst": np.arange(1, 300)})
    for edges in (crawl.query("src != dst"), tree, make_edges().drop(columns="y")):
        assert len(load_edges(edges, "task=link").schema.node_types) == 1


@pytest.mark.parametrize("time", [[], ["dataset.columns.time=t"]])
def test_all_labels_train_without_validation_and_test(time):
    write_file("n.csv", pd.DataFrame({"id": range(30), "t": range(30), "y": ["a", "b"] * 15}))
    write_file("e.csv", make_edges().drop(columns="y"))
    files = "dataset=tables", "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.label=y"
    config = configure(*files, *time, "dataset.validation=0", "trainer.test=false")
    dataset = load_dataset(config)
    assert (dataset.train[0].num_examples, dataset.val, dataset.test) == (30, (), ())
    assert load_dataset(config, dataset.schema).train[0].num_examples == 30
    with_validation = load_dataset(configure(*files, *time, "trainer.test=false"))
    assert with_validation.train[0].num_examples == 18
