"""The server's answers are those of `predict` on the joined tables."""

import json
import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import QUICK, make_molecules, read_example_tables
from tests.sampling import support
from tests.serve.support import (
    NEW_NODE,
    NODE_COUNT,
    assert_same_predictions,
    concat_rows,
    generate_tables,
    request_predictions,
    train_perturbed,
)
from tests.support import ROOT


@pytest.mark.parametrize(
    ("settings", "options", "is_incremental"),
    [
        ("model=gat model.labels=true model.vectors=true", "", True),
        ("model=gcn model.layers=6 model.labels=true", "weights", True),
        ("model=gcn model.inputs=raw model.layers=3 dataset.directed=true", "", True),
        ("model=sage model.layers=4 loader=neighbor dataset.directed=true", "amounts", True),
        ("model=gat model.layers=4 dataset.featureless=structure", "bare", True),
        ("model=rgcn model.layers=4 dataset.directed=true", "types weights", True),
        ("model=rgat", "types amounts", True),
        ("model=rsage dataset.featureless=structure", "types bare", True),
        ("model=mlp", "amounts", True),
        ("model=gatv2", "amounts", True),
        ("model=gat model.attention=global", "", False),
        ("model=gcn model.hops=3", "weights", False),
    ],
)
def test_node_predictions_equal_predict_on_joined_tables(settings, options, is_incremental):
    rng = np.random.default_rng(len(settings))
    nodes, edges = generate_tables(rng, range(NODE_COUNT), 150, options)
    trained = train_perturbed(nodes, edges, f"model.hops=0 {settings}")
    service, before = trained.service(nodes, edges), trained.predict(nodes, edges)
    assert (service.incremental is not None) == is_incremental
    for count in (1, 3, 0):
        new_nodes, new_edges = generate_tables(
            rng, range(NODE_COUNT, NODE_COUNT + count), 9, options, NODE_COUNT + count
        )
        new_edges.loc[:2, "src"] = NODE_COUNT + count - 1
        # A duplicate of a stored edge, and a reversed one
        ends = edges[["src", "dst"]].to_numpy()
        new_edges.loc[3:4, ["src", "dst"]] = [ends[count], ends[count + 1, ::-1]]
        expected = trained.predict(concat_rows(nodes, new_nodes), concat_rows(edges, new_edges))
        rows = {"nodes": new_nodes.drop(columns="kind"), "edges": new_edges}
        assert_same_predictions(
            request_predictions(service, ids=list(expected.id), **rows), expected
        )
        subset = expected.sample(3, random_state=count).reset_index(drop=True)
        assert_same_predictions(request_predictions(service, ids=list(subset.id), **rows), subset)
        if count:
            new = expected.set_index("id").loc[new_nodes.id.astype(str)].reset_index()
            assert_same_predictions(request_predictions(service, **rows), new)
    assert_same_predictions(request_predictions(service, ids=list(before.id)), before)


@pytest.mark.parametrize("model", ["rgcn", "nbfnet"])
def test_link_scores_equal_predict(model):
    rng, settings = np.random.default_rng(0), f"task=link model={model} model.layers=2"
    nodes, edges = generate_tables(rng, range(40), 200, "types", 40)
    edges["split"] = rng.choice(["train", "train", "val", "test"], 200)
    trained = train_perturbed(nodes, edges, settings + " dataset.directed=true", None)
    service = trained.service(nodes, edges, use_held_out=True)
    new_nodes, new_edges = generate_tables(rng, [40], 6, "types", 41)
    new_edges.loc[:2, "src"] = 40
    new_rows = {"nodes": new_nodes, "edges": new_edges}
    both = concat_rows(nodes, new_nodes), concat_rows(edges, new_edges.assign(split="train"))
    for rows, tables in (({}, (nodes, edges)), (new_rows, both), ({}, (nodes, edges))):
        pairs = tables[1][["src", "dst", "relation"]].tail(6)
        expected = trained.predict(*tables, pairs=pairs, use_held_out=True)
        assert_same_predictions(request_predictions(service, pairs=pairs, **rows), expected)
    edges = edges.drop(columns=["relation", "split"])
    trained = train_perturbed(nodes.drop(columns="type"), edges, settings, None)
    tables = nodes.drop(columns="type"), edges
    expected = trained.predict(*tables, queries=pd.DataFrame({"id": [3, 8]}), k=4)
    assert_same_predictions(
        request_predictions(trained.service(*tables), ids=[3, "8"], k=4), expected
    )


def test_edge_labels_equal_predict_without_node_table():
    payments = pd.read_csv(ROOT / "examples/payments.csv").dropna()[:400]
    trained = train_perturbed(None, payments, "task=edge", "fraud")
    service, pairs = trained.service(edges=payments), payments.drop(columns="fraud")[:5]
    assert_same_predictions(
        request_predictions(service, pairs=pairs), trained.predict(edges=payments, pairs=pairs)
    )
    new = pairs.assign(src="newcomer")
    expected = trained.predict(edges=concat_rows(payments, new), pairs=new)
    assert_same_predictions(
        request_predictions(service, nodes=[{"id": "newcomer"}], edges=new, pairs=new), expected
    )
    with pytest.raises(UserError, match="edges, row 1: the row has no column 'amount'"):
        request_predictions(service, edges=pairs.drop(columns="amount"), pairs=pairs)
    with pytest.raises(UserError, match="Give pairs"):
        request_predictions(service, ids=["A160"])


def test_json_number_is_not_parsed_with_decimal_comma():
    nodes, edges = generate_tables(np.random.default_rng(0), range(NODE_COUNT), 150, "amounts")
    edges.to_csv("e.csv", sep=";", decimal=",", index=False)
    trained = train_perturbed(nodes, "e.csv", "model=mlp")
    service, new = trained.service(nodes), pd.DataFrame({"src": [0], "dst": 1, "amount": 1.234})
    expected = trained.predict(nodes, concat_rows(edges, new))[:1]
    assert_same_predictions(
        request_predictions(service, ids=[0], edges=new.assign(amount="1,234")), expected
    )
    assert_same_predictions(request_predictions(service, ids=[0], edges=new), expected)
    mixed = [new.to_dict("records")[0], {"src": 50, "dst": 51, "amount": "3,7"}]
    assert_same_predictions(request_predictions(service, ids=[0], edges=mixed), expected)


def test_values_are_parsed_independently_of_other_rows():
    rng = np.random.default_rng(0)
    nodes, edges = generate_tables(rng, range(NODE_COUNT), 150, "")
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=NODE_COUNT), "D")
    nodes = nodes.assign(mass=3 * nodes.mass, joined=dates.strftime("%m/%d/%Y"))
    service = train_perturbed(nodes, edges, "model=mlp").service(nodes, edges)
    row = {"id": "first", "colour": "r", "mass": 4.512, "joined": "03/04/2024"}
    expected = request_predictions(service, nodes=[row | {"joined": "2024-03-04"}])
    other = row | {"id": "second", "mass": "3,7"}
    assert_same_predictions(request_predictions(service, nodes=[row, other])[:1], expected)
    with pytest.raises(UserError, match="nodes, row 2: 'joined' is '13/02/2024'"):
        request_predictions(service, nodes=[row, other | {"joined": "13/02/2024"}])


def test_temporal_predictions_equal_predict():
    nodes, edges, _ = support.make_events(0)
    new_nodes, new_edges, _ = support.make_events(1, 30, range(40, 43), 20)
    trained = support.train_temporal(nodes, edges, dataset__label="kind", dataset__label_delay=0)
    service = trained.service(nodes, edges)
    expected = trained.predict(concat_rows(nodes, new_nodes), concat_rows(edges, new_edges))
    assert_same_predictions(
        request_predictions(service, ids=list(expected.id), nodes=new_nodes, edges=new_edges),
        expected,
    )
    earlier = trained.predict(nodes, edges, at=20)
    assert_same_predictions(request_predictions(service, ids=list(earlier.id), at=20), earlier)


@pytest.mark.parametrize("time", ["date", ""])
def test_linked_tables_keep_their_columns_and_keys(time):
    def read_entry(name, **entry):
        return gnnrun.File(pd.read_csv(ROOT / f"examples/shop/{name}.csv"), name, **entry)

    tables = [
        read_entry("customers", columns={"id": "customer_id"}),
        read_entry("products", columns={"id": "product_id"}),
        read_entry(
            "orders",
            columns={"id": "order_id"},
            keys={"customer_id": "customers", "product_id": "products"},
        ),
    ]
    tables[2] = replace(tables[2], path=tables[2].path[::20])
    trained = train_perturbed(tables, None, f"dataset.columns.time={time or 'null'}", "count")
    order = {"order_id": 9000, "date": "2024-06-01", "customer_id": 700, "product_id": 2}
    customer = {"customer_id": 700, "region": "west", "joined": "2024-05-01"}
    rows = [order, customer | {"type": "customers"}]
    with pytest.raises(UserError, match=r"nodes, row 1: the row matches several .* 'type'"):
        request_predictions(trained.service(tables), nodes=rows)
    rows[0] = order | {"type": "orders"}
    actual = request_predictions(trained.service(tables), nodes=rows, ids=[9000], type="orders")
    for index, row in ((0, customer), (2, order)):
        tables[index] = replace(
            tables[index], path=concat_rows(tables[index].path, pd.DataFrame([row]))
        )
    assert_same_predictions(actual, trained.predict(tables).tail(1).reset_index(drop=True))


def test_node_history_equals_predict():
    nodes, edges, _ = support.make_events(0)
    readings = pd.concat([nodes.assign(when=t, size=np.sin(nodes.id + t)) for t in range(0, 40, 5)])
    static = pd.DataFrame({"id": nodes.id, "height": np.cos(nodes.id)})
    trained = support.train_temporal([readings, static], edges, dataset__label="kind")
    new_edges = edges[:3].assign(src=1, when=10)
    expected = trained.predict([readings, static], concat_rows(edges, new_edges))
    service = trained.service([readings, static], edges)
    actual = request_predictions(service, ids=list(expected.id), edges=new_edges)
    assert_same_predictions(actual, expected)


def test_node_queries_in_several_graphs():
    nodes, edges = make_molecules(12)
    trained = train_perturbed(nodes, edges, "")
    service = trained.service(nodes, edges)
    new_nodes = pd.DataFrame({"graph": "g3", "id": [20], "mass": 1.5})
    new_edges = pd.DataFrame({"graph": "g3", "src": [20], "dst": 0})
    expected = trained.predict(concat_rows(nodes, new_nodes), concat_rows(edges, new_edges))
    queries = expected[["id", "graph"]]
    assert_same_predictions(
        request_predictions(service, queries=queries, nodes=new_nodes, edges=new_edges), expected
    )
    with pytest.raises(UserError, match="ids, row 1: the id '0' fits several nodes"):
        request_predictions(service, ids=[0])


def test_graph_labels_equal_predict():
    nodes, edges = make_molecules(12)
    trained = train_perturbed(nodes, edges, "task=graph")
    is_stored = [table.graph != "g5" for table in (nodes, edges)]
    service = trained.service(nodes[is_stored[0]], edges[is_stored[1]])
    expected = trained.predict(nodes, edges).set_index("graph")
    rows = {"nodes": nodes[~is_stored[0]].drop(columns="kind"), "edges": edges[~is_stored[1]]}
    for fields, names in (
        ({"ids": ["g7", "g1"]}, ["g7", "g1"]),
        ({"queries": [{"graph": "g2"}]}, ["g2"]),
        (rows, ["g5"]),
        (rows | {"ids": ["g3", "g5"]}, ["g3", "g5"]),
    ):
        actual = request_predictions(service, **fields)
        assert_same_predictions(actual, expected.loc[names].reset_index())
    new_edge = pd.DataFrame({"graph": ["g3"], "src": 0, "dst": 2})
    expected = trained.predict(nodes, concat_rows(edges, new_edge)).query("graph == 'g3'")
    actual = request_predictions(service, edges=new_edge)
    assert_same_predictions(actual, expected.reset_index(drop=True))
    with pytest.raises(UserError, match="ids, row 1: there is no graph 'g5'"):
        request_predictions(service, ids=["g5"])
    with pytest.raises(UserError, match="k= has no effect"):
        request_predictions(service, ids=["g1"], k=3)


@pytest.mark.parametrize("seed", range(3))
def test_graph_prediction_ignores_labels_and_other_graphs(seed):
    nodes, edges = make_molecules(12)
    trained = train_perturbed(nodes, edges, f"task=graph seed={seed}")
    rng, service = np.random.default_rng(seed), trained.service(nodes, edges)

    def copy_graph(name, new_name):
        return [table[table.graph == name].assign(graph=new_name) for table in (nodes, edges)]

    first, second = (f"g{index}" for index in rng.choice(12, 2, replace=False))
    (new_nodes, new_edges), (other_nodes, other_edges) = (
        copy_graph(first, "a"),
        copy_graph(second, "b"),
    )
    expected = request_predictions(service, ids=[first]).assign(graph="a")
    for label in ("a", "b", None):
        rows = (
            concat_rows(new_nodes, other_nodes).assign(kind=label).sample(frac=1, random_state=seed)
        )
        actual = request_predictions(
            service, ids=["a"], nodes=rows, edges=concat_rows(other_edges, new_edges)
        )
        assert_same_predictions(actual, expected)


@pytest.mark.parametrize("task", ["node", "link"])
def test_later_row_changes_only_the_nodes_linked_to_it(task):
    nodes, edges, examples = support.make_events(0)
    examples.to_csv("examples.csv", index=False)
    settings = {"dataset__examples": "examples.csv", "dataset__label": "left"}
    settings = settings if task == "node" else {"task": "link"}
    trained = support.train_temporal(nodes.drop(columns="kind"), edges, **settings)
    service, key = trained.service(nodes, edges), "id" if task == "node" else "src"
    fields = {"ids": list(range(40))} | ({} if task == "node" else {"k": 1, "relation": "pays"})
    later = edges[:1].assign(src=3, dst=5, when=support.END + 2)
    before, after = (
        request_predictions(service, **fields, **rows).set_index(key).sort_index()
        for rows in ({}, {"edges": later})
    )
    assert_same_predictions(after.drop(["3", "5"]), before.drop(["3", "5"]))
    options = {} if task == "node" else {"k": 1, "relation": "pays"}
    expected = trained.predict(nodes, concat_rows(edges, later), **options).set_index(key)
    assert_same_predictions(after.loc[["3", "5"]], expected.loc[["3", "5"]])
    assert not after.loc["3"].equals(before.loc["3"])


def test_builtin_dataset_serves_only_its_nodes():
    trained = gnnrun.train(QUICK | {"dataset.nodes": 40, "dataset.graphs": 2})
    service, expected = trained.service(), trained.predict()
    assert_same_predictions(
        request_predictions(service, queries=expected.filter(["id", "graph"])), expected
    )
    with pytest.raises(UserError, match="Start the server with nodes= and edges="):
        request_predictions(service, nodes=[{"id": "new"}])


def test_predict_accepts_node_queries(cli):
    nodes, edges = read_example_tables()
    nodes.loc[0, "id"] = "=1+1"
    edges = edges.replace("E0001", "=1+1")
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    trained = train_perturbed("n.csv", "e.csv", "model.labels=true run_dir=run", "team")
    expected = trained.predict(embeddings=True).iloc[[7, 0, 7, 250]].reset_index(drop=True)
    assert_same_predictions(trained.predict(queries=expected[["id"]], embeddings=True), expected)
    assert cli("predict", "run=run", "output=all.csv")[0] == 0
    assert cli("predict", "run=run", "queries=all.csv", "output=again.csv")[0] == 0
    assert_same_predictions(pd.read_csv("again.csv"), pd.read_csv("all.csv"))


INVALID_REQUESTS = [
    ({"ids": ["E0001", "nobody"]}, "ids, row 2: the id 'nobody' fits no node"),
    ({"ids": ["E0001", 1.5]}, "ids, row 2: an id is a string or an integer"),
    ({"ids": ["E0001"] * 1001}, "at most 1000 items"),
    ({"ids": ["E0001"], "k": 3}, "k= has no effect"),
    ({"pairs": [{"src": "E0001", "dst": "E0002"}]}, "pairs= has no effect"),
    ({"queries": [{"src": "E0001"}]}, "needs a column 'id'"),
    ({"id": "E0001"}, "no field 'id'"),
    ({}, "Say what to predict"),
    ({"nodes": "/etc/nodes.csv"}, "nodes: Input should be a valid array"),
    ({"nodes": ["nodes.csv"]}, "nodes, row 1: a row is an object"),
    (
        {"nodes": [NEW_NODE, NEW_NODE | {"id": 2, "years": "many"}]},
        "nodes, row 2: 'years' is 'many'",
    ),
    ({"nodes": [NEW_NODE | {"years": {"a": 1}}]}, "nodes, row 1, column 'years'"),
    ({"nodes": [NEW_NODE | {"years": float("inf")}]}, "nodes, row 1, column 'years'"),
    (
        {"nodes": [{"id": "new", "office": "Oslo"}]},
        "row 1: the row has no column 'remote', 'trips', 'years'",
    ),
    ({"nodes": [NEW_NODE, NEW_NODE]}, "nodes, row 2: the id 'new' is also on nodes, row 1"),
    (
        {"nodes": [NEW_NODE | {"id": "E0001"}]},
        "nodes, row 1: the id 'E0001' is in the graph already",
    ),
    (
        {"nodes": [NEW_NODE], "edges": [{"src": "new", "dst": "x"}]},
        "edges, row 1: dst 'x' is neither",
    ),
    (
        {"nodes": [NEW_NODE], "edges": [{"src": "new", "dst": None}]},
        "edges, row 1: the dst is empty",
    ),
]


def test_invalid_requests_name_row_and_column_and_keep_state(caplog):
    nodes, edges = read_example_tables()
    service = train_perturbed(nodes, edges, "", "team").service(nodes, edges)
    valid_request = {
        "nodes": [NEW_NODE | {"office": "Atlantis"}],
        "edges": [{"src": "new", "dst": "E0001"}],
    }
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "gnnrun"):
        before = service.answer(json.dumps(valid_request))
    assert "office" in before["notes"][0]
    assert not caplog.records
    for request, message in INVALID_REQUESTS:
        with pytest.raises(UserError, match=message):
            service.answer(json.dumps(request))

    # Whatever the values are, the request is answered or rejected.
    values = [None, "", " ", "x", "1,5", 10**30, -1e308, True, [], [1.5], ["a"], "\0", "E0002"]
    column_names = [
        *NEW_NODE,
        "type",
        "graph",
        "split",
        "team",
        "ID",
        " ",
        "src",
        "dst",
        "weight",
        "relation",
    ]
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(250):
        request = {
            "nodes": [dict(NEW_NODE), NEW_NODE | {"id": "other"}],
            "edges": [dict(valid_request["edges"][0])],
        }
        for _ in range(rng.integers(1, 3)):
            rows = request[rng.choice(["nodes", "edges"])]
            rows[rng.integers(len(rows))][rng.choice(column_names)] = values[rng.integers(13)]
        try:
            assert len(service.answer(json.dumps(request))["predictions"]) == 2
        except UserError:
            rejected_count += 1
    assert 25 < rejected_count < 225
    assert service.answer(json.dumps(valid_request)) == before
