"""From several files to one graph: splits, labels, types, and ids that are unknown or corrupted."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gnnrun.errors import UserError
from gnnrun.preprocessing.settings import File, list_data_columns
from gnnrun.preprocessing.tables.edge_table import join_edges
from gnnrun.preprocessing.tables.ids import match_known_ids
from tests.io.support import (
    get_edge_pairs,
    get_node_column,
    has_note,
    locate_edge,
    read_tables,
    save_file,
)
from tests.preprocessing.tables.support import load_tables

EDGES = "src,dst\na,b\nb,c\n"
NODES = "id,x\na,1\nb,2\nc,3\n"


def read_edge_splits(edges, **options):
    split = join_edges(read_tables(edges, **options)).read_given_split()
    return None if split is None else split.tolist()


def write_edge_files(*names):
    return [save_file(name, f"src,dst\n{i},{i + 1}\n") for i, name in enumerate(names)]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["test.txt", "train.txt", "valid.txt"], [2, 0, 1]),
        (["edges_Train.csv", "edges_dev.csv", "more.csv"], [0, 1, 0]),
        (["train/edges.csv", "test/edges.csv"], [0, 2]),
        (["test.csv"], None),
        (["test/a.csv", "test/b.csv"], None),
        (["train_routes.csv", "test_results.csv"], None),
    ],
)
def test_file_names_imply_splits(names, splits):
    assert read_edge_splits(write_edge_files(*names)) == splits


def test_split_precedence_is_entry_then_column_then_file_name():
    train = save_file("train.csv", "src,dst,split\n1,2,train\n2,3,val\n")
    assert read_edge_splits([train, *write_edge_files("test.csv")]) == [0, 1, 2]
    assert read_edge_splits([File(train, split="test"), File("test.csv", split="train")]) == [
        2,
        2,
        0,
    ]


MASKED = (
    "node_id,train_mask,val_mask,test_mask\na,True,False,0\nb,False,True,0\nc,,False,1\nd,0,0,0\n"
)


def test_mask_columns_give_split():
    joined = read_tables("src_id,dst_id\na,b\n", MASKED)
    assert get_node_column(joined, "split") == {"a": "train", "b": "val", "c": "test", "d": ""}
    assert list_data_columns(joined.nodes.table) == []
    assert list_data_columns(read_tables(EDGES, MASKED, include=["test_mask"]).nodes.table) == [
        "test_mask"
    ]
    with pytest.raises(UserError, match="line 6: test_mask is '1', and so is another mask"):
        read_tables(EDGES, MASKED + "e,1,0,1\n")


def test_dgl_multi_graph_layout_is_recognized():
    nodes, edges = "graph_id,node_id\n0,0\n0,1\n1,0\n", "graph_id,src_id,dst_id\n0,0,1\n"
    joined = read_tables(edges, nodes, examples="graph_id,y\n1,no\n0,yes\n", label="y")
    assert joined.nodes.table.columns["y"].to_pylist() == ["yes", "yes", "no"]


def test_examples_table_joins_only_label_and_split():
    examples = "id,y,split,outcome\nc,1,test,9\na,0,train,8\n"
    joined = read_tables(EDGES, "id,Y\na,5\nb,5\nc,5\n", examples=examples, label="y")
    assert get_node_column(joined, "y") == {"a": "0", "b": "", "c": "1"}
    assert get_node_column(joined, "split") == {"a": "train", "b": "", "c": "test"}
    assert list_data_columns(joined.nodes.table) == ["y"]
    assert has_note(joined, "columns not used: outcome")
    assert joined.nodes.table.locate_row(2) == "nodes.txt, line 4 and examples.txt, line 2"
    assert [s.path.rpartition("/")[2][0:2] for s in joined.sources] == ["no", "ed", "ex"]
    assert get_node_column(
        read_tables(EDGES, examples=examples, label="y"), "y"
    ) == get_node_column(joined, "y")


def test_examples_table_matches_node_types():
    options = {"src_type": "user", "dst_type": "film", "label": "y"}
    joined = read_tables("src,dst\n1,1\n", examples="id,type,y\n1,user,old\n", **options)
    assert joined.nodes.table.columns["y"].to_pylist() == ["", "old"]
    with pytest.raises(UserError, match=r"id '1' fits several nodes\. Add a type column"):
        read_tables("src,dst\n1,1\n", examples="id,y\n1,old\n", **options)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ("id,y\na,0\nb,1\na,0\n", "line 4: the id 'a' is also on examples.txt, line 2"),
        ("id,y\nz,0\n", "id 'z' is not an id in nodes.txt. dataset.unknown_nodes"),
        ("id,why\na,0\n", "no column y"),
    ],
)
def test_invalid_examples_table_is_rejected(examples, message):
    with pytest.raises(UserError, match=message):
        read_tables(EDGES, NODES, examples=examples, label="y")


def test_node_files_with_other_columns_are_joined():
    labels = [save_file("train.csv", "id,y\nc,1\n"), save_file("test.csv", "id,y\na,0\nd,1\n")]
    joined = read_tables(EDGES, [save_file("n.csv", NODES), *labels])
    assert get_node_column(joined, "x") == {"a": "1", "b": "2", "c": "3", "d": ""}
    assert get_node_column(joined, "y") == {"a": "0", "b": "", "c": "1", "d": "1"}
    assert get_node_column(joined, "split") == {"a": "test", "b": "", "c": "train", "d": "test"}
    assert get_edge_pairs(joined) == [("a", "b"), ("b", "c")]
    with pytest.raises(UserError, match=r"m\.csv, line 3: 'x' is '7', and another file gives"):
        read_tables(EDGES, ["n.csv", save_file("m.csv", "id,x,y\na,1,0\nb,7,0\n")])
    with pytest.raises(UserError, match=r"the id 'a' is also on n\.csv, line 2"):
        read_tables(EDGES, ["n.csv", save_file("m.csv", "id,x\na,1\n")])


def test_typed_and_text_node_files_are_concatenated():
    frames = [pd.DataFrame({"id": ["a"], "x": [1]}), pd.DataFrame({"id": ["b"], "x": [2.5]})]
    joined = read_tables(EDGES, [*frames, save_file("n.csv", "id,x\nc,3\n")])
    values = {node: float(text) for node, text in get_node_column(joined, "x").items()}
    assert values == {"a": 1, "b": 2.5, "c": 3}


def test_unknown_nodes_are_rejected_added_or_dropped():
    edges = "src,dst\nz,a\na,b\nb,y\n"
    with pytest.raises(UserError, match=r"line 2: src 'z' is not an id.*dataset\.unknown_nodes"):
        get_edge_pairs(read_tables(edges, NODES))
    added = read_tables(edges, NODES, unknown_nodes="add")
    assert get_edge_pairs(added) == [("z", "a"), ("a", "b"), ("b", "y")]
    assert get_node_column(added, "x") == {"a": "1", "b": "2", "c": "3", "y": "", "z": ""}
    dropped = read_tables(edges, NODES, unknown_nodes="drop")
    assert get_edge_pairs(dropped) == [("a", "b")]
    assert has_note(dropped, "2 rows name unknown nodes")
    assert locate_edge(join_edges(dropped), 0) == "edges.txt, line 3"


def test_added_node_requires_type():
    nodes = "id,type\nu,user\nf,film\n"
    with pytest.raises(UserError, match="needs a dst_type column"):
        read_tables("src,dst\nu,g\n", nodes, unknown_nodes="add")
    joined = read_tables(
        "src,dst\nu,g\n", nodes, unknown_nodes="add", src_type="user", dst_type="film"
    )
    assert get_node_column(joined, "type")["g"] == "film"


def test_endpoint_names_of_two_entities_require_types():
    edges, columns = "userId,movieId\n1,1\n1,2\n2,3\n", {"src": "userId", "dst": "movieId"}
    with pytest.raises(UserError, match=r"dataset\.src_type=user dataset\.dst_type=movie"):
        read_tables(edges, columns=columns)
    typed = read_tables(edges, columns=columns, src_type="user", dst_type="movie")
    assert Counter(typed.nodes.types[t] for t in typed.nodes.type) == {"user": 2, "movie": 3}
    assert read_tables(edges, columns=columns, src_type="node", dst_type="node").nodes.size == 3
    assert read_tables(edges, "id\n1\n2\n3\n", columns=columns).nodes.size == 3
    untyped = [
        save_file("u.csv", "id,age\n1,3\n2,4\n"),
        save_file("m.csv", "id,year\n1,9\n2,9\n3,9\n"),
    ]
    with pytest.raises(UserError, match="look like different things"):
        read_tables(edges, untyped, columns=columns)


@pytest.mark.parametrize(
    "header", ["payer,payee", "sender,receiver", "user_a,user_b", "nameOrig,nameDest", "u,v"]
)
def test_endpoint_names_of_one_entity_require_no_types(header):
    columns = dict(zip(("src", "dst"), header.split(","), strict=True))
    assert read_tables(f"{header}\n1,2\n2,3\n", columns=columns).nodes.size == 3


def test_undirected_bipartite_relation_accepts_both_orientations():
    joined = read_tables("src,dst\ns,u\nv,s\n", "id,type\nu,user\nv,user\ns,shop\n")
    assert get_edge_pairs(joined) == [("s", "u"), ("s", "v")]
    assert len(join_edges(joined).relations) == 1


def test_type_columns_override_type_settings():
    joined = read_tables("src,dst,src_type\n1,2,shop\n", src_type="user", dst_type="film")
    assert get_node_column(joined, "type") == {"1": "shop", "2": "film"}


def test_selected_edges_keep_source_location():
    edges = join_edges(
        read_tables([save_file("a.csv", EDGES), save_file("b.csv", "src,dst\n\nc,d\n")])
    )
    selected = edges.select_edges(np.array([2, 0]))
    assert [locate_edge(selected, 0), locate_edge(selected, 1)] == [
        "b.csv, line 3",
        "a.csv, line 2",
    ]
    assert selected.dst.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("1,2.0\n2,1.0", "1,2\n2,1"),
        ("100000,1e+05\n1.2345E+4,7", "100000,100000\n12345,7"),
        ("1.000000000000000000e+00,2.500000000000000000e+01", "1,25"),
        ("1.0,2.0", "1.0,2.0"),
        ("1,1.0\n1.5,1", "1,1.0\n1.5,1"),
        ("007,7\n1e5,a+b", "007,7\n1e5,a+b"),
    ],
)
def test_ids_are_normalized_only_if_unambiguous(written, expected):
    assert get_edge_pairs(read_tables(f"src,dst\n{written}\n")) == [
        tuple(r.split(",")) for r in expected.split()
    ]


def test_node_file_may_list_integer_and_float_spelling():
    assert get_edge_pairs(read_tables("src,dst\n1,1.0\n", "id\n1\n1.0\n")) == [("1", "1.0")]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("src,dst\n1,2\n1.23457E+11,3\n", r"line 3: the id '1\.23457E\+11' looks like a number"),
        ("src,dst\n1,1234567890123456768.0\n", "has rounded"),
        (pd.DataFrame({"src": [1, 2], "dst": [1.0, 2.0**60]}), "row 2: the dst .* as a float"),
        (pd.DataFrame({"src": [1], "dst": np.float32([2**24 + 1])}), "as a float"),
    ],
)
def test_rounded_ids_are_rejected(edges, message):
    with pytest.raises(UserError, match=message):
        read_tables(edges)


@pytest.mark.parametrize("unknown_nodes", ["error", "add", "drop"])
def test_ids_without_leading_zeros_are_rejected(unknown_nodes):
    with pytest.raises(UserError, match=r"dst '7' is not an id in nodes\.txt, but '007' is"):
        get_edge_pairs(read_tables("src,dst\n1,7\n", "id\n1\n007\n", unknown_nodes=unknown_nodes))


def test_date_like_id_is_reported():
    assert has_note(read_tables("src,dst\nTP53,2-Sep\n"), "may have made the id 2-Sep")


def test_escaped_output_ids_match_known_nodes():
    known = pa.array(["@u0", "'=x", "=x", "'tis", "7"])
    queries = pa.chunked_array([["'@u0", "'=x", "'tis", "'7", "7.0", "'@new"]])
    assert match_known_ids(queries, known).to_pylist() == ["@u0", "'=x", "'tis", "'7", "7", "'@new"]
    assert get_edge_pairs(read_tables("src,dst\n'@u0,b\n", "id\n@u0\nb\n")) == [("@u0", "b")]


@pytest.mark.parametrize(
    ("nodes", "advice"),
    [
        ("id,new_id,kind\n71,1,x\n72,2,y\n73,3,x\n", "set dataset.columns.id=new_id"),
        ("id,kind\n0,x\n1,y\n2,x\n", "numbered from 0. If this file numbers them from 1"),
    ],
)
def test_unknown_id_error_names_the_mismatch(nodes, advice):
    with pytest.raises(UserError, match=advice):
        load_tables(nodes, "src,dst\n1,2\n3,1\n")
