"""Tables with foreign keys, databases, and the config that ``inspect`` proposes for them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
import yaml

import gnnrun
from gnnrun.config.configure import load_config
from gnnrun.config.experiment import load_dataset
from gnnrun.errors import UserError
from gnnrun.storage.output_columns import get_node_ids
from gnnrun.storage.times import ALWAYS
from tests.preprocessing.tables.support import QUICK, write_file

PEOPLE = "id,age\n1,30\n2,41\n3,52\n"
ORDERS = "id,person,day\n1,1,2024-01-05\n2,,2024-02-01\n3,2,2024-03-09\n"
LINES = "order,count\n1,2\n1,3\n3,1\n\\N,7\n"
ENTRIES = [
    {"path": "people.csv", "type": "person"},
    {"path": "orders.csv", "type": "order", "keys": {"person": "person"}},
    {"path": "lines.csv", "type": "line", "keys": {"order": "order"}},
]


def load_linked_tables(*overrides, orders=ORDERS, entries=ENTRIES):
    for name, text in (("people", PEOPLE), ("orders", orders), ("lines", LINES)):
        write_file(f"{name}.csv", text)
    return load_dataset(load_config(["dataset=tables", *overrides], dataset={"nodes": entries}))


def list_edges(dataset):
    data, names = dataset.graphs[0], dataset.schema.relation_names
    ids = get_node_ids(data).to_pylist()
    return sorted((names[r], ids[src], ids[dst]) for src, r, dst in data.graph.triples.tolist())


def test_key_becomes_an_edge_and_not_a_feature():
    dataset = load_linked_tables()
    line_edges = [("order", "1", "1"), ("order", "2", "1"), ("order", "3", "3")]
    assert list_edges(dataset) == [*line_edges, ("person", "1", "1"), ("person", "3", "2")]
    columns = dataset.schema.preprocessing["columns"]
    assert [column["name"] for column in columns["line"]] == ["count"]
    assert "numbered_rows" in {d.code for d in dataset.diagnostics}


def test_row_inherits_latest_time_of_referenced_rows():
    write_file("notes.csv", "first,second\n1,3\n2,\n")
    notes = {"path": "notes.csv", "type": "note", "keys": {"first": "line", "second": "line"}}
    dataset = load_linked_tables("dataset.columns.time=day", entries=[*ENTRIES, notes])
    data = dataset.graphs[0]
    lines, notes, _, people = data.times.nodes.split(list(map(len, data.x)))
    day = 86_400 * dataset.schema.clock.time_format.ticks_per_unit
    january, march, always = 19_727 * day, 19_791 * day, ALWAYS
    assert lines.tolist() == [january, january, march, always]
    assert notes.tolist() == [march, january]
    assert people.tolist() == [always] * 3


def test_dangling_key_follows_unknown_nodes():
    orders = ORDERS.replace("3,2,", "3,9,")
    with pytest.raises(UserError, match=r"orders.csv, line 4, key 'person': dst '9' is not an id"):
        load_linked_tables(orders=orders)
    dropped, added = (
        load_linked_tables(f"dataset.unknown_nodes={how}", orders=orders) for how in ("drop", "add")
    )
    assert set(list_edges(added)) - set(list_edges(dropped)) == {("person", "3", "9")}
    assert ("order", "3", "3") in list_edges(dropped)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"type": "order", "keys": {"persn": "person"}}, "no column 'persn'.*Did you mean person"),
        ({"type": "order", "keys": {"person": "persons"}}, "no type. Is it 'person'"),
        ({"keys": {"person": "person"}}, "needs a type"),
        ({"type": "order", "keys": {"person": "person"}, "columns": {"time": "d"}}, "no time col"),
    ],
)
def test_invalid_entry_is_rejected(entry, message):
    with pytest.raises(UserError, match=message):
        load_linked_tables(entries=[ENTRIES[0], {"path": "orders.csv", **entry}])


def load_proposal(cli, path):
    code, out, error = cli("inspect", path)
    assert code == 0, error
    Path("conf/dataset").mkdir(parents=True, exist_ok=True)
    write_file("conf/dataset/mine.yaml", out)
    return yaml.safe_load(out), load_dataset(load_config(["dataset=mine"], "conf"))


def test_directory_proposal_infers_keys_from_names_and_values(cli):
    Path("shop").mkdir()
    write_file("shop/categories.csv", "code,vat\nfood,7\ntoys,19\n")
    write_file("shop/customers.csv", "customer_id,born,age\n1,1990-01-01,1\n2,1980-05-06,2\n")
    sales = "customerId,kind,count,sold\n1,toys,1,2024-01-13\n1,food,2,2024-02-20\n"
    write_file("shop/sales.csv", sales)
    write_file("shop/README.md", "no table")
    config, dataset = load_proposal(cli, "shop")
    assert [entry.get("columns") for entry in config["nodes"]] == [
        {"id": "code"},
        {"id": "customer_id"},
        {"time": "sold"},
    ]
    assert config["nodes"][2]["keys"] == {"customerId": "customers", "kind": "categories"}
    assert "columns" not in config  # each time is in its entry
    assert dataset.schema.timed
    assert len(list_edges(dataset)) == 4


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
def test_database_proposal_uses_declared_keys_and_does_not_write(cli, connect):
    quoted, path = '"a ""b""; DROP TABLE t; ${c}"', "shop #1%20.db"
    with closing(connect("created.db")) as connection:
        connection.execute(f"CREATE TABLE {quoted} (who INTEGER PRIMARY KEY, age REAL)")
        connection.execute(f"CREATE TABLE t (buyer INTEGER REFERENCES {quoted} (who), made DATE)")
        connection.execute(f"INSERT INTO {quoted} VALUES (7, 30), (8, 40)")
        connection.execute("INSERT INTO t VALUES (8, '2024-01-13'), (NULL, '2024-02-20')")
        connection.commit()
    before = Path("created.db").rename(path).read_bytes()
    _, dataset = load_proposal(cli, path)
    assert [t.name for t in dataset.schema.node_types] == ['a "b"; DROP TABLE t; ${c}', "t"]
    assert list_edges(dataset) == [("buyer", "1", "8")]
    assert dataset.schema.timed
    assert Path(path).read_bytes() == before
    code, _, error = cli("inspect", "dataset=tables", f"dataset.edges={path}")
    assert code == 1
    assert "Select a table with sheet" in error


def test_proposal_matches_ids_that_were_saved_as_floats(cli):
    write_file("customers.csv", "customer_id,age\n1.0,30\n2.0,41\n")
    write_file("sales.csv", "id,customer_id\n5,2\n6,1\n")
    _, dataset = load_proposal(cli, ".")
    assert list_edges(dataset) == [("customer_id", "5", "2"), ("customer_id", "6", "1")]


def test_repeated_id_is_reported_and_does_not_hide_the_key(cli):
    ids = "".join(f"{number}\n" for number in [*range(20), 7])
    write_file("customers.csv", "customer_id\n" + ids)
    write_file("sales.csv", "id,customer_id\n5,2\n6,1\n")
    with pytest.raises(UserError, match=r"customers\.csv, line 22: the id '7' is also on"):
        load_proposal(cli, ".")


def create_database(connect, script):
    with closing(connect("shop.db")) as connection:
        for statement in script.split(";"):
            connection.execute(statement)
        connection.commit()
    return "shop.db"


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
def test_key_joins_on_the_referenced_column(cli, connect):
    script = """
        CREATE TABLE products (id INT PRIMARY KEY, code INT UNIQUE);
        CREATE TABLE sales (id INT PRIMARY KEY, sold INT REFERENCES products (code),
            gift INT REFERENCES products (id));
        INSERT INTO products VALUES (1, 2), (2, 1);
        INSERT INTO sales VALUES (7, 2, 2), (8, 1, NULL), (9, NULL, NULL)"""
    config, dataset = load_proposal(cli, create_database(connect, script))
    assert config["nodes"][1]["keys"] == {"sold": "products(code)", "gift": "products"}
    assert list_edges(dataset) == [("gift", "7", "2"), ("sold", "7", "1"), ("sold", "8", "2")]


@pytest.mark.parametrize(
    ("connect", "key"),
    [
        (duckdb.connect, "(shop, receipt) REFERENCES receipts (store, id)"),
        (sqlite3.connect, "(shop, receipt) REFERENCES receipts"),
        (sqlite3.connect, "(receipt, shop) REFERENCES receipts (id, store)"),
    ],
)
def test_composite_key(cli, connect, key):
    script = f"""
        CREATE TABLE receipts (store INT, id INT, PRIMARY KEY (store, id));
        CREATE TABLE lines (id INT PRIMARY KEY, shop INT, receipt INT, FOREIGN KEY {key});
        INSERT INTO receipts VALUES (1, 2), (2, 1), (1, 1);
        INSERT INTO lines VALUES (7, 1, 2), (8, 2, 1), (9, 1, NULL)"""
    _, dataset = load_proposal(cli, create_database(connect, script))
    assert [edge[1:] for edge in list_edges(dataset)] == [("7", "1|2"), ("8", "2|1")]
    assert dataset.schema.preprocessing["columns"]["lines"] == []


def test_referenced_column_must_be_unique_and_match():
    entries = [ENTRIES[0], ENTRIES[1] | {"keys": {"person": "person(age)"}}]
    with pytest.raises(UserError, match=r"line 2, key 'person'.*'age=1' is not an id"):
        load_linked_tables(entries=entries)
    entries = [ENTRIES[0], ENTRIES[1] | {"keys": {"person": "line(order)"}}, ENTRIES[2]]
    with pytest.raises(UserError, match="references 'order', and '1' is in more than one row"):
        load_linked_tables(entries=entries)


@pytest.mark.parametrize("line", ["3,2,Mill Lane, 4", "3,2"])
def test_ragged_linked_table_is_reported_with_its_line(cli, line):
    orders = f"id,person,street\n1,1,High Street\n2,2,High Street\n{line}\n"
    with pytest.raises(UserError, match=r"orders\.csv, line 4: \d cells"):
        load_linked_tables(orders=orders)
    code, _, error = cli("inspect", ".")
    assert (code, "orders.csv, line 4" in error) == (1, True)


@pytest.mark.parametrize(
    "orders",
    [
        "Orders of 2024\n" + ORDERS,
        "Orders, 2024\n\n" + ORDERS,
        "Orders,,\n,,\n" + ORDERS,
        "Details,Values,\n" + ORDERS,
        ORDERS.replace(",", ";"),
        ORDERS.replace("\n", "\n\n"),
    ],
)
def test_linked_table_header_is_found_without_required_names(orders):
    assert list_edges(load_linked_tables(orders=orders)) == list_edges(load_linked_tables())


def test_proposal_takes_examples_with_their_own_time_column(cli):
    Path("shop").mkdir()
    write_file("shop/people.csv", "id,hired\n1,2023-01-01\n2,2023-02-01\n")
    write_file("shop/orders.csv", "id,people_id,day\n1,1,2024-01-05\n2,2,2024-02-01\n")
    rows = [f"{i},people,2024-{m:02}-01,{'ab'[i - 1]}\n" for m in range(1, 11) for i in (1, 2)]
    write_file("labels.csv", "id,type,date,y\n" + "".join(rows))
    config, _ = load_proposal(cli, "shop")
    assert [entry["columns"]["time"] for entry in config["nodes"]] == ["day", "hired"]
    overrides = ["dataset=mine", "dataset.examples=labels.csv", "dataset.label=y"]
    dataset = load_dataset(load_config(overrides, "conf"))
    assert dataset.schema.preprocessing["time_column"] == "date"
    assert [data.num_examples for data in dataset.test] == [4]


def test_request_key_references_a_column_of_the_stored_tables():
    write_file("products.csv", "id,code,size\n" + "".join(f"{i},{9 - i},{i}\n" for i in range(10)))
    sales = "".join(f"{i},{i % 10},{'ab'[i % 10 < 5]}\n" for i in range(60))
    write_file("sales.csv", "id,code,y\n" + sales)
    entries = [
        gnnrun.File("products.csv", type="product"),
        gnnrun.File("sales.csv", type="sale", keys={"code": "product(code)"}),
    ]
    service = gnnrun.train(QUICK | {"dataset.label": "y"}, nodes=entries).service()
    row = {"type": "sale", "id": "new", "code": 3}
    assert [p["id"] for p in service.answer({"nodes": [row]})["predictions"]] == ["new"]
    with pytest.raises(UserError, match="'code=77' is neither"):
        service.answer({"nodes": [row | {"code": 77}]})
