"""Each row of a request is checked by itself, and as `predict` would check it."""

import logging

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import read_example_tables
from tests.sampling import support
from tests.serve.support import (
    NEW_NODE,
    assert_same_predictions,
    concat_rows,
    generate_tables,
    request_predictions,
    train_perturbed,
)
from tests.support import ROOT


def get_error(service, **request):
    with pytest.raises(UserError) as error:
        service.answer(request)
    return str(error.value)


def get_notes(service, **request):
    return " ".join(service.answer(request).get("notes", ()))


def drop_keys(row, *names):
    return {name: value for name, value in row.items() if name not in names}


def test_node_values_are_validated():
    nodes, edges = read_example_tables()
    trained = train_perturbed(nodes, edges, "run_dir=best/seed=1", "team")
    service, other = trained.service(nodes, edges), NEW_NODE | {"id": "other"}
    typical_rows = [NEW_NODE | {"id": number} for number in range(30)]
    error = get_error(service, nodes=[*typical_rows, NEW_NODE | {"years": 8500}])
    assert error.startswith("nodes, row 31: 'years' is 8500, and in training it ran from")
    assert error.endswith("Give it in training's units.")
    unchecked = trained.service(nodes, edges, reading={"check_ranges": False})
    assert not get_notes(unchecked, nodes=[NEW_NODE | {"years": 8500}])
    assert "far from those of training in: trips" in get_notes(
        service, nodes=[NEW_NODE | {"trips": 1e6}]
    )
    assert "years (30)" in get_notes(
        service, nodes=[row | {"years": 0.001} for row in typical_rows]
    )

    loop = pd.DataFrame({"src": ["new"], "dst": "new"})
    for name, value in (("years", 8500), ("years", True), ("remote", 2), ("years", "many")):
        error = get_error(service, nodes=[other, NEW_NODE | {name: value}])
        assert error.startswith(f"nodes, row 2: {name!r} is")
        assert "dataset." not in error
        with pytest.raises(UserError, match=f"row 1: {name!r} is"):
            trained.predict(pd.DataFrame([NEW_NODE | {name: value}]), loop, same_graph=False)

    respelled = drop_keys(other, "years") | {"Years": np.float32(2.5), "remote": 1}
    assert_same_predictions(
        request_predictions(service, nodes=[NEW_NODE, other]),
        pd.DataFrame(service.answer({"nodes": [NEW_NODE, respelled]})["predictions"]),
    )
    assert "no types" in get_error(service, ids=["E0001"], type="person")
    assert "no types" in get_error(service, nodes=[NEW_NODE | {"type": "person"}])
    assert "only for ids" in get_error(service, nodes=[NEW_NODE], type="node")
    assert_same_predictions(
        request_predictions(service, ids=None, k=None, nodes=[NEW_NODE]),
        request_predictions(service, nodes=[NEW_NODE]),
    )
    edge = {"src": "new", "dst": "E0001"}
    assert "weights are not used" in get_notes(
        service, nodes=[NEW_NODE], edges=[edge, edge | {"weight": 5}]
    )

    request_schema = service.request_model.model_json_schema()
    row = request_schema["$defs"]["NodeRow"]
    assert row["required"] == ["id", "office", "remote", "trips", "years"]
    assert row["properties"]["remote"]["type"] == ["boolean", "null"]
    assert "pairs" not in request_schema["properties"]
    output_columns = service.response_model.model_json_schema()["$defs"]["Prediction"]["properties"]
    assert output_columns["prediction"]["enum"] == sorted(nodes.team.dropna().unique())
    assert list(output_columns) == list(request_predictions(service, ids=["E0001"]))
    with pytest.raises(UserError, match="It holds these runs: best/seed=1"):
        gnnrun.load("best")


def test_edge_values_and_labels_are_validated(caplog):
    rng = np.random.default_rng(0)
    _, edges = generate_tables(rng, range(30), 200, "", 30)
    edges["grid"], edges["won"] = rng.integers(35, size=200), rng.choice(["no", "yes"], 200)
    edges["race"] = rng.choice(["Monza", "Spa"], 200)
    trained = train_perturbed(None, edges, "task=edge", "won")
    service, pair = trained.service(edges=edges), {"src": 1, "dst": 2, "grid": 3, "race": "Spa"}
    out_of_range = [pair, pair | {"grid": 8500}]
    assert "pairs, row 2: 'grid' is 8500" in get_error(service, pairs=out_of_range)
    assert "edges, row 2: 'grid' is 8500" in get_error(service, pairs=[pair], edges=out_of_range)
    assert "row 2: the row has no column 'grid'" in get_error(
        service, pairs=[pair, drop_keys(pair, "grid")]
    )
    assert "row 1: the src is empty" in get_error(service, pairs=[pair | {"src": None}])

    incomplete, new = [pair | {"grid": None, "race": "Mars"}], [pair | {"dst": 3}] * 5
    unlabelled = request_predictions(service, pairs=[pair], edges=new)
    assert not unlabelled.equals(
        request_predictions(service, pairs=[pair], edges=[new[0] | {"won": "yes"}] * 5)
    )
    for label in (True, "maybe"):
        rows = [row | {"won": label} for row in new]
        assert_same_predictions(request_predictions(service, pairs=[pair], edges=rows), unlabelled)
        assert "No training example has the label" in get_notes(service, pairs=[pair], edges=rows)
    with caplog.at_level(logging.INFO, "gnnrun"):
        more = concat_rows(edges, pd.DataFrame(rows))
        assert_same_predictions(trained.predict(edges=more, pairs=pd.DataFrame([pair])), unlabelled)
        trained.predict(edges=edges.assign(weight=2), pairs=pd.DataFrame(incomplete))
    assert "has the label 'maybe'" in caplog.text
    for text in (caplog.text, get_notes(service, pairs=incomplete)):
        assert "imputed in: grid (1)" in text
        assert "count as none in: race (1)" in text


def test_time_is_required_and_unknown_class_is_masked():
    nodes, edges, _ = support.make_events(0)
    trained = support.train_temporal(nodes, edges, dataset__label="kind", dataset__label_delay=0)
    service, node = trained.service(nodes, edges), {"id": 99, "size": 0.5, "when": 30}
    edge = edges.to_dict("records")[0] | {"src": 99, "dst": 0, "when": 30}
    misspelt = drop_keys(node, "when") | {"wen": 30}
    assert "Is 'wen' meant to be 'when'?" in get_error(service, nodes=[misspelt])
    for name in ("when", "weight", "relation"):
        error = get_error(service, nodes=[node], edges=[edge, drop_keys(edge, name)])
        assert f"edges, row 2: the row has no column {name!r}" in error
    assert "nodes, row 1: the time is empty" in get_notes(service, nodes=[node | {"when": None}])
    assert "edges, row 1: the time" in get_notes(
        service, nodes=[node], edges=[edge | {"when": None}]
    )
    assert "'at'" in get_error(service, nodes=[node], at=20)

    later, link = node | {"id": 100, "when": 39}, [edge | {"dst": 100}]
    unlabelled = request_predictions(service, nodes=[node, later], edges=link)
    assert_same_predictions(
        request_predictions(service, nodes=[node | {"kind": "z"}, later], edges=link), unlabelled
    )
    assert "has the label 'z'" in get_notes(service, nodes=[node | {"kind": "z"}])


def test_pairs_require_time():
    _, edges, _ = support.make_events(0)
    edges = edges.drop(columns="weight").rename(columns={"relation": "kind"})
    entry = gnnrun.File(edges, columns={"time": "when"})
    trained = train_perturbed(None, entry, "task=edge", "kind")
    service, pair = trained.service(edges=entry), {"src": 1, "dst": 2, "amount": 1.0}
    assert "row 1: the row has no column 'when'" in get_error(service, pairs=[pair])
    assert "as of now" in get_notes(service, pairs=[pair | {"when": None}])
    assert list(request_predictions(service, pairs=[pair | {"when": 20}]).time) == [20]
    assert list(request_predictions(service, pairs=[pair], at=20).time) == [20]


def test_foreign_keys_are_required():
    def read_entry(name, **entry):
        return gnnrun.File(pd.read_csv(ROOT / f"examples/shop/{name}.csv")[:700], name, **entry)

    keys = {"customer_id": "customers", "product_id": "products"}
    tables = [
        read_entry("customers", columns={"id": "customer_id"}),
        read_entry("products", columns={"id": "product_id"}),
        read_entry("orders", columns={"id": "order_id"}, keys=keys),
    ]
    service = train_perturbed(tables, None, "", "count").service(tables)
    customer = {"type": "customers", "customer_id": 700, "region": "west", "joined": "2024-05-01"}
    order = {"type": "orders", "order_id": 9000, "date": "2024-06-01"}
    order |= {"customer_id": 700, "product_id": 2}
    second = drop_keys(order, "order_id") | {"id": 9001, "customer_id": None}
    assert list(request_predictions(service, nodes=[second, customer, order]).id) == [
        "9001",
        "9000",
    ]
    assert "predicts: orders" in get_error(service, nodes=[customer])
    typo = drop_keys(second, "product_id") | {"productId": 2}
    assert get_error(service, nodes=[customer, order, typo]) == (
        "nodes, row 3: the row has no column 'product_id'. Is 'productId' meant to be 'product_id'?"
    )
    row_schemas = service.request_model.model_json_schema()["$defs"].values()
    assert set(order) - {"type"} in [set(schema.get("required", ())) for schema in row_schemas]


def test_pairs_select_among_relations():
    rng, entries = np.random.default_rng(0), []
    for name, end in (("treats", "Disease"), ("targets", "Protein")):
        pd.DataFrame(rng.integers(20, size=(80, 2)), columns=["Drug", end]).to_csv(
            f"{name}.csv", index=False
        )
        ends = {"src": "Drug", "dst": end}
        entries.append(gnnrun.File(f"{name}.csv", None, name, "drug", end.lower(), columns=ends))
    trained = train_perturbed(None, entries, "task=link model=rgcn", None)
    service, pair = trained.service(), {"src": 1, "dst": 2, "relation": "targets"}
    assert "Set 'relation' to one of " in get_error(service, ids=[1])
    assert "Did you mean targets" in get_error(service, pairs=[pair | {"relation": "target"}])
    assert "'relation'" in get_error(service, pairs=[pair], edges=[drop_keys(pair, "relation")])
    assert_same_predictions(
        *(request_predictions(service, ids=[one], relation="treats") for one in (1, 1.0))
    )
    by_file_names, expected = (
        {"Drug": 1, "Protein": 2},
        request_predictions(service, pairs=[pair, pair]),
    )
    assert_same_predictions(request_predictions(service, pairs=[by_file_names, pair]), expected)
    assert_same_predictions(
        trained.predict(pairs=pd.DataFrame([by_file_names, by_file_names])), expected
    )
    relation = service.request_model.model_json_schema()["properties"]["relation"]
    assert set(relation["enum"]) == {"treats", "targets", None}
