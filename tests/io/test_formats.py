"""Every format and graph object gives the same tables, within the same limits."""

import bz2
import gzip
import io
import lzma
import tarfile
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.errors import UserError
from gnnrun.io import content
from gnnrun.io.graph_objects import convert_graph_to_tables, get_default_label
from gnnrun.preprocessing.settings import File, list_data_columns
from gnnrun.preprocessing.tables.edge_table import join_edges
from tests.io.support import get_edge_pairs, get_node_column, read_tables, save_file

NODES = pd.DataFrame({"id": ["a", "é", "007"], "x": [1.5, None, -3.25], "n": [1, 2, 3]})
EDGES = pd.DataFrame({"src": ["a", "007"], "dst": ["é", "a"]})


def write_to_bytes(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def make_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def make_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return write_to_bytes(book.save)


def to_csv_bytes(frame):
    return frame.to_csv(index=False).encode()


FORMATS = {
    "gzip": lambda frame: gzip.compress(to_csv_bytes(frame)),
    "bz2": lambda frame: bz2.compress(to_csv_bytes(frame)),
    "xz": lambda frame: lzma.compress(to_csv_bytes(frame)),
    "zstd": lambda frame: pa.compress(to_csv_bytes(frame), "zstd", asbytes=True),
    "zip": lambda frame: make_zip(
        {"README.md": "", "__MACOSX/t": "", "in/t.csv": to_csv_bytes(frame)}
    ),
    "parquet": lambda frame: frame.to_parquet(),
    "parquet in zip": lambda frame: make_zip({"t.parquet": frame.to_parquet()}),
    "feather": lambda frame: write_to_bytes(frame.to_feather),
    "xlsx": lambda frame: write_to_bytes(
        lambda file: frame.to_excel(file, index=False, startrow=2)
    ),
}


@pytest.mark.parametrize("format_name", FORMATS)
def test_format_preserves_values(format_name):
    joined = read_tables(FORMATS[format_name](EDGES), FORMATS[format_name](NODES))
    assert get_edge_pairs(joined) == [("a", "é"), ("007", "a")]
    assert get_node_column(joined, "x") == {"a": "1.5", "é": "", "007": "-3.25"}
    assert get_node_column(joined, "n") == {"a": "1", "é": "2", "007": "3"}


@pytest.mark.parametrize("format_name", FORMATS)
def test_size_limit_applies_after_decompression(format_name, monkeypatch):
    data = FORMATS[format_name](pd.DataFrame({"src": ["a" * 2000] * 200, "dst": "b"}))
    monkeypatch.setattr(content, "MAX_BYTES", 100_000)
    with pytest.raises(UserError, match="once unpacked, is larger than the limit"):
        read_tables(data)


@given(st.sampled_from(sorted(FORMATS.keys() - {"xlsx"})), st.floats(0.1, 0.9))
def test_truncated_file_is_rejected(format_name, fraction):
    data = FORMATS[format_name](pd.DataFrame({"src": range(300), "dst": range(300)}))
    with pytest.raises(UserError):
        read_tables(data[: int(len(data) * fraction)])


def test_entry_overrides_encoding():
    nodes = File(save_file("n.csv", NODES.to_csv(index=False).encode("utf-16")), encoding="utf-16")
    assert get_edge_pairs(read_tables(to_csv_bytes(EDGES), nodes))[0] == ("a", "é")


def test_zip_with_several_tables_requires_sheet():
    both = save_file(
        "both.zip", make_zip({"d/n.csv": to_csv_bytes(NODES), "d/e.csv": to_csv_bytes(EDGES)})
    )
    with pytest.raises(UserError, match=r"holds 2 files \(d/n\.csv, d/e\.csv\).*sheet"):
        read_tables(both)
    assert (
        len(get_edge_pairs(read_tables(File(both, sheet="e.csv"), File(both, sheet="d/n.csv"))))
        == 2
    )
    with tarfile.open("e.tar.gz", "w:gz") as archive:
        archive.add(save_file("e.csv", to_csv_bytes(EDGES)))
    with pytest.raises(UserError, match="tar archive"):
        read_tables("e.tar.gz")


def test_workbook_sheet_selection_and_errors():
    edges = [["Links in May"], [], ["from", "to"], [1, 2.0], [None, None], [2, 3]]
    nodes = [["id", "x"], [1, 1.234], [2, 5]]
    book = save_file("b.xlsx", make_workbook(Nodes=nodes, Links=edges, Old=edges))
    with pytest.raises(UserError, match=r"has the sheets Links, Old\. Select one"):
        read_tables(book)
    with pytest.raises(UserError, match=r"b\.xlsx \(Links\), row 6: dst '3' is not an id"):
        get_edge_pairs(read_tables(File(book, sheet="Links"), book))
    assert "x" in read_tables("1,2\n", book).nodes.table.numeric_columns
    with pytest.raises(UserError, match="cell B2: a formula with no saved value"):
        read_tables(make_workbook(one=[["src", "dst"], [1, "=A2+1"]]))
    with pytest.raises(UserError, match="has rounded"):
        read_tables(make_workbook(one=[["src", "dst"], [1, 1234567890123450000]]))


def test_parquet_directory_with_partitions():
    EDGES.assign(split=["train", "test"]).to_parquet("parts", partition_cols=["split"])
    save_file("parts/_SUCCESS", "")
    joined = read_tables("parts")
    assert get_edge_pairs(joined) == [("007", "a"), ("a", "é")]
    assert join_edges(joined).read_given_split().tolist() == [2, 0]
    EDGES.to_parquet("parts/split=test/more.parquet")
    assert read_tables("parts").sources != joined.sources
    NODES.to_parquet("parts/split=test/nodes.parquet")
    with pytest.raises(UserError, match="is not one table"):
        read_tables("parts")


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    "index", [pd.Index(["7", "5"]), pd.Index([7, 5], name="id"), pd.RangeIndex(7, 3, -2, name="id")]
)
def test_pandas_index_becomes_id(index, as_file):
    nodes = pd.DataFrame({"x": [1, 2]}, index=index)
    joined = read_tables("5,7\n", nodes.to_parquet() if as_file else nodes)
    assert get_node_column(joined, "x") == {"7": "1", "5": "2"}


def test_default_pandas_index_is_not_an_id():
    for nodes in pd.DataFrame({"x": [1, 0]}), pd.DataFrame({"user_id": [1, 0]}, index=[5, 3]):
        with pytest.raises(UserError, match="has no column 'id'"):
            read_tables("0,1\n", nodes)


@pytest.mark.parametrize(
    "ids", [[uuid.UUID(int=7), uuid.UUID(int=2**127)], [Decimal(7), Decimal(10**25)], [7, 2**70]]
)
def test_uuid_decimal_and_large_integer_ids(ids):
    edges, nodes = f"src,dst\n{ids[0]},{ids[1]}\n", [pd.DataFrame({"id": ids})]
    if not isinstance(ids[0], int):
        nodes.append(
            write_to_bytes(lambda file: pa.parquet.write_table(pa.table({"id": ids}), file))
        )
    for table in nodes:
        assert get_edge_pairs(read_tables(edges, table)) == [tuple(map(str, ids))]


def test_frame_with_multiindex_and_intervals():
    nodes = pd.DataFrame({"id": list("abcd"), "x": [1, 2, 3, 4], "site": "n"})
    nodes["band"] = pd.qcut(nodes.x, 2)
    nodes = nodes.set_index("id").set_index("site", append=True, drop=False)
    joined = read_tables("src,dst\na,d\n", nodes)
    assert list_data_columns(joined.nodes.table) == ["x", "site", "band"]
    assert list(get_node_column(joined, "band").values()) == [str(band) for band in nodes.band]


def make_networkx_graph(graph_class):
    graph = graph_class([("a", "b", {"weight": 2.5}), ("b", "c")])
    graph.add_node("alone")
    nx.set_node_attributes(graph, {"a": 1.5, "b": 2.0, "alone": 4.0}, "size")
    return graph


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gml, nx.write_gexf, None])
def test_graph_supplies_nodes_and_direction(write, graph_class):
    if write is None:
        joined = read_tables(*convert_graph_to_tables(make_networkx_graph(graph_class))[::-1])
    else:
        joined = read_tables(
            gzip.compress(
                write_to_bytes(lambda file: write(make_networkx_graph(graph_class), file))
            )
        )
    edges = join_edges(joined)
    assert get_edge_pairs(joined) == [("a", "b"), ("b", "c")]
    assert edges.weight.tolist() == [2.5, 1]
    assert edges.relations[0].symmetric == (graph_class is nx.Graph)
    assert get_node_column(joined, "size") == {"a": "1.5", "b": "2", "c": "", "alone": "4"}
    assert list_data_columns(joined.nodes.table) == ["size"]


GRAPHML = """<?xml version="1.0"?>{}
<graphml><key id="k" for="node" attr.name="team" attr.type="string"><default>red</default></key>
<graph edgedefault="undirected"><node id="0"/><node id="1"><data key="k">{}</data></node>
<edge source="0" target="1"/></graph>{}</graphml>"""


def test_graphml_applies_defaults_and_requires_one_graph():
    assert get_node_column(read_tables(GRAPHML.format("", "blue", "")), "team") == {
        "0": "red",
        "1": "blue",
    }
    with pytest.raises(UserError, match="holds 2 graphs"):
        read_tables(GRAPHML.format("", "blue", "<graph/>"))


def test_gml_allows_parallel_edges():
    edge = "edge [ source 1 target 2 ]\n"
    gml = f'Creator "x"\ngraph\n[\nnode [ id 1 value 0 ] node [ id 2 value 1 ]\n{edge * 2}]'
    assert get_edge_pairs(read_tables(gml)) == [("1", "2")] * 2


def test_xml_entities_are_rejected():
    save_file("secret.txt", "secret")
    for entity in '"blue"', f'SYSTEM "{Path("secret.txt").resolve().as_uri()}"':
        with pytest.raises(UserError, match="declares XML entities"):
            read_tables(GRAPHML.format(f"<!DOCTYPE g [<!ENTITY e {entity}>]>", "&e;", ""))
    book = zipfile.ZipFile(io.BytesIO(make_workbook(one=[["src", "dst"], [1, 2]])))
    members = {name: book.read(name) for name in book.namelist()}
    sheet = members["xl/worksheets/sheet2.xml"].replace(b"<v>2</v>", b"<v>&e;</v>")
    members["xl/worksheets/sheet2.xml"] = b'<!DOCTYPE w [<!ENTITY e "3">]>' + sheet
    with pytest.raises(UserError, match="Can't read"):
        read_tables(make_zip(members))


def test_matrix_market():
    banner = "%%MatrixMarket matrix coordinate {}\n% a comment\n"
    joined = read_tables(banner.format("pattern symmetric") + "4 4 2\n2 1\n3 2\n")
    assert (get_edge_pairs(joined), joined.nodes.size) == ([("2", "1"), ("3", "2")], 4)
    assert join_edges(joined).relations[0].symmetric
    joined = read_tables(banner.format("real general") + "1 2 2\n1 1 0.5\n1 2 3\n")
    assert (joined.nodes.size, join_edges(joined).weight.tolist()) == (3, [0.5, 3])
    for entry in "1 2 1,5", "1 2.0 3":
        with pytest.raises(UserError, match="line 4: an entry must be"):
            read_tables(banner.format("real general") + f"2 2 1\n{entry}")
    assert get_edge_pairs(read_tables(banner.format("real general") + "2 2 1\n1 2 1.5 ")) == [
        ("1", "2")
    ]
    with pytest.raises(UserError, match="larger than the limit"):
        read_tables(banner.format("pattern general") + f"{10**12} {10**12} 1\n1 1\n")


def test_pyg_data(pyg):
    data = pyg.data
    graph = data.Data(
        x=torch.eye(3),
        y=torch.tensor([1, -1, 0]),
        edge_index=torch.tensor([[0, 1], [1, 2]]),
        edge_weight=torch.tensor([0.5, 2]),
        train_mask=torch.tensor([True, False, False]),
    )
    nodes, edges = convert_graph_to_tables(graph)
    joined = read_tables(edges, nodes)
    assert get_default_label(graph, nodes) == "y"
    assert get_edge_pairs(joined) == [("0", "1"), ("1", "2")]
    assert get_node_column(joined, "y") == {"0": "1", "1": "", "2": "0"}
    assert get_node_column(joined, "split") == {"0": "train", "1": "", "2": ""}
    assert joined.nodes.table.columns["x"].to_pylist() == np.eye(3).tolist()
    edge_table = join_edges(joined)
    assert (edge_table.weight.tolist(), edge_table.relations[0].symmetric) == ([0.5, 2], False)

    small = [data.Data(x=graph.x, edge_index=graph.edge_index, y=torch.tensor([y])) for y in (4, 5)]
    joined = read_tables(*convert_graph_to_tables(data.Batch.from_data_list(small))[::-1])
    assert list(get_node_column(joined, "y").values()) == list("444555")
    assert list(get_node_column(joined, "graph").values()) == list("000111")


def test_pyg_hetero_data_drops_added_reverse(pyg):
    graph = pyg.data.HeteroData()
    graph["user"].x, graph["film"].num_nodes = torch.ones(2, 2), 3
    graph["user", "saw", "film"].edge_index = torch.tensor([[0, 1], [2, 2]])
    graph["film", "rev_saw", "user"].edge_index = torch.tensor([[2, 2], [0, 1]])
    joined = read_tables(*convert_graph_to_tables(graph)[::-1])
    assert (joined.nodes.size, get_edge_pairs(joined)) == (5, [("0", "2"), ("1", "2")])
    assert [relation.name for relation in join_edges(joined).relations] == ["saw"]


def test_unsupported_graph_object_is_rejected():
    with pytest.raises(UserError, match="not list"):
        convert_graph_to_tables([])
